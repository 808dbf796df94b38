"""The element-wise primitive, `map`, and broadcasting."""

from collections.abc import Sequence

import numpy as np

from taut.errors import ModelError
from taut.ir import functions
from taut.ir.build import constant, make, sizes
from taut.ir.checks import same_size
from taut.ir.dims import Dim, Expr, Shape
from taut.ir.dtypes import BOOL, F32, FLOATS, HALVES, DType
from taut.ir.graph import Operand, Value
from taut.ir.views import with_rank


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """NumPy's rule, except that a dimension known only at run time never stretches."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if dim != 1:
                what = f"cannot broadcast shapes {' and '.join(str(list(s)) for s in shapes)}"
                result[axis] = dim if result[axis] == 1 else same_size(result[axis], dim, what)
    return tuple(result)


def apply(function: str, *operands: Operand) -> Value:
    """One of `functions.FUNCTIONS`, on operands of one type."""
    values = _as_values(function, operands)
    dtype = values[0].dtype
    if dtype in HALVES:
        result = apply(function, *(cast(value, F32) for value in values))
        return result if result.dtype == BOOL else cast(result, dtype)
    if dtype not in functions.FUNCTIONS[function].dtypes:
        raise ModelError(f"'{function}' is not defined for {dtype}")
    return _map(function, values, BOOL if function in functions.COMPARISONS else dtype)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = _as_values("where", (if_true, if_false))
    return _map("where", [cast(condition, BOOL), a, b], a.dtype)


def cast(x: Value, dtype: DType) -> Value:
    """Floats round to nearest even. To an integer they truncate and saturate, and NaN gives 0. Integers wrap."""
    if x.dtype == dtype:
        return x
    if F32 not in (x.dtype, dtype) and (x.dtype in HALVES or dtype in HALVES):
        x = cast(x, F32)
    return make("map", [x], dtype, x.shape, function="cast", dtype_to=dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    if x.dtype.itemsize != dtype.itemsize:
        raise ModelError(f"cannot read the bits of {x.dtype} as {dtype}: their sizes differ")
    return x if x.dtype == dtype else make("map", [x], dtype, x.shape, function="bitcast", dtype_to=dtype)


def _map(function: str, values: Sequence[Value], dtype: DType) -> Value:
    shape = broadcast_shapes(*(value.shape for value in values))
    return make("map", [with_rank(value, len(shape)) for value in values], dtype, shape, function=function)


def _as_values(function: str, operands: Sequence[Operand]) -> list[Value]:
    dtypes = list(dict.fromkeys(operand.dtype for operand in operands if isinstance(operand, Value)))
    if len(dtypes) > 1:
        raise ModelError(f"'{function}' needs operands of one type, not {' and '.join(map(str, dtypes))}")
    dtype = dtypes[0] if dtypes else np.asarray(operands[0]).dtype

    def convert(operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Expr):
            return cast(sizes(operand), dtype)
        assert dtype in FLOATS or not isinstance(operand, float), f"{operand} is no {dtype}"
        return constant(operand, dtype)

    return [convert(operand) for operand in operands]
