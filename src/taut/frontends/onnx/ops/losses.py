"""The two loss functions."""

from collections.abc import Sequence

from taut import ir
from taut.errors import ModelError
from taut.frontends.onnx.ops.attributes import choice
from taut.frontends.onnx.registry import Node, op
from taut.ir import Value
from taut.ir.dtypes import I64
from taut.nn.softmax import log_softmax


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(node: Node, x: Value, labels: Value, class_weights: Value | None = None) -> Value:
    if x.rank < 2 or labels.rank != x.rank - 1:
        raise ModelError(f"labels {labels} do not go with scores {x}")
    labels = labels.cast(I64)
    ignored = labels.eq(node.attr("ignore_index")) if "ignore_index" in node.attributes else ir.constant(False)
    labels = ir.where(ignored, 0, labels)
    weights = ir.take(class_weights, labels, 0) if class_weights else ir.full(labels.shape, 1, x.dtype)
    losses = ir.where(ignored, 0, -ir.squeeze(ir.gather(x, [ir.unsqueeze(labels, 1)], [1]), 1) * weights)
    reduction = choice(node, "reduction", "mean", "sum", "none")
    if reduction == "none":
        return losses
    return _total(losses) if reduction == "sum" else _total(losses) / _total(ir.where(ignored, 0, weights))


@op("SoftmaxCrossEntropyLoss")
def cross_entropy(node: Node, x: Value, labels: Value, class_weights: Value | None = None) -> Sequence[Value]:
    logs = log_softmax(x, 1)
    return negative_log_likelihood(node, logs, labels, class_weights), logs


def _total(x: Value) -> Value:
    return ir.reduce("add", x, range(x.rank)).reshape(())
