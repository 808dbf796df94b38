"""Runs a compiled model's collectives on a group, with the errors and the recovery of the group's own calls."""

import time
from collections.abc import Sequence

import numpy as np

from taut.distributed import library, waiting
from taut.distributed.channel import BARRIER, DATA, Channel
from taut.distributed.elastic import Elastic, not_elastic
from taut.distributed.group import Group
from taut.errors import BarrierTimeout, InputError, OptionError, RankFailure
from taut.runtime.ranked import Link, RankedExecutable


def check(group: object, timeout_us: int | None, elastic: object) -> None:
    waiting.seconds_of(timeout_us)
    if not isinstance(group, Group | None):
        raise OptionError(f"group must be a taut.distributed.Group, not {type(group).__name__}.")
    if not isinstance(elastic, Elastic | None):
        raise not_elastic(elastic)


def claim(group: Group | None, purpose: str) -> Group:
    """`group`, or else the one that models share for this purpose."""
    group = group or Group(f"taut.{purpose}")
    group._channel.claim(purpose)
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
        wait = _Wait(group._channel, waiting.seconds_of(timeout_us))
        link = Link(group._channel.communicator(elastic, timeout_us).handle, int(timeout_us or 0), table)
        try:
            results = executable.run_with(arrays, link, wait.look_around)
        except BaseException as error:
            raise wait.explain(error) from None
    group._channel.require_member()
    return results


def barrier_in_eager_mode() -> None:
    """PyTorch's operator has no arguments for a group or a timeout. Alone, it does not even start MPI."""
    if library.place()[1] > 1:
        group = claim(None, BARRIER)
        group.barrier(elastic=group._job.epoch.elastic)


class _Wait:
    """C knows only what MPI tells it. The group also hears of ranks that left, refused the call or began to shrink."""

    def __init__(self, channel: Channel, seconds: float) -> None:
        self._channel, self._seconds = channel, seconds
        self._started = time.monotonic()
        self._is_explained = False

    def look_around(self, waited: float) -> None:
        self._started = time.monotonic() - waited
        self._is_explained = True
        self._channel.look_around(self._started, self._seconds)
        self._is_explained = False
        waiting.rest(waited)

    def explain(self, error: BaseException) -> BaseException:
        channel = self._channel
        if self._is_explained:
            channel.domain.broken = True
        elif isinstance(error, BarrierTimeout):
            return channel.failed(timed_out=True)
        elif isinstance(error, RankFailure):
            return channel.interrupted(self._started, self._seconds)
        elif isinstance(error, InputError | KeyboardInterrupt) and channel.job.size > 1:
            channel.abandon()  # it may have stopped short of a collective that the others are in
        return error
