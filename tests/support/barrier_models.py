"""ONNX models with `ai.taut::Barrier` in the places where a compiler would be tempted to drop it."""

import numpy as np
from onnx import TensorProto, helper
from support.onnx_models import make_graph, make_model

WIDTH = 256  # enough for the products to be shared among threads
X = np.linspace(-1, 1, 16 * WIDTH, dtype=np.float32).reshape(16, WIDTH)
W = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 16


def node(op_type, inputs, outputs, name=None, **attributes):
    domain = {"Barrier": "ai.taut", "Outer": "local", "Inner": "local"}.get(op_type, "")
    return helper.make_node(op_type, inputs.split(), outputs.split(), name, domain=domain, **attributes)


def with_domains(model):
    known = {entry.domain for entry in model.opset_import}
    model.opset_import.extend(helper.make_opsetid(name, 1) for name in ("ai.taut", "local") if name not in known)
    return model


def layers():
    """Two products with a barrier between them, and a running total that is due before the barrier."""
    nodes = [
        node("MatMul", "x w", "first"),
        node("Add", "total first", "next_total"),
        node("Barrier", "first", "met", "meet"),
        node("MatMul", "met w", "second"),
        node("Add", "second next_total", "y"),
    ]
    return make_model(nodes, {"x": X, "total": X}, ["y", "next_total"], {"w": W})


def layers_result(calls):
    first = X.astype(np.float64) @ W
    return first @ W + calls * first


def everywhere():
    """A call meets `5 + flag + turns` barriers, and gives `x * 2`. Only the first has a result that is needed."""
    scalar = helper.make_tensor_value_info
    body = helper.make_graph(
        [node("Barrier", "carried", "met"), node("Identity", "going", "goes_on")],
        "body",
        [
            scalar("turn", TensorProto.INT64, []),
            scalar("going", TensorProto.BOOL, []),
            scalar("carried", TensorProto.FLOAT, [3]),
        ],
        [scalar("goes_on", TensorProto.BOOL, []), scalar("met", TensorProto.FLOAT, [3])],
    )
    waits = make_graph([node("Barrier", "two", "ignored"), node("Neg", "x", "a")], {}, ["a"])
    passes = make_graph([node("Abs", "x", "b")], {}, ["b"])
    opsets = [helper.make_opsetid(domain, 1 if domain else 21) for domain in ("", "ai.taut", "local")]
    functions = [
        helper.make_function("local", "Outer", ["a"], ["b"], [node("Inner", "a", "c"), node("Neg", "a", "b")], opsets),
        helper.make_function("local", "Inner", ["a"], ["b"], [node("Barrier", "a", "b")], opsets),
    ]
    nodes = [
        node("Barrier", "two shape", "still_two still_shape"),
        node("Reshape", "x still_shape", "same"),
        node("Barrier", "x", "unused"),
        node("Barrier", "", ""),
        node("Barrier", "empty", "still_empty"),
        node("Outer", "x", "unused_call"),
        node("If", "flag", "unused_branch", then_branch=waits, else_branch=passes),
        node("Loop", "turns always x", "unused_loop", body=body),
        node("Mul", "same still_two", "y"),
    ]
    inputs = {"x": np.zeros(3, np.float32), "flag": np.array(True), "turns": np.array(0)}
    constants = {"two": np.float32(2), "shape": [3], "always": True, "empty": np.zeros(0, np.float32)}
    return with_domains(make_model(nodes, inputs, ["y"], constants, functions=functions))
