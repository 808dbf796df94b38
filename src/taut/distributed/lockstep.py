"""One call that ranks make together with data. They compare what they were given before any of it moves."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from taut.distributed import waiting
from taut.distributed.channel import Channel
from taut.distributed.elastic import Elastic, not_elastic
from taut.errors import GroupError, TautError

# Every call opens with a letter of this one size, so that ranks in different calls still understand each other.
_LETTER_BYTES = 384
_REFUSAL = "!"


class Lockstep:
    """Every rank sees every letter, so all of them raise or none does, and the group stays sound."""

    def __init__(self, channel: Channel, call: str, timeout_us: int | None, elastic: Elastic | None) -> None:
        self._channel, self._call, self._started = channel, call, time.monotonic()
        self._problem: TautError | None = None
        self._timeout_us = None
        with self.checking():
            waiting.seconds_of(timeout_us)
            self._timeout_us = timeout_us
        if not isinstance(elastic, Elastic | None):
            self._problem = not_elastic(elastic)
            elastic = channel.job.epoch.elastic
        self._communicator = channel.communicator(elastic, self._timeout_us)
        self.elastic = channel.job.epoch.elastic
        self.rank = self.elastic.old_to_new[channel.job.rank]
        self.serial = (channel.job.epoch.number, channel.domain.turn)  # the same on every rank

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """An error inside waits for `agree`. Raised at once, it would leave the other ranks waiting."""
        try:
            yield
        except TautError as error:
            self._problem = self._problem or error

    def agree(self, terms: str) -> None:
        """Returns only if every rank is in this call, with sound arguments and these very `terms`."""
        text = f"{_REFUSAL}{self._call}: {self._problem}" if self._problem else f"{self._call} {terms}"
        own = text.encode(errors="replace")[:_LETTER_BYTES].ljust(_LETTER_BYTES)
        letters = self.all_gather(np.frombuffer(own, np.uint8))
        if self._problem:
            raise self._problem
        if (letters == letters[0]).all():
            return
        texts = [letter.tobytes().decode(errors="replace").rstrip() for letter in letters]
        said, name = dict(zip(self.elastic.new_to_old, texts, strict=True)), self._channel.name
        for rank, other in said.items():
            if other.startswith(_REFUSAL):
                raise GroupError(f"rank {rank} of group {name!r} gave bad input to {other.removeprefix(_REFUSAL)}")
        rank, other = next((rank, other) for rank, other in said.items() if other != text)
        raise GroupError(
            f"the ranks of group {name!r} must make the same call, but rank {self._channel.job.rank} is in {text}, "
            f"and rank {rank} is in {other}."
        )

    def all_gather(self, own: np.ndarray) -> np.ndarray:
        gathered = np.empty((self.elastic.size, *own.shape), own.dtype)
        self._complete(lambda: self._communicator.Iallgather(own, gathered))
        return gathered

    def all_to_all(self, rows: np.ndarray, sent: np.ndarray, received: np.ndarray) -> np.ndarray:
        """`rows` is dense and in the order of its receivers. `sent` and `received` count rows for each rank."""
        arrived = np.empty((received.sum(), rows.shape[1]), rows.dtype)
        # Counted in rows, since MPI's counts are ints, which bytes would outgrow.
        row = self._channel.job.mpi.BYTE.Create_contiguous(rows.shape[1] * rows.itemsize).Commit()
        sides = [[array.view(np.uint8), counts.tolist(), row] for array, counts in ((rows, sent), (arrived, received))]
        try:
            self._complete(lambda: self._communicator.Ialltoallv(*sides))
        finally:
            row.Free()
        return arrived

    @contextlib.contextmanager
    def committed(self) -> Iterator[None]:
        """After `agree`, the others count on this rank. If it runs out of memory or is interrupted, they are told."""
        try:
            yield
        except TautError:
            raise
        except BaseException:
            self._channel.abandon()
            raise

    def _complete(self, start: Callable[[], Any]) -> None:
        self._channel.complete(start, self._timeout_us, self._started)
