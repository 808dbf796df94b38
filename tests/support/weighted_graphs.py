"""Seeded graphs whose weights are large and regular enough to be compressed."""

import random

import numpy as np
from support import matrices
from support.compiled import module_of

from taut import ir
from taut.ir import dims
from taut.ir.dtypes import BF16, F16, F32, I8, I32, I64, U8

_WINDOWS = [(3, 3), (5, 5), (3,), (4, 4), (3, 3), (1, 7), (2, 3), (6, 3), (5,)]
_KINDS = ("trained", "trained", "pruned", "masked", "drifting")


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _weights(rng, seed, shape):
    """Successive seeds go through every type. Gives the type of the activations too."""
    dtype = (F32, BF16, I8, F16, U8)[seed % 5]
    flat = matrices.draw(seed, dtype, (shape[0], int(np.prod(shape[1:]))), _pick(rng, *_KINDS))
    return flat.reshape(shape), _pick(rng, I8, U8) if dtype in (I8, U8) else F32


def _finish(rng, y, axis):
    bias = rng.integers(-9, 9, [size if i == axis % y.rank else 1 for i, size in enumerate(y.shape)])
    return ir.apply("max", y + ir.constant(bias, y.dtype), -3) if rng.random() < 0.6 else y


def matmul(seed):
    rng = np.random.default_rng(seed)
    k, n = _pick(rng, 33, 64, 131, 270), _pick(rng, 61, 64, 130, 200)
    w, dtype = _weights(rng, seed, (k, n))
    rows = _pick(rng, (1,), (3,), (2, 2), (29,), (3, 7), (dims.bounded("m", 1, 40),), (2, dims.bounded("m", 0, 9)))
    if rng.random() < 0.25:
        return module_of(lambda x: _finish(rng, ir.move_axis(x, 0, -1) @ ir.constant(w), -1), (dtype, (k, *rows)))
    return module_of(lambda x: _finish(rng, x @ ir.constant(w), -1), (dtype, (*rows, k)))


def conv(seed):
    rng = np.random.default_rng(seed)
    window = _pick(rng, (3, 3), (1, 1), (2, 3), (5,))
    channels = _pick(rng, 37, 64) if window == (1, 1) else _pick(rng, 3, 9, 11, 16)
    w, dtype = _weights(rng, seed, (_pick(rng, 64, 77, 130), channels, *window))
    space = [_pick(rng, 9, 12, dims.bounded(f"s{axis}", 9, 14)) for axis in range(len(window))]
    strides, dilations = ([_pick(rng, 1, 1, 2) for _ in window] for _ in range(2))
    pads = [_pick(rng, (0, 0), (1, 1), (0, 2)) for _ in window]
    return module_of(
        lambda x: _finish(rng, ir.conv(x, ir.constant(w), strides, dilations, pads), 1),
        (dtype, (_pick(rng, 1, 2), channels, *space)),
    )


def embedding(seed):
    """Indices are drawn from 0 to 255, so the shortest tables give index errors."""
    rng = np.random.default_rng(seed)
    depth = _pick(rng, 17, 32, 67)
    array, dtype = _weights(rng, seed, (_pick(rng, 250, 256, 301), depth))
    shape = _pick(rng, (1,), (), (5,), (2, 3), (dims.bounded("n", 1, 40),), (2, dims.bounded("n", 0, 5)))
    tied, twice = rng.random(2) < 0.5

    def body(indices, x):
        table = ir.constant(array)
        rows = ir.take(table, indices, 0)
        if twice:
            rows = rows.cast(F32) * 2 + ir.take(table, -1 - indices, 0).cast(F32)
        return [rows, x @ table.transpose((1, 0))] if tied else [rows]

    return module_of(body, (_pick(rng, I32, I64), shape), (dtype, (_pick(rng, 1, 6), depth)))


def column_read_both_ways():
    """A table one wide has the same elements as its transpose, but is not tied to a product with itself."""
    table = ir.constant(matrices.draw(0, F32, (300, 1)))
    return module_of(lambda indices, x: [ir.take(table, indices, 0), x @ table], (I64, (7,)), (F32, (2, 300)))


def fast_convolution(seed):
    """One that Winograd's method suits."""
    chance = random.Random(seed)
    window = _WINDOWS[seed % len(_WINDOWS)]
    channels, columns = chance.choice([48, 61, 72, 137]), chance.choice([47, 64, 72, 96])
    flat = matrices.draw(seed, chance.choice([F32, BF16, F16]), (columns, channels * int(np.prod(window))))
    w = ir.constant(flat.reshape(columns, channels, *window))
    sizes = [13, 22, dims.bounded("size", 1, 25)] if len(window) == 2 else [150, dims.bounded("size", 1, 200)]
    space = [chance.choice(sizes) for _ in window]
    pads = [((taps - 1) // 2, taps // 2) for taps in window]
    batch = chance.choice([1, 2, dims.bounded("batch", 1, 2)])

    def body(x, shortcut):
        y = ir.conv(x, w, [1] * len(window), [1] * len(window), pads)
        return ir.apply("max", y + shortcut * 0.01, -1) if seed % 2 else y

    return module_of(body, (F32, (batch, channels, *space)), (F32, (batch, columns, *space)))
