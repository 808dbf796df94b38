"""From the flatbuffer to plain data. Nothing after this reads the file, so damage to its structure shows here."""

import math
import re
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from taut.errors import ModelError, UnsupportedError
from taut.files import file_kinds
from taut.frontends.tflite.structure import OperatorDef, Parameters, Subgraph, TensorDef
from taut.ir.dtypes import I8, SUPPORTED

_DAMAGED = "the file is truncated or damaged"
_ADVICE = "Download or convert it again."
_DTYPES = {dtype.name.upper(): dtype for dtype in SUPPORTED} | {"INT4": I8}
_MOST_AXES = 16
_NOT_FIELDS = re.compile(r"_|Init$|GetRootAs|.*(BufferHasIdentifier|Length|IsNone)$")


def parse(path: Path) -> list[Subgraph]:
    try:
        if not path.is_file():
            raise ModelError("it is not a regular file" if path.exists() else "the file is missing")
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"the file cannot be read: {error.strerror}") from None
    if content[4:8] != b"TFL3":
        mistake = file_kinds.mistaken(path, "a TFLite model") or f"not a TFLite model. {_ADVICE}"
        raise ModelError(f"the file is {mistake}")
    try:
        return _Parser(content).subgraphs()
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        # These are how the flatbuffer library reports an offset that leads outside the file.
        raise ModelError(f"{_DAMAGED}. {_ADVICE}") from None


