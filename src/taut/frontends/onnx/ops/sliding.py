"""The attributes that convolutions and pools share."""

from collections.abc import Sequence

from taut.errors import ModelError
from taut.frontends.onnx.ops.attributes import choice
from taut.frontends.onnx.registry import Node
from taut.ir import Dim, Value
from taut.nn.sliding import Sliding


def read_sliding(node: Node, x: Value, window: Sequence[Dim] | None = None) -> Sliding:
    """The window's geometry over `x`, with `auto_pad` resolved. A convolution passes `w.shape[2:]` as `window`."""
    sliding = explicit_sliding(node, x.rank - 2, window)
    mode = auto_pad(node)
    return sliding.padded_same(x.shape[2:], odd_first=mode == "SAME_LOWER") if mode.startswith("SAME") else sliding


def read_pool(node: Node, x: Value) -> Sliding:
    """The same, with the padding that `ceil_mode` adds."""
    sliding = read_sliding(node, x)
    return sliding.rounded_up(x.shape[2:]) if node.attr("ceil_mode", 0) else sliding


def explicit_sliding(node: Node, rank: int, window: Sequence[Dim] | None = None) -> Sliding:
    """The geometry on `rank` spatial axes, with no padding unless the node lists it."""
    if rank < 1:
        raise ModelError("its input needs a batch axis, a channel axis and at least one more")
    sizes = node.attr("kernel_shape") if window is None else node.attr("kernel_shape", None) or list(window)
    if not all(isinstance(size, int) for size in sizes):
        raise ModelError(f"the window {sizes} must have a fixed size")
    if window is not None and any(isinstance(a, int) and a != b for a, b in zip(window, sizes, strict=False)):
        raise ModelError(f"kernel_shape is {sizes}, but the weights have a window of {list(window)}")
    pads = (node.attr("pads", None) if auto_pad(node) == "NOTSET" else None) or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise ModelError(f"pads {list(pads)} must have two entries for each of {rank} spatial axes")
    strides, dilations = (node.attr(name, None) or [1] * rank for name in ("strides", "dilations"))
    return Sliding(sizes, strides, dilations, list(zip(pads[:rank], pads[rank:], strict=True)))


def auto_pad(node: Node) -> str:
    return choice(node, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
