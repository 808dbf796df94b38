"""Primitives that work along whole axes. `function` is "add", "mul", "min" or "max"."""

from collections.abc import Iterable

from taut.ir.build import make
from taut.ir.checks import normal_axis
from taut.ir.dtypes import F32, HALVES, I64
from taut.ir.elementwise import cast
from taut.ir.graph import Value


def reduce(function: str, x: Value, axes: Iterable[int]) -> Value:
    """The reduced axes stay, with size 1."""
    chosen = {normal_axis(axis, x.rank) for axis in axes}
    long_axes = tuple(axis for axis in sorted(chosen) if x.shape[axis] != 1)
    if not long_axes:
        return x
    shape = [1 if axis in long_axes else dim for axis, dim in enumerate(x.shape)]
    wide = widen(x)
    return cast(make("reduce", [wide], wide.dtype, shape, function=function, axes=long_axes), x.dtype)


def scan(function: str, x: Value, axis: int) -> Value:
    """Running results, each including its own element."""
    wide = widen(x)
    return cast(make("scan", [wide], wide.dtype, x.shape, function=function, axis=normal_axis(axis, x.rank)), x.dtype)


def argsort(x: Value, axis: int, descending: bool = False) -> Value:
    """Equal elements keep their order in both directions. NaN counts as the largest."""
    return make("argsort", [widen(x)], I64, x.shape, axis=normal_axis(axis, x.rank), descending=descending)


def widen(x: Value) -> Value:
    """`x` in a type that has arithmetic."""
    return cast(x, F32) if x.dtype in HALVES else x
