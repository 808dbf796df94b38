"""A named communication domain over the job's ranks.

The methods with an underscore are for the rest of taut. A call that the ranks make together goes like this:

    group._claim(DATA)
    started = time.monotonic()
    communicator = group._communicator(elastic, timeout_us)
    with group._translating():
        requests = [communicator.Ialltoall(...)]
    group._wait(requests, timeout_us, started)

Compiled C takes `communicator.handle`, and after a status for a timeout or a failure, `raise group._failed(...)`.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from taut.distributed import dispatching, job, notes, placement, scale_in, waiting
from taut.distributed.dispatching import Dispatch
from taut.distributed.elastic import Elastic, without
from taut.distributed.epoch import Domain
from taut.distributed.notes import Note
from taut.errors import BarrierTimeout, GroupError, OptionError, RankFailure

T = TypeVar("T")

BARRIER = "barriers"
DATA = "data"

_LONGEST_NAME = 127
_POLL_SECONDS = 0.002
# A rank whose own timeout is this near sits it out when another gives up first, so that all raise the same error.
_NEAR_SECONDS = 1.0
_RECOVER = "Call shrink() on every rank, and pass what it returns as elastic=."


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
        started, seconds = time.monotonic(), waiting.seconds_of(timeout_us)
        if self._job.purposes.get(self._name) is not BARRIER:
            self._claim(BARRIER)
        communicator = self._enter(elastic, started, seconds)
        try:
            request = communicator.Ibarrier()
        except self._job.mpi.Exception:
            raise self._interrupted(started, seconds) from None
        try:
            self._await(request.Test, request, started, seconds)
        except BarrierTimeout:
            self._domain.may_pass = True
            raise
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
        self._claim(DATA)
        return dispatching.dispatch(self, x, expert_ids, experts, timeout_us, elastic)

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
        self._claim(DATA)
        return dispatching.combine(self, results, dispatched, weights, timeout_us, elastic)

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

    def _claim(self, purpose: str) -> None:
        """Gives the domain to BARRIER or to DATA for good. The other use is then an error."""
        if (held := self._job.purposes.setdefault(self._name, purpose)) != purpose:
            raise self._refuse(
                f"group {self._name!r} carries {held}, so it cannot carry {purpose} too. "
                "Barriers need a group of their own: make one with another name."
            )

    def _communicator(self, elastic: Elastic | None, timeout_us: int | None = None) -> Any:
        """The domain's mpi4py communicator, over the ranks of `elastic` by their new numbers.

        Every rank asks once for each call that they make together. It checks that `elastic` is the job's present one
        and that the group is sound. The first time after a shrink it waits for the others. The communicator returns
        errors, stays valid for ever, and is revoked when a shrink waits for it. Never block on it: use `_wait`.
        """
        return self._enter(elastic, time.monotonic(), waiting.seconds_of(timeout_us))

    def _wait(self, requests: Sequence[Any], timeout_us: int | None, started: float | None = None) -> None:
        """Completes `requests`, or breaks the group and raises. The timeout runs from `started`, by time.monotonic."""
        started = time.monotonic() if started is None else started
        test_all = self._job.mpi.Request.Testall
        self._await(lambda: test_all(requests), requests, started, waiting.seconds_of(timeout_us))

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        """Around calls that start MPI requests, which fail at once if a failure is already known."""
        try:
            yield
        except self._job.mpi.Exception:
            raise self._failed(timed_out=False) from None

    def _failed(self, timed_out: bool) -> GroupError:
        """Breaks the group until the next shrink, after a failure seen elsewhere. Gives the error to raise."""
        if time.monotonic() - self._job.polled > _POLL_SECONDS:
            self._job.poll()
        self._domain.broken = True
        if timed_out and not self._job.is_removed:
            return BarrierTimeout(f"rank {self.rank} timed out waiting for group {self._name!r}. {_RECOVER}")
        self._job.has_seen_failure = True
        return self._trouble() or RankFailure(f"a rank of group {self._name!r} failed or gave up. {_RECOVER}")

    def _abandon(self) -> None:
        """Breaks the group on all ranks, for an error of this rank's that would leave them waiting."""
        self._domain.broken = True
        self._job.tell_members("abandoned", self._name)
        if self._job.is_tolerant:
            self._job.epoch.revoke([self._domain])

    def _refuse(self, reason: str) -> GroupError:
        """The error for a call that this rank will not make. Ranks that do make it get one too, instead of waiting."""
        domain = self._domain
        turn = domain.turn + 1
        domain.refusals[turn] += 1
        self._job.tell_members("refused", self._name, turn, domain.refusals[turn])
        return GroupError(reason)

    @property
    def _domain(self) -> Domain:
        return self._job.epoch.domain(self._name)

    def _enter(self, elastic: Elastic | None, started: float, seconds: float) -> Any:
        job = self._job
        if started - job.polled > _POLL_SECONDS:
            job.poll()
        if job.is_removed:
            raise scale_in.removal(job)
        epoch = job.epoch
        if elastic is not epoch.elastic and not (elastic is None and epoch.is_whole):
            self._check(elastic)
        domain = epoch.domain(self._name)
        if domain.broken:
            raise self._trouble() or GroupError(f"group {self._name!r} is broken by an earlier error. {_RECOVER}")
        domain.turn += 1
        if domain.communicator is None or domain.turn == 1:
            self._open(domain, started, seconds)
        return domain.communicator

    def _check(self, elastic: object) -> None:
        present = self._job.epoch.elastic
        if elastic is None:
            problem = "no elastic= was given"
        elif not isinstance(elastic, Elastic):
            raise OptionError(f"elastic must be what shrink() returned, not {type(elastic).__name__}.")
        elif elastic != present:
            problem = f"elastic= is stale or from another job: it has {list(elastic.new_to_old)}"
        else:
            return
        raise self._refuse(
            f"the job's ranks are now {list(present.new_to_old)}, and {problem}. Pass what the last shrink() returned."
        )

    def _open(self, domain: Domain, started: float, seconds: float) -> None:
        job, purpose = self._job, self._job.purposes.get(self._name)
        if job.rank == job.epoch.members[0]:
            with job.lock:
                job.tell_members("announced", self._name, purpose)
                job.epoch.announce(self._name, purpose)

        def is_open() -> bool:
            job.poll()
            return domain.communicator is not None

        self._await(is_open, None, started, seconds)
        if purpose and domain.purpose and purpose != domain.purpose:
            self._abandon()
            raise GroupError(
                f"group {self._name!r} carries {purpose} on rank {self.rank}, and {domain.purpose} on rank "
                f"{job.epoch.members[0]}. Barriers need a group of their own."
            )

    def _await(self, is_done: Callable[[], bool], pending: object, started: float, seconds: float) -> None:
        job, clock = self._job, time.monotonic
        spin_until = started + waiting.SPIN_SECONDS
        try:
            while True:
                now = clock()  # first, so that a rank that was held up looks once more before it gives up
                if is_done():
                    break
                if now < spin_until:
                    continue
                if now - job.polled > _POLL_SECONDS or now - started >= seconds or pending is None:
                    self._look_around(started, seconds)
                    if now - started >= seconds:
                        raise self._failed(timed_out=True)
                waiting.rest(now - started)
        except BaseException as error:
            job.abandoned.append(pending)
            self._domain.broken = True
            if isinstance(error, job.mpi.Exception):
                raise self._interrupted(started, seconds) from None
            raise
        self._require_member()

    def _look_around(self, started: float, seconds: float) -> None:
        """Raises if the wait cannot end."""
        job = self._job
        job.poll()
        is_cut_short = job.epoch.is_over and self._domain.turn > self._domain.passed
        if is_cut_short or job.is_removed or job.dead_members():
            raise self._interrupted(started, seconds)
        if error := self._trouble():
            raise error

    def _require_member(self) -> None:
        """A rank that was stopped in a wait finds that the others did arrive, but they may have removed it since."""
        job = self._job
        if time.monotonic() - job.polled > _POLL_SECONDS:
            job.poll()
            if job.is_removed:
                raise scale_in.removal(job)

    def _interrupted(self, started: float, seconds: float) -> GroupError:
        """The error for a wait that a death or another rank's shrink ended."""
        job = self._job
        job.poll()
        remaining = started + seconds - time.monotonic()
        if remaining > _NEAR_SECONDS or job.is_removed or job.dead_members() or self._peers_complaint():
            return self._failed(timed_out=False)
        if remaining > 0:
            job.tell_members("coming", remaining)
        while time.monotonic() - started < seconds and not job.dead_members():
            waiting.rest(seconds)
            job.poll()
        return self._failed(timed_out=not job.dead_members())

    def _trouble(self) -> GroupError | None:
        """Why this turn cannot end, if that is known."""
        job = self._job
        if job.is_removed:
            return scale_in.removal(job)
        if dead := job.dead_members():
            notes.tell(Note.NOTICED, dead)
            return RankFailure(f"{_ranks(dead)} of group {self._name!r} died. {_RECOVER}")
        return self._peers_complaint()

    def _peers_complaint(self) -> GroupError | None:
        job, domain = self._job, self._domain
        count, refuser = domain.refused_elsewhere.get(domain.turn, (0, 0))
        if count > domain.refusals[domain.turn]:
            return GroupError(
                f"rank {refuser} refused this call on group {self._name!r}: its elastic= or its use of the group "
                f"differs from rank {self.rank}'s. {_RECOVER}"
            )
        if domain.abandoned:
            return RankFailure(f"a rank gave up on group {self._name!r} after an error of its own. {_RECOVER}")
        members = job.epoch.elastic.old_to_new
        left = [rank for rank in job.left if members[rank] >= 0 and job.has_left(rank)]
        if absent := [rank for rank in left if domain.last_turns.get(rank, 0) < domain.turn]:
            return RankFailure(f"{_ranks(absent)} of group {self._name!r} ended before this call. {_RECOVER}")
        return None


def _ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
