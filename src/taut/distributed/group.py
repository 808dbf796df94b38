"""A named communication domain over the job's ranks."""

from typing import Any, TypeVar, overload

import numpy as np

from taut.distributed import dispatching, job, placement, scale_in, waiting
from taut.distributed.channel import DATA, Channel
from taut.distributed.dispatching import Dispatch
from taut.distributed.elastic import Elastic, without
from taut.errors import GroupError, OptionError

T = TypeVar("T")

_LONGEST_NAME = 127


class Group:
    """All ranks of the job, under a name. Groups of one name are one domain, and no other's traffic touches it.

    A process's first group starts MPI, which waits for all ranks. Later ones wait for nobody.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not 1 <= len(name) <= _LONGEST_NAME:
            given = f"{len(name)} characters" if isinstance(name, str) else repr(name)
            raise OptionError(f"a group's name is a string of 1 to {_LONGEST_NAME} characters, not {given}.")
        self._name = name
        self._job = job.current()
        self._channel = Channel(self._job, name)

    @property
    def name(self) -> str:
        return self._name

    @property
    def rank(self) -> int:
        """As the job was started. A shrink changes neither this nor `size`."""
        return self._job.rank

    @property
    def size(self) -> int:
        return self._job.size

    def __repr__(self) -> str:
        return f"<Group {self._name!r}, rank {self.rank} of {self.size}>"

    @overload
    def barrier(self, *, timeout_us: int | None = None, elastic: Elastic | None = None) -> None: ...
    @overload
    def barrier(self, x: T, timeout_us: int | None = None, elastic: Elastic | None = None) -> T: ...
    def barrier(self, x: Any = None, timeout_us: int | None = None, elastic: Elastic | None = None) -> Any:
        """Returns `x` itself once all ranks have arrived.

        Raises BarrierTimeout after `timeout_us`, and RankFailure if a rank is dead. After either, call `shrink`.
        """
        self._channel.barrier(timeout_us, elastic)
        return x

    def held_experts(self, experts: int, elastic: Elastic | None = None) -> tuple[int, ...]:
        """Which of so many experts `dispatch` sends to this rank. It waits for nobody.

        Ranks start with equal runs. After a shrink they keep those, and share out the removed ranks'.
        """
        if not isinstance(elastic, Elastic | None) or (elastic and len(elastic.old_to_new) != self.size):
            raise OptionError(f"elastic must be what shrink() returned in this job, not {elastic!r:.60}.")
        return placement.held_by(self.rank, placement.require_count(experts), elastic or without((), self.size))

    def dispatch(
        self, x: Any, expert_ids: Any, experts: int, timeout_us: int | None = None, elastic: Elastic | None = None
    ) -> Dispatch:
        """Sends each row of `x` to the ranks that hold its experts, and gives what came for this rank's.

        Args:
            x: This rank's tokens, of shape (tokens, width). Ranks may have different numbers of them, or none.
            expert_ids: Of shape (tokens, k) or (tokens,).
            experts: How many there are, on all ranks together.
        """
        self._channel.claim(DATA)
        return dispatching.dispatch(self._channel, x, expert_ids, experts, timeout_us, elastic)

    def combine(
        self,
        results: Any,
        dispatched: Dispatch,
        weights: Any = None,
        timeout_us: int | None = None,
        elastic: Elastic | None = None,
    ) -> np.ndarray:
        """Brings the experts' results back, and gives their weighted sum for each token that this rank dispatched.

        Args:
            results: A row of floats for each row of `dispatched.tokens`.
            weights: In the shape of that dispatch's `expert_ids`. By default, ones.
        """
        self._channel.claim(DATA)
        return dispatching.combine(self._channel, results, dispatched, weights, timeout_us, elastic)

    def shrink(self, timeout_us: int | None = None) -> Elastic:
        """Has the ranks that remain agree on who they are. Each must call it, on any one of the job's groups.

        It ends every wait on every group of the job, and mends them all. A rank that does not come within `timeout_us`
        is removed, and gets a RankFailure if it wakes. Without a timeout, only ranks that died or left are removed.
        """
        seconds, job = waiting.seconds_of(timeout_us), self._job
        if job.is_tolerant:
            scale_in.shrink(job, seconds)
        elif job.size > 1:
            raise GroupError(
                "scale-in needs Open MPI's fault tolerance (ULFM), which is off in this job. "
                "Start it with `taut launch`, or with `mpiexec --with-ft ulfm`."
            )
        return job.epoch.elastic
