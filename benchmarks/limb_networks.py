"""Small networks for `target="tflite-int8"`, their float64 reference, and the tools that judge an export."""

import csv
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper, numpy_helper

Layers = list[tuple[np.ndarray, np.ndarray]]

KERNELS = {"reference": OpResolverType.BUILTIN_REF, "xnnpack": OpResolverType.AUTO}


def dense_layers(rng: np.random.Generator, sizes: tuple[int, ...] = (64, 128, 128, 16)) -> Layers:
    shapes = itertools.pairwise(sizes)
    return [((rng.normal(size=(k, n)) / k**0.5).astype("f4"), rng.normal(0, 0.1, n).astype("f4")) for k, n in shapes]


def dense_model(layers: Layers) -> onnx.ModelProto:
    """With a ReLU between layers."""
    nodes, constants, x = [], [], "x"
    for at, (weights, bias) in enumerate(layers):
        if at:
            nodes.append(helper.make_node("Relu", [x], [x := f"active{at}"]))
        nodes.append(helper.make_node("Gemm", [x, f"w{at}", f"b{at}"], [x := f"y{at}"], name=f"dense{at}"))
        constants += [numpy_helper.from_array(weights, f"w{at}"), numpy_helper.from_array(bias, f"b{at}")]
    ends = [("x", len(layers[0][0])), (x, len(layers[-1][1]))]
    source, result = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, size)) for name, size in ends)
    graph = helper.make_graph(nodes, "dense", [source], [result], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def in_float64(layers: Layers, x: np.ndarray) -> np.ndarray:
    for at, (weights, bias) in enumerate(layers):
        x = (np.maximum(x, 0) if at else x.astype(np.float64)) @ weights + bias
    return x


def in_plain_int8(layers: Layers, x: np.ndarray) -> np.ndarray:
    """Ordinary quantisation at its best: a scale for each column of weights, and ranges that fit `x` exactly."""

    def rounded(values: np.ndarray) -> np.ndarray:
        step = np.ptp(values) / 255
        return np.rint(values / step) * step

    for at, (weights, bias) in enumerate(layers):
        steps = np.abs(weights).max(0) / 127
        x = rounded(np.maximum(x, 0) if at else x) @ (np.rint(weights / steps) * steps) + bias
    return rounded(x)


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def run_litert(model, inputs: np.ndarray, kernels: str) -> np.ndarray:
    """The one output for each of `inputs`, stacked."""
    runner = Interpreter(model_content=model.tflite, experimental_op_resolver_type=KERNELS[kernels], num_threads=1)
    runner.allocate_tensors()
    results = []
    for x in inputs:
        for port, plane in zip(runner.get_input_details(), model.split({model.inputs[0].name: x}), strict=True):
            runner.set_tensor(port["index"], plane)
        runner.invoke()
        results += model.merge([runner.get_tensor(port["index"]) for port in runner.get_output_details()]).values()
    return np.stack(results)


def run_vela(tflite: bytes, folder: Path, accelerator: str = "ethos-u55-128") -> tuple[bytes, int]:
    """The file that Arm's compiler makes of it, and its estimate of the cycles."""
    (folder / "net.tflite").write_bytes(tflite)
    command = [sys.executable, "-m", "ethosu.vela", "net.tflite", "--accelerator-config", accelerator]
    subprocess.run([*command, "--output-dir", "."], cwd=folder, check=True, capture_output=True)
    with next(folder.glob("net_summary*.csv")).open() as summary:
        cycles = float(next(csv.DictReader(summary))["cycles_total"])
    return (folder / "net_vela.tflite").read_bytes(), round(cycles)