class _Parser:
    def __init__(self, content: bytes) -> None:
        self._content = content
        # Tables can share what they point to, so a small file could otherwise describe a huge model.
        self._allowance = 4 * len(content)
        self._model = tflite.Model.GetRootAs(content, 0)
        codes = self._tables(self._model.OperatorCodes, self._model.OperatorCodesLength())
        self._operator_names = list(map(self._operator_name, codes))

    def subgraphs(self) -> list[Subgraph]:
        subgraphs = list(map(self._subgraph, self._tables(self._model.Subgraphs, self._model.SubgraphsLength())))
        _require(bool(subgraphs and subgraphs[0].outputs), "it has no outputs")
        return subgraphs

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = list(map(self._tensor, self._tables(table.Tensors, table.TensorsLength())))

        def pick(index: int) -> TensorDef:
            _require(0 <= index < len(tensors), f"it refers to tensor {index} of {len(tensors)}")
            return tensors[index]

        def operator(table: Any) -> OperatorDef:
            inputs = tuple(None if index == -1 else pick(index) for index in self._list(table.InputsAsNumpy()))
            outputs = tuple(map(pick, self._list(table.OutputsAsNumpy())))
            return OperatorDef(self._operator_names[table.OpcodeIndex()], inputs, outputs, self._options(table))

        return Subgraph(
            tuple(map(pick, self._list(table.InputsAsNumpy()))),
            tuple(map(pick, self._list(table.OutputsAsNumpy()))),
            tuple(map(operator, self._tables(table.Operators, table.OperatorsLength()))),
        )

    def _tensor(self, table: Any) -> TensorDef:
        name, shape = self._text(table.Name()), tuple(self._list(table.ShapeAsNumpy()))
        _require(len(shape) <= _MOST_AXES and min(shape, default=0) >= 0, f"tensor {name!r} has an impossible shape")
        type_name = _names(tflite.TensorType).get(table.Type(), f"number {table.Type()}")
        if table.Sparsity():
            type_name = f"sparse {type_name}"
        signature = self._list(table.ShapeSignatureAsNumpy())[: len(shape)]
        open_axes = tuple(axis for axis, size in enumerate(signature) if size < 0)
        dtype = _DTYPES.get(type_name)
        data = parameters = None
        if dtype is not None:
            data = _decode(name, self._buffer(table.Buffer()), type_name, shape)
            parameters = self._parameters(name, table.Quantization(), dtype, shape)
        return TensorDef(name, type_name, dtype, shape, open_axes, parameters, data, table.IsVariable())

    def _buffer(self, index: int) -> np.ndarray | None:
        if index == 0:
            return None
        _require(index < self._model.BuffersLength(), f"it refers to buffer {index}, which it lacks")
        table = self._model.Buffers(index)
        if table.Offset() > 1:
            # Large models keep their weights after the flatbuffer.
            return np.frombuffer(self._content, np.uint8, table.Size(), table.Offset())
        return table.DataAsNumpy() if table.DataLength() else None

    def _parameters(self, name: str, table: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Parameters | None:
        if table is None or dtype.kind not in "iu":
            return None
        if table.DetailsType():
            raise UnsupportedError(f"tensor {name!r} is quantised in blocks or in a custom way, which is not supported")
        scales = np.array(self._list(table.ScaleAsNumpy()), np.float32)
        zero_points = np.array(self._list(table.ZeroPointAsNumpy()) or [0])
        if not scales.size or (scales.size == 1 and scales[0] == 0):
            return None
        # Old converters give a bias the axis of its weights.
        axis = table.QuantizedDimension() if len(shape) > 1 else 0
        fits = scales.size == 1 or (0 <= axis < len(shape) and shape[axis] == scales.size)
        _require(fits and zero_points.size in (1, scales.size), f"the scales of tensor {name!r} do not fit its shape")
        _require(np.isfinite(scales).all() and (scales >= 0).all(), f"tensor {name!r} has an impossible scale")
        _require((zero_points.astype(dtype) == zero_points).all(), f"tensor {name!r} has an impossible zero point")
        return Parameters(scales, zero_points.astype(dtype), axis)

    def _operator_name(self, table: Any) -> str:
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"the custom operator {self._text(table.CustomCode())!r}"
        return _names(tflite.BuiltinOperator).get(code, f"operator number {code}")

    def _options(self, operator: Any) -> dict[str, Any]:
        kind = getattr(tflite, _names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE"), None)
        table = operator.BuiltinOptions()
        if kind is None or table is None:
            return {}
        reader = kind()
        reader.Init(table.Bytes, table.Pos)
        options: dict[str, Any] = {}
        for name, getter in _fields(kind).items():
            value = getattr(reader, getter)()
            if getter.endswith("AsNumpy"):
                value = self._list(value)
            options[name] = self._text(value) if isinstance(value, bytes) else value
        return options

    def _tables(self, getter: Callable[[int], Any], count: int) -> list[Any]:
        self._spend(16 * count)
        return list(map(getter, range(count)))

    def _list(self, vector: np.ndarray | int) -> list[Any]:
        """The library gives 0 for a vector that is absent."""
        if isinstance(vector, int):
            return []
        self._spend(vector.size)
        return list(vector.tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _spend(self, amount: int) -> None:
        self._allowance -= amount
        _require(self._allowance >= 0, "it describes more than it can hold")


def _decode(name: str, content: np.ndarray | None, type_name: str, shape: tuple[int, ...]) -> np.ndarray | None:
    dtype, count = _DTYPES[type_name], math.prod(shape)
    if content is None:
        return None
    size = (count + 1) // 2 if type_name == "INT4" else count * dtype.itemsize
    _require(content.size == size, f"tensor {name!r} needs {size:,} bytes and has {content.size:,}")
    if type_name == "INT4":
        return (np.stack([content << 4, content], 1).view(I8) >> 4).ravel()[:count].reshape(shape)
    return (content != 0 if type_name == "BOOL" else content.view(dtype)).reshape(shape)


def _require(condition: bool | np.bool_, problem: str) -> None:
    if not condition:
        raise ModelError(f"{_DAMAGED}: {problem}. {_ADVICE}")


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_") and type(code) is int}


@cache
def _fields(kind: type) -> dict[str, str]:
    """The schema's name for each field of a table, and the method that reads it whole."""
    methods = [name for name in vars(kind) if not _NOT_FIELDS.match(name)]
    return {
        re.sub("(?<!^)(?=[A-Z])", "_", name.removesuffix("AsNumpy")).lower(): name
        for name in methods
        if f"{name}AsNumpy" not in methods
    }
