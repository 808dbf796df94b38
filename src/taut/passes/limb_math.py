"""`math="int8x2"` to `"int8x4"`: each float32 product becomes int8 products of limbs.

Both sides are scaled, activations as the model runs, and split into digits from -128 to 127. Digits whose
positions sum to less than the count are multiplied exactly, and added from the smallest up.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from taut import ir
from taut.errors import LimitError
from taut.ir import Dim, Graph, Node, Value, dims
from taut.ir.dtypes import F32, I8, I32, I64, U8, DType
from taut.ir.rewrite import rewrite
from taut.nn.softmax import softmax

_MOST_TERMS = (2**31 - 1) // 128**2
_LARGEST = 127 / 64  # of a scaled value. Its first digit counts 64ths

Product = Callable[[Value, Value], Value]


class _Limbs(NamedTuple):
    digits: int
    byte: DType


def multiply_in_limbs(graph: Graph, count: int, byte: DType) -> Graph:
    """Takes a legal graph, and gives one that must be made legal again. `byte` is as for `legalize`."""
    limbs = _Limbs(count, byte)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if node.op == "attention":
            return _attention(limbs, *inputs, **node.attrs)
        if node.op not in ("matmul", "conv") or node.output.dtype != F32:
            return None
        x, w = inputs[0], ir.widen(inputs[1])
        return _matmul(limbs, x, w, **node.attrs) if node.op == "matmul" else _conv(limbs, x, w, node)

    return rewrite(graph, lambda _: rule)


def _matmul(limbs: _Limbs, a: Value, b: Value, member: Dim | None = None) -> Value:
    k = a.shape[-1]
    if isinstance(k, int) and k > _MOST_TERMS:
        halves = [(ir.narrow(a, -1, *half), ir.narrow(b, -2, *half)) for half in _halves(k)]
        return _matmul(limbs, *halves[0], member) + _matmul(limbs, *halves[1], member)

    def chosen(per_matrix: Value) -> Value:
        return per_matrix if member is None else ir.narrow(per_matrix, 0, member, 1)

    multiply = ir.matmul if member is None else partial(ir.matmul_by_member, member=member)
    a_unit, b_unit = _unit(a, [-1]), _unit(b, [-2])
    total = _product(limbs, a / a_unit, b / b_unit, multiply, k, lambda w: chosen(_totals(w, [-2])))
    return total * chosen(b_unit) * a_unit


def _conv(limbs: _Limbs, x: Value, w: Value, node: Node) -> Value:
    groups, depth, terms = node.attrs["groups"], w.shape[1], dims.product(w.shape[1:])
    if groups == 1 and isinstance(depth, int) and depth > 1 and dims.upper(terms) > _MOST_TERMS:
        first, second = (_conv(limbs, ir.narrow(x, 1, *half), ir.narrow(w, 1, *half), node) for half in _halves(depth))
        return first + second

    def convolve(x: Value, w: Value) -> Value:
        return ir.conv(x, w, node.attrs["strides"], node.attrs["dilations"], node.attrs["pads"], groups)

    def by_channel(per_filter: Value) -> Value:
        return ir.move_axis(per_filter, 0, 1)

    # A scale must be the same for all the terms of a sum: for a whole image, or if it is depthwise for a channel.
    filter_axes = range(1, x.rank)
    x_unit, w_unit = _unit(x, filter_axes[groups == x.shape[1] == w.shape[0] :]), _unit(w, filter_axes)
    total = _product(limbs, x / x_unit, w / w_unit, convolve, terms, lambda w: by_channel(_totals(w, filter_axes)))
    return total * by_channel(w_unit) * x_unit


def _attention(
    limbs: _Limbs,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    scale: float,
    causal: Dim | None,
    window: int,
    guard: str,
) -> Value:
    batch, heads, length, depth = q.shape
    shared, keys = k.shape[1:3]
    rows = heads // shared * length  # heads that share their keys are more rows of one product
    scores = _matmul(limbs, q.reshape((batch, shared, rows, depth)), ir.move_axis(k, 2, 3))
    scores = scores.reshape((batch, heads, length, keys)) * scale
    if mask is not None:
        scores = scores + mask
    if causal is not None:
        behind = ir.unsqueeze(ir.iota(length), 1) + ir.sizes(causal).cast(I64) - ir.iota(keys)
        scores = ir.where((behind < 0) | (behind >= window) if window else behind < 0, -math.inf, scores)
    weights = softmax(scores)
    if guard == "blind":
        weights = ir.where(ir.reduce("max", scores, [3]).eq(-math.inf), 0, weights)
    elif guard == "nan":
        weights = ir.where(weights.eq(weights), weights, 0)
    weights = weights.reshape((batch, shared, rows, keys))
    return _matmul(limbs, weights, v).reshape((batch, heads, length, v.shape[3]))


def _product(
    limbs: _Limbs, x: Value, w: Value, multiply: Product, terms: Dim, totals: Callable[[Value], Value]
) -> Value:
    """Of two tensors whose magnitudes are at most `_LARGEST`."""
    if dims.upper(terms) > _MOST_TERMS:
        raise LimitError(
            f"a product of {x} and {w} has sums of up to {dims.upper(terms):,} terms, and limbs allow "
            f"{_MOST_TERMS:,} where they cannot be cut. Pin or bound its dimensions, or leave `math` out."
        )
    count = limbs.digits
    x_digits, w_digits = _digits(x, count), [_signed(digit) for digit in _digits(w, count)]

    def exact(x_digit: Value, w_digit: Value) -> Value:
        if w_digit.data is None or limbs.byte == I8:
            return multiply(_signed(x_digit), w_digit)
        return multiply(x_digit, w_digit) - totals(w_digit) * 128  # the tile takes its rows unsigned

    total = None
    for level in reversed(range(count)):
        for position in range(level + 1):
            term = exact(x_digits[position], w_digits[level - position]).cast(F32) * 2.0 ** (-12 - 8 * level)
            total = term if total is None else total + term
    assert total is not None
    return total


def _unit(x: Value, axes: Sequence[int]) -> Value:
    """What brings `x` to the edge of the digits' range, or NaN if `x` is not finite.

    A power of two would divide exactly, but would leave half a bit unused on each side, and so double the error.
    """
    peak = ir.reduce("max", ir.apply("abs", x), axes)
    return ir.apply("max", peak / _LARGEST, 2.0**-126) + peak * 0


def _digits(x: Value, count: int) -> list[Value]:
    """Each plus 128, as uint8, most significant first."""
    whole = ir.apply("round", x * 2.0 ** (8 * count - 2)).cast(I32)
    lifted = whole + np.uint32(256**count // 255 * 128).view(I32)
    return [ir.apply("shr", lifted, 8 * place).cast(U8) for place in reversed(range(count))]


def _signed(digit: Value) -> Value:
    return ir.bitcast(ir.apply("xor", digit, 0x80), I8)


def _totals(digit: Value, axes: Sequence[int]) -> Value:
    return ir.reduce("add", digit.cast(I32), axes)


def _halves(size: int) -> list[tuple[int, int]]:
    return [(0, size // 2), (size // 2, size - size // 2)]
