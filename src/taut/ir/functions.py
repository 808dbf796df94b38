"""The element-wise functions, each defined by what it does in NumPy. Every one is defined for every input."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from taut.ir.dtypes import BOOL, F32, F64, FLOATS, I32, I64, INTEGERS, DType


@dataclass(frozen=True)
class Function:
    evaluate: Callable[..., np.ndarray]
    dtypes: tuple[DType, ...]


def cast(x: np.ndarray, dtype: DType) -> np.ndarray:
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return x.astype(dtype)
    limits, wide = np.iinfo(dtype), np.nan_to_num(x.astype(F64))
    too_high = wide >= float(limits.max)
    return np.where(too_high, dtype.type(limits.max), np.where(too_high, 0, wide.clip(limits.min)).astype(dtype))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round towards zero, and give zero for a divisor of zero."""
    return a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if base.dtype in FLOATS:
        return np.power(base, exponent)
    # A negative power truncates to zero, unless the base is 1 or -1.
    powers = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, powers)


def _mul_shift(a: np.ndarray, b: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The low 32 bits of `a * b / 2**count`, rounded half up. A count outside 0..62 means 62."""
    count = np.where((count < 0) | (count > 62), 62, count).astype(I64)
    return ((a.astype(I64) * b + (1 << count >> 1)) >> count).astype(I32)


def _in_float64(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x: np.asarray(function(x.astype(F64))).astype(x.dtype)


_REALS = (F32, F64)
_NUMBERS = (*_REALS, *INTEGERS)
_BITS = (*INTEGERS, BOOL)
_ORDERED = (*_NUMBERS, BOOL)

_REAL_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "round": np.rint,  # half to even
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[F64]),
}

COMPARISONS = ("eq", "lt", "le")

FUNCTIONS = {
    **{name: Function(_in_float64(function), _REALS) for name, function in _REAL_FUNCTIONS.items()},
    "neg": Function(np.negative, _NUMBERS),
    "abs": Function(np.abs, _NUMBERS),
    "add": Function(np.add, _NUMBERS),  # integers wrap
    "sub": Function(np.subtract, _NUMBERS),
    "mul": Function(np.multiply, _NUMBERS),
    "div": Function(_divide, _NUMBERS),
    "rem": Function(np.fmod, _NUMBERS),  # has the sign of the dividend
    "pow": Function(_power, _NUMBERS),
    "min": Function(np.minimum, _ORDERED),  # NaN wins
    "max": Function(np.maximum, _ORDERED),
    "not": Function(np.invert, _BITS),
    "and": Function(np.bitwise_and, _BITS),
    "or": Function(np.bitwise_or, _BITS),
    "xor": Function(np.bitwise_xor, _BITS),
    "shl": Function(np.left_shift, INTEGERS),  # a count outside the width shifts every bit out
    "shr": Function(np.right_shift, INTEGERS),
    "mul_shift": Function(_mul_shift, (I32,)),
    "eq": Function(np.equal, _ORDERED),
    "lt": Function(np.less, _ORDERED),
    "le": Function(np.less_equal, _ORDERED),
}
