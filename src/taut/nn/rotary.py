"""Rotary position embedding (Su et al., "RoFormer", 2021)."""

from taut import ir
from taut.ir import Value


def rotate(x: Value, cos: Value, sin: Value, interleaved: bool = False) -> Value:
    """Turns pairs of features on the last axis, each by its own angle.

    `cos` and `sin` have an element for each pair and broadcast over the other axes. A pair is two neighbours if
    `interleaved`, and otherwise lies half the rotated width apart. Features past that width stay as they are.
    """
    pairs, depth = cos.shape[-1], x.shape[-1]
    ir.require_at_most(2 * pairs, depth, f"cannot rotate {pairs} pairs of features in {x}")
    wide = ir.widen(x)
    cos, sin = cos.cast(wide.dtype), sin.cast(wide.dtype)
    step, partner = (2, 1) if interleaved else (1, pairs)
    real, imaginary = (ir.narrow(wide, -1, start, pairs, step) for start in (0, partner))
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        parts = [ir.concat([ir.unsqueeze(part, -1) for part in parts], -1).reshape((*x.shape[:-1], 2 * pairs))]
    return ir.concat([*parts, ir.narrow(wide, -1, 2 * pairs, depth - 2 * pairs)], -1).cast(x.dtype)
