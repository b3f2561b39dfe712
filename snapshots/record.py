"""Records the traces in snapshots/traces/ from Halide pipelines.

    python snapshots/record.py [--cuda] [--into DIR] [NAME]...

It needs Halide, NumPy and `maar` on PATH. Each pipeline checks its result against NumPy. Floats
hold only values that every GPU computes exactly, so the traces replay anywhere with no tolerance.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np
from numpy.testing import assert_array_equal
from numpy.typing import DTypeLike, NDArray

TARGET = os.environ.get("RECORD_TARGET", "host-vulkan-vk_int8-vk_int16-vk_int64-vk_v13")
CUDA_NAMES = [
    "blur",
    "crops",
    "device_copy",
    "dynamic_shared_memory",
    "flipped_input",
    "padded_rows",
    "repeated_sweep",
]
PIPELINES: dict[str, Callable[[], None]] = {}

x, y = hl.Var("x"), hl.Var("y")
bx, by, tx, ty = hl.Var("bx"), hl.Var("by"), hl.Var("tx"), hl.Var("ty")


def pipeline(function: Callable[[], None]) -> Callable[[], None]:
    PIPELINES[function.__name__] = function
    return function


def picture(*shape: int, dtype: DTypeLike = np.int32) -> NDArray[Any]:
    return (np.arange(np.prod(shape)) * 37 % 101).astype(dtype).reshape(shape)


def stage(name: str, value: Any) -> Any:
    """A function of x and y that is one kernel."""
    f = hl.Func(name)
    f[x, y] = value
    return f.compute_root().gpu_tile(x, y, bx, by, tx, ty, 8, 8, hl.TailStrategy.GuardWithIf)


def realize(f: Any, *size: int) -> NDArray[Any]:
    return np.array(f.realize(list(size), hl.Target(TARGET)))


def given(array: NDArray[Any], name: str = "source") -> Any:
    source = hl.ImageParam(hl.Buffer(array).type(), array.ndim, name)
    source.set(hl.Buffer(array))
    return source


def on_device(array: NDArray[Any]) -> Any:
    buffer = hl.Buffer(array.copy())
    buffer.copy_to_device(hl.Target(TARGET))
    return buffer


def fetch(buffer: Any) -> NDArray[Any]:
    buffer.copy_to_host()
    return np.array(buffer)


def increment() -> Callable[[Any, Any], None]:
    """out = in + 1, which leaves both on the device."""
    source = hl.ImageParam(hl.Int(32), 2, "source")
    f = stage("increment", source[x, y] + 1)

    def call(a: Any, out: Any) -> None:
        source.set(a)
        f.realize(out, hl.Target(TARGET))
        source.reset()

    return call


@pipeline
def blur() -> None:
    """Two dependent kernels on 8- and 16-bit pixels."""
    image = picture(26, 34, dtype=np.uint8)
    source = given(image)
    across = stage("across", sum(hl.u16(source[x + i, y]) for i in range(3)))
    down = stage("down", hl.u8(sum(across[x, y + i] for i in range(3)) // 9))
    boxes = np.lib.stride_tricks.sliding_window_view(image, (3, 3))
    assert_array_equal(realize(down, 32, 24), boxes.sum((2, 3)) // 9)


@pipeline
def pyramid() -> None:
    """Down and up through three levels, each read again on the way up."""
    image = picture(32, 32, dtype=np.float32)
    levels, arrays = [given(image)], [image]
    for level in range(3):
        corners = (levels[-1][2 * x + i, 2 * y + j] for i in (0, 1) for j in (0, 1))
        levels.append(stage(f"down{level}", sum(corners) * 0.25))
        half = len(arrays[-1]) // 2
        arrays.append(arrays[-1].reshape(half, 2, half, 2).mean((1, 3)))
    f, expected = levels.pop(), arrays.pop()
    for level in reversed(range(3)):
        f = stage(f"up{level}", levels[level][x, y] * 2 - f[x // 2, y // 2])
        expected = arrays[level] * 2 - expected.repeat(2, 0).repeat(2, 1)
    assert_array_equal(realize(f, 32, 32), expected)


@pipeline
def reduction() -> None:
    """Sums of rows and then their sum, each cleared by one kernel and updated by another."""
    image = picture(16, 40)
    source, rows, total = given(image), hl.Func("rows"), hl.Func("total")
    column, row = hl.RDom([(0, 40)], "column"), hl.RDom([(0, 16)], "row")
    rows[y] = 0
    rows[y] += source[column.x, y]
    total[x] = 0
    total[x] += rows[row.x]
    rows.compute_root().gpu_tile(y, by, ty, 8).update().gpu_tile(y, by, ty, 8)
    total.gpu_blocks(x).update().gpu_blocks(x)
    assert_array_equal(realize(total, 1), [image.sum()])


@pipeline
def matrix_product() -> None:
    """Two uploads, and an output that is written twice."""
    left, right = picture(12, 20, dtype=np.float32), picture(20, 10, dtype=np.float32)
    a, b, k = given(left, "a"), given(right, "b"), hl.RDom([(0, 20)], "k")
    f = stage("product", 0.0)
    f[x, y] += a[k.x, y] * b[x, k.x]
    f.update().gpu_tile(x, y, bx, by, tx, ty, 8, 8, hl.TailStrategy.GuardWithIf)
    assert_array_equal(realize(f, 10, 12), left @ right)


@pipeline
def shared_memory() -> None:
    """A tile staged in shared memory of a fixed size."""
    image = picture(18, 18)
    source, tile = given(image), hl.Func("tile")
    tile[x, y] = source[x, y] * 2
    f = stage("stencil", tile[x, y] + tile[x + 2, y + 2])
    tile.compute_at(f, bx).store_in(hl.MemoryType.GPUShared).gpu_threads(x, y)
    assert_array_equal(realize(f, 16, 16), 2 * (image[:-2, :-2] + image[2:, 2:]))


@pipeline
def dynamic_shared_memory() -> None:
    """One kernel whose shared memory follows a parameter."""
    line = picture(128)
    source, reach = given(line), hl.Param(hl.Int(32), "reach")
    staged, f = hl.Func("staged"), hl.Func("ends")
    staged[x] = source[x] * 2
    f[x] = staged[x] + staged[x + hl.clamp(reach, 0, 1000)]
    f.gpu_tile(x, bx, tx, 16)
    staged.compute_at(f, bx).store_in(hl.MemoryType.GPUShared)
    staged.split(x, x, tx, 16, hl.TailStrategy.GuardWithIf).gpu_threads(tx)
    for n in 3, 40, 3:
        reach.set(n)
        assert_array_equal(realize(f, 64), 2 * (line[:64] + line[n : n + 64]))


@pipeline
def crops() -> None:
    """A crop of a crop, at an odd offset, as input."""
    call, image = increment(), picture(20, 30)
    whole = on_device(image)
    outer = whole.cropped([(3, 20), (2, 15)])
    out = hl.Buffer(hl.Int(32), [9, 7])
    out.set_min([5, 4])
    call(outer.cropped([(5, 9), (4, 7)]), out)
    assert_array_equal(fetch(out), image[4:11, 5:14] + 1)


@pipeline
def output_bands() -> None:
    """Kernels that write separate bands of one buffer, and one that reads them all."""
    call, image = increment(), picture(24, 16)
    source, banded = on_device(image), on_device(np.zeros_like(image))
    for top in 0, 8, 16:
        call(source, banded.cropped([(0, 16), (top, 8)]))
    call(banded, source)
    assert_array_equal(fetch(source), image + 2)


@pipeline
def reuse_of_freed_memory() -> None:
    """A chain whose intermediates are freed while their kernels are still to run."""
    image = picture(16, 16)
    f = given(image)
    for link in range(5):
        f = stage(f"link{link}", f[x, y] + link)
    for _ in range(2):
        assert_array_equal(realize(f, 16, 16), image + 10)


@pipeline
def ping_pong() -> None:
    """Dependent launches between two buffers, with one read at the end."""
    call, image = increment(), picture(16, 16)
    a, b = on_device(image), on_device(image)
    for _ in range(12):
        call(a, b)
        a, b = b, a
    assert_array_equal(fetch(a), image + 12)


@pipeline
def independent_outputs() -> None:
    """Launches that share only an input, and need no barrier between them."""
    call, image = increment(), picture(16, 16)
    source, outputs = on_device(image), [hl.Buffer(hl.Int(32), [16, 16]) for _ in range(4)]
    for out in outputs:
        call(source, out)
    for out in outputs:
        assert_array_equal(fetch(out), image + 1)


@pipeline
def overwritten_input() -> None:
    """Uploads into a buffer that an earlier kernel has still to read."""
    call, image = increment(), picture(16, 16)
    source, outputs = hl.Buffer(image.copy()), [hl.Buffer(hl.Int(32), [16, 16]) for _ in range(3)]
    for frame, out in enumerate(outputs):
        np.asarray(source)[...] = image * frame
        source.set_host_dirty()
        call(source, out)
    for frame, out in enumerate(outputs):
        assert_array_equal(fetch(out), image * frame + 1)


@pipeline
def padded_rows() -> None:
    """Strided copies each way, of windows in wider arrays."""
    call, wide, out = increment(), picture(12, 40), np.zeros((12, 32), np.int32)
    window = hl.Buffer(out[:, 4:20])
    call(hl.Buffer(wide[:, 3:19]), window)
    window.copy_to_host()
    assert_array_equal(out, np.pad(wide[:, 3:19] + 1, [(0, 0), (4, 12)]))


@pipeline
def flipped_input() -> None:
    """An input with a negative stride, whose first element lies at the far end."""
    call, image, out = increment(), picture(12, 16), hl.Buffer(hl.Int(32), [16, 12])
    call(hl.Buffer(image[::-1]), out)
    assert_array_equal(fetch(out), image[::-1] + 1)


@pipeline
def device_copy() -> None:
    """A window copied from one device buffer to another."""
    image = picture(20, 24)
    doubled, window = stage("doubled", given(image)[x, y] * 2), hl.Func("window")
    doubled.bound(x, 0, 24).bound(y, 0, 20)
    window[x, y] = doubled[x, y]
    window.compute_root().copy_to_device()
    f = stage("shifted", window[x + 3, y + 5] + 1)
    assert_array_equal(realize(f, 16, 8), image[5:13, 3:19] * 2 + 1)


@pipeline
def cpu_stage() -> None:
    """A stage on the CPU between two kernels."""
    image = picture(16, 16)
    first, middle = stage("first", given(image)[x, y] + 1), hl.Func("middle")
    middle[x, y] = first[y, x] * 3
    middle.compute_root()
    assert_array_equal(realize(stage("last", middle[x, y] - 2), 16, 16), (image.T + 1) * 3 - 2)


@pipeline
def many_scalars() -> None:
    """More bytes of scalars than any device's push constants hold."""
    weights = [hl.Param(hl.Int(32), f"weight{i}", i) for i in range(70)]
    image = picture(8, 8)
    source = given(image)
    f = stage("weighted", sum(source[x, y] ^ weight for weight in weights))
    assert_array_equal(realize(f, 8, 8), sum(image ^ i for i in range(70)))


