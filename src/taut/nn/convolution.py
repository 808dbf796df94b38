"""Convolution layers, on images indexed (batch, channel, *space)."""

from taut import ir
from taut.ir import Value
from taut.nn.norms import per_channel
from taut.nn.sliding import Sliding


def conv(x: Value, w: Value, bias: Value | None, sliding: Sliding, groups: int = 1) -> Value:
    """`w` has shape (outputs, channels / groups, *window)."""
    return add_bias(ir.conv(x, w, sliding.strides, sliding.dilations, sliding.pads, groups), bias)


def add_bias(image: Value, bias: Value | None) -> Value:
    return image if bias is None else image + per_channel(bias, image).cast(image.dtype)
