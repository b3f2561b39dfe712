"""The workloads, and a worker that times them on one runtime: `workloads.py FOLDER RUNTIME`.

The worker reads a workload's name on each line, and answers with its seconds for each operation.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

LAYERS, WIDTH = 100, 32
MATRIX = 1024
SMALL = 1024
LARGE_BYTES = 128 << 20
LAUNCHES = 1000
SAMPLE_SECONDS = 0.1

TITLES = {
    "graph": "Relax graph of 200 small kernels",
    "launch": "Launch, pipelined, dependent",
    "sync": "Launch and sync",
    "round_trip": "4 KiB up, launch, down",
    "allocate": "Allocate and free 1 MiB",
    "upload": "Upload 128 MiB",
    "download": "Download 128 MiB",
    "product": f"Matrix product, {MATRIX} square",
}


@dataclass
class Workload:
    step: Callable[[], object]
    check: Callable[[], object]
    operations: int = 1


class Workloads:
    """Each method named in TITLES sets one up."""

    def __init__(self, folder: Path, runtime: str) -> None:
        import tvm
        from tvm.runtime.vm import VirtualMachine

        kind = "cuda" if runtime == "cuda" else "vulkan"
        if runtime == "maar":
            import maar

            maar.install()
        elif runtime == "cuda":
            ctypes.CDLL(str(Path(tvm.__file__).parent / "lib/libtvm_runtime_cuda.so"))
            tvm.register_global_func("tvm_callback_cuda_compile", nvcc, override=True)
        elif runtime != "vulkan":
            ctypes.CDLL(runtime)
        self.runtime, self.device = tvm.runtime, tvm.device(kind, 0)
        self.library = tvm.runtime.load_module(str(folder / f"increment-{kind}.so"))
        self.increment = self.library["main"]
        models = tvm.runtime.load_module(str(folder / f"models-{kind}.so"))
        self.machine = VirtualMachine(models, self.device)
        self.random = np.random.default_rng(1)

    def floats(self, *shape: int) -> Any:
        return self.random.random(shape, dtype=np.float32)

    def tensor(self, array: Any) -> Any:
        return self.runtime.tensor(array, self.device)

    def model(self, name: str, arguments: list[Any], expected: Any) -> Workload:
        function, tensors = self.machine[name], [self.tensor(array) for array in arguments]

        def step() -> Any:
            result = function(*tensors)
            self.device.sync()
            return result

        return Workload(step, lambda: assert_allclose(step().numpy(), expected, rtol=1e-3))

    def graph(self) -> Workload:
        first, weights = self.floats(4, WIDTH), self.floats(WIDTH, WIDTH)
        x = first
        for _ in range(LAYERS):
            x = np.exp(np.tanh(x @ weights.T) + x)
            x /= x.sum(axis=1, keepdims=True)
        return self.model("graph", [first, weights], x)

    def product(self) -> Workload:
        a, b = self.floats(MATRIX, MATRIX), self.floats(MATRIX, MATRIX)
        return self.model("product", [a, b], a @ b)

    def launches(self, count: int) -> Workload:
        zeros = np.zeros(SMALL, np.float32)
        pair, increment = [self.tensor(zeros), self.tensor(zeros)], self.increment
        arguments = [(pair[i % 2], pair[1 - i % 2]) for i in range(count)]

        def step() -> None:
            for source, result in arguments:
                increment(source, result)
            self.device.sync()

        def check() -> None:
            pair[0].copyfrom(zeros)
            step()
            assert_array_equal(pair[count % 2].numpy(), zeros + count)

        return Workload(step, check, count)

    def launch(self) -> Workload:
        return self.launches(LAUNCHES)

    def sync(self) -> Workload:
        return self.launches(1)

    def round_trip(self) -> Workload:
        data = self.floats(SMALL)
        source, result = self.tensor(data), self.tensor(data)

        def step() -> Any:
            self.increment(source.copyfrom(data), result)
            return result.numpy()

        return Workload(step, lambda: assert_array_equal(step(), data + 1))

    def allocate(self) -> Workload:
        data = self.floats(1 << 18)

        def step() -> Any:
            return self.runtime.empty(data.shape, "float32", self.device)

        return Workload(step, lambda: assert_array_equal(step().copyfrom(data).numpy(), data))

    def transfer(self, up: bool) -> Workload:
        data = self.floats(LARGE_BYTES // 4)
        source = self.runtime.tensor(data) if up else self.tensor(data)
        target = self.tensor(0 * data) if up else self.runtime.tensor(0 * data)

        def step() -> None:
            source.copyto(target)
            self.device.sync()

        return Workload(step, lambda: assert_array_equal(target.numpy(), data))

    def upload(self) -> Workload:
        return self.transfer(up=True)

    def download(self) -> Workload:
        return self.transfer(up=False)


def nvcc(source: str, *_: object) -> bytearray:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(source)
        subprocess.run(
            ["nvcc", "-O3", "-w", "-cubin", "-arch=native", "kernels.cu"], cwd=folder, check=True
        )
        return bytearray(Path(folder, "kernels.cubin").read_bytes())


def sample(workload: Workload) -> float:
    times: list[float] = []
    end = time.perf_counter() + SAMPLE_SECONDS
    while (begin := time.perf_counter()) < end or not times:
        workload.step()
        times.append(time.perf_counter() - begin)
    return statistics.median(times) / workload.operations


def serve(folder: Path, runtime: str) -> None:
    workloads, current = Workloads(folder, runtime), None
    print(workloads.device.device_name, flush=True)
    for name in map(str.strip, sys.stdin):
        if name != current:
            current, workload = name, getattr(workloads, name)()
            workload.step()
            workload.check()
        print(sample(workload), flush=True)
    if runtime == "maar" and current:
        import maar

        assert maar.stats()["allocations"] > 0, "another runtime did the work"


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2])
