"""The other engines, each set up as its makers advise for the least latency."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks import zoo

Call = Callable[[], Sequence[np.ndarray]]  # gives the outputs, in the model's order


class UnableError(Exception):
    """A peer cannot run a model. The message is short enough for a table's cell."""


def onnx_runtime(path: Path, inputs: zoo.Inputs, threads: int) -> Call:
    return partial(zoo.onnx_runtime(path, threads).run, None, inputs)


def litert(path: Path, inputs: zoo.Inputs, threads: int) -> Call:
    """With XNNPACK, which is its default."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
    x, source, result = inputs[given["name"]], given["index"], taken["index"]

    def call() -> Sequence[np.ndarray]:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return (interpreter.get_tensor(result),)

    return call


def openvino(path: Path, inputs: zoo.Inputs, threads: int, precision: str = "f32") -> Call:
    """With static shapes, and copying neither inputs nor outputs. Left alone, it picks bf16 wherever it can."""
    core = import_openvino().Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
    }
    try:
        model = core.read_model(path)
        model.reshape({name: list(x.shape) for name, x in inputs.items()})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
    except RuntimeError as error:
        raise UnableError("refuses it") from error
    return partial(request.infer, inputs, share_inputs=True, share_outputs=True)


def import_openvino() -> ModuleType:
    """Without its model converter, which reports to Intel as soon as it is imported."""
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules[name] = None  # an import of it now raises ImportError, which OpenVINO allows for
    import openvino

    return openvino
