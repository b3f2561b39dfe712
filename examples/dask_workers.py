"""Spreads a Halide pipeline over Dask workers, each with a GPU of its own.

pip install "dask[distributed]" halide numpy
python dask_workers.py           # a local cluster, with a worker for each device
python dask_workers.py ADDRESS   # a cluster that is already running
"""

import json
import logging
import subprocess
import sys
from typing import Any

import maar
import numpy as np
from distributed import Client, Nanny, Scheduler, SpecCluster, get_worker
from numpy.typing import NDArray

Frame = NDArray[np.int32]


def compile_gradient() -> Any:
    import halide as hl

    maar.install()
    source, gradient = hl.ImageParam(hl.Int(32), 2), hl.Func("gradient")
    x, y, xi, yi = hl.Var("x"), hl.Var("y"), hl.Var("xi"), hl.Var("yi")
    gradient[x, y] = source[x + 1, y] - source[x, y]
    gradient.gpu_tile(x, y, xi, yi, 8, 8, hl.TailStrategy.GuardWithIf)
    return gradient.compile_to_callable([source], hl.Target("host-vulkan"))


def process(frame: Frame) -> Frame:
    """A task. Pipelines and device buffers can't be pickled, so each worker keeps its own."""
    worker = get_worker()
    if not hasattr(worker, "gradient"):
        worker.gradient = compile_gradient()
    result = np.empty(frame[:, 1:].shape, np.int32)
    # Dask may deliver an array at an odd address, which Halide's Python bindings refuse.
    worker.gradient(np.require(frame, requirements="A"), result)
    return result


def local_cluster() -> Any:
    listing = subprocess.check_output([sys.executable, "-m", "maar", "devices", "--json"])
    devices = [device["index"] for device in json.loads(listing) if device["plugin"] == "vulkan"]
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        f"gpu{index}": {
            "cls": Nanny,
            "options": {"env": {"HL_GPU_DEVICE": str(index)}, "nthreads": 1, **local},
        }
        for index in devices
    }
    scheduler = {"cls": Scheduler, "options": {"dashboard": False, **local}}
    return SpecCluster(workers, scheduler, silence_logs=logging.ERROR)


def run(cluster: Any) -> None:
    random = np.random.default_rng(0)
    frames = [random.integers(0, 256, (120, 160), np.int32) for _ in range(16)]
    with Client(cluster) as client:
        results = client.gather(client.map(process, frames))
        for frame, result in zip(frames, results, strict=True):
            np.testing.assert_array_equal(result, np.diff(frame))
        reports = client.run(lambda dask_worker: (dask_worker.name, maar.stats()["dispatches"]))
    for name, dispatches in sorted(reports.values()):
        print(f"{name}: {dispatches} frames")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run(sys.argv[1])
    else:
        with local_cluster() as cluster:
            run(cluster)
