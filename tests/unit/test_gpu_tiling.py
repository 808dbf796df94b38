"""Launch shapes keep within the scratch and the counters that were set aside, at any size that a run may have."""

import re
from math import ceil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taut.errors import LimitError
from taut.ir import dims
from taut.ir.dtypes import BF16, F32
from taut.plan.access import dense
from taut.plan.gpu_tiling import Tiling, product_launch
from taut.plan.steps import Tiled
from taut.weights.encodings import encoding_for
from taut.weights.format import Info

COUNTERS = 4096  # in device.cuh
SIZES = st.integers(1, 9) | st.integers(1, 700) | st.integers(1, 60_000)


def planned(rows, k, n, outer=1, compressed=False):
    step = Tiled(
        function="dot",
        encoding=encoding_for(F32, BF16),
        out=dense(F32, (outer, 1, rows, n)),
        sources=[dense(F32, ())],
        result=None,
        runs=[(k, 1)],
        packed=True,
        row_stride=0,
        panel_stride=0,
        code=Info((k, n), BF16, BF16, 3) if compressed else None,
    )
    launch = product_launch(step)
    words = re.findall(r"true|false|\d+", launch.arguments)
    return Tiling(*(int(word) if word.isdigit() else word == "true" for word in words)), launch.scratch_bytes


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(SIZES, min_size=3, max_size=3), SIZES, SIZES, st.integers(1, 3), st.booleans())
def test_every_number_of_rows_has_a_kernel_and_room_for_its_splits(bounds, k, n, outer, compressed):
    fewest, rows, most = sorted(bounds)
    tiling, scratch_bytes = planned(dims.bounded("rows", fewest, most), k, n, outer, compressed)
    # As taut::multiply launches it.
    if (rows == 1 and tiling.one) or rows <= tiling.few:
        blocks, splits, sums, unpacked = outer * ceil(n / 64), tiling.few_splits, 64 * max(tiling.few, 1), 0
    else:
        blocks, sums = outer * ceil(rows / tiling.height) * ceil(n / tiling.width), tiling.height * tiling.width
        splits, unpacked = min(tiling.most_splits, max(tiling.busy_blocks // blocks, 1)), tiling.unpacked_strips
    assert splits == 1 or blocks <= COUNTERS
    assert 4 * sums * blocks * splits * (splits > 1) + unpacked * 64 * k * 2 <= scratch_bytes


@settings(derandomize=True, deadline=None)
@given(SIZES, SIZES, SIZES)
def test_compression_changes_no_order_of_summing(rows, k, n):
    plain, compressed = (vars(planned(rows, k, n, compressed=each)[0]) for each in (False, True))
    assert plain == compressed | {"unpacked_strips": 0}


def test_more_rows_than_a_kernel_can_count_are_refused():
    with pytest.raises(LimitError, match="Bound them lower"):
        planned(2**31, 8, 8)
