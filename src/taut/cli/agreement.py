"""How far an output is from a reference."""

from dataclasses import dataclass

import numpy as np

from taut.runtime.arrays import is_float, show_shape

ABSOLUTE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Agreement:
    name: str
    ok: bool
    error: float = 0.0  # the largest difference
    allowed: float = 0.0
    problem: str | None = None  # when no difference can be measured


def compare(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> Agreement:
    """Floats may differ by `tolerance` of the reference's largest value. Integers may not differ."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        mine, theirs = (f"{array.dtype}{show_shape(array.shape)}" for array in (found, expected))
        return Agreement(name, ok=False, problem=f"{mine}, not {theirs}")
    if not is_float(expected.dtype):
        differing = found != expected
        gaps = found[differing].astype(object) - expected[differing].astype(object)  # which cannot overflow
        return Agreement(name, ok=not gaps.size, error=float(max(map(abs, gaps), default=0)))
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(found) & np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return Agreement(name, ok=False, problem="NaN or infinity in different places")
    error = float(np.abs(found[finite] - expected[finite]).max(initial=0))
    allowed = max(tolerance * float(np.abs(expected[finite]).max(initial=0)), ABSOLUTE_TOLERANCE)
    return Agreement(name, error <= allowed, error, allowed)
