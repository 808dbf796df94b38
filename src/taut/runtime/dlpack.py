"""Tensors that lie on a GPU, read through DLPack. The structs are those of dlpack.h."""

import ctypes
import math
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from dataclasses import dataclass
from typing import Any

import numpy as np

from taut.errors import InputError
from taut.ir.dtypes import BF16

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}

_contents = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


@dataclass(frozen=True)
class DeviceTensor:
    capsule: object  # never consumed: it keeps the memory, and frees it when it goes
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements. None if it is dense and row-major

    def to_host(self, download: Callable[[np.ndarray, int], None]) -> np.ndarray:
        """`download` fills an array from an address."""
        strides = self.strides or _dense_strides(self.shape)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, strides, strict=True)]
        first, last = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        span, width = np.empty(last - first + 1, self.dtype), self.dtype.itemsize
        download(span, self.address + first * width)
        return np.ndarray(self.shape, self.dtype, span.view(np.uint8), -first * width, [s * width for s in strides])


def borrow(given: Any, stream: int | None, what: str) -> DeviceTensor:
    """Its owner makes `stream` wait for whatever still writes it."""
    try:
        capsule = given.__dlpack__(stream=stream)
        tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} cannot be read through DLPack: {error}") from None
    kind = _KINDS.get(tensor.code)
    try:
        if kind is None or tensor.lanes != 1:
            raise TypeError
        dtype = BF16 if kind == "bfloat" else np.dtype(kind if kind == "bool" else f"{kind}{tensor.bits}")
    except TypeError:
        raise InputError(f"{what} has a DLPack type that taut lacks: code {tensor.code}, {tensor.bits} bits.") from None
    shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.rank and tensor.strides else _dense_strides(shape)
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, _dense_strides(shape), strict=True))
    return DeviceTensor(capsule, (tensor.data or 0) + tensor.byte_offset, dtype, shape, None if is_dense else strides)


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
