"""Timing contenders in turns, and printing what was found."""

import platform
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from taut.cli.timing import interleave

_REPEATS = 3


class Race:
    """The machine's speed drifts, so ratios are taken within each repeat, and then their median."""

    def __init__(self, contenders: Mapping[str, Callable[[], object]], seconds: float) -> None:
        repeats = [interleave(contenders, seconds / _REPEATS) for _ in range(_REPEATS)]
        self._medians = [{name: statistics.median(times) for name, times in each.items()} for each in repeats]

    def seconds(self, name: str) -> float:
        return statistics.median(each[name] for each in self._medians)

    def speedup(self, name: str, over: str) -> float:
        return statistics.median(each[over] / each[name] for each in self._medians)


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return platform.processor()
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in cpuinfo.open())}
    return f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row at a time."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
