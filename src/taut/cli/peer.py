"""ONNX Runtime, which `verify` and `bench` hold a model against. No result of taut's comes from it."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from taut.errors import UnsupportedError
from taut.frontends import formats
from taut.options import Options
from taut.origin import Origin
from taut.runtime import threads
from taut.signature import Signature

_FATAL_ONLY = 4


class OnnxRuntime:
    """Takes and gives what taut's model does: it supplies the constants itself, and carries the state."""

    name = "ONNX Runtime"

    def __init__(self, path: Path, options: Options) -> None:
        if path.is_dir() or formats.of(path) is not formats.ONNX:
            raise UnsupportedError(f"{self.name} needs the model as an ONNX file, and {path} is not one.")
        try:
            import onnxruntime
        except ImportError:
            raise UnsupportedError(f"{self.name} is not installed. Run `pip install onnxruntime`.") from None
        origin = Origin(path)
        self._signature = Signature(origin.inputs, origin.outputs, origin.bounds, options)
        self._dtypes = {port.name: port.dtype for port in origin.inputs}
        self._held = dict(self._signature.constants)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads.team_size(options.threads)
        settings.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base of their own
            raise UnsupportedError(f"{self.name} cannot load {path}: {error}") from None
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            results = self._session.run(self._output_names, self._feeds(inputs))
        except Exception as error:
            raise UnsupportedError(f"{self.name} cannot run the model on these inputs: {error}") from None
        outputs = dict(zip(self._output_names, results, strict=True))
        for output, fed in self._signature.state.items():
            self._held[fed] = outputs.pop(output)
        return outputs

    def bare_call(self, inputs: Mapping[str, np.ndarray]) -> Callable[[], object]:
        """For timing, with none of this class's own work in it."""
        self.run(inputs)
        return partial(self._session.run, self._output_names, self._feeds(inputs))

    def _feeds(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        shapes = self._signature.shapes_for([inputs[port.name].shape for port in self._signature.inputs])
        for name in set(self._signature.state.values()) - self._held.keys():
            self._held[name] = np.zeros([int(size) for size in shapes[name]], self._dtypes[name])
        return {**inputs, **self._held}
