"""WAV files, taken apart so that they can be put together again byte for byte, with all their other chunks."""

import struct
from dataclasses import dataclass

import numpy as np

from taut.errors import InputError

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"BW64": "<", b"RIFX": ">"}
_UNKNOWN_SIZE = 0xFFFFFFFF


@dataclass(frozen=True)
class Encoding:
    channels: int
    sample_bytes: int
    is_float: bool
    byte_order: str


@dataclass(frozen=True)
class Wav:
    head: bytes  # all that comes before the samples
    samples: np.ndarray  # (frames,) if mono, else (frames, channels). Integers are signed, 8-bit ones too
    tail: bytes

    def to_bytes(self) -> bytes:
        encoding = _read_head(self.head)[0]
        width, order = encoding.sample_bytes, encoding.byte_order
        if encoding.is_float:
            return self.head + self.samples.astype(f"{order}f{width}").tobytes() + self.tail
        words = (self.samples.astype(np.int64) + (128 if width == 1 else 0)).astype("<i8").reshape(-1)
        digits = words.view(np.uint8).reshape(-1, 8)[:, :width]
        return self.head + (digits if order == "<" else digits[:, ::-1]).tobytes() + self.tail


def parse(data: bytes) -> tuple[Wav, Encoding]:
    encoding, start, size = _read_head(data)
    width, order = encoding.sample_bytes, encoding.byte_order
    # A recorder that streams cannot go back to write the size, and leaves zero or a huge number.
    unfinished = size == 0 and struct.unpack_from(f"{order}I", data, 4)[0] + 8 <= start
    if unfinished or (size >= 0x7FFF0000 and size > len(data) - start):
        size = len(data) - start
    if size > len(data) - start:
        raise InputError(
            f"it is cut short: its header promises {size} bytes of samples, and {len(data) - start} follow"
        )
    count = size // (width * encoding.channels) * encoding.channels
    if encoding.is_float:
        samples = np.frombuffer(data, f"{order}f{width}", count, start).astype(f"f{width}")
    else:
        digits = np.frombuffer(data, np.uint8, count * width, start).reshape(count, width)
        words = np.zeros((count, 4), np.uint8)
        words[:, 4 - width :] = digits ^ 0x80 if width == 1 else digits if order == "<" else digits[:, ::-1]
        samples = words.view("<i4")[:, 0] >> 8 * (4 - width)
    shaped = samples if encoding.channels == 1 else samples.reshape(-1, encoding.channels)
    return Wav(data[:start], shaped, data[start + count * width :]), encoding


def _read_head(data: bytes) -> tuple[Encoding, int, int]:
    """The encoding, where the samples start, and how many bytes of them the header claims."""
    if data[:4] not in _BYTE_ORDERS or data[8:12] != b"WAVE":
        raise InputError("it is not a WAV file")
    order, at, encoding, long_size = _BYTE_ORDERS[data[:4]], 12, None, _UNKNOWN_SIZE
    while at + 8 <= len(data):
        name, size = struct.unpack_from(f"{order}4sI", data, at)
        at += 8
        if name == b"data" and encoding:
            return encoding, at, long_size if size == _UNKNOWN_SIZE else size
        if name == b"fmt ":
            encoding = _read_format(data[at : at + size], order)
        elif name == b"ds64":
            long_size = int.from_bytes(data[at + 8 : at + 16], "little")
        at += size
        # A chunk of odd length is padded with a zero, though some writers forget.
        at += size % 2 and not data[at : at + 1].isalpha()
    raise InputError("it is damaged or cut short: no samples follow a format chunk")


def _read_format(chunk: bytes, order: str) -> Encoding:
    if len(chunk) < 16:
        raise InputError("its format chunk is cut short")
    tag, channels, _, _, frame_bytes, bits = struct.unpack_from(f"{order}HHIIHH", chunk)
    if tag == _EXTENSIBLE and len(chunk) >= 28:
        tag = struct.unpack_from(f"{order}I", chunk, 24)[0]
    width = frame_bytes // channels if channels and frame_bytes % channels == 0 else 0
    if width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(tag, ()):
        raise InputError(
            f"it has format {tag:#x}, with {channels} channel(s) of {bits} bits. Save it as 8 to 32-bit PCM or float"
        )
    return Encoding(channels, width, tag == _FLOAT, order)
