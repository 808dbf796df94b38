"""Dimensions: integers, or polynomials over bounded symbols.

Expressions are kept in one normal form, so `==` is true when two are equal for every value of their symbols.
It can be false for two that happen to be equal; `same_size` leaves that question to run time.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from numbers import Integral
from typing import Literal, TypeAlias

_MOST_CALLS_OPENED = 4  # each can double the work of finding bounds


@dataclass(frozen=True)
class Symbol:
    """A size known only at run time, from `low` to `high` inclusive."""

    name: str
    low: int
    high: int

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Call:
    """A part of an expression that is not polynomial. `floordiv` by zero gives zero, though `n // n` cancels to 1."""

    function: Literal["floordiv", "min", "max"]
    left: Dim
    right: Dim

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class Expr:
    """A sum of products of atoms, highest degree first. Never a plain number: that is an `int`."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr | Integral):
            return NotImplemented  # so that a tensor on the right gets its turn
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr | Integral):
            return NotImplemented
        return _collect((mine + theirs, a * b) for mine, a in self.terms for theirs, b in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.terms:
            span = (coefficient, coefficient)
            for atom in monomial:
                corners = [a * b for a in span for b in _atom_bounds(atom)]
                span = (min(corners), max(corners))
            low, high = low + span[0], high + span[1]
        closer = _bounds_by_cases(self) or (low, high)
        return max(low, closer[0]), min(high, closer[1])

    def __repr__(self) -> str:
        products = (
            "*".join([str(coefficient)] * (coefficient != 1 or not monomial) + [str(atom) for atom in monomial])
            for monomial, coefficient in self.terms
        )
        return " + ".join(products).replace("+ -", "- ")


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def of_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def bounded(name: str, low: int, high: int) -> Dim:
    return low if low == high else of_atom(Symbol(name, low, high))


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol that `dim` is, if it is nothing more."""
    atom = _lone_atom(dim)
    return atom if isinstance(atom, Symbol) else None


def lower(dim: Dim) -> int:
    return dim.bounds[0] if isinstance(dim, Expr) else dim


def upper(dim: Dim) -> int:
    return dim.bounds[1] if isinstance(dim, Expr) else dim


def surely_at_most(a: Dim, b: Dim) -> bool:
    return lower(b - a) >= 0


def minimum(a: Dim, b: Dim) -> Dim:
    if surely_at_most(a, b):
        return a
    return b if surely_at_most(b, a) else of_atom(Call("min", *sorted((a, b), key=str)))


def maximum(a: Dim, b: Dim) -> Dim:
    if surely_at_most(a, b):
        return b
    return a if surely_at_most(b, a) else of_atom(Call("max", *sorted((a, b), key=str)))


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, dims, 1)


def symbols(*dims: Dim) -> list[Symbol]:
    """The symbols in `dims`, each once, in order of appearance."""
    found: list[Symbol] = []
    for dim in dims:
        for atom in (atom for monomial, _ in _terms(dim) for atom in monomial):
            found += [atom] if isinstance(atom, Symbol) else symbols(atom.left, atom.right)
    return list(dict.fromkeys(found))


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    def replace(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return values.get(atom, of_atom(atom))
        function = {"floordiv": _floordiv, "min": minimum, "max": maximum}[atom.function]
        return function(substitute(atom.left, values), substitute(atom.right, values))

    return sum(coefficient * product(map(replace, monomial)) for monomial, coefficient in _terms(dim))


def evaluate(dim: Dim, values: Mapping[Symbol, int]) -> int:
    result = substitute(dim, values)
    assert isinstance(result, int), f"{result} has no value yet"
    return result


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), operator.index(dim)),) if dim else ()


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = defaultdict(int)
    for monomial, coefficient in terms:
        sums[tuple(sorted(monomial, key=str))] += coefficient
    kept = [term for term in sums.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return sums[()]
    return Expr(tuple(sorted(kept, key=lambda term: (-len(term[0]), [str(atom) for atom in term[0]]))))


def _lone_atom(dim: Dim) -> Atom | None:
    match _terms(dim):
        case (((atom,), 1),):
            return atom
    return None


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    left, right = (lower(atom.left), upper(atom.left)), (lower(atom.right), upper(atom.right))
    if atom.function != "floordiv":
        pick = min if atom.function == "min" else max
        return pick(left[0], right[0]), pick(left[1], right[1])
    divisors = [d for d in (*right, -1, 0, 1) if right[0] <= d <= right[1]]
    corners = [a // d if d else 0 for a in left for d in divisors]
    return min(corners), max(corners)


def _bounds_by_cases(expr: Expr) -> tuple[int, int] | None:
    """Opens up one call, so that its arguments can cancel other terms: `n - n // 2` is never negative."""
    calls = [(monomial[0], c) for monomial, c in expr.terms if len(monomial) == 1 and isinstance(monomial[0], Call)]
    if not calls or _count_calls(expr) > _MOST_CALLS_OPENED:
        return None
    call, scale = max(calls, key=lambda term: _count_calls(of_atom(term[0])))
    rest = expr - scale * of_atom(call)
    if call.function != "floordiv":
        pick = min if (call.function == "min") == (scale > 0) else max
        cases = (rest + scale * call.left, rest + scale * call.right)
        return pick(map(lower, cases)), pick(map(upper, cases))
    if isinstance(call.right, Expr):
        return None
    # Times the divisor, the quotient is the dividend less a remainder.
    scaled, slack = rest * call.right + scale * call.left, scale * (call.right - 1)
    return -((max(slack, 0) - lower(scaled)) // call.right), (upper(scaled) - min(slack, 0)) // call.right


def _count_calls(dim: Dim) -> int:
    calls = (atom for monomial, _ in _terms(dim) for atom in monomial if isinstance(atom, Call))
    return sum(1 + _count_calls(call.left) + _count_calls(call.right) for call in calls)


def _floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = _divide_exactly(a, b)
        return of_atom(Call("floordiv", a, b)) if exact is None else exact
    b = operator.index(b)
    if b <= 0:
        return _floordiv(-a, -b) if b else 0
    whole = _collect((monomial, c // b) for monomial, c in _terms(a) if c % b == 0 or not monomial)
    rest = a - whole * b
    if lower(rest) // b == upper(rest) // b:
        return whole + lower(rest) // b
    constant = dict(_terms(rest)).get((), 0)
    inner = _lone_atom(rest - constant)
    if isinstance(inner, Call) and inner.function == "floordiv" and isinstance(inner.right, int):
        return whole + _floordiv(inner.left + constant * inner.right, inner.right * b)
    common = math.gcd(b, *(c for monomial, c in _terms(rest) if monomial))
    return whole + of_atom(Call("floordiv", _collect((m, c // common) for m, c in _terms(rest)), b // common))


def _divide_exactly(a: Dim, b: Expr) -> Dim | None:
    """Long division of polynomials, or None if it leaves a remainder."""
    leading, scale = b.terms[0]
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = _terms(a)[0]
        atoms = list(monomial)
        for atom in leading:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if coefficient % scale:
            return None
        term = _collect([(tuple(atoms), coefficient // scale)])
        quotient, a = quotient + term, a - term * b
    return quotient
