"""The table of ranks that remain after a scale-in."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

from taut.errors import OptionError


@dataclass(frozen=True)
class Elastic:
    """What `Group.shrink` returns. It serves every group of the job.

    "Old" always means `Group.rank`, the number that a rank was started with, however many shrinks came before.
    """

    old_to_new: tuple[int, ...]  # -1 for a rank that was removed

    @cached_property
    def new_to_old(self) -> tuple[int, ...]:
        return tuple(old for old, new in enumerate(self.old_to_new) if new >= 0)

    @property
    def size(self) -> int:
        return len(self.new_to_old)


def without(removed: Container[int], size: int) -> Elastic:
    places = iter(range(size))
    return Elastic(tuple(-1 if old in removed else next(places) for old in range(size)))


def not_elastic(given: object) -> OptionError:
    return OptionError(f"elastic must be what shrink() returned, not {type(given).__name__}.")
