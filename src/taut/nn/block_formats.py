"""GGUF's block formats, decoded to float32. Each function takes blocks as rows of bytes, widened to int32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from taut import ir
from taut.ir import Value
from taut.ir.dtypes import F16, F32, I32, U16

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class BlockFormat:
    elements: int
    nbytes: int
    decode: Callable[[Value], Value]


def _bytes(blocks: Value, start: int, count: int) -> Value:
    return ir.narrow(blocks, 1, start, count)


def _signed(blocks: Value, start: int, count: int) -> Value:
    return ir.apply("xor", _bytes(blocks, start, count), 128) - 128


def _word(blocks: Value, start: int) -> Value:
    return _bytes(blocks, start, 1) + _bytes(blocks, start + 1, 1) * 256


def _half(blocks: Value, start: int) -> Value:
    return ir.bitcast(_word(blocks, start).cast(U16), F16).cast(F32)


def _fields(blocks: Value, start: int, count: int, bits: int, run: int) -> Value:
    """The fields in `count` bytes. Each `run` of bytes gives all its lowest fields, then the next, and so on."""
    runs = _bytes(blocks, start, count).reshape((blocks.shape[0], count // run, 1, run))
    shifts = ir.constant(np.arange(0, 8, bits)[:, None], I32)
    return (ir.apply("shr", runs, shifts) & (2**bits - 1)).reshape((blocks.shape[0], count * 8 // bits))


def _look_up(levels: Sequence[float] | np.ndarray, codes: Value) -> Value:
    return ir.take(ir.constant(levels, F32), codes, 0)


def _scaled(codes: Value, scales: Value, offsets: Value | None = None) -> Value:
    """Each scale and offset serves an equal share of a block's codes."""
    count, groups = scales.shape
    real = codes.cast(F32).reshape((count, groups, codes.shape[1] // groups)) * ir.unsqueeze(scales, 2)
    return real if offsets is None else real + ir.unsqueeze(offsets, 2)


def _nibbles(blocks: Value, start: int) -> Value:
    return _fields(blocks, start, 16, 4, 16)


def _five_bits(blocks: Value, start: int) -> Value:
    return _fields(blocks, start, 4, 1, 1) * 16 + _nibbles(blocks, start + 4)


def _mxfp4(blocks: Value) -> Value:
    half_scales = _look_up(np.exp2(np.arange(256.0) - 128), _bytes(blocks, 0, 1))
    return _scaled(_look_up(_DOUBLED_FP4_LEVELS, _nibbles(blocks, 1)), half_scales)


def _q2_k(blocks: Value) -> Value:
    scales, minima = (ir.narrow(_nibbles(blocks, 0), 1, start, 16).cast(F32) for start in (0, 16))
    return _scaled(_fields(blocks, 16, 64, 2, 32), _half(blocks, 80) * scales, -(_half(blocks, 82) * minima))


def _q3_k(blocks: Value) -> Value:
    scales = _fields(blocks, 96, 8, 4, 8) + _fields(blocks, 104, 4, 2, 4) * 16 - 32
    codes = _fields(blocks, 32, 64, 2, 32) + _fields(blocks, 0, 32, 1, 32) * 4 - 4
    return _scaled(codes, _half(blocks, 108) * scales.cast(F32))


def _with_six_bit_scales(blocks: Value, codes: Value) -> Value:
    """Four scales have a byte each. The next four have a nibble, and the two bits that those bytes have to spare."""

    def unpack(which: int) -> Value:
        whole, nibbles = _bytes(blocks, 4 + 4 * which, 4), ir.narrow(_fields(blocks, 12, 4, 4, 4), 1, 4 * which, 4)
        return _half(blocks, 2 * which) * ir.concat([whole & 63, nibbles + whole / 64 * 16], 1).cast(F32)

    return _scaled(codes, unpack(0), -unpack(1))


def _q5_k(blocks: Value) -> Value:
    return _with_six_bit_scales(blocks, _fields(blocks, 48, 128, 4, 32) + _fields(blocks, 16, 32, 1, 32) * 16)


def _q6_k(blocks: Value) -> Value:
    codes = _fields(blocks, 0, 128, 4, 64) + _fields(blocks, 128, 64, 2, 32) * 16 - 32
    return _scaled(codes, _half(blocks, 208) * _signed(blocks, 192, 16).cast(F32))


def _q8_k(blocks: Value) -> Value:
    scales = ir.bitcast(_word(blocks, 0) | ir.apply("shl", _word(blocks, 2), 16), F32)
    return _scaled(_signed(blocks, 4, 256), scales)


def _iq4_xs(blocks: Value) -> Value:
    scales = _fields(blocks, 4, 4, 4, 1) + _fields(blocks, 2, 2, 2, 1) * 16 - 32
    return _scaled(_look_up(_IQ4_LEVELS, _fields(blocks, 8, 128, 4, 16)), _half(blocks, 0) * scales.cast(F32))


FORMATS = {
    "q4_0": BlockFormat(32, 18, lambda blocks: _scaled(_nibbles(blocks, 2) - 8, _half(blocks, 0))),
    "q4_1": BlockFormat(32, 20, lambda blocks: _scaled(_nibbles(blocks, 4), _half(blocks, 0), _half(blocks, 2))),
    "q5_0": BlockFormat(32, 22, lambda blocks: _scaled(_five_bits(blocks, 2) - 16, _half(blocks, 0))),
    "q5_1": BlockFormat(32, 24, lambda blocks: _scaled(_five_bits(blocks, 4), _half(blocks, 0), _half(blocks, 2))),
    "q8_0": BlockFormat(32, 34, lambda blocks: _scaled(_signed(blocks, 2, 32), _half(blocks, 0))),
    "q8_1": BlockFormat(32, 36, lambda blocks: _scaled(_signed(blocks, 4, 32), _half(blocks, 0))),
    "q2_k": BlockFormat(256, 84, _q2_k),
    "q3_k": BlockFormat(256, 110, _q3_k),
    "q4_k": BlockFormat(256, 144, lambda blocks: _with_six_bit_scales(blocks, _fields(blocks, 16, 128, 4, 32))),
    "q5_k": BlockFormat(256, 176, _q5_k),
    "q6_k": BlockFormat(256, 210, _q6_k),
    "q8_k": BlockFormat(256, 292, _q8_k),
    "iq4_nl": BlockFormat(32, 18, lambda blocks: _scaled(_look_up(_IQ4_LEVELS, _nibbles(blocks, 2)), _half(blocks, 0))),
    "iq4_xs": BlockFormat(256, 136, _iq4_xs),
    "mxfp4": BlockFormat(32, 17, _mxfp4),
}
