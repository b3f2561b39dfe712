"""DLPack's terms, and reading another library's capsule."""

from __future__ import annotations

import contextlib
import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64
from typing import Any

import numpy as np

from maar import _native
from maar._library import Error

CPU = (1, 0)
CUDA = 2
NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
# Where the CUDA plugin puts its work.
_LEGACY_DEFAULT_STREAM = 1
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_KINDS = {code: kind for kind, code in _CODES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("dimensions", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_tensor_of = ctypes.PYFUNCTYPE(POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def type_code(dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype.kind not in _CODES or dtype.char in "gG":
        raise BufferError(f"DLPack has no type for {dtype}")
    return _CODES[dtype.kind], 8 * dtype.itemsize


def dense_strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def on_cpu(source: Any) -> Any:
    """The values of any DLPack object, as a NumPy array."""
    if source.__dlpack_device__()[0] == CPU[0] or not NUMPY_HAS_VERSIONS:
        return np.from_dlpack(source)
    return np.from_dlpack(source, device="cpu")


class Loan:
    """Another library's memory on a CUDA device. The capsule gives it back when it is dropped."""

    def __init__(self, source: Any, device: Any) -> None:
        self._device = device
        self._capsule = source.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
        tensor = _tensor_of(self._capsule, b"dltensor").contents
        if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8:
            raise BufferError(
                f"NumPy has no type for DLPack's code {tensor.code} of {tensor.bits} bits"
            )
        self.dtype = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.dimensions])
        self.address: int = tensor.data + tensor.byte_offset
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        if tensor.strides and self.nbytes:
            strides = tensor.strides[: tensor.dimensions]
            axes = zip(self.shape, strides, dense_strides(self.shape), strict=True)
            if any(extent > 1 and stride != dense for extent, stride, dense in axes):
                raise BufferError(f"the tensor has the strides {strides}; make it contiguous first")

    def __del__(self) -> None:
        # Kernels may still be using it. A device that is lost or closed uses nothing.
        with contextlib.suppress(Error):
            _native.sync(self._device._handle)
