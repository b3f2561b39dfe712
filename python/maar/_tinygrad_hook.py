"""Gives tinygrad a device named VULKAN, in a program that asked for Maar.

tinygrad has no entry points, so maar.pth calls `install` as an interpreter starts.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from maar._imports import Watcher
from maar._library import Error

# Set by `maar run` and `install`, and inherited by the processes that the program starts.
_ASKED = "MAAR_TINYGRAD"
_MODULE = "tinygrad.runtime.ops_vulkan"
# Each minor version has changed what a device must be.
_VERSION = "0.14"


def install() -> None:
    os.environ[_ASKED] = "1"
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)
        Watcher("tinygrad", _do_without_clang).start()


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("tinygrad")
    except metadata.PackageNotFoundError:
        return "a copy that pip doesn't know"


def _do_without_clang() -> None:
    """tinygrad reads a tensor that has no device, such as an `arange`, from its CPU device."""
    import shutil

    if shutil.which(os.environ.get("CC", "clang")) or not _version().startswith(_VERSION + "."):
        return
    from tinygrad import Device, Tensor

    own = Tensor._buffer

    def buffer(tensor: Any) -> Any:
        moves = tensor.uop.device is None and Device.DEFAULT.startswith("VULKAN")
        return own(tensor.clone(Device.DEFAULT) if moves else tensor)

    Tensor._buffer = buffer


def _check_version() -> None:
    if not (version := _version()).startswith(_VERSION + "."):
        raise Error(
            f"Maar serves tinygrad {_VERSION}, and this is {version}. "
            f"Run: pip install 'tinygrad=={_VERSION}.*'"
        )


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _MODULE else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _check_version()
        vars(module)["VulkanDevice"] = importlib.import_module("maar._tinygrad").VulkanDevice


_FINDER = _Finder()
