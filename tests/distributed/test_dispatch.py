"""`Group.dispatch` and `Group.combine`, in one job that goes from four ranks down to one."""

import numpy as np
import pytest
from support.ranks import run_ranks

from taut.distributed import Elastic, placement

SCRIPT = """
import ml_dtypes, numpy as np

group, barriers = Group("experts"), Group("barriers")
rng = np.random.default_rng(0)

def draw(tokens, experts, each, dtype):
    shape = (tokens, each) if each else (tokens,)
    x, scales = (rng.standard_normal((rows, 2000)).astype(dtype) for rows in (tokens, experts))
    return x, rng.integers(0, experts, shape), rng.random(shape, np.float32), scales

# With 2 experts, some ranks hold none. With 2 tokens, some send none.
CASES = [draw(37, 8, 3, np.float32), draw(2, 2, 0, np.float64), draw(11, 5, 2, ml_dtypes.bfloat16)]

def alone(x, ids, weights, scales):
    wide = np.float64 if x.dtype == np.float64 else np.float32
    total = np.zeros(x.shape, wide)
    for token, chosen in enumerate(ids):
        for expert, weight in zip(np.atleast_1d(chosen), np.atleast_1d(weights[token])):
            total[token] += (x[token] * scales[expert]).astype(wide) * wide(weight)
    return total.astype(x.dtype)

def is_right(elastic):
    rank, size = (elastic.old_to_new[RANK], elastic.size) if elastic else (RANK, 4)
    right = []
    for x, ids, weights, scales in CASES:
        own = np.array_split(np.arange(len(x)), size)[rank]
        got = group.dispatch(x[own], ids[own], len(scales), elastic=elastic)
        held = group.held_experts(len(scales), elastic)
        wanted = [x[(ids == expert).nonzero()[0]] for expert in held]
        right.append(np.array_equal(got.tokens, np.concatenate([x[:0], *wanted])))
        total = group.combine(got.tokens * scales[got.expert_ids], got, weights[own], 60_000_000, elastic)
        right.append(total.dtype == x.dtype and total.tobytes() == alone(x, ids, weights, scales)[own].tobytes())
    return all(right)

x, ids, odd = np.ones((3, 4), np.float32), [[0, 1], [2, 3], [1, 2]], RANK == 2
report(**{"right on 4": is_right(None)})
first, second = group.dispatch(x, ids, 4), group.dispatch(x, ids, 4)
either = first if odd else second
report(
    experts=error_of(group.dispatch, x, ids, 5 if odd else 4),
    width=error_of(group.dispatch, x[:, odd:], ids, 4),
    dtype=error_of(group.dispatch, x.astype(np.int32) if odd else x, ids, 4),
    call=error_of(group.dispatch, x, ids, 4) if odd else error_of(group.combine, first.tokens, first),
    other_dispatch=error_of(group.combine, either.tokens, either),
    result_dtype=error_of(group.combine, first.tokens.astype(float) if odd else first.tokens, first),
    bad_id=error_of(group.dispatch, x, [0, 1, 4 if odd else 3], 4),
    bad_rows=error_of(group.combine, first.tokens[odd:], first),
    bad_weights=error_of(group.combine, first.tokens, first, [1.0] if odd else None),
    bad_timeout=error_of(group.dispatch, x, ids, 4, 0 if odd else None),
    no_dispatch=error_of(group.combine, first.tokens, None if odd else first),
    other_group=error_of(Group("other").combine, first.tokens, first),
    still_sound=group.combine(first.tokens, first).tolist(),
    twice=error_of(group.combine, first.tokens, first),
)
barriers.barrier()
report(on_barriers=error_of(barriers.dispatch, x, ids, 4), barrier_on_data=error_of(group.barrier))

barriers.barrier()
if RANK == 0:
    await_file("1"), await_file("2"), await_file("3"), die()
signal_file(str(RANK))
report(death=error_of(group.combine, second.tokens, second))
elastic = group.shrink()
report(other_elastic=error_of(group.combine, second.tokens, second, elastic=elastic))
report(**{"right on 3": is_right(elastic)})
report(stale=error_of(group.dispatch, x, ids, 4, elastic=None if odd else elastic))
signal_file(f"stale {RANK}")
for rank in (1, 2, 3):
    await_file(f"stale {rank}")
elastic = group.shrink()
group.dispatch(x, ids, 4, elastic=elastic)

signal_file(f"sent {RANK}")
if RANK == 3:
    await_file("sent 1"), await_file("sent 2"), await_file("gave up"), die()
report(late=error_of(group.dispatch, x, ids, 4, 50_000, elastic))
signal_file("gave up")
elastic = group.shrink()
report(**{"right on 2": is_right(elastic)})
if RANK == 2:
    await_file("done"), die()
signal_file("done")
report(**{"right on 1": is_right(group.shrink())})
"""


@pytest.fixture(scope="module")
def results():
    return run_ranks(4, SCRIPT).results


def test_the_bits_are_those_of_one_process_on_any_number_of_ranks(results):
    for size, ranks in {4: (0, 1, 2, 3), 3: (1, 2, 3), 2: (1, 2), 1: (1,)}.items():
        assert [results[rank][f"right on {size}"] for rank in ranks] == [True] * size


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("experts", "to 5 experts"),
        ("width", "width 3"),
        ("dtype", "dtype int32"),
        ("call", "in dispatch to 4"),
        ("other_dispatch", "must make the same call"),
        ("result_dtype", "dtype float64"),
        ("bad_id", "expert_ids has 4"),
        ("bad_rows", "a row for each of the 8"),
        ("bad_weights", "weights must have the shape"),
        ("bad_timeout", "timeout_us must be"),
        ("no_dispatch", "needs what dispatch() returned"),
        ("other_group", "made on group 'experts'"),
        ("twice", "combined already"),
        ("on_barriers", "carries barriers"),
        ("barrier_on_data", "carries data"),
    ],
)
def test_a_mismatch_is_named_on_every_rank(results, case, words):
    assert [words in results[rank][case] for rank in range(4)] == [True] * 4


def test_a_refused_call_leaves_the_group_and_the_dispatch_sound(results):
    assert [results[rank]["still_sound"] for rank in range(4)] == [[[2.0] * 4] * 3] * 4


def test_a_death_a_late_rank_and_another_elastic_are_errors(results):
    for rank in (1, 2, 3):
        assert results[rank]["death"].startswith("RankFailure")
        assert "dispatch again" in results[rank]["other_elastic"]
        assert results[rank]["stale"].startswith("GroupError") and "elastic=" in results[rank]["stale"]
    assert "BarrierTimeout" in results[1]["late"] + results[2]["late"]


def test_survivors_keep_their_experts_and_share_the_lost_ones_evenly():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size, experts = rng.integers(1, 12), int(rng.integers(1, 40))
        alive = rng.permutation(size) < rng.integers(1, size + 1)
        whole, shrunk = Elastic(tuple(range(size))), Elastic(tuple(np.where(alive, alive.cumsum() - 1, -1).tolist()))
        before, after = ([placement.held_by(rank, experts, each) for rank in range(size)] for each in (whole, shrunk))
        assert sorted(sum(after, ())) == list(sum(before, ())) == list(range(experts))
        assert all(set(before[rank]) <= set(after[rank]) for rank in shrunk.new_to_old)
        assert np.ptp([len(after[rank]) for rank in shrunk.new_to_old]) <= 1
