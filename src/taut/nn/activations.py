"""Activation functions that are more than one primitive."""

import math

from taut import ir
from taut.ir import Operand, Value


def relu(x: Value) -> Value:
    return ir.apply("max", x, 0)


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """Where the bounds cross, `high` wins."""
    if low is not None:
        x = ir.apply("max", x, low)
    return x if high is None else ir.apply("min", x, high)


def leaky_relu(x: Value, slope: Operand) -> Value:
    return ir.where(x < 0, x * slope, x)


def elu(x: Value, alpha: float = 1.0) -> Value:
    return ir.where(x < 0, alpha * ir.apply("expm1", x), x)


def gelu(x: Value, approximate: bool = False) -> Value:
    """`approximate` chooses the form with tanh."""
    if approximate:
        step = ir.apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        step = ir.apply("erf", x * math.sqrt(0.5))
    return 0.5 * x * (1 + step)


def silu(x: Value) -> Value:
    return x * ir.apply("sigmoid", x)


def hard_sigmoid(x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return clip(x * alpha + beta, 0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)


def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`, in a form that cannot overflow."""
    return relu(x) + ir.apply("log1p", ir.apply("exp", -ir.apply("abs", x)))


def softsign(x: Value) -> Value:
    return x / (1 + ir.apply("abs", x))


def mish(x: Value) -> Value:
    return x * ir.apply("tanh", softplus(x))
