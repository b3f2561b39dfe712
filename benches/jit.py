"""The worker for the Python JIT: `python -m benches.jit RUNTIME TARGET APPLICATION...`.

It is an ordinary Halide program that mirrors native/applications.cpp. Maar gets in by `maar run`.
"""

import os
import sys
from dataclasses import dataclass

import halide as hl
import numpy as np

from .pipelines import applications
from .pipelines.common import GPU_FEATURES, Scheduled
from .sampling import median_seconds
from .worker import Failure, Figures


@dataclass(frozen=True)
class Compiled:
    scheduled: Scheduled
    target: hl.Target

    def iterate(self, calls: int, inputs: list[hl.Buffer], results: list[hl.Buffer]) -> hl.Buffer:
        """Makes `calls` calls, each after the first on the result before it."""
        parameters = self.scheduled.parameters
        for parameter, buffer in zip(parameters, inputs, strict=True):
            parameter.set(buffer)
        for call in range(calls):
            result = results[call % 2]
            # Unlike a Callable, `realize` leaves its buffers on the device.
            self.scheduled.pipeline.realize(result, self.target)
            parameters[0].set(result)
        for parameter in parameters:
            parameter.reset()
        return result


def compile_application(name: str, target: hl.Target) -> Compiled:
    scheduled = getattr(applications, name)(target)
    scheduled.pipeline.compile_jit(target)
    return Compiled(scheduled, target)


def measure(on_device: Compiled, on_cpu: Compiled, width: int, height: int, calls: int) -> Figures:
    random = np.random.default_rng(0)
    arrays = [random.random((height, width), np.float32) for _ in on_cpu.scheduled.parameters]
    inputs = [hl.Buffer(array) for array in arrays]
    results, references = (
        [hl.Buffer(hl.Float(32), [width, height]) for _ in range(2)] for _ in range(2)
    )

    def host_to_host() -> hl.Buffer:
        for buffer in inputs:
            buffer.set_host_dirty()
        result = on_device.iterate(calls, inputs, results)
        if result.copy_to_host() != 0:
            raise Failure("the download failed")
        return result

    result = host_to_host()
    # New input, so that a result left from the warm-up doesn't pass.
    for array in arrays:
        array[0, 0] = 1 - array[0, 0]
    seconds = median_seconds(host_to_host, float(os.environ["BENCH_BUDGET"]))
    expected = on_cpu.iterate(calls, inputs, references)
    if not np.allclose(np.asarray(result), np.asarray(expected), rtol=1e-4, atol=1e-4):
        raise Failure("wrong result")
    return {"value": seconds}


def downloaded_bytes(runtime: str) -> int:
    """Maar's count, which shows that Maar and not the stock runtime did the work."""
    if runtime != "maar":
        return 0
    import maar

    return int(maar.stats().get("downloaded_bytes", 0))


def main(runtime: str, place: str, *names: str) -> None:
    targets = [hl.Target(f"host-{GPU_FEATURES[place]}"), hl.Target("host")]
    compiled = {name: [compile_application(name, target) for target in targets] for name in names}
    print("@ready", flush=True)
    for name, *sizes in map(str.split, sys.stdin):
        on_device, on_cpu = compiled[name]
        before = downloaded_bytes(runtime)
        try:
            figures = measure(on_device, on_cpu, *map(int, sizes))
            figures["downloaded_bytes"] = downloaded_bytes(runtime) - before
        except (Failure, hl.HalideError) as error:
            print("\n@failed", *str(error).split(), flush=True)
        else:
            print("\n@figures", *(f"{key}={value}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
