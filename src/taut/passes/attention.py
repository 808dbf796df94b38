"""Finds attention that a model spells out, `softmax(q @ k * scale + mask) @ v`, and makes it one primitive."""

from collections.abc import Sequence

import numpy as np

from taut import ir
from taut.ir import Graph, Node, Value
from taut.ir.dtypes import F32
from taut.ir.rewrite import Rule, rewrite

_LONGEST_CHAIN = 6


def find_attention(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def _rule(graph: Graph) -> Rule:
    new: dict[Value, Value] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        new.update(zip(node.inputs, inputs, strict=True))
        if node.op != "matmul" or node.output.dtype != F32 or node.output.rank > 4:
            return None
        weights, v = node.inputs
        scores = _softmax_input(graph, weights)
        found = _scaled_product(graph, scores, users=2) if scores else None
        if not found or v.dtype != F32:
            return None
        product, scale, masks = found
        q, k = product.inputs
        if k.data is not None or product.output.shape != weights.shape or 0 in weights.shape:
            return None
        batch = node.output.shape[:-2]
        q, k, v = (ir.with_rank(ir.broadcast(new[t], (*batch, *t.shape[-2:])), 4) for t in (q, k, v))
        mask = None
        for addend, factor in masks:
            term = new[addend] if factor == 1 else new[addend] * factor
            mask = term if mask is None else mask + term
        return ir.attention(q, k.transpose((0, 1, 3, 2)), v, scale, mask).reshape(node.output.shape)

    return rule


def _softmax_input(graph: Graph, weights: Value) -> Value | None:
    def only(value: Value, kind: str, users: int = 1) -> Node | None:
        return value.made_by(kind) if len(graph.users[value]) == users else None

    def reduces(value: Value, function: str, operand: Value) -> bool:
        node = only(value, "reduce")
        expected = {"function": function, "axes": (operand.rank - 1,)}
        return node is not None and node.attrs == expected and node.inputs[0] is operand

    quotient = only(weights, "div")
    powers = only(quotient.inputs[0], "exp", users=2) if quotient else None
    shifted = only(powers.inputs[0], "sub") if powers else None
    if quotient and powers and shifted and reduces(quotient.inputs[1], "add", powers.output):
        return shifted.inputs[0] if reduces(shifted.inputs[1], "max", shifted.inputs[0]) else None
    return None


def _scaled_product(
    graph: Graph, scores: Value, users: int = 1, depth: int = 0
) -> tuple[Node, float, list[tuple[Value, float]]] | None:
    """`scores` as a product times a scale, plus masks that each have a factor."""
    node = scores.node
    if not node or len(graph.users[scores]) != users or depth > _LONGEST_CHAIN:
        return None
    if node.op == "matmul":
        return node, 1.0, []
    if node.kind not in ("add", "mul", "div") or node.inputs[0] is node.inputs[1]:
        return None
    for inner, other in (node.inputs, node.inputs[::-1])[: 1 if node.kind == "div" else 2]:
        found = _scaled_product(graph, inner, depth=depth + 1)
        if not found:
            continue
        product, scale, masks = found
        if node.kind == "add":
            return product, scale, [*masks, (other, 1.0)]
        if other.data is not None and other.size == 1 and np.isfinite(other.data).all() and other.data.item():
            factor = other.data.item() if node.kind == "mul" else 1 / other.data.item()
            return product, scale * factor, [(mask, earlier * factor) for mask, earlier in masks]
    return None
