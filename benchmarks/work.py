"""The work in an ONNX model as its graph states it, whatever way an engine then finds to do less."""

import json
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import onnxruntime

from benchmarks import zoo


class Work(NamedTuple):
    """Of the convolutions and matrix products. An embedding table is left out, since a call reads little of it."""

    multiply_adds: int
    weight_bytes: int


def count(path: Path, inputs: zoo.Inputs) -> Work:
    record = zoo.cache_folder() / f"{zoo.identity(path, inputs)}.work"
    if not record.exists():
        nodes = [node for node in _profile(path, inputs) if node.get("op_name") in ("Conv", "MatMul", "Gemm")]
        work = Work(sum(map(_multiply_adds, nodes)), sum(int(node["parameter_size"]) for node in nodes))
        record.write_text(json.dumps(work))
    return Work(*json.loads(record.read_text()))


def _profile(path: Path, inputs: zoo.Inputs) -> list[dict]:
    """ONNX Runtime's account of a run of the graph as written, which has every node's real shapes."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.disable_prepacking", "1")  # packed weights are not reported
    with tempfile.TemporaryDirectory() as folder:
        settings.enable_profiling, settings.profile_file_prefix = True, f"{folder}/profile"
        session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
        session.run(None, inputs)
        return [event.get("args", {}) for event in json.loads(Path(session.end_profiling()).read_text())]


def _multiply_adds(node: dict) -> int:
    (x, weights, *_), (result,) = (
        [shape for typed in node[f"{side}_type_shape"] for shape in typed.values()] for side in ("input", "output")
    )
    if node["op_name"] == "Gemm":  # either operand may be transposed
        return math.prod(x) * result[1]
    return math.prod(result) * (math.prod(weights[1:]) if node["op_name"] == "Conv" else x[-1])
