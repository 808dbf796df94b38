"""Marks where a model converts between real numbers and integers. `integers.lower` replaces the marks.

They stay whole and do not fold, so that the pass still finds the integers behind weights and activations.
"""

from dataclasses import replace

from taut.errors import ModelError
from taut.ir import Module, Node, Port, Quantization, Value, broadcast_shapes
from taut.ir.build import add_node
from taut.ir.dtypes import F32, INTEGERS, DType
from taut.ir.views import with_rank

_KEEP_PARAMETERS = ("reshape", "transpose", "slice")


def quantize(x: Value, scale: Value, zero_point: Value) -> Value:
    """`round(x / scale) + zero_point`, half to even in float32, saturated to the zero point's type."""
    return _mark("quantize", x.cast(F32), scale, zero_point, zero_point.dtype)


def dequantize(x: Value, scale: Value, zero_point: Value) -> Value:
    """`(x - zero_point) * scale` in float32."""
    if x.dtype != zero_point.dtype:
        raise ModelError(f"{x} needs a zero point of its own type, not {zero_point.dtype}")
    return _mark("dequantize", x, scale, zero_point, F32)


def _mark(op: str, x: Value, scale: Value, zero_point: Value, dtype: DType) -> Value:
    if zero_point.dtype not in INTEGERS:
        raise ModelError(f"quantised tensors hold integers, not {zero_point.dtype}")
    parameters = [each.reshape(()) if each.size == 1 else each for each in (scale.cast(F32), zero_point)]
    shape = broadcast_shapes(x.shape, *(each.shape for each in parameters))
    if len(shape) != x.rank or any(have == 1 != got for have, got in zip(x.shape, shape, strict=True)):
        raise ModelError(f"scale {scale} and zero point {zero_point} do not fit {x}")
    parameters = [with_rank(each, x.rank) if each.rank else each for each in parameters]
    return add_node(op, [x, *parameters], [(dtype, x.shape)], {}).output


def label_ports(module: Module) -> Module:
    """Gives each integer input and output the one scale and zero point that the marks beside it agree on."""
    graph = module.graph

    def readers(value: Value) -> list[Node]:
        found, pending = [], [value]
        while pending:
            current = pending.pop()
            users = [node for node in graph.users[current] if node and node.inputs[0] is current]
            found += [node for node in users if node.op == "dequantize"]
            pending += (node.output for node in users if node.op in _KEEP_PARAMETERS)
        return found

    def writers(value: Value) -> list[Node]:
        while view := value.made_by(*_KEEP_PARAMETERS):
            value = view.inputs[0]
        return [value.node] if value.node and value.node.op == "quantize" else []

    inputs = (_label(port, readers(value)) for port, value in zip(module.inputs, graph.inputs, strict=False))
    outputs = (_label(port, writers(value)) for port, value in zip(module.outputs, graph.outputs, strict=False))
    return replace(module, inputs=tuple(inputs), outputs=tuple(outputs))


def _label(port: Port, marks: list[Node]) -> Port:
    found = set(map(_fixed_parameters, marks))
    return replace(port, quantization=found.pop()) if len(found) == 1 else port


def _fixed_parameters(mark: Node) -> Quantization | None:
    scale, zero_point = (value.data for value in mark.inputs[1:])
    if scale is None or zero_point is None or scale.ndim or zero_point.ndim:
        return None
    return Quantization(float(scale), int(zero_point))
