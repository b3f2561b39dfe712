"""The structs and constants of maar.h that the kernel API passes through ctypes."""

import ctypes
from ctypes import POINTER, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, ClassVar

from maar._library import call, library

ZEROED = 1
FORMATS = {"spirv": 1, "ptx": 2, "wgsl": 3}
BUFFER, SCALAR, CONSTANT, UNIFORM, ADDRESS, SUBGROUP_SIZE, GRID = range(1, 8)


class Sized(ctypes.Structure):
    _fields_: ClassVar[Any] = (("size", c_size_t),)

    def __init__(self, *fields: object) -> None:
        super().__init__(ctypes.sizeof(self), *fields)


class Setting(ctypes.Structure):
    _fields_ = (("key", c_char_p), ("value", c_char_p))


class DeviceDesc(Sized):
    _fields_: ClassVar[Any] = (
        ("settings", POINTER(Setting)),
        ("count", c_size_t),
        ("index", c_uint32),
    )


class ProgramDesc(Sized):
    _fields_: ClassVar[Any] = (("code", c_char_p), ("bytes", c_size_t), ("format", c_uint32))


class Parameter(ctypes.Structure):
    _fields_ = (("kind", c_uint32), ("location", c_uint32), ("bytes", c_uint32))


class KernelDesc(Sized):
    _fields_: ClassVar[Any] = (
        ("program", c_uint64),
        ("name", c_char_p),
        ("parameters", POINTER(Parameter)),
        ("count", c_size_t),
    )


class KernelInfo(Sized):
    _fields_: ClassVar[Any] = (
        ("parameters", POINTER(Parameter)),
        ("count", c_size_t),
        ("names", POINTER(c_char_p)),
        ("elements", POINTER(c_char_p)),
        ("workgroup", c_uint32 * 3),
    )


class Region(Sized):
    _fields_: ClassVar[Any] = (
        ("offsets", c_uint64 * 2),
        ("row_bytes", c_uint64),
        ("dimensions", c_void_p),
        ("count", c_size_t),
    )


class NativeBuffer(Sized):
    _fields_: ClassVar[Any] = (("handle", c_uint64), ("offset", c_uint64), ("bytes", c_uint64))


PropertyVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
NameVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
KernelVisitor = ctypes.CFUNCTYPE(None, c_void_p, POINTER(KernelInfo))


def array(kind: type[ctypes.Structure], rows: list[Any]) -> tuple[object, int]:
    """An array of structs from tuples of their fields, and its length."""
    return (kind * len(rows))(*rows), len(rows)


def invoke(name: str, *arguments: object) -> None:
    """Calls `maar_NAME`, passing integers in 64 bits and structs by address."""
    call("maar_" + name, *map(_converted, arguments))


def number(name: str, *arguments: object) -> int:
    """As `invoke`, for a function that gives a handle or a time."""
    result = c_uint64()
    invoke(name, *arguments, ctypes.byref(result))
    return result.value


def release(name: str, *handles: int) -> None:
    """As `invoke`, for a finalizer, which has nobody to tell of a failure."""
    getattr(library(), "maar_" + name)(*map(c_uint64, handles), None)


def _converted(argument: object) -> object:
    if isinstance(argument, int):
        return c_uint64(argument)
    return ctypes.byref(argument) if isinstance(argument, ctypes.Structure) else argument
