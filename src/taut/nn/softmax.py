"""Softmax and its relatives, written out so that each fuses into one pass over a row."""

from taut import ir
from taut.ir import Value
from taut.nn.axes import along


def softmax(x: Value, axis: int = -1) -> Value:
    powers = ir.apply("exp", _below_peak(x, axis))
    return (powers / ir.reduce("add", powers, [axis])).cast(x.dtype)


def log_softmax(x: Value, axis: int = -1) -> Value:
    shifted = _below_peak(x, axis)
    # The peak's own term, 1, stays out of the sum. It would swallow the others, which are all of a confident result.
    is_peak = shifted.eq(0)
    others = ir.reduce("add", ir.where(is_peak, 0, ir.apply("exp", shifted)), [axis])
    ties = ir.reduce("add", is_peak.cast(shifted.dtype), [axis]) - 1
    return (shifted - ir.apply("log1p", others + ties)).cast(x.dtype)


def hardmax(x: Value, axis: int = -1) -> Value:
    """One at the first largest element of each row, and zero elsewhere."""
    axis = ir.normal_axis(axis, x.rank)
    places = along(ir.iota(x.shape[axis]), axis, x.rank)
    peaks = ir.where(x.eq(ir.reduce("max", x, [axis])), places, x.shape[axis])
    return places.eq(ir.reduce("min", peaks, [axis])).cast(x.dtype)


def _below_peak(x: Value, axis: int) -> Value:
    wide = ir.widen(x)
    return wide - ir.reduce("max", wide, [axis])
