"""Moves work ahead of the views that would keep it from fusing: transposes, and reshapes that follow a product."""

from collections.abc import Sequence

import numpy as np

from taut import ir
from taut.ir import Dim, Graph, Node, Shape, Value, dims
from taut.ir.rewrite import Rule, rewrite
from taut.passes.fuse import PRODUCTS, fits_in_lanes

_MOST_VIEWS = 8


def hoist_maps(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def _rule(graph: Graph) -> Rule:
    follows_product: set[Value] = set()  # through maps, and through views that nothing else reads

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if node.op == "reduce" and (view := inputs[0].made_by("transpose")):
            order = view.attrs["order"]
            axes = [order[axis] for axis in node.attrs["axes"]]
            return ir.reduce(node.attrs["function"], view.inputs[0], axes).transpose(order)
        if node.op not in (*PRODUCTS, "map", "reshape", "transpose"):
            return None
        following = {
            x.node.serial: position
            for position, x in enumerate(node.inputs)
            if x.node and x in follows_product and (node.op != "map" or x.shape == node.output.shape)
        }
        users = graph.users[node.output]
        if (node.op in PRODUCTS or following) and all(user and (user.op == "map" or len(users) == 1) for user in users):
            follows_product.add(node.output)
        if node.op != "map":
            return None
        if following and fits_in_lanes(node):
            return _hoist(node, inputs, following[max(following)], _MOST_VIEWS)
        computed = {position: x.made_by("transpose") for position, x in enumerate(inputs) if x.data is None}
        orders = {view and view.attrs["order"] for view in computed.values()}
        return _hoist(node, inputs, min(computed), 1) if len(orders) == 1 and None not in orders else None

    return rule


def _hoist(node: Node, inputs: Sequence[Value], main: int, views_left: int) -> Value:
    view = inputs[main].made_by("reshape", "transpose")
    if view and views_left:
        earlier = [before for value in inputs if (before := _undo(view, value)) is not None]
        if len(earlier) == len(inputs):
            result = _hoist(node, earlier, main, views_left - 1)
            return result.reshape(view.attrs["to"]) if view.op == "reshape" else result.transpose(view.attrs["order"])
    if node.kind in ("cast", "bitcast"):
        return (ir.cast if node.kind == "cast" else ir.bitcast)(inputs[0], node.output.dtype)
    return ir.where(*inputs) if node.kind == "where" else ir.apply(node.kind, *inputs)


def _undo(view: Node, value: Value) -> Value | None:
    """`value`, which broadcasts with the view's result, as something that broadcasts with its input."""
    if view.op == "transpose":
        return value.transpose(np.argsort(view.attrs["order"]).tolist())
    shape = _shape_before(view.inputs[0].shape, view.output.shape, value.shape)
    return None if shape is None else value.reshape(shape)


def _shape_before(before: Shape, after: Shape, operand: Shape) -> list[Dim] | None:
    """Axes that a reshape mixes must be all present in `operand`, or all broadcast."""
    shape: list[Dim] = []
    pending = [(size, own) for size, own in zip(after, operand, strict=True) if size != 1]
    run: list[Dim] = []
    for size in before:
        run.append(size)
        lengths = (n for n in range(len(pending) + 1) if dims.product(s for s, _ in pending[:n]) == dims.product(run))
        if (length := next(lengths, None)) is not None:
            present = {own != 1 for _, own in pending[:length]}
            if len(present) > 1:
                return None
            shape += run if True in present else [1] * len(run)
            run, pending = [], pending[length:]
    return None if run or pending else shape
