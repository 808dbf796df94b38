"""What a step computes for one element, as a graph of terms over the step's operands."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from taut.ir import Dim, Node, Shape, Value, dtypes
from taut.ir.dtypes import DType
from taut.plan.access import Access

_CALL_COST = 200  # of a vector that goes through libm lane by lane
_BUNDLED = {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf"}  # see csrc/functions.h
LANE_BY_LANE = {"pow", "rem", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"}
MAY_CALL_LIBM = {*LANE_BY_LANE, "sin", "cos"}


@dataclass(frozen=True, eq=False)
class Term:
    """
    load      operand `slot`
    pick      the same, moved along each of `axes` (a size and a stride) by the matching operand, which is checked
    position  the offset of operand `slot`, which is never read
    literal   `value`, a number or a dimension
    apply     the element-wise `function`
    reduce    `function` over the step's reduced axes; `scan` is its running result
    sum       what the step's tile computed
    """

    kind: Literal["load", "pick", "position", "literal", "apply", "reduce", "scan", "sum"]
    dtype: DType
    operands: tuple[Term, ...] = ()
    function: str = ""
    slot: int = -1
    value: np.ndarray | Dim = 0
    axes: tuple[tuple[Dim, Dim], ...] = ()
    span: tuple[int, int] | None = None  # the least and the most of an int32 constant

    @property
    def cost(self) -> int:
        """Roughly, in instructions."""
        return 0 if self.kind in ("literal", "sum") else cost_of(self.function)


def cost_of(function: str) -> int:
    return _CALL_COST if function in LANE_BY_LANE else 16 if function in _BUNDLED else 1


def combiner(function: str, dtype: DType) -> str:
    """The element-wise function behind a reduction. Booleans have no arithmetic: their sum is their largest."""
    return {"add": "max", "mul": "min"}.get(function, function) if dtype == dtypes.BOOL else function


def walk(*roots: Term, given: Container[Term] = ()) -> list[Term]:
    """Every term under `roots`, each once, operands first. It stops short of those that are `given`."""
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen and term not in given:
            for operand in term.operands:
                visit(operand)
            seen[term] = None

    for root in roots:
        visit(root)
    return list(seen)


def bundled_terms(result: Term) -> list[Term]:
    """The functions of a tile's sum that are quicker on several vectors at once."""
    candidates = (term for term in walk(result) if term.function in _BUNDLED and term.dtype == dtypes.F32)
    return [term for term in candidates if any(each.kind == "sum" for each in walk(term))]


def axes_read(terms: Sequence[Term], operands: Sequence[Access], reduced: frozenset[int]) -> dict[Term, frozenset[int]]:
    """The axes along which each term changes. A tile's sum changes along all."""
    axes: dict[Term, frozenset[int]] = {}
    for term in terms:
        own = [axis for axis, stride in enumerate(operands[term.slot].strides) if stride != 0] if term.slot >= 0 else []
        axes[term] = frozenset(own).union(*(axes[operand] for operand in term.operands))
        if term.kind == "reduce":
            axes[term] -= reduced
        elif term.kind in ("scan", "sum"):
            axes[term] |= reduced
    return axes


@dataclass
class Formula:
    """Collects the operands of a step while its terms are made."""

    space: Shape
    operands: list[Access] = field(default_factory=list)

    def slot(self, access: Access) -> int:
        self.operands.append(access.broadcast(self.space))
        return len(self.operands) - 1

    def load(self, access: Access) -> Term:
        data = access.buffer.data
        span = (
            (int(data.min()), int(data.max())) if data is not None and data.size and data.dtype == dtypes.I32 else None
        )
        if data is not None and data.size == 1 and (data.dtype not in dtypes.FLOATS or not np.isnan(data).any()):
            return Term("literal", access.dtype, value=data.reshape(()), span=span)
        return Term("load", access.dtype, slot=self.slot(access), span=span)

    def pick(self, access: Access, indices: Sequence[Term], axes: Sequence[int]) -> Term:
        fixed = replace(access, shape=tuple(1 if axis in axes else size for axis, size in enumerate(access.shape)))
        moves = tuple((access.shape[axis], access.strides[axis]) for axis in axes)
        return Term("pick", access.dtype, tuple(indices), slot=self.slot(fixed), axes=moves)

    def translate(
        self, nodes: Sequence[Node], result: Value, access_of: Callable[[Value], Access], done: Mapping[Node, Access]
    ) -> Term:
        """The term for `result`. A node that is no map, gather or reduction is the tile.

        The results of the nodes in `done` are in memory already, perhaps widened.
        """
        terms: dict[Value, Term] = {}

        def term_of(value: Value) -> Term:
            if value not in terms:
                terms[value] = self.load(access_of(value))
            return terms[value]

        for node in nodes:
            dtype = node.output.dtype
            if node in done:
                term = self.load(done[node])
                term = term if term.dtype == dtype else Term("apply", dtype, (term,), "cast")
            elif node.op == "gather":
                term = self.pick(access_of(node.inputs[0]), [*map(term_of, node.inputs[1:])], node.attrs["axes"])
            elif node.op == "map":
                term = Term("apply", dtype, tuple(map(term_of, node.inputs)), node.kind)
            elif node.op in ("reduce", "scan"):
                kind: Literal["reduce", "scan"] = "reduce" if node.op == "reduce" else "scan"
                term = Term(kind, dtype, (term_of(node.inputs[0]),), combiner(node.attrs["function"], dtype))
            else:
                term = Term("sum", dtype)
            terms[node.output] = term
        return terms[result]
