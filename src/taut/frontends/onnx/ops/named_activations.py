"""Activations that an attribute names, as recurrent and fused operators have them."""

from collections.abc import Callable, Iterator
from functools import partial

from taut import ir
from taut.errors import UnsupportedError
from taut.frontends.onnx.registry import OPERATORS, Node
from taut.ir import Value

# What each takes, in order. All but the last two are operators too, and have those operators' defaults.
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Affine": ("alpha", "beta"),
    "ScaledTanh": ("alpha", "beta"),
}
_NAMES = {name.lower(): name for name in _PARAMETERS}
_OPSET = 22


def named_activation(written: str, **supplies: Iterator[float]) -> Callable[[Value], Value]:
    """It draws each parameter that it has from the supply of that name, while that lasts."""
    if written.lower() not in _NAMES:
        raise UnsupportedError(f"the activation {written!r} is not one of {', '.join(_PARAMETERS)}")
    name = _NAMES[written.lower()]
    drawn = {key: next(supplies[key], None) for key in _PARAMETERS[name] if key in supplies}
    return partial(_apply, Node(name, _OPSET, 1, {key: value for key, value in drawn.items() if value is not None}))


def _apply(node: Node, x: Value) -> Value:
    if node.op_type == "Affine":
        return x * node.attr("alpha", 1.0) + node.attr("beta", 0.0)
    if node.op_type == "ScaledTanh":
        return ir.apply("tanh", x * node.attr("beta")) * node.attr("alpha")
    result = OPERATORS["", node.op_type](node, x)
    assert isinstance(result, Value)
    return result
