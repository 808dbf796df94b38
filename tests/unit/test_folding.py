"""What compile time works out, and that it is what run time would have computed."""

import numpy as np
import pytest
from onnx.helper import make_node
from support.onnx_models import assert_matches_onnxruntime, make_model, one_node

from taut import ir
from taut.frontends.onnx import read
from taut.ir import dims, interpreter
from taut.ir.build import FOLD_GROWTH_LIMIT
from taut.ir.dtypes import BF16, F16, F32, I8, I32, I64

LENGTH = dims.bounded("length", 1, 20)


def build(model, **shapes):
    return read(model).build(shapes, {}, {}).graph


def test_constants_leave_no_node():
    data = np.arange(6, dtype=np.float32).reshape(2, 3)
    result = ir.reduce("add", ir.constant(data).transpose((1, 0)) * 2 + 1, [1])
    assert result.node is None
    np.testing.assert_array_equal(result.data, (data.T * 2 + 1).sum(1, keepdims=True))


def test_a_constant_that_would_grow_large_is_left_to_run_time():
    assert ir.full([FOLD_GROWTH_LIMIT], 1, F32).data is not None
    assert ir.full([FOLD_GROWTH_LIMIT + 1], 1, F32).data is None


@pytest.mark.parametrize("dtype", [I8, I32, I64, F32])
@pytest.mark.parametrize("function", ["add", "sub", "mul", "div", "rem", "min", "max", "eq", "lt", "le"])
def test_arithmetic_on_dimensions_gives_what_arithmetic_on_data_gives(function, dtype):
    shape_source, left, right = ir.parameter(F32, [LENGTH]), ir.parameter(I64, []), ir.parameter(I64, [])
    operands = [LENGTH, LENGTH * 12, LENGTH - 7, LENGTH * 2**27, 0, 3, -4]
    for a, b in ((a, b) for a in operands for b in operands):
        folded = ir.apply(function, ir.sizes(a).cast(dtype), ir.sizes(b).cast(dtype))
        computed = ir.apply(function, left.cast(dtype), right.cast(dtype))
        graph = ir.Graph((shape_source, left, right), (folded, computed))
        for length in (1, 8, 20):
            numbers = [np.array(dims.evaluate(dim, {dims.as_symbol(LENGTH): length})) for dim in (a, b)]
            np.testing.assert_array_equal(*interpreter.run(graph, [np.zeros(length, F32), *numbers]))


def test_an_exported_view_leaves_one_reshape():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "zero"], ["rows"]),
        make_node("Unsqueeze", ["rows", "axes"], ["leading"]),
        make_node("Concat", ["leading", "heads"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["y"]),
    ]
    constants = {"zero": np.int64(0), "axes": [0], "heads": [2, -1]}
    graph = build(make_model(nodes, {"x": np.zeros((3, 6), F32)}, ["y"], constants), x=(LENGTH, 6))
    assert [(node.op, node.output.shape) for node in graph.nodes] == [("reshape", (LENGTH, 2, 3))]


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [(0, 2**63 - 1, LENGTH), (1, 2**63 - 1, LENGTH - 1), (0, -1, LENGTH - 1), (-1, 2**31 - 1, 1)],
)
def test_a_slice_of_an_open_dimension_has_a_plain_size(start, end, expected):
    model, _ = one_node("Slice", [np.zeros(5, F32)], [[start], [end]])
    assert build(model, x0=(LENGTH,)).outputs[0].shape == (expected,)


@pytest.mark.parametrize(
    ("function", "operand", "rounding"),
    [("Mul", 0.5, "Floor"), ("Mul", 0.75, "Ceil"), ("Div", 7, "Ceil"), ("Div", 3, "Identity"), ("Mod", 7, "Identity")],
)
def test_a_rounded_fraction_of_an_open_dimension_can_be_a_shape(function, operand, rounding):
    dtype, code = (I64, 7) if function == "Mod" else (F32, 1)
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Cast", ["shape"], ["number"], to=code),
        make_node(function, ["number", "operand"], ["fraction"]),
        make_node(rounding, ["fraction"], ["rounded"]),
        make_node("Cast", ["rounded"], ["target"], to=7),
        make_node("ConstantOfShape", ["target"], ["y"]),
    ]
    for length in range(1, 16):
        feeds = {"x": np.zeros(length, F32)}
        model = make_model(nodes, feeds, ["y"], {"operand": np.array(operand, dtype)})
        assert_matches_onnxruntime(model, feeds, {"x": (LENGTH,)})


@pytest.mark.parametrize(("exponent", "kinds"), [(2, ["mul"]), (3, ["mul", "mul"]), (0.5, ["sqrt"]), (2.5, ["pow"])])
def test_simple_powers_need_no_pow(exponent, kinds):
    model, _ = one_node("Pow", [np.zeros(3, F32)], [np.float32(exponent)])
    assert [node.kind for node in build(model, x0=(3,)).nodes] == kinds


@pytest.mark.parametrize(
    ("indices", "primitive"),
    [([1, 3, 5], "slice"), ([[4, 3], [2, 1]], "slice"), ([1, 3, 4], "gather"), ([2, 2], "gather"), ([-1, 0], "gather")],
)
def test_evenly_spaced_constant_indices_become_a_view(indices, primitive):
    model, feeds = one_node("Gather", [np.arange(12, dtype=F32).reshape(2, 6)], [indices], axis=1)
    assert {node.op for node in build(model, x0=(2, 6)).nodes} - {"reshape"} == {primitive}
    assert_matches_onnxruntime(model, feeds)


@pytest.mark.parametrize(
    ("indices", "primitive"),
    [
        ([[1, 2], [1, 3], [2, 2], [2, 3]], "update"),
        ([[1, 2], [2, 2], [1, 3], [2, 3]], "scatter"),
        ([[1, 0], [1, 2], [2, 0], [2, 2]], "scatter"),
        ([[-2, 2], [-2, 3], [-1, 2], [-1, 3]], "scatter"),
    ],
)
def test_assigning_to_a_slice_becomes_an_update(indices, primitive):
    feeds = {"x": np.zeros((3, 4, 2), F32), "new": np.arange(8, dtype=F32).reshape(4, 2)}
    model = make_model([make_node("ScatterND", ["x", "places", "new"], ["y"])], feeds, ["y"], {"places": indices})
    assert build(model, x=(3, 4, 2), new=(4, 2)).nodes[-1].op == primitive
    assert_matches_onnxruntime(model, feeds)


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("op_type", ["MatMul", "Gemm", "Gather", "Conv"])
def test_half_weights_stay_half_size(op_type, dtype):
    ones = np.ones((4, 4, 1) if op_type == "Conv" else (4, 4), dtype)
    if op_type == "Gather":
        feeds = {"x0": np.zeros(2, I64)}
        model = make_model([make_node("Gather", ["w", "x0"], ["y"])], feeds, ["y"], {"w": ones})
    else:
        model, feeds = one_node(op_type, [ones], [ones])
    graph = build(model, x0=feeds["x0"].shape)
    assert [x.dtype for node in graph.nodes for x in node.inputs if x.data is not None] == [dtype]
    assert graph.outputs[0].dtype == dtype
