"""Runs a compiled model's collectives on a group, with the errors and the recovery of the group's own calls."""

import time
from collections.abc import Sequence

import numpy as np

from taut.distributed import library, waiting
from taut.distributed.elastic import Elastic
from taut.distributed.group import BARRIER, DATA, Group
from taut.errors import BarrierTimeout, InputError, OptionError, RankFailure
from taut.runtime.ranked import Link, RankedExecutable


def check(group: object, timeout_us: int | None, elastic: object) -> None:
    waiting.seconds_of(timeout_us)
    if not isinstance(group, Group | None):
        raise OptionError(f"group must be a taut.distributed.Group, not {type(group).__name__}.")
    if not isinstance(elastic, Elastic | None):
        raise OptionError(f"elastic must be what shrink() returned, not {type(elastic).__name__}.")


def claim(group: Group | None, purpose: str) -> Group:
    """`group`, or else the one that models share for this purpose."""
    group = group or Group(f"taut.{purpose}")
    group._claim(purpose)
    return group


def run(
    executable: RankedExecutable,
    arrays: Sequence[np.ndarray],
    group: Group | None,
    timeout_us: int | None,
    elastic: Elastic | None,
) -> dict[str, np.ndarray]:
    executable.check_shapes(arrays)
    group = claim(group, BARRIER if "barrier" in executable.project.manifest.collectives else DATA)
    table = elastic.old_to_new if elastic and elastic.size < group.size else None
    with executable.turn:
        wait = _Wait(group, waiting.seconds_of(timeout_us))
        link = Link(group._communicator(elastic, timeout_us).handle, int(timeout_us or 0), table)
        try:
            results = executable.run_with(arrays, link, wait.look_around)
        except BaseException as error:
            raise wait.explain(error) from None
    group._require_member()
    return results


def barrier_in_eager_mode() -> None:
    """PyTorch's operator has no arguments for a group or a timeout. Alone, it does not even start MPI."""
    if library.place()[1] > 1:
        group = claim(None, BARRIER)
        group.barrier(elastic=group._job.epoch.elastic)


class _Wait:
    """C knows only what MPI tells it. The group also hears of ranks that left, refused the call or began to shrink."""

    def __init__(self, group: Group, seconds: float) -> None:
        self._group, self._seconds = group, seconds
        self._started = time.monotonic()
        self._is_explained = False

    def look_around(self, waited: float) -> None:
        self._started = time.monotonic() - waited
        self._is_explained = True
        self._group._look_around(self._started, self._seconds)
        self._is_explained = False
        waiting.rest(waited)

    def explain(self, error: BaseException) -> BaseException:
        group = self._group
        if self._is_explained:
            group._domain.broken = True
        elif isinstance(error, BarrierTimeout):
            return group._failed(timed_out=True)
        elif isinstance(error, RankFailure):
            return group._interrupted(self._started, self._seconds)
        elif isinstance(error, InputError | KeyboardInterrupt) and group.size > 1:
            group._abandon()  # it may have stopped short of a collective that the others are in
        return error
