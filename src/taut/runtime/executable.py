"""A project that has been built and loaded. Small models take microseconds, so a call does as little as it can."""

import ctypes
import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import addressof
from typing import Any

from numpy import empty, ndarray

from taut.emit.project import Project
from taut.memory import allocate
from taut.runtime import threads
from taut.runtime.arrays import conform
from taut.runtime.binding import Binding, Plan
from taut.runtime.calls import ERROR_ALIGNMENT, Shapes, dims_of, failure

_MOST_PLANS = 4096

# Several times quicker than `array.ctypes.data`. It raises for an array that is not dense or not writable.
_view_of: Callable[[Any], Any] = (ctypes.c_char * 0).from_buffer


class _Call:
    """What one caller has to itself while it runs: a workspace and the arguments. It remembers the last shapes."""

    __slots__ = ("arguments", "expected", "inputs", "memory", "outputs", "results")

    def __init__(self, binding: Binding, workspace_bytes: int) -> None:
        self.memory = allocate(workspace_bytes)
        self.inputs, self.outputs = binding.new_inputs(), binding.new_outputs()

    def prepare(self, project: Project, shapes: Shapes, plan: Plan) -> None:
        inputs, outputs = project.manifest.inputs, project.manifest.outputs
        self.expected = [(index, port.dtype, shapes[index]) for index, port in enumerate(inputs)]
        self.results = [(index, port.name, port.dtype, plan.output_shapes[index]) for index, port in enumerate(outputs)]
        workspace = ctypes.byref(_view_of(self.memory))
        self.arguments = (plan.executor, workspace, ctypes.byref(self.inputs), ctypes.byref(self.outputs))


class Executable:
    def __init__(self, project: Project, library: ctypes.CDLL, thread_count: int | None) -> None:
        self.project = project
        self._binding = Binding(project, library)
        self._run = self._binding.run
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
            addresses = call.inputs
            for index, dtype, shape in call.expected:
                array = arrays[index]
                if (
                    type(array) is not ndarray
                    or array.shape != shape
                    or not (array.dtype is dtype or array.dtype == dtype)
                ):
                    break
                try:
                    addresses[index] = addressof(_view_of(array))
                except (TypeError, ValueError):
                    if not array.flags.c_contiguous:
                        break
                    addresses[index] = array.ctypes.data
            else:
                if (results := self._invoke(call)) is not None:
                    return results
        finally:
            idle.append(call)
        return self._run_with_care(arrays)

    def _run_with_care(self, given: Sequence[Any]) -> dict[str, ndarray]:
        ports = self.project.manifest.inputs
        arrays = [conform(array, port.dtype, f"input {port.name!r}") for array, port in zip(given, ports, strict=True)]
        shapes = tuple([array.shape for array in arrays])
        plan = self._plans.get(shapes) or self._plan(shapes)
        try:
            call = self._idle.pop()
        except IndexError:
            call = _Call(self._binding, plan.workspace_bytes)
        call.prepare(self.project, shapes, plan)
        try:
            for index, array in enumerate(arrays):
                call.inputs[index] = array.ctypes.data
            if (results := self._invoke(call)) is None:
                raise failure(self.project.manifest, ERROR_ALIGNMENT)
            return results
        finally:
            self._idle.append(call)

    def _invoke(self, call: _Call) -> dict[str, ndarray] | None:
        """None if an input is not aligned, in which case nothing has run."""
        results = {}
        addresses = call.outputs
        for index, name, dtype, shape in call.results:
            results[name] = array = empty(shape, dtype)
            try:
                addresses[index] = addressof(_view_of(array))
            except ValueError:  # bfloat16 has no buffer format
                addresses[index] = array.ctypes.data
        if status := self._run(*call.arguments):
            if status == ERROR_ALIGNMENT:
                return None
            raise failure(self.project.manifest, status)
        if self._sizes_vary:
            for (_, name, _, bound), shape in zip(call.results, self._binding.output_shapes(addresses), strict=True):
                if shape != bound:
                    results[name] = results[name].reshape(-1)[: math.prod(shape)].reshape(shape).copy()
        return results

    def _plan(self, shapes: Shapes) -> Plan:
        """Planning asks the processor what it can do, which is slow under a hypervisor, so plans are kept."""
        plan = self._binding.plan(dims_of(self.project.manifest, shapes), self._team_size, self._state)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[shapes] = plan
        return plan

    def _forget_threads(self) -> None:
        self._team_size = threads.team_size(self._thread_count)
        self._plans: dict[Shapes, Plan] = {}
        self._idle: list[_Call] = []
        self._state_lock = threading.Lock()


_alive: weakref.WeakSet[Executable] = weakref.WeakSet()


def _after_fork() -> None:
    for executable in _alive:
        executable._forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)  # runs after the hook in `threads`, which was registered first
