from pathlib import Path

import numpy as np
import pytest
from support import c_kernels

from taut import targets
from taut.ir.dtypes import BF16
from taut.weights.panels import to_grouped_panels

# tests/cross has the targets whose activations are signed.
_UNSIGNED = [name for name in c_kernels.TARGETS if not targets.resolve(name).signed_activations]


@pytest.fixture(scope="module", params=_UNSIGNED)
def tile(request, tmp_path_factory):
    return c_kernels.load(Path(__file__).with_name("grouped_tile.c"), tmp_path_factory.mktemp("tile"), request.param)


def multiply(function, x, w, run, dtype):
    a, b = c_kernels.guarded(x), c_kernels.guarded(to_grouped_panels(w, run))
    out = np.empty((2, 32), dtype)
    function(a.ctypes, b.ctypes, len(w) // run, run, out.ctypes)
    return out


def test_byte_products_are_exact_for_any_run_length(tile):
    rng = np.random.default_rng(0)
    for run in (1, 2, 3, 4, 5, 27, 64):
        x, w = rng.integers(0, 256, (2, 3 * run), np.uint8), rng.integers(-128, 128, (3 * run, 29), np.int8)
        assert np.array_equal(multiply(tile.bytes, x, w, run, np.int32)[:, :29], x.astype(int) @ w)


def test_byte_products_do_not_saturate(tile):
    x, w = np.full((2, 65793), 255, np.uint8), np.full((65793, 32), -128, np.int8)
    assert (multiply(tile.bytes, x, w, len(w), np.int32) == -128 * 255 * 65793).all()


def test_bf16_pairs_match_float64(tile):
    rng = np.random.default_rng(0)
    for run in (1, 2, 3, 33):
        x, w = rng.standard_normal((2, 3 * run)).astype(BF16), rng.standard_normal((3 * run, 32)).astype(BF16)
        expected = x.astype(float) @ w.astype(float)
        np.testing.assert_allclose(multiply(tile.pairs, x, w, run, np.float32), expected, atol=2e-5)
