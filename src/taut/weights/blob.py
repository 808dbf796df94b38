"""All of a model's constants, as one block of bytes."""

import hashlib

import numpy as np

_ALIGNMENT = 64
# Fast decoders and prefetchers may read this far past what they use.
_SLACK = 64


class Blob:
    """Equal arrays are stored once."""

    def __init__(self) -> None:
        self._pieces: list[tuple[int, np.ndarray]] = []
        self._offsets: dict[bytes, int] = {}
        self._size = 0

    def add(self, array: np.ndarray) -> int:
        """Gives the array's offset."""
        piece = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(piece.data).digest()
        if digest not in self._offsets:
            alignment = _ALIGNMENT if piece.size >= _ALIGNMENT else 8
            self._offsets[digest] = offset = -(-self._size // alignment) * alignment
            self._pieces.append((offset, piece))
            self._size = offset + piece.size
        return self._offsets[digest]

    def finish(self) -> np.ndarray:
        """Lets go of each piece as it is copied, so that the weights are never held twice."""
        blob = np.zeros(self._size + _SLACK * bool(self._size), np.uint8)
        while self._pieces:
            offset, piece = self._pieces.pop()
            blob[offset : offset + piece.size] = piece
        return blob
