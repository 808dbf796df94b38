"""Convolutions."""

from dataclasses import replace

from taut.errors import ModelError
from taut.frontends.onnx.ops.sliding import auto_pad, explicit_sliding, read_sliding
from taut.frontends.onnx.registry import Node, op
from taut.ir import Dim, Value, dims
from taut.nn import convolution, sampling, transposed_convolution


@op("Conv")
def conv(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    return convolution.conv(x, w, bias, read_sliding(node, x, w.shape[2:]), node.attr("group", 1))


@op("ConvTranspose")
def conv_transpose(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    rank, mode = x.rank - 2, auto_pad(node)
    sliding = explicit_sliding(node, rank, w.shape[2:])
    extras = node.attr("output_padding", None) or [0] * rank
    # Some exporters put the batch and the channels in `output_shape` too.
    wanted: list[Dim] = list(node.attr("output_shape", []))[-rank:]
    if len(extras) != rank or len(wanted) not in (0, rank):
        raise ModelError(f"output_padding and output_shape need an entry for each of {rank} spatial axes")
    if not wanted and mode.startswith("SAME"):
        wanted = [length * stride for length, stride in zip(x.shape[2:], sliding.strides, strict=True)]
    pads = sliding.pads
    if wanted:
        full = transposed_convolution.full_lengths(x.shape[2:], sliding)
        pads = [_split(have + extra - want, mode) for have, extra, want in zip(full, extras, wanted, strict=True)]
    pads = [(before, after - extra) for (before, after), extra in zip(pads, extras, strict=True)]
    return transposed_convolution.conv_transpose(x, w, bias, replace(sliding, pads=pads), node.attr("group", 1))


@op("DeformConv")
def deform_conv(
    node: Node, x: Value, w: Value, offsets: Value, bias: Value | None = None, mask: Value | None = None
) -> Value:
    sliding = read_sliding(node, x, w.shape[2:])
    groups, offset_groups = node.attr("group", 1), node.attr("offset_group", 1)
    return sampling.deformable_conv(x, w, bias, offsets, mask, sliding, groups, offset_groups)


def _split(total: Dim, mode: str) -> tuple[Dim, Dim]:
    """How much to cut from each end. An output that is to grow instead does so at its end."""
    before = dims.maximum(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
    return before, total - before
