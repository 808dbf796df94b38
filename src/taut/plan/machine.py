"""What the planner may assume of the machine, and the estimates that it makes from that."""

from collections.abc import Sequence
from dataclasses import dataclass

from taut.plan.terms import Term
from taut.targets import Target

# Below this, a barrier and the traffic between two caches cost more than a second thread saves.
_SHARED_STEP_CYCLES = 5_000
# The same for a whole call, which must also wake its team.
_SHARED_CALL_CYCLES = 50_000

# Saved registers, a return address, arguments, alignment and the red zone.
_FRAME_BYTES = 384
_OPERAND_BYTES = 48


@dataclass(frozen=True)
class Machine:
    target: Target
    threads: int | None
    max_stack: int  # for one kernel

    def worth_sharing(self, cycles: float) -> bool:
        return self.threads != 1 and cycles >= _SHARED_STEP_CYCLES

    def worth_a_team(self, shared_cycles: float) -> bool:
        return shared_cycles >= _SHARED_CALL_CYCLES

    @property
    def decoder_vectors(self) -> int:
        """What decoding a line may keep on the stack: its words, and its tables."""
        return 2 * 64 // self.target.lanes + 16

    def frame_bytes(self, terms: Sequence[Term], operands: int, sums: int = 0) -> int:
        """A bound on a kernel's stack frame, if the compiler were to keep every sum and temporary there."""
        vectors = sums + sum(min(term.cost, 12) for term in terms) + operands
        return _FRAME_BYTES + _OPERAND_BYTES * operands + vectors * max(self.target.lanes * 4, 8)
