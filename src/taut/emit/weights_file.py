"""The weights as they are stored, linked and held in memory: a header, and then the bytes that the code reads."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from taut import file_kinds
from taut.errors import ModelError
from taut.memory import ALIGNMENT, allocate

MAGIC = b"TAUTWGTS"
VERSION = 1
HEADER_BYTES = 64
_FIELDS = struct.Struct("<8sQQQ")  # magic, version, bytes of the whole file, XXH64 of all that follows the header
IDENTITY_BYTES = _FIELDS.size


@dataclass(frozen=True, eq=False)
class Weights:
    image: np.ndarray  # the whole file, aligned
    checksum: int

    @property
    def identity(self) -> bytes:
        """The start of the header, which tells these weights from any others."""
        return _FIELDS.pack(MAGIC, VERSION, self.image.size, self.checksum)


def wrap(payload: np.ndarray) -> Weights:
    payload = payload.reshape(-1).view(np.uint8)
    image = allocate(HEADER_BYTES + max(1, -(-payload.size // ALIGNMENT)) * ALIGNMENT)
    image[HEADER_BYTES : HEADER_BYTES + payload.size] = payload
    weights = Weights(image, _checksum(image))
    image[:IDENTITY_BYTES] = np.frombuffer(weights.identity, np.uint8)
    return weights


def read(path: Path, size: int, checksum: int) -> Weights:
    """The weights in `path`, which must be the very ones that `size` and `checksum` describe."""

    def refuse(problem: str) -> ModelError:
        return ModelError(f"{path}: {problem}. Export the model again.")

    try:
        with path.open("rb") as file:
            if (found := path.stat().st_size) != size or size <= HEADER_BYTES:
                if mistake := file_kinds.mistaken(path, "the weights"):
                    raise ModelError(f"{path} is {mistake}")
                raise refuse(f"the weights file has {found:,} bytes, not {size:,}")
            weights = Weights(allocate(size), checksum)
            file.readinto(weights.image.data)
    except OSError as error:
        raise refuse(f"cannot read the weights ({error.strerror})") from None
    magic, version, _, _ = _FIELDS.unpack_from(weights.image.data)
    if magic == MAGIC and version != VERSION:
        raise refuse(f"the weights have format {version}, and this taut reads format {VERSION}")
    header = weights.identity.ljust(HEADER_BYTES, b"\0")
    if weights.image[:HEADER_BYTES].tobytes() != header or _checksum(weights.image) != checksum:
        raise refuse("the weights fail their checksum, so they are damaged or another model's")
    return weights


def _checksum(image: np.ndarray) -> int:
    return xxhash.xxh64_intdigest(image[HEADER_BYTES:].data)
