"""Times the same TVM kernels on several runtimes, interleaved, and checks every result.

python -m benches.tvm.kernels FOLDER vulkan cuda
python -m benches.tvm.compare FOLDER maar path/to/libtvm_runtime_vulkan.so cuda
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benches.tvm.workloads import TITLES

TITLES_OF_RUNTIMES = {"maar": "Maar", "maar-cuda": "Maar on CUDA", "cuda": "TVM CUDA"}


class Worker:
    """A process for each runtime, because TVM has room for one Vulkan runtime."""

    def __init__(self, folder: Path, runtime: str) -> None:
        self.title = TITLES_OF_RUNTIMES.get(runtime, "TVM Vulkan")
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benches.tvm.workloads", folder, runtime],
            env=os.environ | {"MAAR_TVM": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().strip() or sys.exit(f"{self.title} failed")

    def time(self, workload: str) -> float:
        print(workload, file=self.process.stdin, flush=True)
        return float(self.answer())


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "none"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} µs"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where kernels.py wrote its libraries")
    parser.add_argument(
        "runtimes",
        nargs="+",
        help="maar, maar-cuda, cuda, vulkan (the installed TVM's own), or the file of a Vulkan "
        "runtime; ratios are to the first",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=TITLES, default=TITLES)
    options = parser.parse_args()

    workers = [Worker(options.folder.resolve(), runtime) for runtime in options.runtimes]
    for worker in workers:
        print(f"{worker.title} on {worker.answer()}")
    print(f"\n| Workload | {' | '.join(worker.title for worker in workers)} |")
    print("|---" * (len(workers) + 1) + "|")
    for name in options.only:
        rounds = [[worker.time(name) for worker in workers] for _ in range(options.rounds)]
        first, *others = (statistics.median(times) for times in zip(*rounds, strict=True))
        cells = [duration(first), *(duration(t) + f" ({t / first:.2f}x)" * (t > 0) for t in others)]
        print(f"| {TITLES[name]} | {' | '.join(cells)} |", flush=True)
    for worker in workers:
        worker.process.communicate()
    if failed := [f"{w.title}: {w.process.returncode}" for w in workers if w.process.returncode]:
        sys.exit(f"exit status of {', '.join(failed)}")


if __name__ == "__main__":
    main()
