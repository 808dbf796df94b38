"""Attributes that pick one of a few named behaviours or types, or ask for one that taut lacks."""

from taut.errors import UnsupportedError
from taut.frontends.onnx.registry import Node
from taut.frontends.onnx.tensors import to_dtype
from taut.ir.dtypes import DType


def choice(node: Node, name: str, default: str, *others: str) -> str:
    chosen: str = node.attr(name, "") or default
    if chosen != default and chosen not in others:
        raise UnsupportedError(f"{name}={chosen!r} is not one of {', '.join((default, *others))}")
    return chosen


def type_attribute(node: Node, name: str, default: DType) -> DType:
    code = node.attr(name, 0)
    return to_dtype(code) if code else default


def refuse(**options: object) -> None:
    if used := [name for name, given in options.items() if given]:
        raise UnsupportedError(f"{' and '.join(used)} cannot be compiled. Export the model without that option.")


def refuse_unknown(node: Node, known: str) -> None:
    """For an operator that ONNX has no schema of, and that gains attributes with each release of ONNX Runtime."""
    refuse(**{f"attribute {name!r}": name not in known.split() and name[:1] != "_" for name in node.attributes})
