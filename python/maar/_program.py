"""Programs and their kernels."""

from __future__ import annotations

import operator
import re
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from maar import _abi, _native
from maar._library import Error, c_string

if TYPE_CHECKING:
    from maar._device import Device

Format = Literal["spirv", "ptx", "wgsl"]

_SPIRV_MAGIC = b"\x03\x02\x23\x07"
_PTX_START = re.compile(rb"(?:\s|//.*\n|/\*(?:[^*]|\*(?!/))*\*/)*\.version")


class Parameter(NamedTuple):
    """What one argument of a kernel must be."""

    name: str
    is_array: bool
    dtype: np.dtype[Any] | None
    """The type of its numbers, if the code gives them one."""
    nbytes: int
    """The size of an argument that is no array. It may hold several numbers."""


class _Declared(NamedTuple):
    name: str
    dtype: np.dtype[Any] | None
    kind: int
    location: int
    nbytes: int


class _Slot(NamedTuple):
    name: str
    element: tuple[str, int] | None
    place: tuple[int, int] | None


class Kernel(_native.Launcher):
    """An entry point. `kernel(*arguments, grid=...)` records a launch, and returns at once.

    `grid` counts workgroups along up to three axes. PTX also takes `workgroup`, and `shared_bytes`
    of dynamic shared memory.
    """

    __module__ = "maar"
    _program: Program
    parameters: tuple[Parameter, ...]

    def __new__(cls, *_: object) -> Kernel:
        raise TypeError("make a kernel with `device.program(code).kernel()`")

    @property
    def device(self) -> Device:
        return self._program.device

    def __repr__(self) -> str:
        return f"<maar.Kernel {self.name}({', '.join(each.name for each in self.parameters)})>"


