"""A TFLite model that has been read and checked."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from taut import ir
from taut.frontends.blame import blame
from taut.frontends.source import Declared, ObstaclesError, assemble, bind
from taut.frontends.tflite.importer import Importer, require_supported
from taut.frontends.tflite.parsing import parse
from taut.frontends.tflite.structure import TensorDef
from taut.ir import Module, Port, Quantization, Shape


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
        arguments, importer = bind(self.inputs, shapes, constants), Importer(self._subgraphs)
        with blame(str(self.files[0])), ir.recording() as effects:
            values = importer.run(0, list(arguments.values()))
            results = {port.name: value for port, value in zip(self.outputs, values, strict=True)}
            module = assemble(arguments, results, state, effects, importer.variables.as_state())
        inputs, held = (_with_scales(ports, self.inputs) for ports in (module.inputs, module.state))
        return Module(module.graph, inputs, _with_scales(module.outputs, self.outputs), held)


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


def _with_scales(ports: Sequence[Port], declared: Sequence[Declared]) -> tuple[Port, ...]:
    scales = {port.name: port.quantization for port in declared}
    return tuple(replace(port, quantization=scales.get(port.name)) for port in ports)
