"""Arrays in a device's memory."""

from __future__ import annotations

import ctypes
import math
import operator
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from maar import _abi, _dlpack, _native

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from maar._device import Device

Shape = SupportsIndex | Sequence[SupportsIndex]


def allocate(device: Device, shape: Shape, dtype: DTypeLike, flags: int) -> Array:
    extents, element = _extents(shape), _element(dtype)
    size = math.prod(extents) * element.itemsize
    if min(extents, default=0) < 0 or size >> 63:
        raise ValueError(f"no array can have the shape {extents}")
    return own(device, _native.allocate(device._handle, size, flags), extents, element, device)


def own(
    device: Device, handle: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object
) -> Array:
    """Makes an array that will free a buffer, and keeps `owner` until then."""
    array = _native.Buffer.__new__(
        Array, device._handle, handle, (dtype.kind, dtype.itemsize), owner
    )
    array._device, array._shape, array._dtype = device, shape, dtype
    return array


def _extents(shape: Any) -> tuple[int, ...]:
    is_many = isinstance(shape, tuple | list) or np.ndim(shape) > 0
    return tuple(map(operator.index, shape)) if is_many else (operator.index(shape),)


def _element(dtype: DTypeLike) -> np.dtype[Any]:
    element = np.dtype(dtype)
    if element.hasobject or not element.isnative or not element.itemsize:
        raise TypeError(f"a GPU can't use the type {element}")
    return element


class Array(_native.Buffer):
    """Numbers on a device, in C's order with no gaps. Make one with a method of `Device`.

    Its memory is freed with the last of it and its views, even while kernels still use it.
    """

    __module__ = "maar"
    __slots__ = ("__weakref__", "_device", "_dtype", "_shape")
    _device: Device
    _shape: tuple[int, ...]
    _dtype: np.dtype[Any]

    def __new__(cls, *_: object) -> Array:
        raise TypeError("make an array with a device's `array`, `empty` or `zeros`")

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    def numpy(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Waits for the array's values, and copies them to `out` or to a new NumPy array."""
        out = np.empty(self._shape, self._dtype) if out is None else self._checked(out)
        self._await()
        self._read(out.ctypes.data, out.nbytes)
        return out

    def start_read(self, out: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        """Starts a copy to `out`, and gives a function that waits for it and returns `out`.

        It returns at once if `out` is from `maar.empty` and the device reaches that memory.
        """
        target, region = (
            ctypes.c_void_p(self._checked(out).ctypes.data),
            _abi.Region((0, 0), out.nbytes),
        )
        device = self._device
        ticket = _abi.number("start_read", device._handle, self._handle, target, region)

        def result() -> NDArray[Any]:
            _native.wait(device._handle, ticket)
            return out

        return result

    def write(self, values: ArrayLike | Array) -> None:
        """Copies in values of the same shape: from the host, converted as NumPy's assignment does,
        or from an array of the same type on any device. They may be changed once it returns."""
        source = values if isinstance(values, Array) else np.asarray(values, self._dtype, "C")
        if source.shape != self._shape:
            raise ValueError(f"the values have the shape {source.shape}, not {self._shape}")
        if not isinstance(source, Array):
            self._write(source.ctypes.data, source.nbytes)
            return
        if source._dtype != self._dtype:
            raise TypeError(f"the values are of {source._dtype}, not {self._dtype}")
        if source._device is not self._device:
            source._await()
        ends = source._device._handle, source._handle, 0, self._device._handle, self._handle, 0
        _abi.invoke("transfer", *ends, self.nbytes)

    def fill(self, value: complex) -> None:
        pattern = np.full((), value, self._dtype).tobytes()
        _abi.invoke(
            "fill_pattern",
            self._device._handle,
            self._handle,
            0,
            self.nbytes,
            pattern,
            len(pattern),
        )

    def reshape(self, shape: Shape) -> Array:
        """A view with another shape, in which one extent may be -1."""
        extents = np.broadcast_to(False, self.size).reshape(_extents(shape)).shape
        return self._view(0, extents, self._dtype)

    def view(self, dtype: DTypeLike) -> Array:
        """A view of the same bytes as another type. The last extent changes to fit."""
        element, shape = _element(dtype), self._shape
        if element.itemsize != self._dtype.itemsize:
            row = shape[-1] * self._dtype.itemsize if shape else -1
            if row < 0 or row % element.itemsize:
                raise ValueError(f"the rows of {self} hold no whole number of {element}")
            shape = (*shape[:-1], row // element.itemsize)
        return self._view(0, shape, element)

    def __getitem__(self, index: SupportsIndex | slice) -> Array:
        """A view of one row, or of adjacent rows."""
        try:
            rows = range(len(self))[index]
        except IndexError:
            raise IndexError(f"{self} has no row {index}") from None
        except TypeError:
            raise TypeError(f"{self} can't be indexed by {index!r}") from None
        rest = self._shape[1:]
        row_bytes = math.prod(rest) * self._dtype.itemsize
        if isinstance(rows, int):
            return self._view(rows * row_bytes, rest, self._dtype)
        if rows.step != 1:
            raise IndexError("an array has no gaps, so a slice can't have a step")
        return self._view(rows.start * row_bytes, (len(rows), *rest), self._dtype)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("an array of no dimensions has no length")
        return self._shape[0]

    def __repr__(self) -> str:
        return f"maar.Array(shape={self._shape}, dtype={self._dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("NumPy can't reach an array on a device without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        """The device itself with CUDA. Otherwise the CPU, to which an export is copied."""
        return self._device._dlpack_device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        own_device = self.__dlpack_device__()
        wanted = own_device if dl_device is None else tuple(dl_device)
        if wanted == _dlpack.CPU:
            if copy is False:
                raise BufferError("an array reaches the CPU only by a copy")
            if not _dlpack.NUMPY_HAS_VERSIONS:
                return self.numpy().__dlpack__()
            return self.numpy().__dlpack__(max_version=max_version)
        if wanted != own_device:
            raise BufferError(f"an array on DLPack's device {own_device} can't go to {wanted}")
        array = self._device.array(self) if copy else self
        element, native = _dlpack.type_code(array._dtype), _abi.NativeBuffer()
        _abi.invoke("export_buffer", array._device._handle, array._handle, native)
        # The values are then ready for every stream.
        array._device.sync()
        address, strides = native.handle + native.offset, _dlpack.dense_strides(array._shape)
        return _native.capsule(array, address, own_device, element, array._shape, strides)

    def _checked(self, out: NDArray[Any]) -> NDArray[Any]:
        if not isinstance(out, np.ndarray) or out.dtype != self._dtype:
            raise TypeError(f"`out` must be a NumPy array of {self._dtype}")
        if out.shape != self._shape or not (out.flags.c_contiguous and out.flags.writeable):
            raise ValueError(f"`out` must be contiguous and writable, with the shape {self._shape}")
        return out

    def _view(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        handle = _abi.number("view", self._device._handle, self._handle, offset, size)
        return own(self._device, handle, shape, dtype, self._owner)

    def _await(self) -> None:
        # Ctrl-C can't end a read. Threads that get no signals only read, which may overtake others.
        if threading.current_thread() is threading.main_thread():
            self._device.sync()
