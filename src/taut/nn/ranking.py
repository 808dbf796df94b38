"""The largest and smallest elements along an axis, and their places. NaN beats every number."""

from taut import ir
from taut.ir import Dim, Value, dims
from taut.ir.dtypes import FLOATS, I32, I64
from taut.nn.axes import along


def extreme(function: str, x: Value, axis: int, last: bool = False) -> tuple[Value, Value]:
    """The "max" or the "min", and its first or `last` place as int32 if that will do. The axis stays, with size 1."""
    axis, wide = ir.normal_axis(axis, x.rank), ir.widen(x)
    length = x.shape[axis]
    ir.require_at_most(1, length, f"axis {axis} of {x} is empty")
    best = ir.reduce(function, wide, [axis])
    is_best = wide.eq(best) | ~wide.eq(wide) if x.dtype in FLOATS else wide.eq(best)
    places = along(ir.iota(length).cast(I32 if dims.upper(length) < 2**31 else I64), axis, x.rank)
    pick, loser = ("max", 0) if last else ("min", dims.upper(length))
    return best.cast(x.dtype), ir.reduce(pick, ir.where(is_best, places, loser), [axis])


def top_k(x: Value, count: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """In order, with their places. Of equal elements the earlier comes first."""
    axis = ir.normal_axis(axis, x.rank)
    for a, b in ((0, count), (count, x.shape[axis])):
        ir.require_at_most(a, b, f"it cannot take {count} of {x.shape[axis]} elements")
    places = ir.narrow(ir.argsort(x, axis, descending=largest), axis, 0, count)
    return ir.gather(x, [places], [axis]), places
