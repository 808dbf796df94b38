"""Fixed-point arithmetic against Python's own integers and float64."""

import math
from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from taut import ir
from taut.ir import interpreter
from taut.nn import fixed_point
from taut.nn.quantization import round_half_away

INT32 = st.integers(-(2**31), 2**31 - 1)
seeded = settings(derandomize=True, deadline=None, database=None)


def half_away(x):
    return int(math.copysign(math.floor(abs(x) + Fraction(1, 2)), x))


@seeded
@given(INT32, INT32, st.integers(0, 62) | INT32)
def test_mul_shift_is_defined_for_all_inputs(a, b, count):
    exact = math.floor(Fraction(a * b, 2 ** (count if 0 <= count <= 62 else 62)) + Fraction(1, 2))
    result = ir.apply("mul_shift", ir.constant(a, np.int32), b, count)
    assert result.data.item() == (exact + 2**31) % 2**32 - 2**31


@seeded
@given(st.integers(-(2**30), 2**30), st.lists(st.integers(0, 31), min_size=1, max_size=3))
def test_shifts_round_half_away_from_zero(x, counts):
    result = fixed_point.shift_right(ir.constant([x] * len(counts), np.int32), counts)
    assert result.data.tolist() == [half_away(Fraction(x, 2**count)) for count in counts]


def test_rounding_once_equals_float64_beside_every_tie():
    factors = np.append(10 ** np.random.default_rng(0).uniform(-6.5, 0, 1000), [0.25, 0.1, 1 / 6, 3.0])
    ties = np.rint(np.arange(-255.5, 256)[:, None] / factors)
    inputs = np.concatenate([ties + step for step in range(-2, 3)]).astype(np.int32)
    x = ir.parameter(np.dtype(np.int32), inputs.shape)
    graph = ir.Graph((x,), (fixed_point.scale_once(x, factors),))
    assert any(node.kind == "where" for node in graph.nodes), "some of these factors need a patch"
    products = inputs * factors
    wanted = np.trunc(products) + np.sign(products) * (np.abs(products - np.trunc(products)) >= 0.5)
    np.testing.assert_array_equal(interpreter.run(graph, [inputs])[0].clip(-256, 256), wanted.clip(-256, 256))


def test_the_number_below_one_half_rounds_to_zero():
    below = np.nextafter(np.float32(0.5), np.float32(0))
    x = ir.constant([below, -below, 0.5, -0.5, 2.5, 8388609], np.float32)
    assert round_half_away(x).data.tolist() == [0, 0, 1, -1, 3, 8388609]
