"""`weight_dtype`: storing the weights of products and embedding tables at half size."""

from collections.abc import Sequence

import numpy as np

from taut import ir
from taut.errors import OptionError
from taut.ir import Graph, Node, Value
from taut.ir.dtypes import F32, HALVES, DType
from taut.ir.movement import is_lookup
from taut.ir.rewrite import copy_node, rewrite

# A smaller table is more likely coordinates or coefficients than anything learned, and saves next to nothing.
_SMALLEST_TABLE = 1024


class Rounder:
    """Rounds to nearest even. Views of one array, such as a tied embedding, stay views of one array."""

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self._rounded: dict[tuple[int, int, DType], tuple[np.ndarray, np.ndarray]] = {}

    def round(self, weights: Value, node: Node) -> Value:
        assert weights.data is not None
        if weights.dtype == self._dtype:
            return weights
        order = np.argsort(weights.data.strides)[::-1]
        source = np.ascontiguousarray(weights.data.transpose(order))
        key = (source.ctypes.data, source.size, source.dtype)
        if key not in self._rounded:
            with np.errstate(over="ignore"):
                rounded = source.astype(self._dtype)
            if np.any(np.isinf(rounded) & ~np.isinf(source)):
                raise OptionError(
                    f"layer {node.layer!r} has weights that are too large for {self._dtype}. "
                    "Choose another --weight-dtype, or leave out the option that rounds them."
                )
            self._rounded[key] = source, rounded  # the source is kept so that its address stays its own
        return ir.constant(self._rounded[key][1].reshape(source.shape).transpose(np.argsort(order)))


def round_weights(graph: Graph, dtype: DType, for_speed: bool = False) -> Graph:
    """Biases and the scales of norms stay as they are.

    `for_speed` also spares what is 16 bits already, and depthwise filters, which are small but bear much of the error.
    """
    narrow, rounded = Rounder(dtype).round, (F32,) if for_speed else (F32, *HALVES)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | Sequence[Value] | None:
        if for_speed and node.op == "conv" and node.attrs["groups"] > 1 and inputs[1].shape[1] == 1:
            return None
        if node.op in ("matmul", "conv") and inputs[1].data is not None and inputs[1].dtype in rounded:
            return copy_node(node, [inputs[0], narrow(inputs[1], node)])
        table = inputs[0] if node.op == "gather" else None
        if table is None or table.data is None or table.dtype not in rounded:
            return None
        # An embedding in the other half type may be tied to a product, and must stay so.
        if table.data.size >= _SMALLEST_TABLE and (table.dtype == F32 or is_lookup(node)):
            return ir.gather(narrow(table, node), inputs[1:], node.attrs["axes"]).cast(F32).cast(table.dtype)
        return None

    return rewrite(graph, lambda _: rule)
