"""Maar, a GPU runtime for Halide, TVM, tinygrad and your own kernels.

    import maar
    maar.install()  # Pipelines compiled for vulkan or cuda from here on run on Maar.

To launch kernels yourself, start from `maar.Device`, which needs NumPy.

Importing the package does nothing else. Failures raise `maar.Error`.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maar import _library
from maar._library import Error

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from maar._array import Array as Array
    from maar._device import Device as Device
    from maar._device import Timer as Timer
    from maar._device import devices as devices
    from maar._program import Kernel as Kernel
    from maar._program import Program as Program
else:
    # These need NumPy and load the library, so each waits for its first use, and `*` has none.
    _KERNEL_API = {
        "Array": "_array",
        "Device": "_device",
        "Kernel": "_program",
        "Program": "_program",
        "Timer": "_device",
        "devices": "_device",
    }

    def __getattr__(name):
        if name not in _KERNEL_API:
            raise AttributeError(f"module 'maar' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"maar.{_KERNEL_API[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_KERNEL_API})


__all__ = [
    "Error",
    "empty",
    "install",
    "move_to_device",
    "plugin_path",
    "record",
    "set_device",
    "stats",
    "swap",
    "target",
    "trim",
]


def install(*, cuda_on: str | None = None) -> None:
    """Makes Halide, TVM and tinygrad use Maar, before or after their import. It imports none.

    Pipelines that were compiled earlier stay on the stock runtime. A second call does no harm.
    With `cuda_on="vulkan"`, Halide's cuda target runs on any Vulkan GPU. `None` changes nothing.
    """
    from maar import _tinygrad_hook, _tvm

    if cuda_on is not None:
        _library.call("maar_halide_set_cuda_on", _library.c_string(cuda_on))
    _library.call("maar_halide_install")
    _tvm.install()
    _tinygrad_hook.install()


def target() -> str:
    """The best Halide target for the chosen device and `cuda_on`. Pass it to `halide.Target`."""
    return _library.call_for_text("maar_halide_target").decode()


def stats() -> dict[str, Any]:
    """This process's counters, such as `dispatches` and `live_bytes`, and its `build_id`."""
    counters: dict[str, Any] = json.loads(_library.call_for_text("maar_stats"))
    return counters


def plugin_path(name: str) -> Path:
    """The file of a plugin: "vulkan", "cuda", "null", or one on MAAR_PLUGIN_PATH."""
    return Path(os.fsdecode(_library.call_for_text("maar_plugin_path", _library.c_string(name))))


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Records the GPU work of all threads during a `with` block, for `maar replay`.

    The trace holds the kernels and the data, with that of buffers which were live at the start.
    If it could not be written in full, leaving the block raises `Error`.
    """
    _library.call("maar_start_recording", _library.c_string(path))
    process = os.getpid()
    try:
        yield
    finally:
        # A child that was forked inside the block leaves the trace to its parent.
        if os.getpid() == process:
            _library.call("maar_stop_recording")


def swap(path: str | os.PathLike[str]) -> None:
    """Replaces the running plugin by the build at `path`, keeping pipelines and buffers.

    On failure the old build goes on serving.
    """
    # pathlib drops a leading "./", without which the text would be a plugin's name.
    text = os.path.abspath(path) if isinstance(path, os.PathLike) else path
    _library.call("maar_swap", _library.c_string(text))


def move_to_device(index: int, plugin: str = "vulkan") -> None:
    """Moves all live buffers and pipelines to the device that `maar devices` numbers `index`."""
    _library.call("maar_move_to_device", _library.c_string(plugin), _device_index(index))


def set_device(index: int | None) -> None:
    """Chooses the device of this thread's new Halide buffers. `None` restores the default."""
    chosen = ctypes.c_int32(-1) if index is None else _device_index(index)
    _library.library().maar_halide_set_device(chosen)


def trim() -> None:
    """Waits for the GPU, and gives unused pooled memory back to the driver."""
    _library.call("maar_trim_all")


def empty(shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
    """As `numpy.empty`, in memory that the GPU reads and writes by DMA, with no staging copy.

    Allocating it is slow, so reuse it. It lives as long as any view of it, and outlives a swap.
    """
    from maar import _memory

    return _memory.empty(shape, dtype)


def _device_index(index: int) -> ctypes.c_int32:
    if not 0 <= operator.index(index) < 2**31:
        raise ValueError(f"there is no device {index}; `maar devices` lists them")
    return ctypes.c_int32(index)
