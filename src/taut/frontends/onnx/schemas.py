"""What the `onnx` package knows about each operator: its signature, and for some a body made of others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from taut.errors import ModelError
from taut.frontends.onnx.registry import Item
from taut.frontends.onnx.tensors import TYPE_CODES
from taut.ir import Value

OLDEST_OPSET = 7
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())


@dataclass(frozen=True)
class Schema:
    """The parts of an `OpSchema` that every node needs, which are slow to fetch from it."""

    full: OpSchema
    input_types: tuple[str, ...]  # the names of type variables; a variadic last one repeats
    output_types: tuple[str, ...]
    required_inputs: tuple[int, ...]
    attribute_types: Mapping[str, int]
    required_attributes: tuple[str, ...]

    @property
    def has_body(self) -> bool:
        return self.full.has_function or self.full.has_context_dependent_function  # type: ignore[attr-defined]

    def check(self, node: onnx.NodeProto, inputs: Sequence[str]) -> None:
        if len(inputs) > self.full.max_input or len(node.output) > self.full.max_output:
            raise ModelError(f"it cannot have {len(inputs)} input(s) and {len(node.output)} output(s)")
        for index in self.required_inputs:
            if index >= len(inputs) or not inputs[index]:
                raise ModelError(f"input '{self.full.inputs[index].name}' is missing")
        for attribute in node.attribute:
            expected = self.attribute_types.get(attribute.name)
            if expected is None and not attribute.name.startswith("_"):
                raise ModelError(f"it has no attribute {attribute.name!r} in this opset")
            if expected not in (None, attribute.type):
                kind = onnx.AttributeProto.AttributeType.Name(expected).lower()
                raise ModelError(f"attribute {attribute.name!r} must be of type {kind}")
        for name in self.required_attributes:
            if all(attribute.name != name for attribute in node.attribute):
                raise ModelError(f"attribute '{name}' is missing")

    def body(
        self, opset: int, attributes: Mapping[str, Any], inputs: Sequence[Item], outputs: Sequence[str]
    ) -> onnx.FunctionProto:
        """The definition in other operators, for this one node."""
        schema: Any = self.full
        if schema.has_context_dependent_function:
            names = ["" if item is None else f"input{index}" for index, item in enumerate(inputs)]
            node = helper.make_node(schema.name, names, outputs, domain=schema.domain)
            node.attribute.extend(self._attribute(name, value) for name, value in attributes.items() if name[0] != "_")
            serialized = schema.get_context_dependent_function_with_opset_version(
                _version_for(opset, schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [_type_of(item).SerializeToString() for item in inputs],
            )
        else:
            serialized = schema.get_function_with_opset_version(_version_for(opset, schema.function_opset_versions))
        function = onnx.FunctionProto.FromString(serialized)
        if not function.node:
            raise ModelError("ONNX does not define it for these inputs and attributes")
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        function.attribute_proto.extend(default for default in defaults if default.type)
        return function

    def _attribute(self, name: str, value: Any) -> onnx.AttributeProto:
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        return helper.make_attribute(name, value, attr_type=self.attribute_types[name])


@cache
def find(domain: str, op_type: str, opset: int) -> Schema | None:
    try:
        full = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    optional = OpSchema.FormalParameterOption.Optional
    return Schema(
        full,
        tuple(formal.type_str for formal in full.inputs),
        tuple(formal.type_str for formal in full.outputs),
        tuple(index for index, formal in enumerate(full.inputs[: full.min_input]) if formal.option != optional),
        {name: attribute.type.value for name, attribute in full.attributes.items()},  # type: ignore[attr-defined]
        tuple(name for name, attribute in full.attributes.items() if attribute.required),
    )


def _version_for(opset: int, versions: Sequence[int]) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(item: Item) -> onnx.TypeProto:
    if not isinstance(item, Value):
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in item.shape]
    return helper.make_tensor_type_proto(TYPE_CODES[item.dtype], shape)
