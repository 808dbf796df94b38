"""Algebra: dropping what changes nothing, and folding scales into the weights before them."""

from collections.abc import Sequence

import numpy as np

from taut import ir
from taut.ir import Graph, Node, Value
from taut.ir.dtypes import F32, F64, FLOATS
from taut.ir.rewrite import Rule, copy_node, rewrite

_NEUTRAL = {"mul": 1, "div": 1, "sub": 0, "add": 0}

_Affine = tuple[Node, np.ndarray | None]  # a product, and the bias added to it


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def _rule(graph: Graph) -> Rule:
    affine: dict[Value, _Affine] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if node.op in ("conv", "matmul") and inputs[1].data is not None and inputs[1].dtype == F32:
            (result,) = copy_node(node, inputs)
            if result.node:
                affine[node.output] = (result.node, None)
            return result
        if node.op != "map" or node.kind not in _NEUTRAL:
            return None
        side = int(inputs[1].data is not None)
        x, old_x, constant = inputs[1 - side], node.inputs[1 - side], inputs[side].data
        if constant is None or x.shape != node.output.shape or (node.kind in ("sub", "div") and side == 0):
            return None
        if old_x in affine and len(graph.users[old_x]) == 1 and (folded := _fold(node.kind, *affine[old_x], constant)):
            product, bias = affine[node.output] = folded
            return product.output if bias is None else product.output + bias.astype(F32)
        if (
            node.kind == "div"
            and x.dtype == F32
            and [user and user.kind for user in graph.users[node.output]] == ["erf"]
        ):
            # As in GELU. erf hides the half ULP that this adds, and a division takes ten times as long.
            return x * (1 / constant) if np.all((np.abs(constant) > 0.5) & (np.abs(constant) < 2)) else None
        return x if _changes_nothing(node.kind, constant) else None

    return rule


def _changes_nothing(function: str, constant: np.ndarray) -> bool:
    # Adding a float zero turns -0 into +0.
    harmless = function != "add" or constant.dtype not in FLOATS
    return harmless and constant.size <= 4096 and bool(np.all(constant == _NEUTRAL[function]))


def _fold(function: str, product: Node, bias: np.ndarray | None, constant: np.ndarray) -> _Affine | None:
    """`function(product + bias, constant)` as a new product and bias, if `constant` is one number a column."""
    columns = 1 if product.op == "conv" else constant.ndim - 1
    if constant.size != constant.shape[columns] or not np.isfinite(constant).all():
        return None
    wide = constant.astype(F64)
    if function in ("add", "sub"):
        wide = wide if function == "add" else -wide
        return product, wide if bias is None else bias + wide
    x, w = product.inputs
    assert w.data is not None
    with np.errstate(all="ignore"):
        scale = wide if function == "mul" else 1 / wide
        weights = w.data * (scale.swapaxes(0, 1) if product.op == "conv" else scale).astype(F32)
    if not np.isfinite(weights).all():
        return None
    (scaled,) = copy_node(product, [x, ir.constant(weights)])
    assert scaled.node
    return scaled.node, None if bias is None else bias * scale
