"""Deciding where threads must meet: only between steps that touch the same memory from different threads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from taut.plan.access import Buffer
from taut.plan.machine import Machine
from taut.plan.steps import Collective, Kernel, Measure, Require, Step, flatten

# Past this many, a barrier is cheaper to place than to argue away.
_MOST_PENDING = 64


class _Touch(NamedTuple):
    buffer: Buffer
    writes: bool
    shared: bool
    overwrites: bool


def place_barriers(machine: Machine, steps: Sequence[Step]) -> bool:
    """Buffers must have their positions. Gives whether the plan uses threads at all."""
    kernels = [step for step in flatten(steps) if isinstance(step, Kernel)]
    if not machine.worth_a_team(sum(kernel.cycles for kernel in kernels if kernel.parallel)):
        for kernel in kernels:
            kernel.parallel = False
        return False
    _place(steps, [])
    return True


def _place(steps: Sequence[Step], pending: list[_Touch]) -> None:
    """A branch or a loop with shared steps inside starts with a barrier, and the emitter ends its bodies with one."""
    for step in steps:
        if isinstance(step, Collective):
            step.parallel = True
            pending.clear()  # it has barriers of its own
            continue
        if isinstance(step, Measure | Require):
            step.parallel = True  # every thread must know the answer
        elif step.bodies:
            step.parallel = any(inner.parallel for body in step.bodies for inner in flatten(body))
        steers_team = step.parallel and bool(step.bodies)
        touches = list(dict.fromkeys(_touches([step] if steers_team else list(flatten([step])))))
        crowded = len(pending) > _MOST_PENDING and any(touch.shared for touch in (*pending, *touches))
        step.barrier = steers_team or crowded or any(_clash(earlier, touch) for touch in touches for earlier in pending)
        if step.barrier:
            pending.clear()
        pending += touches
        if len(pending) > _MOST_PENDING and not any(touch.shared for touch in pending):
            # The first thread alone has touched these, so they can clash only with a shared step, which is crowded.
            del pending[: -_MOST_PENDING - 1]
        for body in step.bodies if steers_team else ():
            _place(body, list(pending))


def can_overlap(earlier: Step, later: Step) -> bool:
    """Whether any threads may run both at once. Buffers must have their positions."""
    return not any(_clash(a._replace(shared=True), b) for a in _touches([earlier]) for b in _touches([later]))


def _touches(steps: Sequence[Step]) -> Iterator[_Touch]:
    for step in steps:
        overwrites = isinstance(step, Kernel) and step.overwrites
        for accesses, writes in ((step.reads, False), (step.writes, True)):
            for access in accesses:
                if access.buffer.space not in ("weights", "inputs"):
                    yield _Touch(access.buffer, writes, step.parallel, overwrites)


def _clash(earlier: _Touch, later: _Touch) -> bool:
    if not (earlier.shared or later.shared) or not (earlier.writes or later.writes):
        return False
    a, b = earlier.buffer, later.buffer
    if a is b:
        # Steps that fill one buffer write different parts of it.
        return not (earlier.writes and later.writes) or later.overwrites
    if a.space != b.space or a.space == "outputs":
        return a.space == b.space and a.position == b.position
    return a.position < b.position + b.nbytes and b.position < a.position + a.nbytes
