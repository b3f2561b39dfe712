"""The workloads, and a worker that times them on one runtime: `workloads.py FOLDER RUNTIME`.

The worker reads a workload's name on each line, and answers with its seconds for each operation.
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from benches.tvm.language import Chat

LAYERS, WIDTH = 100, 32
MATRIX, HALF_MATRIX = 1024, 4096
PROMPT = [*range(64)]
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
    "resnet": "ResNet-18, one image",
    "minilm": "MiniLM, 128 tokens",
    "decode": "Language model, one token",
    "half_product": f"Product of float16, {HALF_MATRIX} square",
    "matrices": "The same, on cooperative matrices",
}


def weights(shapes: Iterable[Any]) -> list[Any]:
    random = np.random.default_rng(4)
    return [random.standard_normal(shape, "float32") * 0.02 for shape in map(tuple, shapes)]


@dataclass
class Workload:
    step: Callable[[], object]
    check: Callable[[], object]
    operations: int = 1


class Workloads:
    """Each method named in TITLES sets one up."""

    def __init__(self, folder: Path, runtime: str) -> None:
        import tvm

        kind = "cuda" if runtime in ("cuda", "maar-cuda") else "vulkan"
        if runtime in ("maar", "maar-cuda"):
            import maar

            os.environ["MAAR_TVM_CUDA"] = str(int(kind == "cuda"))
            maar.install()
            # TVM's own calls of nvcc need its compiler, which a GPU machine may lack.
            tvm.register_global_func("maar.compile_ptx", partial(nvcc, "ptx"), override=True)
        elif runtime == "cuda":
            ctypes.CDLL(str(Path(tvm.__file__).parent / "lib/libtvm_runtime_cuda.so"))
            callback = "tvm_callback_cuda_compile"
            tvm.register_global_func(callback, partial(nvcc, "cubin"), override=True)
        elif runtime != "vulkan":
            ctypes.CDLL(runtime)
        self.runtime, self.device = tvm.runtime, tvm.device(kind, 0)
        self.folder, self.kind = folder, kind
        self.library = self.load("increment")
        self.increment = self.library["main"]
        self.random = np.random.default_rng(1)

    def load(self, name: str) -> Any:
        return self.runtime.load_module(str(self.folder / f"{name}-{self.kind}.so"))

    def machine(self, name: str) -> Any:
        from tvm.runtime.vm import VirtualMachine

        return VirtualMachine(self.load(name), self.device)

    def floats(self, *shape: int) -> Any:
        return self.random.random(shape, dtype=np.float32)

    def tensor(self, array: Any) -> Any:
        return self.runtime.tensor(array, self.device)

    def model(self, function: Any, arguments: list[Any], expected: Any) -> Workload:
        tensors = [self.tensor(array) for array in arguments]

        def step() -> Any:
            result = function(*tensors)
            self.device.sync()
            return result

        def check() -> None:
            result = step()
            first = result if hasattr(result, "numpy") else result[0]
            assert_allclose(first.numpy(), expected, 1e-3, 1e-4 * abs(expected).max())

        return Workload(step, check)

    def graph(self) -> Workload:
        first, weights = self.floats(4, WIDTH), self.floats(WIDTH, WIDTH)
        x = first
        for _ in range(LAYERS):
            x = np.exp(np.tanh(x @ weights.T) + x)
            x /= x.sum(axis=1, keepdims=True)
        return self.model(self.machine("models")["graph"], [first, weights], x)

    def product(self) -> Workload:
        a, b = self.floats(MATRIX, MATRIX), self.floats(MATRIX, MATRIX)
        return self.model(self.machine("models")["product"], [a, b], a @ b)

    def half_product(self, library: str = "half_product") -> Workload:
        a, b = self.floats(2, HALF_MATRIX, HALF_MATRIX).astype("float16")
        return self.model(self.machine(library)["main"], [a, b], a.astype("float32") @ b)

    def matrices(self) -> Workload | None:
        """Of the runtimes, only Maar turns them on."""
        import tvm

        ask = tvm.get_global_func("device_api.vulkan.get_target_property", True)
        has_them = self.kind == "vulkan" and ask(self.device, "mattr")
        return self.half_product("matrices") if has_them else None

    def network(self, name: str) -> Workload:
        stored = np.load(self.folder / f"{name}.npz")
        inputs, shapes = ([x for k, x in stored.items() if kind in k] for kind in ("in", "shape"))
        arguments = inputs + weights(shapes)
        return self.model(self.machine(name)["main"], arguments, stored["expected0"])

    def resnet(self) -> Workload:
        return self.network("resnet")

    def minilm(self) -> Workload:
        return self.network("minilm")

    def decode(self) -> Workload:
        chat, expected = (
            Chat(self.machine("decode"), self.device),
            np.load(self.folder / "decode.npy"),
        )
        chat.feed(PROMPT)

        def step() -> Any:
            odds = chat.feed([1])
            self.device.sync()
            chat.take_back(1)
            return odds

        return Workload(step, lambda: assert_allclose(step().numpy(), expected, 5e-2, 1e-7))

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


def nvcc(form: str, source: str, *_: object) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(source)
        subprocess.run(
            ["nvcc", "-O3", "-w", f"-{form}", "-arch=native", "kernels.cu"], cwd=folder, check=True
        )
        return Path(folder, f"kernels.{form}").read_bytes()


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
            if workload:
                workload.step()
                workload.check()
        print(sample(workload) if workload else "nan", flush=True)
    if runtime in ("maar", "maar-cuda") and current:
        import maar

        assert maar.stats()["allocations"] > 0, "another runtime did the work"


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2])
