"""`weight_dtype`: storing the weights of products and embedding tables at half size."""

from collections.abc import Sequence

import numpy as np

from taut import ir
from taut.errors import OptionError
from taut.ir import Graph, Node, Value
from taut.ir.dtypes import F32, HALVES, DType
from taut.ir.rewrite import copy_node, rewrite

# A smaller table is more likely coordinates or coefficients than anything learned, and saves next to nothing.
_SMALLEST_TABLE = 1024


def round_weights(graph: Graph, dtype: DType) -> Graph:
    """To nearest even. Biases and the scales of norms stay as they are."""
    rounded: dict[Value, Value] = {}

    def narrow(value: Value, node: Node) -> Value:
        assert value.data is not None
        if value not in rounded:
            rounded[value] = ir.constant(value.data, dtype)
            if np.any(np.isinf(np.asarray(rounded[value].data)) & ~np.isinf(value.data)):
                raise OptionError(
                    f"layer {node.layer!r} has weights that are too large for {dtype}. "
                    "Choose another --weight-dtype, or leave it out."
                )
        return rounded[value]

    def rule(node: Node, inputs: Sequence[Value]) -> Value | Sequence[Value] | None:
        if node.op in ("matmul", "conv") and inputs[1].data is not None and inputs[1].dtype in (F32, *HALVES):
            return copy_node(node, [inputs[0], narrow(inputs[1], node)])
        table = inputs[0] if node.op == "gather" else None
        if table is not None and table.dtype == F32 and table.data is not None and table.data.size >= _SMALLEST_TABLE:
            return ir.gather(narrow(table, node), inputs[1:], node.attrs["axes"]).cast(F32)
        return None

    return rewrite(graph, lambda _: rule)
