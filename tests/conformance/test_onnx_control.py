"""Branches, loops, sequences and functions, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx.helper import make_node
from support.onnx_models import assert_matches_onnxruntime, assert_same, make_graph, make_model, run_interpreter

from taut.errors import InputError, UnsupportedError
from taut.frontends.onnx import read
from taut.ir import dims

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
TURN = {"turn": np.int64(0), "going": np.True_}
OPEN_ROWS = {"x": (dims.bounded("rows", 1, 9), 3)}


def primitives(model, feeds):
    module = read(model).build({name: array.shape for name, array in feeds.items()}, {}, {})
    return [node.op for node in module.graph.nodes]


def unshaped(graph):
    for info in graph.input:
        info.type.tensor_type.ClearField("shape")
    return graph


def branching(then_node, else_node, feeds):
    branches = {
        name: make_graph([node], {}, node.output)
        for name, node in (("then_branch", then_node), ("else_branch", else_node))
    }
    return make_model([make_node("If", ["flag"], ["y"], **branches)], feeds, ["y"])


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("shapes", [None, OPEN_ROWS])
@pytest.mark.parametrize("other", [make_node("Neg", ["x"], ["b"]), make_node("Concat", ["x", "x"], ["b"], axis=0)])
def test_a_branch_is_chosen_at_run_time_even_when_sizes_differ(flag, shapes, other):
    feeds = {"flag": np.array(flag), "x": X}
    assert_matches_onnxruntime(branching(make_node("Relu", ["x"], ["a"]), other, feeds), feeds, shapes)


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_that_does_not_fit_the_shapes_fails_only_when_it_is_taken(flag):
    feeds = {"flag": np.array(flag), "x": X}
    nodes = [make_node("Relu", ["x"], ["a"]), make_node("MatMul", ["x", "x"], ["b"])]
    model = branching(*nodes[:: 1 if flag else -1], feeds)
    assert_same(run_interpreter(model, feeds), [np.maximum(X, 0)])
    with pytest.raises(InputError, match="cannot multiply"):
        run_interpreter(model, feeds | {"flag": np.array(not flag)})


def test_branches_of_different_ranks_name_the_input_to_freeze():
    feeds = {"flag": np.array(True), "x": X}
    model = branching(make_node("Relu", ["x"], ["a"]), make_node("ReduceMax", ["x"], ["b"], keepdims=0), feeds)
    with pytest.raises(UnsupportedError, match=r"\(If\).*'flag'.*--constant"):
        run_interpreter(model, feeds)


def summing_body(limit):
    """Adds the rows of `x` one by one, and stops after turn `limit`."""
    nodes = [
        make_node("Gather", ["x", "turn"], ["row"]),
        make_node("Add", ["sum", "row"], ["next"]),
        make_node("Less", ["turn", "limit"], ["goes_on"]),
        make_node("Neg", ["next"], ["collected"]),
    ]
    return make_graph(nodes, TURN | {"sum": X[0]}, ["goes_on", "next", "collected"], {"limit": np.int64(limit)})


@pytest.mark.parametrize("shapes", [None, OPEN_ROWS])
@pytest.mark.parametrize(("limit", "starts"), [(99, True), (2, True), (0, True), (2, False)])
def test_a_loop_over_rows_stays_a_loop_and_can_stop_early(shapes, limit, starts):
    nodes = [
        make_node("Shape", ["x"], ["rows"], end=1),
        make_node("Loop", ["rows", "starts", "first"], ["total", "all"], body=summing_body(limit)),
    ]
    feeds = {"x": X, "starts": np.array(starts)}
    model = make_model(nodes, feeds, ["total", "all"], {"first": X[0]})
    sums = X[0] + X.cumsum(0)[: (limit + 1) * starts]
    assert_same(run_interpreter(model, feeds, shapes), [sums[-1] if starts else X[0], -sums])
    assert primitives(model, feeds).count("loop") == 1


@pytest.mark.parametrize("trips", [-1, 0, 3])
def test_the_number_of_turns_can_come_from_the_data(trips):
    feeds = {"x": X, "trips": np.array(trips)}
    body = summing_body(99)
    body.output.pop()
    loop = make_node("Loop", ["trips", "true", "first"], ["total"], body=body)
    assert_matches_onnxruntime(make_model([loop], feeds, ["total"], {"first": X[0], "true": True}), feeds)


def test_a_while_loop_runs_until_its_condition_fails():
    nodes = [make_node("Add", ["value", "value"], ["next"]), make_node("Less", ["next", "limit"], ["goes_on"])]
    body = make_graph(nodes, TURN | {"value": np.float32(0)}, ["goes_on", "next"], {"limit": np.float32(1000)})
    feeds = {"x": np.array(3, np.float32)}
    loop = make_node("Loop", ["", "true", "x"], ["y"], body=body)
    assert_matches_onnxruntime(make_model([loop], feeds, ["y"], {"true": True}), feeds)


def test_a_loop_whose_tensor_grows_is_unrolled():
    nodes = [make_node("Concat", ["grown", "x"], ["next"], axis=0), make_node("Identity", ["going"], ["goes_on"])]
    body = unshaped(make_graph(nodes, TURN | {"grown": X}, ["goes_on", "next"]))
    model = make_model([make_node("Loop", ["trips", "", "x"], ["y"], body=body)], {"x": X}, ["y"], {"trips": 3})
    assert_same(run_interpreter(model, {"x": X}, OPEN_ROWS), [np.tile(X, (4, 1))])


def test_a_loop_over_constants_folds():
    loop = make_node("Loop", ["trips", "true", "first"], ["y", "all"], body=summing_body(99))
    model = make_model([loop], {}, ["y", "all"], {"x": X, "first": X[0], "true": True, "trips": 4})
    assert primitives(model, {}) == []
    assert_matches_onnxruntime(model, {})


@pytest.mark.parametrize("shapes", [None, OPEN_ROWS])
@pytest.mark.parametrize(("axis_in", "axis_out", "back_in", "back_out"), [(0, 0, 0, 0), (1, -1, 1, 0), (-2, 1, 0, 1)])
def test_scan_follows_its_axes_and_directions(shapes, axis_in, axis_out, back_in, back_out):
    nodes = [
        make_node("ReduceMax", ["row"], ["peak"], keepdims=0),
        make_node("Add", ["state", "peak"], ["next"]),
        make_node("Mul", ["row", "next"], ["collected"]),
    ]
    body = unshaped(make_graph(nodes, {"state": X, "row": X}, ["next", "collected"]))
    layout = {"scan_input_axes": [axis_in], "scan_input_directions": [back_in]}
    layout |= {"scan_output_axes": [axis_out], "scan_output_directions": [back_out]}
    scan = make_node("Scan", ["first", "x"], ["last", "all"], body=body, num_scan_inputs=1, **layout)
    model = make_model([scan], {"x": X}, ["last", "all"], {"first": np.float32(1)})
    assert_matches_onnxruntime(model, {"x": X}, shapes)


@pytest.mark.parametrize("direction", [0, 1])
def test_scan_of_opset_8_has_a_length_for_each_row(direction):
    nodes = [make_node("Add", ["state", "row"], ["next"]), make_node("Neg", ["next"], ["collected"])]
    body = make_graph(nodes, {"state": X[0], "row": X[0]}, ["next", "collected"])
    feeds = {"lengths": np.array([5, 2]), "first": X[:2], "x": np.stack([X, -X])}
    scan = make_node("Scan", list(feeds), ["last", "all"], body=body, num_scan_inputs=1, directions=[direction])
    assert_matches_onnxruntime(make_model([scan], feeds, ["last", "all"], opset=8), feeds)


@pytest.mark.parametrize("position", [0, -1])
def test_sequences_of_known_length_vanish(position):
    body = unshaped(make_graph([make_node("Abs", ["item"], ["mapped"])], {"item": X}, ["mapped"]))
    body.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    nodes = [
        make_node("SplitToSequence", ["x"], ["rows"], keepdims=0),
        make_node("SequenceAt", ["rows", "position"], ["picked"]),
        make_node("SequenceErase", ["rows", "two"], ["fewer"]),
        make_node("SequenceInsert", ["fewer", "picked", "last"], ["more"]),
        make_node("SequenceMap", ["more"], ["positive"], body=body),
        make_node("ConcatFromSequence", ["positive"], ["y"], axis=-1, new_axis=1),
    ]
    feeds = {"x": X, "position": np.array(position)}
    assert_matches_onnxruntime(make_model(nodes, feeds, ["y"], {"two": 2, "last": -1}), feeds)


def test_functions_nest_and_pass_their_attributes_on():
    def referring(node, name, to):
        node.attribute.append(AttributeProto(name=name, type=AttributeProto.FLOAT, ref_attr_name=to))
        return node

    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    leak = referring(make_node("LeakyRelu", ["x"], ["y"]), "alpha", "slope")
    inner = helper.make_function("local", "Inner", ["x"], ["y"], [leak], opsets, ["slope"])
    call = referring(make_node("Inner", ["x"], ["y"], domain="local"), "slope", "amount")
    default = [helper.make_attribute("amount", 0.25)]
    outer = helper.make_function("local", "Outer", ["x"], ["y"], [call], opsets, attribute_protos=default)
    nodes = [
        make_node("Outer", ["x"], ["given"], domain="local", amount=3.0),
        make_node("Outer", ["x"], ["defaulted"], domain="local"),
        make_node("Inner", ["x"], ["absent"], domain="local"),
    ]
    model = make_model(nodes, {"x": X}, ["given", "defaulted", "absent"], functions=[inner, outer])
    assert_same(run_interpreter(model, {"x": X}), [np.where(X < 0, X * slope, X) for slope in (3, 0.25, 0.01)])
