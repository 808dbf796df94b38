"""Packing tensors with known lifetimes into one block of memory."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

ALIGNMENT = 64


class Request(NamedTuple):
    nbytes: int
    first: int
    last: int  # inclusive


def align(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def peak_bytes(requests: Sequence[Request]) -> int:
    """The most that is alive at once. No packing needs less."""
    changes = sorted(change for r in requests for change in ((r.first, r.nbytes), (r.last + 0.5, -r.nbytes)))
    alive = peak = 0
    for _, nbytes in changes:
        alive += nbytes
        peak = max(peak, alive)
    return peak


# No one order is best for every model, so several are tried.
_ORDERS: tuple[Callable[[Request], tuple[int, ...]], ...] = (
    lambda r: (-r.nbytes, r.first),
    lambda r: (-r.nbytes * (r.last - r.first + 1), r.first),
    lambda r: (r.first - r.last, -r.nbytes),
    lambda r: (r.first, -r.nbytes),
    lambda r: (-r.last, -r.nbytes),
)
_PROMOTIONS = 12
# One try takes a step for each pair that is alive together. This keeps all the tries to a few seconds.
_MOST_STEPS = 2_000_000


def pack(requests: Sequence[Request], leads: Mapping[tuple[int, int], int] | None = None) -> tuple[list[int], int]:
    """An offset for each request, and the size of the whole.

    The two requests of a pair in `leads` may overlap, if the second starts that many bytes after the first, or more.
    """
    requests = [request._replace(nbytes=align(request.nbytes)) for request in requests]
    promotions = min(_PROMOTIONS, _MOST_STEPS // (len(_ORDERS) * _count_pairs(requests) + 1))
    if not promotions:
        return _pack_in_one_sweep(requests)
    neighbours, floor = _neighbours(requests), 0 if leads else peak_bytes(requests)
    best: tuple[list[int], int] | None = None
    for key in _ORDERS:
        order = sorted(range(len(requests)), key=lambda i: key(requests[i]))
        for _ in range(promotions):
            offsets = _first_fit(requests, neighbours, order, leads or {})
            ends = [offset + request.nbytes for offset, request in zip(offsets, requests, strict=True)]
            if best is None or max(ends, default=0) < best[1]:
                best = offsets, max(ends, default=0)
            if best[1] <= floor * 1.01:
                return best
            # Whatever ended up on top gets an earlier choice next time.
            top = max(ends)
            order.sort(key=lambda i: ends[i] < top)
    assert best
    return best


def _count_pairs(requests: Sequence[Request]) -> int:
    lasts = sorted(request.last for request in requests)
    return math.comb(len(requests), 2) - sum(bisect_left(lasts, request.first) for request in requests)


def _pack_in_one_sweep(requests: Sequence[Request]) -> tuple[list[int], int]:
    """In order of time, each takes the smallest free block that holds it. Less tight, but quick for any crowd."""
    offsets, top = [0] * len(requests), 0
    free: list[tuple[int, int]] = []  # size and offset
    taken: list[tuple[int, tuple[int, int]]] = []  # until when, and the block
    for i in sorted(range(len(requests)), key=lambda i: requests[i].first):
        nbytes, first, last = requests[i]
        while taken and taken[0][0] < first:
            insort(free, heapq.heappop(taken)[1])
        at = bisect_left(free, (nbytes, 0))
        size, offsets[i] = free.pop(at) if at < len(free) else (nbytes, top)
        top = max(top, offsets[i] + size)
        heapq.heappush(taken, (last, (size, offsets[i])))
    return offsets, top


def _neighbours(requests: Sequence[Request]) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in requests]
    alive: list[int] = []
    for i in sorted(range(len(requests)), key=lambda i: requests[i].first):
        alive = [other for other in alive if requests[other].last >= requests[i].first]
        neighbours[i] += alive
        for other in alive:
            neighbours[other].append(i)
        alive.append(i)
    return neighbours


def _first_fit(
    requests: Sequence[Request],
    neighbours: Sequence[Sequence[int]],
    order: Sequence[int],
    leads: Mapping[tuple[int, int], int],
) -> list[int]:
    def clearance(lower: int, upper: int) -> int:
        """How far above the start of one request another must start."""
        nbytes = requests[lower].nbytes
        return min(align(leads[lower, upper]), nbytes) if (lower, upper) in leads else nbytes

    offsets = [-1] * len(requests)
    for i in order:
        offset = 0
        placed = (n for n in neighbours[i] if offsets[n] >= 0)
        for below, above in sorted((offsets[n] - clearance(i, n), offsets[n] + clearance(n, i)) for n in placed):
            if offset <= below:
                break
            offset = max(offset, above)
        offsets[i] = offset
    return offsets
