"""An operator on float16 or bfloat16 computes in float32 and rounds once, at its outputs."""

from collections.abc import Callable, Sequence

from taut import ir
from taut.frontends.onnx import schemas
from taut.frontends.onnx.registry import KEEPS_HALVES, Item
from taut.frontends.onnx.structure import NodeDef
from taut.ir import Value
from taut.ir.dtypes import F32, HALVES, DType

# A constant second input of these goes to a kernel that reads half-size weights.
_READ_HALF_WEIGHTS = ("MatMul", "Gemm", "Conv", "FusedMatMul", "FusedGemm", "FusedConv")


def in_float32(node: NodeDef, inputs: Sequence[Item], compute: Callable[[Sequence[Item]], list[Item]]) -> list[Item]:
    halves = {i: item.dtype for i, item in enumerate(inputs) if isinstance(item, Value) and item.dtype in HALVES}
    if not halves or (node.domain, node.op_type) in KEEPS_HALVES:
        return compute(inputs)
    targets = _output_types(node, halves)
    if all(dtype is None for dtype in targets):
        return compute(inputs)

    def widen(index: int, item: Item) -> Item:
        if not isinstance(item, Value) or (index == 1 and item.data is not None and node.op_type in _READ_HALF_WEIGHTS):
            return item
        return ir.widen(item)

    results = compute([widen(index, item) for index, item in enumerate(inputs)])
    return [
        result.cast(dtype) if dtype is not None and isinstance(result, Value) and result.dtype == F32 else result
        for result, dtype in zip(results, targets, strict=False)
    ]


def _output_types(node: NodeDef, halves: dict[int, DType]) -> list[DType | None]:
    """For each output, the half type that it shares with an input."""
    schema = schemas.find(node.domain, node.op_type, node.opset)
    if schema is None:
        return [halves.get(0)] * len(node.outputs)
    bound = {_repeating(schema.input_types, index): dtype for index, dtype in halves.items()}
    return [bound.get(_repeating(schema.output_types, index)) for index in range(len(node.outputs))]


def _repeating(names: Sequence[str], index: int) -> str:
    return names[min(index, len(names) - 1)]
