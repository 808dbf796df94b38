"""Pools."""

from taut import ir
from taut.frontends.onnx.ops.sliding import read_pool, read_sliding
from taut.frontends.onnx.registry import Node, op
from taut.ir import Value
from taut.nn import norms, pooling


@op("MaxPool")
def max_pool(node: Node, x: Value) -> Value:
    return pooling.max_pool(x, read_pool(node, x))


@op("AveragePool")
def average_pool(node: Node, x: Value) -> Value:
    return pooling.average_pool(x, read_sliding(node, x), node.attr("count_include_pad", 0), node.attr("ceil_mode", 0))


@op("GlobalMaxPool")
def global_max_pool(node: Node, x: Value) -> Value:
    return ir.reduce("max", x, range(2, x.rank))


@op("GlobalAveragePool")
def global_average_pool(node: Node, x: Value) -> Value:
    return norms.mean(x, range(2, x.rank))
