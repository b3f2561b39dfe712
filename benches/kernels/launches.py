"""Launches and copies from Python: on a plugin of Maar's, in wgpu-py, in IREE and in CuPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import maar
import numpy as np
from numpy.typing import NDArray

WGSL = """
@group(0) @binding(0) var<storage> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<u32>;
@group(0) @binding(2) var<uniform> factor: u32;
@compute @workgroup_size(64)
fn add(@builtin(local_invocation_index) i: u32) { sums[i] += factor * source[i]; }
"""
PTX = """.version 7.0
.target sm_50
.address_size 64
.visible .entry add(.param .u64 source, .param .u64 sums, .param .u32 factor) {
    .reg .u64 %a<3>; .reg .u32 %v<4>;
    ld.param.u64 %a0, [source]; ld.param.u64 %a1, [sums]; ld.param.u32 %v0, [factor];
    mov.u32 %v1, %tid.x; mul.wide.u32 %a2, %v1, 4;
    add.u64 %a0, %a0, %a2; add.u64 %a1, %a1, %a2;
    ld.global.u32 %v2, [%a0]; ld.global.u32 %v3, [%a1];
    mad.lo.u32 %v3, %v0, %v2, %v3;
    st.global.u32 [%a1], %v3;
    ret;
}"""
CUDA = """extern "C" __global__ void add(const unsigned *source, unsigned *sums, unsigned factor) {
    sums[threadIdx.x] += factor * source[threadIdx.x];
}"""
ONES = np.ones(64, np.uint32)
# IREE's compiler writes it. Where it exists, the runtime alone will do.
IREE_MODULE, IREE_CHAIN = Path("launches.vmfb"), 500


class Runtime(NamedTuple):
    # Makes so many launches, each of which adds 3 to the sums, and waits for them.
    launch: Callable[[int], object]
    sums: Callable[[], Any]
    # Each moves all of the host's array, and waits.
    upload: Callable[[], object]
    download: Callable[[], Any]


def on_maar(plugin: str, host: NDArray[np.uint8]) -> Runtime:
    device = maar.Device(plugin)
    kernel = device.program(WGSL if "wgsl" in device.properties["formats"] else PTX).kernel()
    source, sums, large = device.array(ONES), device.zeros(64, np.uint32), device.array(host)

    def launch(count: int) -> None:
        for _ in range(count):
            kernel(source, sums, 3, grid=1, workgroup=64)
        device.sync()

    def upload() -> None:
        large.write(host)
        device.sync()

    return Runtime(launch, sums.numpy, upload, large.numpy)


def on_wgpu(host: NDArray[np.uint8]) -> Runtime:
    import wgpu

    device = wgpu.gpu.request_adapter_sync(
        power_preference="high-performance"
    ).request_device_sync()
    queue, usage = device.queue, "STORAGE|UNIFORM|COPY_SRC|COPY_DST"
    contents = [ONES, 0 * ONES, 3 * ONES[:4], host]
    *bound, large = (device.create_buffer_with_data(data=each, usage=usage) for each in contents)
    stage = {"module": device.create_shader_module(code=WGSL), "entry_point": "add"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": n, "resource": {"buffer": each}} for n, each in enumerate(bound)]
    # Its best case: one pass and one group serve all launches, and the factor is on the device.
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def launch(count: int) -> None:
        encoder = device.create_command_encoder()
        commands = encoder.begin_compute_pass()
        for _ in range(count):
            commands.set_pipeline(pipeline)
            commands.set_bind_group(0, group)
            commands.dispatch_workgroups(1)
        commands.end()
        queue.submit([encoder.finish()])
        queue.read_buffer(bound[1], 0, 4)

    def upload() -> None:
        queue.write_buffer(large, 0, host)
        queue.read_buffer(large, 0, 4)

    def read(buffer: Any, dtype: type) -> Callable[[], Any]:
        return lambda: np.frombuffer(queue.read_buffer(buffer), dtype)

    return Runtime(launch, read(bound[1], np.uint32), upload, read(large, np.uint8))


def iree_function(name: str, count: int) -> str:
    kind = "tensor<64xi32>"
    lines = [f"func.func @{name}(%sums0: {kind}, %source: {kind}) -> {kind} {{"]
    lines.append(f"%factor = arith.constant dense<3> : {kind}")
    for n in range(count):
        # Without the region, the compiler would fuse the steps.
        lines.append(f"%sums{n + 1} = flow.dispatch.region -> ({kind}) {{")
        lines.append(f"%product = arith.muli %source, %factor : {kind}")
        lines.append(f"%sum = arith.addi %sums{n}, %product : {kind}")
        lines.append(f"flow.return %sum : {kind} }}")
    return "\n".join([*lines, f"return %sums{count} : {kind} }}\n"])


def on_iree(host: NDArray[np.uint8]) -> Runtime:
    from iree import runtime

    if not IREE_MODULE.exists():
        from iree import compiler

        text = iree_function("one", 1) + iree_function("chain", IREE_CHAIN)
        IREE_MODULE.write_bytes(compiler.compile_str(text, target_backends=["vulkan-spirv"]))
    module = runtime.load_vm_flatbuffer_file(str(IREE_MODULE), driver="vulkan")
    device = runtime.get_device("vulkan")
    ones, arrays = ONES.astype(np.int32), {"large": runtime.asdevicearray(device, host)}
    source, arrays["sums"] = (runtime.asdevicearray(device, each) for each in (ones, 0 * ones))

    def launch(count: int) -> None:
        # Its best case: a chain is one call, whose commands are recorded once. A call waits.
        chains, rest = divmod(count, IREE_CHAIN)
        for function in [module.chain] * chains + [module.one] * rest:
            arrays["sums"] = function(arrays["sums"], source)

    def upload() -> None:
        arrays["large"] = runtime.asdevicearray(device, host)

    # Its `to_host` fails on Vulkan unless NumPy's array happens to start a page.
    staging = device.allocator.allocate_buffer(
        memory_type=runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE,
        allowed_usage=runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED,
        allocation_size=host.nbytes,
    )

    def read(name: str) -> Any:
        array, semaphore = arrays[name], device.create_semaphore(0)
        done = runtime.HalFence.create_at(semaphore, 1)
        device.queue_copy(array._buffer_view.get_buffer(), staging, [], done)
        done.wait()
        return staging.map().asarray(array.shape, array.dtype).copy()

    return Runtime(launch, lambda: read("sums"), upload, lambda: read("large"))


def on_cupy(host: NDArray[np.uint8]) -> Runtime:
    import cupy

    kernel, factor, sync = cupy.RawKernel(CUDA, "add"), np.uint32(3), cupy.cuda.Device().synchronize
    source, sums, large = cupy.array(ONES), cupy.zeros(64, np.uint32), cupy.array(host)

    def launch(count: int) -> None:
        for _ in range(count):
            kernel((1,), (64,), (source, sums, factor))
        sync()

    return Runtime(launch, sums.get, lambda: (large.set(host), sync()), large.get)


def prepare(names: list[str], small: bool) -> list[dict[str, Callable[[], int]]]:
    count, mebibytes = (1000, 4) if small else (20_000, 128)
    host = np.random.default_rng(0).integers(0, 256, mebibytes << 20, np.uint8)

    def repeated(times: int, action: Callable[[], object], each: int = 1) -> Callable[[], int]:
        def workload() -> int:
            for _ in range(times):
                action()
            return times * each

        return workload

    def workloads(name: str) -> dict[str, Callable[[], int]]:
        peers = {"wgpu": on_wgpu, "iree": on_iree, "cupy": on_cupy}
        runtime = peers[name](host) if name in peers else on_maar(name, host)
        runtime.launch(5)
        np.testing.assert_array_equal(runtime.sums(), 0 if name == "null" else 15)
        np.testing.assert_array_equal(runtime.download(), host)
        return {
            "A dependent launch": repeated(1, lambda: runtime.launch(count), count),
            "A launch and a sync": repeated(count // 20, lambda: runtime.launch(1)),
            f"An upload of {mebibytes} MiB": repeated(2, runtime.upload),
            f"A download of {mebibytes} MiB to a new array": repeated(2, runtime.download),
        }

    return [workloads(name) for name in names]
