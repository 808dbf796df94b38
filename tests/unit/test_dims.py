"""Symbolic dimensions against plain integers."""

import contextlib
import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taut import ir
from taut.ir import dims, interpreter
from taut.ir.dtypes import I64

SYMBOLS = (dims.Symbol("a", 0, 7), dims.Symbol("b", 1, 4), dims.Symbol("c", -2, 2))
POINTS = [
    dict(zip(SYMBOLS, values, strict=True))
    for values in itertools.product(*(range(symbol.low, symbol.high + 1) for symbol in SYMBOLS))
]


def floordiv(a, b):
    return a // b if b != 0 else 0


# Each operation on dimensions, and on integers.
OPERATIONS = [
    *((function, function) for function in (operator.add, operator.sub, operator.mul)),
    (floordiv, operator.floordiv),
    (lambda a, b: a % b if b != 0 else a, operator.mod),
    (dims.minimum, min),
    (dims.maximum, max),
]

trees = st.recursive(
    st.sampled_from(SYMBOLS) | st.integers(-6, 9),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=7,
)
seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def as_dim(tree):
    if isinstance(tree, tuple):
        return tree[0][0](as_dim(tree[1]), as_dim(tree[2]))
    return dims.of_atom(tree) if isinstance(tree, dims.Symbol) else tree


def as_int(tree, point):
    if isinstance(tree, tuple):
        return tree[0][1](as_int(tree[1], point), as_int(tree[2], point))
    return point.get(tree, tree)


def defined(*forest):
    """The points at which no tree divides by zero, each with the values of the trees."""
    for point in POINTS:
        with contextlib.suppress(ZeroDivisionError):
            yield point, *(as_int(tree, point) for tree in forest)


@seeded
@given(trees)
def test_an_expression_has_the_value_that_integers_give(tree):
    dim = as_dim(tree)
    for point, value in list(defined(tree))[::7]:
        assert dims.evaluate(dim, point) == value


@seeded
@given(trees)
def test_bounds_hold_every_value(tree):
    dim = as_dim(tree)
    assert all(dims.lower(dim) <= value <= dims.upper(dim) for _, value in defined(tree))


@seeded
@given(trees, trees)
def test_what_is_surely_true_is_true_everywhere(left, right):
    a, b = as_dim(left), as_dim(right)
    gaps = [second - first for _, first, second in defined(left, right)]
    assert not dims.surely_at_most(a, b) or min(gaps, default=0) >= 0
    assert a != b or not any(gaps)


@seeded
@given(trees, trees, trees)
def test_rearranged_sums_and_products_are_equal(first, second, third):
    a, b, c = map(as_dim, (first, second, third))
    assert a * (b + c) == c * a + b * a
    assert (a + b) - b == a


def test_division_undoes_a_product():
    batch, length = dims.bounded("batch", 1, 8), dims.bounded("length", 1, 512)
    assert batch * length * 384 // (batch * 12) == length * 32
    assert length // 2 // 3 == length // 6


def test_a_part_of_a_dimension_is_known_to_fit_in_it():
    length = dims.bounded("length", 0, 512)
    assert dims.surely_at_most(length // 2, length)
    assert dims.surely_at_most(dims.minimum(length, 5), length)
    assert dims.surely_at_most(length, dims.ceil_div(length, 7) * 7)
    assert (dims.lower(length % 7), dims.upper(length % 7)) == (0, 6)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul])
def test_a_dimension_can_stand_on_the_left_of_a_tensor(function):
    length = dims.bounded("length", 1, 9)
    x, data = ir.parameter(I64, [length]), np.arange(4)
    (result,) = interpreter.run(ir.Graph((x,), (function(length, x),)), [data])
    np.testing.assert_array_equal(result, function(4, data))