@pipeline
def repeated_sweep() -> None:
    """A launch for each row, often enough that CUDA makes a graph of them."""
    image = picture(4, 8)
    f, rows = stage("sweep", given(image)[x, y]), hl.RDom([(1, 3)])
    f[x, rows.x] += f[x, rows.x - 1]
    f.update().gpu_tile(x, bx, tx, 8).reorder(tx, bx, rows.x)
    for _ in range(5):
        assert_array_equal(realize(f, 8, 4), image.cumsum(axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description="Records traces from Halide pipelines.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all of them")
    parser.add_argument("--cuda", action="store_true", help="record the CUDA traces, on a GPU")
    parser.add_argument("--into", type=Path, help="default: traces or cuda-traces")
    parser.add_argument("--run", choices=PIPELINES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        PIPELINES[arguments.run]()
        return
    folder = Path(__file__).parent / ("cuda-traces" if arguments.cuda else "traces")
    if arguments.cuda:
        os.environ["RECORD_TARGET"] = "host-cuda"
    for name in arguments.names or (CUDA_NAMES if arguments.cuda else PIPELINES):
        trace = (arguments.into or folder) / f"{name}.trace"
        record = ["maar", "run", "--record", str(trace), "--"]
        subprocess.run([*record, sys.executable, __file__, "--run", name], check=True)
        print(trace)


if __name__ == "__main__":
    main()
