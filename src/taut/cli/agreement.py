"""How far an output is from a reference, and how far it may be."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from taut.frontends import formats
from taut.runtime.arrays import is_float, show_shape

ABSOLUTE_TOLERANCE = 1e-6
# ONNX leaves the order of float arithmetic open, so a value beside a tie may round either way and shift all after it.
STATIC_COSINE = 0.999
DYNAMIC_COSINE = 0.99
_LOWEST_COSINE = 0.95

_DYNAMIC = ("DynamicQuantize", "QAttention")
_STATIC = ("QuantizeLinear", "QLinear", "QGemm")


@dataclass(frozen=True)
class Agreement:
    name: str
    ok: bool
    error: float = 0.0  # the largest difference
    allowed: float = 0.0
    problem: str | None = None  # when no difference can be measured
    relative_error: float = 0.0  # the length of the difference, over that of the reference
    cosine: float = 1.0


@dataclass(frozen=True)
class Standard:
    """With a `cosine`, it is also enough to point the same way, or for a narrow integer to be one step off."""

    tolerance: float
    cosine: float | None = None

    def allowing_for(self, own_cosine: float) -> "Standard":
        """If the reference agrees with itself only to `own_cosine`, twice that gap is allowed, within reason."""
        assert self.cosine is not None
        return replace(self, cosine=min(self.cosine, max(1 - 2 * (1 - own_cosine), _LOWEST_COSINE)))

    def compare(self, name: str, found: np.ndarray, expected: np.ndarray) -> Agreement:
        result = compare(name, found, expected, self.tolerance)
        if result.problem or not result.error:
            return result
        mine, theirs = _as_vectors(found, expected)
        length, wanted_length = float(np.linalg.norm(mine)), float(np.linalg.norm(theirs))
        cosine = min(float(mine @ theirs) / (length * wanted_length), 1) if length * wanted_length else 0.0
        relative_error = float(np.linalg.norm(mine - theirs)) / (wanted_length or length or 1)
        result = replace(result, cosine=cosine, relative_error=relative_error)
        is_quantity = is_float(expected.dtype) or (expected.dtype.kind in "iu" and expected.dtype.itemsize <= 4)
        if result.ok or self.cosine is None or not is_quantity:
            return result
        one_step = expected.dtype.kind in "iu" and expected.dtype.itemsize <= 2 and result.error <= 1
        # A cosine is blind to a wrong scale, so the length may be off by half the distance that the angle allows.
        slack = math.sqrt(2 * (1 - self.cosine)) / 2 * wanted_length
        aligned = cosine >= self.cosine and abs(length - wanted_length) <= slack
        return replace(result, ok=one_step or aligned)


def usual_cosine(model: Path) -> float | None:
    """None unless the model rounds in a way that its format leaves open."""
    return _tflite_cosine(model) if formats.of(model).frontend == "tflite" else _onnx_cosine(model)


def _tflite_cosine(model: Path) -> float | None:
    """Integer kernels are exact. A dynamic-range one takes floats and int8 weights, and quantises as it goes."""
    from taut.frontends.tflite.parsing import parse

    for operator in (operator for subgraph in parse(model) for operator in subgraph.operators):
        types = [tensor.type_name for tensor in operator.inputs if tensor]
        if types[:1] == ["FLOAT32"] and "INT8" in types:
            return DYNAMIC_COSINE
    return None


def _onnx_cosine(model: Path) -> float | None:
    from taut.frontends.onnx import files

    proto = files.load_model(model)
    pending = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    operators = set()
    while pending:
        node = pending.pop()
        operators.add(node.op_type)
        pending += (inner for attribute in node.attribute for inner in attribute.g.node)
    if any(operator.startswith(_DYNAMIC) for operator in operators):
        return DYNAMIC_COSINE
    return STATIC_COSINE if any(operator.startswith(_STATIC) for operator in operators) else None


def _as_vectors(found: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Narrow integers are centred, since a zero point would make any two look alike."""
    mine, theirs = (array.astype(np.float64).ravel() for array in (found, expected))
    finite = np.isfinite(theirs)
    mine, theirs = mine[finite], theirs[finite]
    centre = theirs.mean() if expected.dtype.kind in "iu" and expected.dtype.itemsize <= 2 else 0
    largest = max(np.abs(mine).max(), np.abs(theirs).max())  # so that no square overflows
    return (mine - centre) / largest, (theirs - centre) / largest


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
