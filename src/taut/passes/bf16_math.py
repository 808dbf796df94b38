"""`math="bf16"`: products with weights take bfloat16 on both sides, and still sum in float32."""

from collections.abc import Sequence

from taut import ir
from taut.ir import Graph, Node, Value, dims
from taut.ir.dtypes import BF16, F32
from taut.ir.rewrite import Rule, copy_node, rewrite
from taut.passes.round_weights import Rounder

# Shorter runs, as in a first layer or a depthwise convolution, gain nothing from taking two terms at once.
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
            if dims.upper(w.shape[1 if node.op == "conv" else -2]) < _SHORTEST_RUN:
                return None
            return copy_node(node, [narrow(x), rounder.round(w, node)])

        return rule

    return rewrite(graph, rule_for)
