"""A project that has been built and loaded. Small models take microseconds, so a call does as little as it can."""

import ctypes
import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy import empty, ndarray

from taut.emit.manifest import Manifest
from taut.emit.project import Project
from taut.memory import allocate
from taut.runtime import quick_call, threads
from taut.runtime.arrays import conform
from taut.runtime.binding import Binding, Plan
from taut.runtime.calls import ERROR_ALIGNMENT, Shapes, dims_of, failure
from taut.runtime.quick_call import Ports, QuickCall

_MOST_PLANS = 4096


class _Call:
    """What one caller has to itself while it runs: a workspace and the arguments. It remembers the last shapes."""

    __slots__ = ("arguments", "inputs", "memory", "outputs", "plan", "quick", "run")

    def __init__(self, manifest: Manifest, library: ctypes.CDLL, binding: Binding, workspace_bytes: int) -> None:
        self.memory = allocate(workspace_bytes)
        self.inputs, self.outputs = binding.new_inputs(), binding.new_outputs()
        self.arguments = (ctypes.c_void_p(self.memory.ctypes.data), self.inputs, self.outputs)
        self.quick = QuickCall(library, manifest, binding.run, *self.arguments) if quick_call.is_possible() else None
        # Gives the outputs, or a status, or None if the arrays are not just as C wants them.
        self.run: Callable[[Sequence[Any]], Any] = self.quick.run if self.quick else lambda _: None

    def prepare(self, plan: Plan, ports: Ports) -> None:
        self.plan = plan
        if self.quick:
            self.quick.aim(plan, ports)


class Executable:
    def __init__(self, project: Project, library: ctypes.CDLL, thread_count: int | None) -> None:
        self.project = project
        self._binding = Binding(project, library)
        self._library = library
        self._thread_count = thread_count
        self._sizes_vary = any(
            isinstance(size, str) and size not in project.manifest.dims
            for output in project.manifest.outputs
            for size in output.shape or ()
        )
        self._state = allocate(project.manifest.state_bytes, sparse=True)
        self._forget_threads()
        _alive.add(self)

    @property
    def run(self) -> Callable[[Sequence[Any]], dict[str, ndarray]]:
        """Takes one array for each input."""
        return self._run_in_turn if self._state.size else self._run_alone

    def _run_in_turn(self, arrays: Sequence[Any]) -> dict[str, ndarray]:
        with self._state_lock:
            return self._run_alone(arrays)

    def reset(self, first_bytes: int | None = None) -> None:
        with self._state_lock:
            self._state[:first_bytes] = 0

    def _run_alone(self, arrays: Sequence[Any]) -> dict[str, ndarray]:
        """The quick path, for arrays that are just as C wants them and have the shapes of the call before."""
        idle = self._idle
        try:
            call = idle.pop()
        except IndexError:
            return self._run_with_care(arrays)
        try:
            outcome = call.run(arrays)
            if type(outcome) is dict:
                return self._trim(call, outcome) if self._sizes_vary else outcome
        finally:
            idle.append(call)
        if outcome is None or outcome == ERROR_ALIGNMENT:  # nothing has run
            return self._run_with_care(arrays)
        raise failure(self.project.manifest, outcome)

    def _run_with_care(self, given: Sequence[Any]) -> dict[str, ndarray]:
        ports = self.project.manifest.inputs
        arrays = [conform(array, port.dtype, f"input {port.name!r}") for array, port in zip(given, ports, strict=True)]
        shapes = tuple([array.shape for array in arrays])
        plan, described = self._plans.get(shapes) or self._plan(shapes)
        try:
            call = self._idle.pop()
        except IndexError:
            call = _Call(self.project.manifest, self._library, self._binding, plan.workspace_bytes)
        call.prepare(plan, described)
        try:
            if (outcome := call.run(arrays)) is None:
                outcome = self._run_through_ctypes(call, arrays)
            if type(outcome) is not dict:
                raise failure(self.project.manifest, outcome)
            return self._trim(call, outcome) if self._sizes_vary else outcome
        finally:
            self._idle.append(call)

    def _run_through_ctypes(self, call: _Call, arrays: Sequence[ndarray]) -> Any:
        outputs = zip(self.project.manifest.outputs, call.plan.output_shapes, strict=True)
        results = {port.name: empty(shape, port.dtype) for port, shape in outputs}
        call.inputs[: len(arrays)] = [array.ctypes.data for array in arrays]
        call.outputs[: len(results)] = [array.ctypes.data for array in results.values()]
        return self._binding.run(call.plan.executor, *call.arguments) or results

    def _trim(self, call: _Call, results: dict[str, ndarray]) -> dict[str, ndarray]:
        """From their bounds to the sizes that the data gave them."""
        for (name, array), shape in zip(results.items(), self._binding.output_shapes(call.outputs), strict=True):
            if shape != array.shape:
                results[name] = array.reshape(-1)[: math.prod(shape)].reshape(shape).copy()
        return results

    def _plan(self, shapes: Shapes) -> tuple[Plan, Ports]:
        """Planning asks the processor what it can do, which is slow under a hypervisor, so plans are kept."""
        plan = self._binding.plan(dims_of(self.project.manifest, shapes), self._team_size, self._state)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[shapes] = planned = (plan, quick_call.describe(self.project.manifest, shapes, plan))
        return planned

    def _forget_threads(self) -> None:
        self._team_size = threads.team_size(self._thread_count)
        self._plans: dict[Shapes, tuple[Plan, Ports]] = {}
        self._idle: list[_Call] = []
        self._state_lock = threading.Lock()


_alive: weakref.WeakSet[Executable] = weakref.WeakSet()


def _after_fork() -> None:
    for executable in _alive:
        executable._forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)  # runs after the hook in `threads`, which was registered first
