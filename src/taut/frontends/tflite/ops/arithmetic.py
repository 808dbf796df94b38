"""Element-wise operators of several inputs, and conversions."""

import operator
from collections.abc import Callable
from functools import partial, reduce

from taut import ir
from taut.frontends.tflite.ops.results import finish_real, finish_scaled, requantize
from taut.frontends.tflite.registry import Operation, Tensor, op
from taut.ir import Value
from taut.ir.dtypes import BOOL, FLOATS, I16, I32
from taut.nn import fixed_point
from taut.nn.arithmetic import floor_remainder


def _on_common_scale(a: Tensor, b: Tensor, headroom: int) -> tuple[Value, Value, float]:
    """Both as int32 multiples of one small step, and that step."""
    unit = 2 * max(a.scale, b.scale)

    def converted(x: Tensor) -> Value:
        if 2 * x.scale == unit:
            return ir.apply("shl", x.centred(), headroom - 1)
        return fixed_point.scale(ir.apply("shl", x.centred(), headroom), x.scale / unit)

    return converted(a), converted(b), unit / 2**headroom


@op("ADD", "SUB")
def add(operation: Operation, a: Tensor, b: Tensor) -> Value:
    function = operation.name.lower()
    if not a.is_quantized:
        return finish_real(operation, ir.apply(function, a.value, b.value))
    left, right, step = _on_common_scale(a, b, 15 if a.dtype == I16 else 20)
    return finish_scaled(operation, ir.apply(function, left, right), step / operation.result.scale)


@op("MUL")
def mul(operation: Operation, a: Tensor, b: Tensor) -> Value:
    if not a.is_quantized:
        return finish_real(operation, a.value * b.value)
    factor = a.scale * b.scale / operation.result.scale
    return finish_scaled(operation, a.centred() * b.centred(), factor)


@op("SQUARED_DIFFERENCE")
def squared_difference(operation: Operation, a: Tensor, b: Tensor) -> Value:
    if a.is_quantized and a.dtype != I16:
        left, right, step = _on_common_scale(a, b, 7)
        difference = left - right
        return finish_scaled(operation, difference * difference, step**2 / operation.result.scale)
    difference = a.real() - b.real()
    return operation.result.store(difference * difference)


def _floor_div(a: Value, b: Value) -> Value:
    return ir.apply("floor", a / b) if a.dtype in FLOATS else (a - floor_remainder(a, b)) / b


_ON_REALS: dict[str, Callable[[Value, Value], Value]] = {
    "DIV": operator.truediv,
    "POW": partial(ir.apply, "pow"),
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": floor_remainder,
    "LOGICAL_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
    "BITWISE_XOR": partial(ir.apply, "xor"),
    "RIGHT_SHIFT": partial(ir.apply, "shr"),
}


@op(*_ON_REALS)
def binary(operation: Operation, a: Tensor, b: Tensor) -> Value:
    return finish_real(operation, _ON_REALS[operation.name](a.real(), b.real()))


_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQUAL": Value.eq,
    "NOT_EQUAL": lambda a, b: ~a.eq(b),
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}


@op(*_COMPARISONS)
def compare(operation: Operation, a: Tensor, b: Tensor) -> Value:
    def comparable(x: Tensor) -> Value:
        return fixed_point.scale(x.centred().cast(I32) * 256, x.scale) if x.is_quantized else x.value

    return _COMPARISONS[operation.name](comparable(a), comparable(b))


@op("MAXIMUM", "MINIMUM")
def extreme(operation: Operation, a: Tensor, b: Tensor) -> Value:
    return ir.apply(operation.name[:3].lower(), a.value, b.value)


@op("ADD_N")
def add_n(operation: Operation, *terms: Tensor) -> Value:
    return operation.result.store(reduce(operator.add, (term.real() for term in terms)))


@op("SELECT", "SELECT_V2")
def select(operation: Operation, condition: Tensor, a: Tensor, b: Tensor) -> Value:
    chosen = condition.value
    if operation.name == "SELECT" and chosen.rank == 1:
        chosen = ir.unsqueeze(chosen, *range(1, a.rank))
    return ir.where(chosen, a.value, b.value)


@op("CAST")
def cast(operation: Operation, x: Tensor) -> Value:
    result, value = operation.result, x.flip(x.value)
    return ~value.eq(0) if result.dtype == BOOL else result.flip(value.cast(result.declared.dtype or BOOL))


@op("QUANTIZE")
def quantize(operation: Operation, x: Tensor) -> Value:
    return requantize(x, operation.result) if x.is_quantized else operation.result.store(x.value)


@op("DEQUANTIZE")
def dequantize(operation: Operation, x: Tensor) -> Value:
    return x.real().cast(operation.result.dtype)
