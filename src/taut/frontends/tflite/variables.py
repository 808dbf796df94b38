"""Resource variables and variable tensors, as state.

State starts as zero bytes, so a variable is stored as the exclusive or of its bits with those of its first value.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from taut import ir
from taut.errors import UnsupportedError
from taut.frontends.tflite.structure import TensorDef
from taut.ir import Value
from taut.ir.dtypes import BOOL
from taut.nn.quantization import is_zero


class Variables:
    def __init__(self) -> None:
        self._state: dict[str, Value] = {}  # a parameter for each variable that is read before it is assigned
        self._first: dict[str, Value] = {}
        self._current: dict[str, Value] = {}
        self._tensor_names: dict[TensorDef, str] = {}
        self._is_initialising = False

    def name_of(self, tensor: TensorDef) -> str:
        return self._tensor_names.setdefault(tensor, f"{tensor.name}#{len(self._tensor_names)}")

    @contextmanager
    def initialising(self) -> Iterator[None]:
        if self._current or self._is_initialising:
            raise UnsupportedError("variables must be initialised before any is used")
        self._is_initialising = True
        yield
        self._is_initialising = False

    def assign(self, name: str, value: Value) -> None:
        if self._is_initialising and value.data is None and not (value.node and value.node.op == "broadcast"):
            raise UnsupportedError(f"the first value of variable {name!r} must be a constant")
        (self._first if self._is_initialising else self._current)[name] = value

    def read(self, name: str, declared: TensorDef) -> Value:
        if name not in self._first and name not in self._current:
            zero = declared.parameters.zero_points[0] if declared.parameters else 0
            self._first[name] = ir.full(declared.shape, zero, np.dtype(declared.dtype))
        if self._is_initialising:
            return self._first[name]
        if name not in self._current:
            first = self._first[name]
            self._state[name] = ir.parameter(first.dtype, first.shape)
            self._current[name] = _toggle(self._state[name], first)
        return self._current[name]

    def as_state(self) -> list[tuple[str, Value, Value]]:
        """Each variable's name, and what is stored for it before and after a call."""
        for name, before in self._state.items():
            after = self._current[name]
            if (before.dtype, before.shape) != (after.dtype, after.shape):
                raise UnsupportedError(f"variable {name!r} changes from {before} to {after}, but state has one shape")
        return [(name, x, _toggle(self._current[name], self._first[name])) for name, x in self._state.items()]


def _toggle(x: Value, first: Value) -> Value:
    if spread := first.made_by("broadcast"):
        first = spread.inputs[0]
    bits = BOOL if x.dtype == BOOL else np.dtype(f"uint{8 * x.dtype.itemsize}")
    mask = ir.bitcast(first, bits)
    if mask.data is not None and mask.data.size and (mask.data == mask.data.flat[0]).all():
        mask = ir.constant(mask.data.flat[0])
    return x if is_zero(mask) else ir.bitcast(ir.apply("xor", ir.bitcast(x, bits), mask), x.dtype)
