"""Times Python's kernel API and tinygrad's device beside their peers, and checks every result.

python -m benches.kernels launches null vulkan cuda wgpu iree cupy
python -m benches.kernels tinygrad VULKAN CUDA

Rounds are interleaved. Ratios are to the first contender.
"""

import argparse
import importlib
import statistics
import time
from collections.abc import Callable

# Does its work and waits for it, and gives how many times that was the thing that is timed.
Workload = Callable[[], int]


def seconds(workload: Workload) -> float:
    start = time.perf_counter()
    count = workload()
    return (time.perf_counter() - start) / count


def duration(time: float) -> str:
    return f"{time * 1e3:.2f} ms" if time >= 1e-3 else f"{time * 1e6:.2f} µs"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=["launches", "tinygrad"])
    parser.add_argument("contenders", nargs="+")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--small", action="store_true", help="sizes for a device that is a CPU")
    options = parser.parse_args()

    name = "launches" if options.suite == "launches" else "networks"
    suite = importlib.import_module(f"benches.kernels.{name}")
    tables: list[dict[str, Workload]] = suite.prepare(options.contenders, options.small)
    print(f"| Workload | {' | '.join(options.contenders)} |")
    print("|---" * (len(tables) + 1) + "|")
    for title in tables[0]:
        rounds = [[seconds(table[title]) for table in tables] for _ in range(1 + options.rounds)]
        first, *others = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
        cells = [duration(first), *(f"{duration(each)} ({each / first:.2f}x)" for each in others)]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
