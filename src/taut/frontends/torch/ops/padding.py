"""Padding, in each of its modes."""

from collections.abc import Sequence

from taut import ir
from taut.frontends.torch.promotion import convert
from taut.frontends.torch.registry import Node, op
from taut.ir import Dim, Value, dims
from taut.nn import arranging


@op("pad")
def pad(node: Node, x: Value, pads: Sequence[Dim], mode: str = "constant", fill: float | None = None) -> Value:
    """`pads` has a pair for each of the last axes, from the last backwards. A negative amount cuts."""
    pairs = [(0, 0)] * (x.rank - len(pads) // 2) + [*zip(pads[::2], pads[1::2], strict=True)][::-1]
    if mode == "constant":
        return arranging.crop(ir.pad(x, arranging.positive(pairs), convert(fill or 0, x.dtype)), pairs)
    if mode == "circular":  # wraps round what a cut leaves, where the other modes still see all of `x`
        x, pairs = arranging.crop(x, pairs), arranging.positive(pairs)
    for axis, (before, after) in enumerate(pairs):
        if (before, after) != (0, 0):
            x = ir.take(x, _folded(x.shape[axis], before, after, mode), axis)
    return x


def _folded(length: Dim, before: Dim, after: Dim, mode: str) -> Value:
    """Which element lands at each place of a padded axis."""
    places = ir.iota(before + length + after) - before
    if mode == "replicate":
        return ir.apply("min", ir.apply("max", places, 0), length - 1)
    room = length if mode == "circular" else length - 1
    ir.require_at_most(dims.maximum(before, after), room, f"mode '{mode}' cannot pad an axis of {length} so much")
    if mode == "circular":
        return ir.apply("rem", places + length, length)
    return room - ir.apply("abs", room - ir.apply("abs", places))


op("constant_pad_nd")(lambda node, x, pads, fill=0: pad(node, x, pads, "constant", fill))
op("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda node, x, pads: pad(node, x, pads, "reflect"))
op("replication_pad1d replication_pad2d replication_pad3d")(lambda node, x, pads: pad(node, x, pads, "replicate"))
