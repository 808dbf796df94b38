"""Seeded random tensors and attributes, and checking one ONNX node with fixed and with open sizes."""

import random

import numpy as np
from support.onnx_models import assert_same, one_node, run_interpreter, run_onnxruntime

from taut.ir import dims


class Draw(random.Random):
    def flag(self):
        return self.randint(0, 1)

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def normal(self, *shape, scale=1.0):
        return (np.random.default_rng(self.getrandbits(32)).standard_normal(shape) * scale).astype(np.float32)

    def uniform_array(self, low, high, *shape):
        return np.random.default_rng(self.getrandbits(32)).uniform(low, high, shape).astype(np.float32)

    def perhaps(self, value):
        return value if self.flag() else None


def opened(feeds, open_axes):
    """`open_axes` has an entry for each leading input: a letter for each axis that is open, and a dot for the rest."""
    return {
        f"x{index}": tuple(
            size if letter == "." else dims.bounded(letter, 1, size + 20)
            for letter, size in zip(letters, feeds[f"x{index}"].shape, strict=True)
        )
        for index, letters in enumerate(open_axes)
        if f"x{index}" in feeds
    }


def check_node(op_type, inputs, constants=(), *, open_axes=(), expected=None, atol=1e-5, **options):
    """Compares with `expected`, or else with ONNX Runtime."""
    model, feeds = one_node(op_type, inputs, constants, **options)
    if expected is None:
        expected = run_onnxruntime(model, feeds)
    assert_same(run_interpreter(model, feeds), expected, atol=atol)
    if open_axes:
        assert_same(run_interpreter(model, feeds, opened(feeds, open_axes)), expected, atol=atol)
