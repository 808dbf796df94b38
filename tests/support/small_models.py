"""Small ONNX files for testing what surrounds the compiler, each with its answer in NumPy."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = np.random.default_rng(0).standard_normal((4, 8)).astype(np.float32)


def _save(path, nodes, inputs, outputs, constants=None, **saving):
    def describe(shapes):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    stored = [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "graph", describe(inputs), describe(outputs), stored)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path, **saving)
    return path


def dense(path, rows=2, weights=WEIGHTS, **saving):
    """y = relu(x @ weights + bias)."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["y"]),
    ]
    return _save(path, nodes, {"x": [rows, 4], "bias": [rows, 8]}, {"y": [rows, 8]}, {"w": weights}, **saving)


def dense_case(rows=2, weights=WEIGHTS):
    random = np.random.default_rng(rows)
    x, bias = (random.standard_normal((rows, columns)).astype(np.float32) for columns in (4, 8))
    return {"x": x, "bias": bias}, np.maximum(x.astype(np.float64) @ weights + bias, 0)


def assert_dense_is_right(model, rows=2, weights=WEIGHTS):
    inputs, expected = dense_case(rows, weights)
    np.testing.assert_allclose(model.run(inputs)["y"], expected, atol=1e-5)


def accumulator(path, rows=2):
    """total_out = total_in + x, and y = total_out * gain."""
    nodes = [
        helper.make_node("Add", ["total_in", "x"], ["total_out"]),
        helper.make_node("Mul", ["total_out", "gain"], ["y"]),
    ]
    return _save(path, nodes, {"total_in": [rows], "x": [rows], "gain": [1]}, {"total_out": [rows], "y": [rows]})
