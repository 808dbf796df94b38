"""One safetensors file, mapped into memory. The `safetensors` package would copy every tensor."""

import json
import math
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from taut.errors import ModelError
from taut.ir import dtypes

_TYPES = {name: getattr(dtypes, name) for name in ("BF16", "F16", "F32", "F64", "BOOL", "U8", "I8", "I32", "I64")}
_LARGEST_HEADER = 100_000_000  # the format's own limit


def open_tensors(path: Path) -> Mapping[str, np.ndarray]:
    """Read-only views of the file. No tensor is read until it is used."""
    try:
        with path.open("rb") as file:
            start = file.read(40)
            if start.startswith(b"version https://git-lfs"):
                raise ModelError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        length = int.from_bytes(start[:8], "little")
        if length > min(_LARGEST_HEADER, len(content) - 8):
            raise ValueError("its header runs past its end")
        header = json.loads(content[8 : 8 + length])
        header.pop("__metadata__", None)
        data = np.frombuffer(content, np.uint8)[8 + length :]
        return {name: _view(name, entry, data) for name, entry in header.items()}
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"{path} is truncated or is no safetensors file: {error}. Download it again.") from None


def _view(name: str, entry: dict[str, Any], data: np.ndarray) -> np.ndarray:
    if entry["dtype"] not in _TYPES:
        raise ModelError(f"tensor '{name}' has type {entry['dtype']}. taut reads BF16, F16 and F32 weights.")
    dtype, (begin, end) = _TYPES[entry["dtype"]], entry["data_offsets"]
    if not 0 <= begin <= end <= data.size or end - begin != math.prod(entry["shape"]) * dtype.itemsize:
        raise ValueError(f"tensor '{name}' does not lie inside it")
    return data[begin:end].view(dtype).reshape(entry["shape"])
