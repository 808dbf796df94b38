"""Finds attention that a model spells out, `softmax(q @ k * scale + mask) @ v`, and makes it one primitive."""

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from taut import ir
from taut.ir import Graph, Node, Value
from taut.ir.dtypes import F32
from taut.ir.rewrite import Rule, rewrite

_LONGEST_CHAIN = 6
# Adding a score to this changes nothing, so writing it over a score and adding it are the same.
_SWALLOWS_SCORES = -1e30

_Mask = Callable[[Mapping[Value, Value]], Value]  # makes what is added to the scores, in the new graph
_Scores = tuple[Node, float, list[tuple[_Mask, float]]]


def find_attention(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def _rule(graph: Graph) -> Rule:
    new: dict[Value, Value] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        new.update(zip(node.inputs, inputs, strict=True))
        if node.op != "matmul" or node.output.dtype != F32 or node.output.rank > 4:
            return None
        weights, v = node.inputs
        unguarded = _without_nan_guard(graph, weights)
        scores = _softmax_input(graph, unguarded, users=2) if unguarded else _softmax_input(graph, weights, users=1)
        found = _scaled_product(graph, scores, users=2) if scores else None
        if not found or v.dtype != F32:
            return None
        product, scale, masks = found
        (q, q_scale), (k, k_scale) = (_without_scale(graph, factor) for factor in product.inputs)
        if k.data is not None or product.output.shape != weights.shape or 0 in weights.shape:
            return None
        batch = node.output.shape[:-2]
        q, k, v = (ir.with_rank(ir.broadcast(new[t], (*batch, *t.shape[-2:])), 4) for t in (q, k, v))
        mask = None
        for addend, factor in masks:
            term = addend(new) if factor == 1 else addend(new) * factor
            mask = term if mask is None else mask + term
        scale *= q_scale * k_scale
        mixed = ir.attention(q, k.transpose((0, 1, 3, 2)), v, scale, mask, guarded=unguarded is not None)
        return mixed.reshape(node.output.shape)

    return rule


def _number(value: Value) -> float | None:
    return float(value.data.item()) if value.data is not None and value.size == 1 else None


def _without_nan_guard(graph: Graph, weights: Value) -> Value | None:
    """`x` in `where(isnan(x), 0, x)`, which PyTorch's exporters put after the softmax."""
    choice = weights.made_by("where")
    if not choice or len(graph.users[weights]) != 1:
        return None
    condition, zero, x = choice.inputs
    negation = condition.made_by("not")
    test = negation.inputs[0].made_by("eq") if negation else None
    if not test or any(operand is not x for operand in test.inputs) or _number(zero) != 0:
        return None
    return x if all(len(graph.users[value]) == 1 for value in (condition, test.output)) else None


def _without_scale(graph: Graph, x: Value) -> tuple[Value, float]:
    node = x.made_by("mul")
    if node and len(graph.users[x]) == 1:
        for inner, other in (node.inputs, node.inputs[::-1]):
            if (factor := _number(other)) and np.isfinite(factor):
                return inner, factor
    return x, 1.0


def _softmax_input(graph: Graph, weights: Value, users: int) -> Value | None:
    def only(value: Value, kind: str, users: int = 1) -> Node | None:
        return value.made_by(kind) if len(set(graph.users[value])) == users else None

    def reduces(value: Value, function: str, operand: Value) -> bool:
        node = only(value, "reduce")
        expected = {"function": function, "axes": (operand.rank - 1,)}
        return node is not None and node.attrs == expected and node.inputs[0] is operand

    quotient = only(weights, "div", users)
    powers = only(quotient.inputs[0], "exp", users=2) if quotient else None
    shifted = only(powers.inputs[0], "sub") if powers else None
    if quotient and powers and shifted and reduces(quotient.inputs[1], "add", powers.output):
        return shifted.inputs[0] if reduces(shifted.inputs[1], "max", shifted.inputs[0]) else None
    return None


def _scaled_product(graph: Graph, scores: Value, users: int = 1, depth: int = 0) -> _Scores | None:
    """`scores` as a product times a scale, plus masks that each have a factor."""
    node = scores.node
    if not node or len(graph.users[scores]) != users or depth > _LONGEST_CHAIN:
        return None
    if node.op == "matmul":
        return node, 1.0, []
    if node.kind == "where":
        return _overwritten_product(graph, node, depth)
    if node.kind not in ("add", "mul", "div") or node.inputs[0] is node.inputs[1]:
        return None
    for inner, other in (node.inputs, node.inputs[::-1])[: 1 if node.kind == "div" else 2]:
        found = _scaled_product(graph, inner, depth=depth + 1)
        if not found:
            continue
        product, scale, masks = found
        if node.kind == "add":
            return product, scale, [*masks, (operator.itemgetter(other), 1.0)]
        if (number := _number(other)) and np.isfinite(number):
            factor = number if node.kind == "mul" else 1 / number
            return product, scale * factor, [(mask, earlier * factor) for mask, earlier in masks]
    return None


def _overwritten_product(graph: Graph, node: Node, depth: int) -> _Scores | None:
    """The same for `masked_fill`, which hides scores by writing over them."""
    condition, *choices = node.inputs
    fills = [_number(choice) for choice in choices]
    if fills.count(None) != 1 or not all(fill is None or fill <= _SWALLOWS_SCORES for fill in fills):
        return None
    found = _scaled_product(graph, choices[fills.index(None)], depth=depth + 1)
    # An earlier mask may be as large as the fill.
    if not found or found[2]:
        return None
    addends = [ir.constant(fill or 0, F32) for fill in fills]
    return found[0], found[1], [(lambda new: ir.where(new[condition], *addends), 1.0)]
