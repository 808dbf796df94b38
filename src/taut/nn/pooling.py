"""Pooling layers, on images indexed (batch, channel, *space)."""

import numpy as np

from taut import ir
from taut.ir import Value
from taut.nn.axes import along
from taut.nn.sliding import Sliding


def max_pool(x: Value, sliding: Sliding) -> Value:
    return ir.pool("max", x, sliding.window, sliding.strides, sliding.dilations, sliding.pads)


def sum_pool(x: Value, sliding: Sliding) -> Value:
    return ir.pool("add", x, sliding.window, sliding.strides, sliding.dilations, sliding.pads)


def average_pool(x: Value, sliding: Sliding, count_pads: bool = False, ceil_mode: bool = False) -> Value:
    """The padding that `ceil_mode` adds never counts."""
    actual = sliding.rounded_up(x.shape[2:]) if ceil_mode else sliding
    sums = sum_pool(ir.widen(x), actual)
    return (sums / window_sizes(x.shape, actual, sliding if count_pads else None).cast(sums.dtype)).cast(x.dtype)


def window_sizes(shape: ir.Shape, sliding: Sliding, counted: Sliding | None = None) -> Value:
    """How many elements of each window lie inside an image of `shape`, or inside the padding of `counted`."""
    sizes = ir.constant(np.int64(1))
    for axis, (length, count) in enumerate(zip(shape[2:], sliding.counts(shape[2:]), strict=True)):
        before, after = counted.pads[axis] if counted else (0, 0)
        if (before, after) == tuple(sliding.pads[axis]):
            sizes = sizes * sliding.window[axis]
            continue
        places = sliding.places(axis, count)
        inside = ((places >= -before) & (places < length + after)).cast(sizes.dtype)
        sizes = sizes * along(ir.reduce("add", inside, [1]), axis + 2, len(shape))
    return sizes
