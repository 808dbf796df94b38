"""Convolutions."""

from taut.frontends.onnx.ops.sliding import read_sliding
from taut.frontends.onnx.registry import Node, op
from taut.ir import Value
from taut.nn import convolution


@op("Conv")
def conv(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    return convolution.conv(x, w, bias, read_sliding(node, x, w.shape[2:]), node.attr("group", 1))
