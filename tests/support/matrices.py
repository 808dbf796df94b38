"""Seeded matrices of the kinds that the lossless format treats differently."""

import numpy as np

from taut.ir.dtypes import BF16, F16, F32, I8, U8

DTYPES = (I8, U8, BF16, F16, F32)
KINDS = ("trained", "noise", "pruned", "masked", "drifting", "constant")


def draw(seed, dtype, shape, kind="trained"):
    rng = np.random.default_rng(seed)
    if kind == "noise":  # every bit pattern, NaNs with payloads among them
        return rng.integers(0, 256, (shape[0], shape[1] * dtype.itemsize), np.uint8).view(dtype).reshape(shape)
    values = rng.standard_normal(shape)
    if kind == "pruned":
        values = np.where(rng.random(shape) < 0.8, 0, values)
    elif kind == "masked":  # leaves -0 as well as +0
        values = values * (rng.random(shape) < 0.2)
    elif kind == "drifting":
        values = values * 4.0 ** -(np.arange(shape[1]) // 64)
    elif kind == "constant":
        values = np.full(shape, rng.choice([0.0, -0.0, 1.0]))
    if dtype in (I8, U8):
        return np.clip(np.rint(values * 12), -128, 127).astype(I8).view(dtype) ^ dtype.type(128 * (dtype == U8))
    return (values * 0.05).astype(dtype)


def same_bits(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
