"""What the launcher knows of each rank, and what that means for the job."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass

from taut.distributed.notes import Note

FAILED = 1


@dataclass
class Rank:
    is_joining: bool = False
    has_joined: bool = False
    is_stopped: bool = False
    is_removed: bool = False
    was_missed: bool = False  # another rank's program was told of its death
    left_with: int | None = None
    ended_with: int | None = None

    @property
    def is_done(self) -> bool:
        return self.left_with is not None or self.ended_with is not None


class Outcome:
    def __init__(self, size: int) -> None:
        self.ranks = [Rank() for _ in range(size)]
        self.completed_with: int | None = None  # the exit code, once a rank has said that all the work is done
        self._expelled: set[int] = set()  # removed while they still ran

    def record(self, number: int, note: Note, numbers: Sequence[int]) -> None:
        rank = self.ranks[number]
        if note in (Note.JOINING, Note.JOINED):
            rank.has_joined |= note == Note.JOINED
            rank.is_joining = not rank.has_joined and rank.ended_with is None
        elif note in (Note.STOPPED, Note.CONTINUED):
            rank.is_stopped = note == Note.STOPPED
        elif note == Note.LEFT:
            rank.left_with = numbers[0]
        elif note == Note.ENDED:
            rank.ended_with, rank.is_joining = numbers[0], False
        elif note == Note.COMPLETED:
            self.completed_with = numbers[0]
        elif note == Note.EXPELLED:
            self._expelled.add(number)
        for other in numbers if note in (Note.NOTICED, Note.REMOVED) else ():
            self.ranks[other].was_missed = True
            self.ranks[other].is_removed |= note == Note.REMOVED

    def blocks_the_start(self) -> int | None:
        """A rank that ended without starting MPI, for which others wait there."""
        if not any(rank.is_joining for rank in self.ranks):
            return None
        ended = (number for number, rank in enumerate(self.ranks) if rank.ended_with is not None)
        return next((number for number in ended if not self.ranks[number].has_joined), None)

    def only_stragglers_remain(self) -> bool:
        """Whether the job is over but for ranks that were removed, or are stopped."""
        if self.completed_with is not None:
            return True
        working = (not (rank.is_done or rank.is_removed or rank.is_stopped) for rank in self.ranks)
        return any(rank.is_done and not rank.is_removed for rank in self.ranks) and not any(working)

    def is_over(self) -> bool:
        return self.completed_with is not None or all(rank.is_done or rank.is_removed for rank in self.ranks)

    def has_lost_ranks(self) -> bool:
        return self.completed_with is not None or any(rank.was_missed or rank.ended_with for rank in self.ranks)

    def verdict(self) -> tuple[int, list[str]]:
        """The exit code, and a remark on each rank that did not end well.

        The job failed if a program did, or if a rank was lost and no survivor knew.
        """
        codes, remarks, finished = [], [], False
        for number, rank in enumerate(self.ranks):
            code = rank.ended_with
            if rank.left_with is not None and code in (None, -signal.SIGKILL):  # its work was over by then
                code = rank.left_with
            is_excused = number in self._expelled or (rank.was_missed and rank.left_with is None)
            if code in (0, self.completed_with or 0):
                finished |= number not in self._expelled
            elif is_excused or self.completed_with is not None:
                remarks.append(f"rank {number} {_fate(code)}, and the others went on without it.")
            else:
                codes.append(FAILED if code is None else 128 - code if code < 0 else code)
                if code is None or code < 0:
                    remarks.append(f"rank {number} {_fate(code)}.")
        if self.completed_with is not None:
            return self.completed_with, remarks
        return next(iter(codes), 0 if finished else FAILED), remarks


def _fate(code: int | None) -> str:
    if code is None:
        return "was lost"
    return f"exited with {code}" if code > 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
