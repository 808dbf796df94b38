"""Memory as the generated code wants it: aligned, and on huge pages when it is large."""

import contextlib
import mmap

import numpy as np

from taut.errors import LimitError

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def allocate(size: int, sparse: bool = False) -> np.ndarray:
    """`size` zero bytes. `sparse` memory may be touched only here and there, and so stays on small pages."""
    huge = size >= _HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE")
    alignment = _HUGE_PAGE if huge else ALIGNMENT
    try:
        block = _map(size + 2 * alignment, sparse) if huge else np.zeros(size + alignment, np.uint8)
    except (MemoryError, OSError, OverflowError):
        raise LimitError(f"the model needs a block of {size:,} bytes, and the system has no such memory") from None
    start = -block.ctypes.data % alignment
    return block[start:][:size]


def _map(size: int, sparse: bool) -> np.ndarray:
    # Private, since a forked child must not share its parent's workspace or state.
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a kernel built without huge pages
        pages.madvise(mmap.MADV_NOHUGEPAGE if sparse else mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)
