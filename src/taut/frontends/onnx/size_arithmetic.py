"""Arithmetic on open dimensions that takes exporters several operators, none of which folds by itself."""

import numpy as np

from taut import ir
from taut.ir import Dim, Value, dims
from taut.ir.dtypes import F32, F64, I32, I64

# Below this, float32 holds a product exactly, and never rounds a quotient to a whole number that it is not.
_EXACT_BELOW = 2**24


def rounded_ratio(x: Value, up: bool) -> Value | None:
    """`x` rounded, if it is a dimension times a fraction or over a number, as in `floor(height * 0.5)`."""
    node = x.made_by("mul", "div")
    if node is None or x.dtype not in (F32, F64) or (pairs := _known_pairs(*node.inputs)) is None:
        return None
    results = []
    for left, right in pairs:
        if not all(np.isfinite(number) for number in (left, right) if isinstance(number, float)):
            return None
        (a, b), (c, d) = _fraction(left), _fraction(right)
        top, bottom = (a * c, b * d) if node.kind == "mul" else (a * d, b * c)
        if dims.lower(top) < 0 or dims.upper(top) >= _EXACT_BELOW or dims.lower(bottom) < 1:
            return None
        results.append(dims.ceil_div(top, bottom) if up else top // bottom)
    return ir.sizes(results, x.dtype).reshape(x.shape)


def modulo(a: Value, b: Value) -> Value | None:
    """`a % b` for dimensions and positive divisors."""
    pairs = _known_pairs(a, b) if a.dtype == b.dtype and a.dtype in (I32, I64) else None
    if pairs is None or any(dims.lower(divisor) < 1 for _, divisor in pairs):
        return None
    return ir.sizes([left % right for left, right in pairs], a.dtype).reshape(ir.broadcast_shapes(a.shape, b.shape))


def _known_pairs(a: Value, b: Value) -> list[tuple[Dim, Dim]] | None:
    """Their elements side by side, if both are known and one holds an open dimension."""
    if a.known is None or b.known is None or (a.data is not None and b.data is not None):
        return None
    left, right = np.broadcast_arrays(a.known, b.known)
    return list(zip(left.ravel().tolist(), right.ravel().tolist(), strict=True))


def _fraction(number: Dim | float) -> tuple[Dim, int]:
    return number.as_integer_ratio() if isinstance(number, float) else (number, 1)
