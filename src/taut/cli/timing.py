"""Times several contenders in turns, so that a change in the machine's speed touches them all alike."""

import time
from collections.abc import Callable, Mapping

_ROUNDS = 5
_NAP_SECONDS = 0.02
_MOST_NAPS = 50


def interleave(contenders: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, list[float]]:
    """The seconds that each call took, over about `seconds` for each contender."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_ROUNDS):
        for name, call in contenders.items():
            wait_for_idle_workers()
            call()  # wakes its threads and refills the caches
            times[name] += time_calls(call, seconds / _ROUNDS)
    return times


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        call()
        times.append(time.perf_counter() - start)
    return times


def wait_for_idle_workers() -> None:
    """A thread pool spins for a while after its last call, on cores that the next contender needs."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return
