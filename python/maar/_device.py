"""Devices, and the time that their work takes."""

from __future__ import annotations

import ctypes
import operator
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from maar import _abi, _array, _dlpack, _native
from maar._array import Array, Shape
from maar._library import Error, c_string, call
from maar._program import Format, Program

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

# What the address of wrapped memory must be a multiple of.
_WRAP_ALIGNMENT = 16


def devices(plugin: str = "vulkan") -> list[dict[str, str]]:
    """The properties of a plugin's devices, the most capable first. It opens none."""
    count = ctypes.c_uint32()
    call("maar_device_count", c_string(plugin), ctypes.byref(count))
    return [
        _properties("describe_device", c_string(plugin), ctypes.c_uint32(index))
        for index in range(count.value)
    ]


def _properties(function: str, *arguments: object) -> dict[str, str]:
    found: dict[bytes, bytes] = {}
    _abi.invoke(
        function, *arguments, _abi.PropertyVisitor(lambda _, *pair: found.update([pair])), None
    )
    return {key.decode(): value.decode() for key, value in found.items()}


class Device:
    """An open device of a plugin: "vulkan", "cuda", "null" or a file.

    Each is independent of all others, so open one and keep it. Any thread may use it, and its calls
    take effect in their order. It closes with the last of it, its arrays and its programs.
    """

    __module__ = "maar"

    def __init__(
        self, plugin: str = "vulkan", index: int = 0, settings: Mapping[str, object] | None = None
    ) -> None:
        if not 0 <= operator.index(index) < 2**31:
            raise ValueError(f"there is no device {index}; `maar devices` lists them")
        pairs = [(c_string(key), c_string(str(value))) for key, value in (settings or {}).items()]
        desc = _abi.DeviceDesc(*_abi.array(_abi.Setting, pairs), index)
        self._handle = _abi.number("open_device", c_string(plugin), desc)
        # At exit the plugin finishes its own work, and other threads may still be calling.
        weakref.finalize(self, _abi.release, "close_device", self._handle).atexit = False
        self._is_cuda = self.properties["api"] == "cuda"

    @property
    def properties(self) -> dict[str, str]:
        """Its name, limits and features as they are now, as `maar devices --json` gives them."""
        return _properties("properties", self._handle)

    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """An array whose values are unspecified. Memory is pooled, so this is cheap."""
        return _array.allocate(self, shape, dtype, 0)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        return _array.allocate(self, shape, dtype, _abi.ZEROED)

    def array(self, values: ArrayLike | Array, dtype: DTypeLike | None = None) -> Array:
        """A copy of what `numpy.asarray` takes, or of an array on any device."""
        is_kept = isinstance(values, Array) and (dtype is None or values.dtype == dtype)
        source: Any = values if is_kept else np.asarray(values, dtype)
        array = self.empty(source.shape, source.dtype)
        array.write(source)
        return array

    def from_dlpack(self, source: Any, *, copy: bool | None = None) -> Array:
        """Another library's tensor: its own memory if that is on this CUDA device, or else a copy.

        `copy=True` always copies, and `copy=False` raises `BufferError` rather than copy.
        """
        if not hasattr(source, "__dlpack_device__"):
            raise TypeError(f"a {type(source).__name__} is no DLPack object")
        if isinstance(source, Array) and source.device is self:
            return self.array(source) if copy else source
        if not self._is_cuda or tuple(source.__dlpack_device__()) != self._dlpack_device():
            if copy is False:
                raise BufferError("only a tensor on the same CUDA device passes without a copy")
            return self.array(source if isinstance(source, Array) else _dlpack.on_cpu(source))
        loan = _dlpack.Loan(source, self)
        if not loan.nbytes:
            return self.empty(loan.shape, loan.dtype)
        offset = loan.address % _WRAP_ALIGNMENT
        native = _abi.NativeBuffer(loan.address - offset, offset, loan.nbytes)
        handle = _abi.number("wrap_buffer", self._handle, native)
        array = _array.own(self, handle, loan.shape, loan.dtype, loan)
        return self.array(array) if copy else array

    def program(self, code: str | bytes, format: Format | None = None) -> Program:
        """Checks and loads SPIR-V, PTX or WGSL. Without `format`, the code's start tells which."""
        return Program(self, code, format)

    def timer(self) -> Timer:
        """Times, on the device, the work that is recorded during a `with` block."""
        return Timer(self)

    def sync(self) -> None:
        """Waits for all work so far. Ctrl-C ends the wait, and the work goes on."""
        _native.sync(self._handle)

    def __repr__(self) -> str:
        return f"<maar.Device {self.properties['name']!r}>"

    def __reduce__(self) -> str:
        raise TypeError("a device can't be copied or pickled. Open one in each process")

    def _dlpack_device(self) -> tuple[int, int]:
        if not self._is_cuda:
            return _dlpack.CPU
        # It changes in a move to another device.
        return _dlpack.CUDA, int(self.properties["ordinal"])


class Timer:
    """What `Device.timer` gives. A kernel's first launch compiles it, so warm up before timing."""

    __module__ = "maar"

    def __init__(self, device: Device) -> None:
        self._device = device
        self._marks: list[int] = []
        self._seconds: float | None = None

    def __enter__(self) -> Timer:
        self._marks, self._seconds = [_abi.number("mark", self._device._handle)], None
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self._marks.append(_abi.number("mark", self._device._handle))

    @property
    def seconds(self) -> float:
        """Waits for the block's work. Ask before the device has had 2,048 more timers."""
        if self._seconds is None:
            if len(self._marks) != 2:
                raise Error("a timer has a time only after its `with` block has ended")
            self._device.sync()
            start, end = (
                _abi.number("mark_time", self._device._handle, mark) for mark in self._marks
            )
            self._seconds = (end - start) / 1e9
        return self._seconds
