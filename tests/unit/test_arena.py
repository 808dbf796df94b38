import itertools
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from taut.plan import arena

_REQUESTS = st.lists(
    st.builds(
        lambda nbytes, first, length: arena.Request(nbytes, first, first + length),
        st.integers(0, 1000),
        st.integers(0, 12),
        st.integers(0, 6),
    ),
    max_size=20,
)


@settings(derandomize=True, deadline=None, database=None)
@given(_REQUESTS, st.sampled_from([0, arena._MOST_STEPS]))
def test_tensors_alive_together_never_overlap(requests, most_steps):
    with mock.patch.object(arena, "_MOST_STEPS", most_steps):
        offsets, size = arena.pack(requests)
    placed = list(zip(offsets, requests, strict=True))
    assert all(offset % arena.ALIGNMENT == 0 and 0 <= offset <= size - request.nbytes for offset, request in placed)
    for (at, a), (other_at, b) in itertools.combinations(placed, 2):
        if max(a.first, b.first) <= min(a.last, b.last):
            assert max(at, other_at) >= min(at + a.nbytes, other_at + b.nbytes)
    peak = max(sum(r.nbytes for r in requests if r.first <= time <= r.last) for time in range(20))
    assert arena.peak_bytes(requests) == peak <= size <= sum(arena.align(r.nbytes) for r in requests)


def test_a_chain_needs_room_for_two():
    assert arena.pack([arena.Request(640, time, time + 1) for time in range(50)])[1] == 1280