class Program:
    """Code on a device. It is freed with the last of it and its kernels."""

    __module__ = "maar"

    def __init__(self, device: Device, code: str | bytes, format: Format | None = None) -> None:
        data = code.encode() if isinstance(code, str) else memoryview(code).tobytes()
        if format is None:
            is_text = isinstance(code, str) or (
                not data.startswith(_SPIRV_MAGIC) and b"\0" not in data[:-1]
            )
            format = "spirv" if not is_text else "ptx" if _PTX_START.match(data) else "wgsl"
        if format not in _abi.FORMATS:
            raise ValueError(f"the format {format!r} is none of {', '.join(_abi.FORMATS)}")
        self.device, self.format = device, format
        desc = _abi.ProgramDesc(data, len(data), _abi.FORMATS[format])
        self._handle = _abi.number("create_program", device._handle, desc)
        weakref.finalize(self, _destroy, device, self._handle).atexit = False

    @property
    def kernel_names(self) -> list[str]:
        names: list[str] = []
        visit = _abi.NameVisitor(lambda _, name: names.append(name.decode()))
        _abi.invoke("list_kernels", self.device._handle, self._handle, visit, None)
        return names

    def kernel(
        self,
        name: str | None = None,
        *,
        arrays: Iterable[str] | None = None,
        constants: Mapping[Any, float] | None = None,
        subgroup_size: int | None = None,
        indirect: bool = False,
        label: str | None = None,
    ) -> Kernel:
        """The entry point of that name, or the only one. Making it is slow, so keep it.

        `arrays` names the uniform blocks and 64-bit integers that take arrays; by default, those
        that PTX uses as addresses. `constants` sets specialization constants, by name or id.
        `subgroup_size` is one of the device's `subgroup_sizes`. Profiles show `label`.

        An `indirect` kernel takes a last array, whose three uint32 are the grid when it runs.
        A launch's `grid` is then an estimate of them.
        """
        if name is None:
            if len(names := self.kernel_names) != 1:
                raise Error(f"name a kernel, since the program has {names or 'none'}")
            (name,) = names
        declared, workgroup = self._describe(name, arrays)
        taken = [each for each in declared if each.kind != _abi.CONSTANT]
        words = dict(_constant(name, declared, *each) for each in (constants or {}).items())

        raw = [(each.kind, each.location, each.nbytes) for each in taken]
        raw += [(_abi.CONSTANT, location, 0) for location in words]
        if subgroup_size is not None:
            raw.append((_abi.SUBGROUP_SIZE, min(operator.index(subgroup_size), 2**32 - 1), 0))
        if indirect:
            raw.append((_abi.GRID, 0, 0))
            taken.append(_Declared("indirect_grid", np.dtype(np.uint32), _abi.GRID, 0, 0))
        desc = _abi.KernelDesc(self._handle, c_string(name), *_abi.array(_abi.Parameter, raw))
        handle = _abi.number("create_kernel", self.device._handle, desc)
        if label is not None:
            _abi.invoke("label_kernel", self.device._handle, handle, c_string(label))

        sizes = {_abi.SCALAR: 0, _abi.ADDRESS: 8}
        ends = [
            each.location + each.nbytes + sizes[each.kind] for each in taken if each.kind in sizes
        ]
        # SPIR-V has its workgroup in its code, and PTX only may.
        default = (workgroup if any(workgroup) else None) if self.format == "ptx" else (0, 0, 0)
        slots = [self._slot(each) for each in taken]
        kernel = _native.Launcher.__new__(
            Kernel,
            self.device._handle,
            handle,
            name,
            slots,
            max(ends, default=0),
            [*words.values()],
            default,
        )
        kernel._program = self
        kernel.parameters = tuple(
            Parameter(each.name, each.kind != _abi.SCALAR, each.dtype, each.nbytes)
            for each in taken
        )
        return kernel

    def _describe(
        self, name: str, arrays: Iterable[str] | None
    ) -> tuple[list[_Declared], list[int]]:
        if isinstance(arrays, str):
            raise TypeError(f"`arrays` must be a list of names, not {arrays!r}")
        declared: list[_Declared] = []
        workgroup: list[int] = []

        def visit(_: object, pointer: Any) -> None:
            info = pointer.contents
            for index, each in enumerate(info.parameters[: info.count]):
                text, element = info.names[index].decode(), info.elements[index].decode()
                dtype = np.dtype(element) if element else None
                declared.append(_Declared(text, dtype, each.kind, each.location, each.bytes))
            workgroup.extend(info.workgroup)

        names = None if arrays is None else c_string(",".join(arrays))
        handles = self.device._handle, self._handle
        _abi.invoke(
            "describe_kernel", *handles, c_string(name), names, _abi.KernelVisitor(visit), None
        )
        if not workgroup:
            # ctypes swallows what a callback raises, and only Ctrl-C raises there.
            raise KeyboardInterrupt
        return declared, workgroup

    def _slot(self, each: _Declared) -> _Slot:
        place = (each.location, each.location + each.nbytes) if each.kind == _abi.SCALAR else None
        if each.dtype is None:
            return _Slot(each.name, None, place)
        # Compilers declare PTX's integers without regard to their sign.
        kind = "x" if self.format == "ptx" and each.dtype.kind != "f" else each.dtype.kind
        return _Slot(each.name, (kind, each.dtype.itemsize), place)


def _constant(kernel: str, declared: list[_Declared], key: object, value: Any) -> tuple[int, int]:
    """A specialization constant's id, and its value's bits."""
    known = [each for each in declared if each.kind == _abi.CONSTANT]
    for each in known:
        if key in (each.name, each.location) and each.dtype is not None:
            try:
                number = float(value) if each.dtype.kind == "f" else operator.index(value)
                bits = np.array(number, each.dtype).tobytes()
            except (TypeError, ValueError, OverflowError):
                problem = f"must be a number of type {each.dtype}, not {value!r}"
                raise TypeError(f"constant {each.name!r} of kernel {kernel!r} {problem}") from None
            return each.location, int.from_bytes(bits, "little")
    names = {each.location: each.name for each in known}
    raise ValueError(f"kernel {kernel!r} has no constant {key!r}; it has {names or 'none'}")


def _destroy(device: Device, handle: int) -> None:
    _abi.release("destroy_program", device._handle, handle)
