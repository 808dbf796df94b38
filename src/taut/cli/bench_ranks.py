"""`taut bench` on many ranks: a barrier after each call tells a rank's own time from its waiting."""

import json
import socket
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

from taut.cli import report
from taut.distributed import Elastic, Group, GroupError
from taut.distributed.channel import DATA
from taut.distributed.waiting import LONGEST_TIMEOUT_US

_SLOW = 1.25  # times the typical rank's own time
_RECORD_BYTES = 1024
_TRIAL_CALLS = 5
# A rank that takes this much longer than the others to come counts as hung.
_PATIENCE_SECONDS = 10
_PATIENCE_IN_CALLS = 100


class Bench:
    """Make it before the model, so that the ranks learn of one that fails to compile."""

    def __init__(self) -> None:
        self._barriers, self._figures = Group("taut bench: barriers"), Group("taut bench: figures")
        self._figures._channel.claim(DATA)
        self._elastic: Elastic | None = None
        self._timeout_us: int | None = None  # there is none while ranks compile

    def run(self, call: Callable[[], object], seconds: float, facts: Mapping[str, Any], as_json: bool) -> None:
        while True:
            try:
                ranks = self._measure(call, seconds, facts["threads"])
                break
            except GroupError:
                self._elastic = self._barriers.shrink(self._timeout_us)
        if self._barriers.rank != ranks[0]["rank"]:
            return
        typical = statistics.median_low(rank["own_ms"] for rank in ranks)
        for rank in ranks:
            rank["slow"] = rank["own_ms"] > _SLOW * typical
        slow = [rank["rank"] for rank in ranks if rank["slow"]]
        lost = sorted({*range(self._barriers.size)} - {rank["rank"] for rank in ranks})
        if as_json:
            report.print_json({**facts, "ranks": ranks, "slow": slow, "lost": lost})
            return
        print(f"inputs {facts['inputs']}, {ranks[0]['calls']} calls on each of {len(ranks)} ranks")
        rows = [_row(rank, typical) for rank in ranks]
        report.print_table([("rank", "host", "threads", "own", "best", "waiting", ""), *rows])
        print(f"Slow ranks: {', '.join(map(str, slow))}. The others wait for them." if slow else "No rank is slow.")
        if lost:
            print(f"Ranks that failed, and are left out: {', '.join(map(str, lost))}.")

    def _measure(self, call: Callable[[], object], seconds: float, threads: int) -> list[dict[str, Any]]:
        own, waits = self._time(call, _TRIAL_CALLS)
        step = max(self._gather(statistics.median(map(sum, zip(own, waits, strict=True)))))
        self._timeout_us = min(int(1e6 * (_PATIENCE_SECONDS + _PATIENCE_IN_CALLS * step)), LONGEST_TIMEOUT_US)
        own, waits = self._time(call, max(int(seconds / step), _TRIAL_CALLS))
        place = {"rank": self._barriers.rank, "host": socket.gethostname(), "threads": threads, "calls": len(own)}
        times = {"own_ms": statistics.median(own), "best_ms": min(own), "waiting_ms": statistics.median(waits)}
        return self._gather(place | {name: 1e3 * value for name, value in times.items()})

    def _time(self, call: Callable[[], object], count: int) -> tuple[list[float], list[float]]:
        own, waits = [], []
        self._barriers.barrier(None, self._timeout_us, self._elastic)
        for _ in range(count):
            started = time.perf_counter()
            call()
            arrived = time.perf_counter()
            self._barriers.barrier(None, self._timeout_us, self._elastic)
            waits.append(time.perf_counter() - arrived)
            own.append(arrived - started)
        return own, waits

    def _gather(self, value: object) -> list[Any]:
        channel = self._figures._channel
        communicator = channel.communicator(self._elastic, self._timeout_us)
        records = bytearray(_RECORD_BYTES * communicator.size)
        own = json.dumps(value).encode().ljust(_RECORD_BYTES)
        channel.complete(lambda: communicator.Iallgather(own, records), self._timeout_us)
        return [json.loads(records[start : start + _RECORD_BYTES]) for start in range(0, len(records), _RECORD_BYTES)]


def _row(rank: Mapping[str, Any], typical: float) -> tuple[object, ...]:
    times = (f"{rank[name]:.4g} ms" for name in ("own_ms", "best_ms", "waiting_ms"))
    remark = f"slow: {rank['own_ms'] / typical:.2f}x" if rank["slow"] else ""
    return rank["rank"], rank["host"], rank["threads"], *times, remark
