"""Ranks, a barrier that times out, and work that goes on without the ranks that failed."""

from taut.distributed.dispatching import Dispatch
from taut.distributed.elastic import Elastic
from taut.distributed.group import Group
from taut.errors import BarrierTimeout, GroupError, RankFailure

__all__ = ["BarrierTimeout", "Dispatch", "Elastic", "Group", "GroupError", "RankFailure"]
