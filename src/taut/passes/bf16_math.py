"""`math="bf16"`: products with weights take bfloat16 on both sides, and still sum in float32."""

from collections.abc import Sequence

from taut import ir
from taut.ir import Graph, Node, Value, dims
from taut.ir.dtypes import BF16, F32
from taut.ir.rewrite import Rule, copy_node, rewrite
from taut.passes.round_weights import Rounder

# Shorter runs, as in a depthwise convolution, gain nothing from taking two terms at once.
_SHORTEST_RUN = 8


def multiply_in_bf16(graph: Graph) -> Graph:
    rounder = Rounder(BF16)

    def rule_for(_: Graph) -> Rule:
        narrowed: dict[Value, Value] = {}

        def narrow(x: Value) -> Value:
            """As early as it can, so that whatever computes `x` also rounds it."""
            if x not in narrowed:
                if node := x.made_by("pad"):
                    narrowed[x] = ir.pad(narrow(node.inputs[0]), node.attrs["pads"], node.inputs[1].cast(BF16))
                else:
                    narrowed[x] = x.cast(BF16)
            return narrowed[x]

        def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
            if node.op not in ("matmul", "conv") or inputs[0].dtype != F32 or inputs[1].data is None:
                return None
            x, w = inputs
            if _run(node) < _SHORTEST_RUN:
                return None
            return copy_node(node, [narrow(x), rounder.round(w, node)])

        return rule

    return rewrite(graph, rule_for)


def _run(product: Node) -> int:
    """How many terms of a sum lie side by side. In an image, those may be the channels of a row of pixels."""
    weights = product.inputs[1].shape
    if product.op == "matmul":
        return dims.upper(weights[-2])
    takes_whole_pixels = product.attrs["groups"] == 1 and product.attrs["dilations"][-1] == 1 and weights[1] != 1
    return dims.upper(weights[1] * weights[-1] if takes_whole_pixels else weights[1])
