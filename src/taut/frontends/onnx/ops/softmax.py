"""Softmax and its relatives."""

from taut import ir
from taut.frontends.onnx.registry import Node, op
from taut.ir import Value, dims
from taut.nn.softmax import hardmax, log_softmax, softmax

_FUNCTIONS = {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": hardmax}


@op(*_FUNCTIONS)
def over_rows(node: Node, x: Value) -> Value:
    function = _FUNCTIONS[node.op_type]
    if node.opset >= 13:
        return function(x, node.attr("axis", -1))
    # Earlier opsets normalise over all dimensions from `axis` on.
    axis = ir.normal_axis(node.attr("axis", 1), x.rank)
    return function(x.reshape((*x.shape[:axis], dims.product(x.shape[axis:]))), -1).reshape(x.shape)
