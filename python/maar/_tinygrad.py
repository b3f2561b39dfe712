"""tinygrad's device VULKAN, on the public kernel API. Its kernels are PTX."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from tinygrad.device import Allocator, Compiled, MultiBuffer, Program
from tinygrad.engine.jit import GraphRunner

import maar
from maar._tinygrad_renderer import VulkanRenderer, architecture


class VulkanAllocator(Allocator):
    """Its buffers are arrays of bytes. Maar pools their memory."""

    def _alloc(self, size: int, options: Any) -> maar.Array:
        if options.external_ptr is not None:
            raise maar.Error("the device VULKAN can't use memory that is given by its address")
        device: maar.Device = self.dev.maar
        return (device.zeros if options.zero else device.empty)(size, np.uint8)

    def _offset(self, buffer: maar.Array, size: int, offset: int) -> maar.Array:
        return buffer[offset : offset + size]

    def _copyin(self, target: maar.Array, source: memoryview) -> None:
        _start(target, source.nbytes).write(np.frombuffer(source, np.uint8))

    def _copyout(self, target: memoryview, source: maar.Array) -> None:
        _start(source, target.nbytes).numpy(np.frombuffer(target, np.uint8))

    def _transfer(self, target: maar.Array, source: maar.Array, size: int, **_: object) -> None:
        _start(target, size).write(_start(source, size))


def _start(buffer: maar.Array, size: int) -> maar.Array:
    return buffer if len(buffer) == size else buffer[:size]


class VulkanProgram(Program):
    def __init__(self, device: VulkanDevice, elf: Any) -> None:
        self.program, self.elf = device.maar.program(elf.lib, "ptx"), elf
        self.max_grid = device.max_grid
        self._kernels: dict[bool, maar.Kernel] = {}

    def kernel(self, buffers: int, indirect: bool = False) -> maar.Kernel:
        """Only a call tells how many of the parameters are buffers."""
        if (kernel := self._kernels.get(indirect)) is None:
            arrays = [f"data{slot}" for _, slot, _, _ in self.elf.signature[:buffers]]
            kernel = self.program.kernel(self.elf.name, arrays=arrays, indirect=indirect)
            self._kernels[indirect] = kernel
        return kernel

    def __call__(
        self,
        *buffers: maar.Array,
        global_size: tuple[int, ...] = (1, 1, 1),
        local_size: tuple[int, ...] | None = None,
        vals: tuple[int, ...] = (),
        wait: bool = False,
        **_: object,
    ) -> float | None:
        workgroup = local_size or 1
        if not wait:
            self.kernel(len(buffers))(*buffers, *vals, grid=global_size, workgroup=workgroup)
            return None
        device, grid = self.program.device, (*global_size, 1, 1)[:3]
        # BEAM times first launches, which compile. An indirect launch of nothing does that before.
        indirect = all(map(operator.le, grid, self.max_grid))
        kernel, arguments = self.kernel(len(buffers), indirect), [*buffers, *vals]
        if indirect:
            kernel(*arguments, device.zeros(3, np.uint32), grid=1, workgroup=workgroup)
            arguments.append(device.array(grid, np.uint32))
            device.sync()
        with device.timer() as timer:
            kernel(*arguments, grid=grid, workgroup=workgroup)
        return timer.seconds


class VulkanGraph(GraphRunner):
    """The launches of a `TinyJit`, with their arguments worked out once."""

    def __init__(self, linear: Any, input_uops: tuple[Any, ...] = ()) -> None:
        super().__init__(linear, input_uops)
        self.launches: list[list[Any]] = []
        self.inputs: list[tuple[list[Any], int, int, int]] = []
        calls = zip(self.calls, self.runtimes, self.uop_replace, strict=True)
        for (shard, ast, buffers, known), runtime, replaced in calls:
            taken = list(ast.arg.globals)
            arguments = [buffers[position]._buf for position in taken]
            for position, slot in replaced:
                if position in taken:
                    arguments[taken.index(position)] = None
                    self.inputs.append((arguments, taken.index(position), slot, shard))
            arguments += [known.get(variable.expr, 0) for variable in ast.arg.vars]
            grid, workgroup = ast.arg.launch_dims(dict.fromkeys(self.vars, 0))
            self.launches.append([runtime.kernel(len(taken)), arguments, grid, workgroup or 1])

    def __call__(
        self, input_uops: tuple[Any, ...], var_vals: dict[str, int], wait: bool = False
    ) -> float | None:
        for arguments, position, slot, shard in self.inputs:
            buffer = input_uops[slot].buffer
            buffer = buffer.bufs[shard] if isinstance(buffer, MultiBuffer) else buffer
            arguments[position] = buffer.ensure_allocated()._buf
        for index, variable, value in self.updated_vars(var_vals):
            self.launches[index][1][len(self.calls[index][1].arg.globals) + variable] = value
        for index, *extents in self.updated_launch_dims(var_vals):
            self.launches[index][2:] = extents
        if not wait:
            self._launch()
            return None
        with self.launches[0][0].device.timer() as timer:
            self._launch()
        seconds: float = timer.seconds
        return seconds

    def _launch(self) -> None:
        for kernel, arguments, grid, workgroup in self.launches:
            kernel(*arguments, grid=grid, workgroup=workgroup)


class VulkanDevice(Compiled):
    def __init__(self, device: str) -> None:
        index = int(device.partition(":")[2] or 0)
        self.maar = maar.Device("vulkan", index)
        properties = self.maar.properties
        self.max_grid = [int(extent) for extent in properties["max_grid"].split(",")]
        arch = architecture(properties)
        super().__init__(
            device, VulkanAllocator(self), [VulkanRenderer], VulkanProgram, VulkanGraph, arch=arch
        )

    def count(self) -> int:
        return len(maar.devices())

    def synchronize(self) -> None:
        self.maar.sync()
