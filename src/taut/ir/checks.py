"""Conditions on shapes and data. What compile time cannot settle becomes an effect, and a status at run time."""

import re

from taut.errors import ModelError
from taut.ir import dims
from taut.ir.build import add_node
from taut.ir.dims import Dim, Symbol
from taut.ir.graph import Value, next_serial


def require_at_most(a: Dim, b: Dim, what: str) -> None:
    """`what` says what is wrong when `a > b`."""
    if dims.surely_at_most(b + 1, a):
        raise ModelError(what)
    if not dims.surely_at_most(a, b):
        add_node("require", (), (), {"non_negative": b - a, "what": what}, effect=True)


def same_size(a: Dim, b: Dim, what: str) -> Dim:
    """Requires `a == b`, and gives the simpler of the two."""
    if a != b:
        require_at_most(a, b, what)
        require_at_most(b, a, what)
    return min(a, b, key=lambda dim: (not isinstance(dim, int), len(str(dim)), str(dim)))


def measure(x: Value, low: int, high: int) -> Dim:
    """The one integer in `x`, as a dimension. A value outside `low..high` stops the run with an index error."""
    assert x.size == 1 and x.dtype.kind in "iu"
    if x.known is not None:
        known = x.known.item()
        for a, b in ((low, known), (known, high)):
            require_at_most(a, b, f"{known} is outside {low}..{high}")
        return known
    symbol = fresh_symbol("size", low, high)
    add_node("measure", (x,), (), {"symbol": symbol}, effect=True)
    return dims.of_atom(symbol)


def fresh_symbol(stem: str, low: int, high: int) -> Symbol:
    # Padded, so that symbols sort by age whatever else the process has built.
    return Symbol(f"{stem}#{next_serial():012}", low, high)


def is_fresh(symbol: Symbol) -> bool:
    return without_serials(symbol.name) != symbol.name


def without_serials(message: str) -> str:
    """`message` as it reads whatever else the process has built."""
    return re.sub(r"#\d{12}", "", message)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank
