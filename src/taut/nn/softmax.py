"""Softmax and its relatives, written out so that each fuses into one pass over a row."""

from taut import ir
from taut.ir import Value
from taut.nn.axes import along


def softmax(x: Value, axis: int = -1) -> Value:
    powers = ir.apply("exp", _below_peak(x, axis))
    return (powers / ir.reduce("add", powers, [axis])).cast(x.dtype)


def log_softmax(x: Value, axis: int = -1) -> Value:
    shifted = _below_peak(x, axis)
    return (shifted - ir.apply("log", ir.reduce("add", ir.apply("exp", shifted), [axis]))).cast(x.dtype)


def hardmax(x: Value, axis: int = -1) -> Value:
    """One at the first largest element of each row, and zero elsewhere."""
    axis = ir.normal_axis(axis, x.rank)
    places = along(ir.iota(x.shape[axis]), axis, x.rank)
    peaks = ir.where(x.eq(ir.reduce("max", x, [axis])), places, x.shape[axis])
    return places.eq(ir.reduce("min", peaks, [axis])).cast(x.dtype)


def _below_peak(x: Value, axis: int) -> Value:
    wide = ir.widen(x)
    return wide - ir.reduce("max", wide, [axis])
