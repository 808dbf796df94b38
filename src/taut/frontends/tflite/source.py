"""A TFLite model that has been read and checked."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from taut import ir
from taut.frontends.blame import blame
from taut.frontends.source import Declared, ObstaclesError, fed_back
from taut.frontends.tflite.importer import Importer, require_supported
from taut.frontends.tflite.parsing import parse
from taut.frontends.tflite.structure import TensorDef
from taut.ir import Module, Port, Quantization, Shape, Value


def read(path: str | os.PathLike[str]) -> "TfliteSource":
    with blame(str(path)):
        return TfliteSource(Path(path))


class TfliteSource:
    def __init__(self, path: Path) -> None:
        self._subgraphs = parse(path)
        self.inputs = _declare(self._subgraphs[0].inputs, "input")
        self.outputs = _declare(self._subgraphs[0].outputs, "output")
        try:
            require_supported(self._subgraphs)
        except ObstaclesError as error:
            error.ports = self.inputs, self.outputs
            raise
        self.bounds: Mapping[str, tuple[int, int]] = {}
        self.files: tuple[Path, ...] = (path,)

    def build(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, np.ndarray], state: Mapping[str, str]
    ) -> Module:
        inputs, outputs = ({port.name: port for port in ports} for ports in (self.inputs, self.outputs))
        arguments = {
            name: ir.constant(constants[name], port.dtype)
            if name in constants
            else ir.parameter(port.dtype, shapes[name])
            for name, port in inputs.items()
        }
        importer = Importer(self._subgraphs)
        with blame(str(self.files[0])), ir.recording() as effects:
            results = dict(zip(outputs, importer.run(0, list(arguments.values())), strict=True))
            next_state = [*fed_back(state, results, arguments), *importer.variables.next_state()]
        given = [name for name in inputs if name not in constants and name not in state.values()]
        shown = [name for name in outputs if name not in state]
        variables = importer.variables.state
        parameters = (*(arguments[name] for name in (*given, *state.values())), *variables.values())
        return Module(
            ir.Graph(parameters, (*(results[name] for name in shown), *next_state), tuple(effects)),
            tuple(_port(inputs[name], arguments[name]) for name in given),
            tuple(_port(outputs[name], results[name]) for name in shown),
            (
                *(_port(inputs[name], arguments[name]) for name in state.values()),
                *(Port(name, value.dtype, value.shape) for name, value in variables.items()),
            ),
        )


def _declare(tensors: Sequence[TensorDef], kind: str) -> tuple[Declared, ...]:
    declared: dict[str, Declared] = {}
    for place, tensor in enumerate(tensors):
        # TFLite goes by position, so names may be missing or repeat.
        name = tensor.name or kind
        while name in declared:
            name = f"{name}_{place}"
        shape = tuple(
            size if axis not in tensor.open_axes else f"{name}_dim{axis}" if axis else "batch"
            for axis, size in enumerate(tensor.shape)
        )
        parameters, quantization = tensor.parameters, None
        if parameters and parameters.scales.size == 1:
            quantization = Quantization(tensor.scale, int(parameters.zero_points[0]))
        declared[name] = Declared(name, np.dtype(tensor.dtype or np.void), shape, quantization)
    return tuple(declared.values())


def _port(declared: Declared, value: Value) -> Port:
    return Port(declared.name, value.dtype, value.shape, declared.quantization)
