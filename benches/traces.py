"""What recording adds to a launch and to a frame, and how replay grows with the length of a trace.

cargo build --release
MAAR_LIBRARY_DIR=target/release python -m benches.traces [--plugin NAME] [--launches N] [--frames N]
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .installation import Installation

PACKAGE = Path(__file__).parent
KERNEL_TRACE = PACKAGE.parent / "snapshots/traces/ping_pong.trace"


@dataclass
class Run:
    output: str
    seconds: float
    cpu_seconds: float
    peak_mib: float


def run(*command: str | Path) -> Run:
    """The peak is never below this script's own, which a child starts with."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command, output)
    seconds = time.perf_counter() - start
    return Run(output, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def build(maar: Installation, name: str, folder: Path) -> Path:
    source, binary = PACKAGE / f"native/{name}.c", folder / name
    headers = [f"-I{PACKAGE.parent / crate / 'include'}" for crate in ("host", "plugin-abi")]
    run("cc", "-O2", source, *headers, *maar.flags("--libs"), "-o", binary)
    return binary


def build_launcher(maar: Installation, plugin: str, folder: Path) -> list[str | Path]:
    """The command that launches a Halide kernel, up to the number of launches."""
    binary = build(maar, "record_cost", folder)
    run(maar.command, "show", KERNEL_TRACE, "--extract", folder)
    calls = json.loads(run(maar.command, "show", KERNEL_TRACE, "--json").output)["calls"]
    launch = next(call["arguments"] for call in calls if call["call"] == "run")
    (folder / "scalars").write_bytes(bytes.fromhex(launch["scalars"]))
    return [binary, plugin, next(folder.glob("*.spv")), launch["name"], folder / "scalars"]


def measure(
    maar: Installation, launcher: list[str | Path], launches: int, trace: Path
) -> dict[str, float]:
    plain, recorded = run(*launcher, str(launches)), run(*launcher, str(launches), trace)
    replayed, to_ns = run(maar.command, "replay", trace), 1e9 / launches
    return {
        "A launch, not recorded, ns": float(plain.output),
        "Recording adds, ns": float(recorded.output) - float(plain.output),
        "Recording adds, CPU ns of all threads": (recorded.cpu_seconds - plain.cpu_seconds) * to_ns,
        "Peak while recording, MiB": recorded.peak_mib,
        "File, KB": trace.stat().st_size / 1000,
        "Replay, ms": replayed.seconds * 1000,
        "Replay, CPU ms": replayed.cpu_seconds * 1000,
        "Peak while replaying, MiB": replayed.peak_mib,
    }


def print_frames(command: list[str | Path], trace: Path, rounds: range) -> None:
    runs = [(run(*command), run(*command, trace)) for _ in rounds]
    print("\n| A 1080p RGBA frame up and down, ms | Not recorded | Recorded |\n|---|---|---|")
    for index, row in enumerate(["CPU of the calling thread", "CPU of all threads", "Time"]):
        sides = ([float(pair[side].output.split()[index]) for pair in runs] for side in (0, 1))
        print(f"| {row} |", *(f"{statistics.median(side):.1f} |" for side in sides))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure recording and replay.")
    parser.add_argument("--plugin", default="null", help="default: null, which runs no kernel")
    parser.add_argument("--launches", type=int, default=1_000_000, help="default: a million")
    parser.add_argument("--frames", type=int, default=40, help="default: 40")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    arguments = parser.parse_args()
    maar, rounds = Installation.find(), range(arguments.rounds)
    with tempfile.TemporaryDirectory() as scratch:
        launcher = build_launcher(maar, arguments.plugin, Path(scratch))
        trace = Path(scratch, "launches.trace")
        counts = [arguments.launches // share for share in (100, 10, 1)]
        samples = [[measure(maar, launcher, count, trace) for _ in rounds] for count in counts]
        print("| Launches |", *(f"{count:,} |" for count in counts))
        print("|---" * 4 + "|")
        for row in samples[0][0]:
            medians = (statistics.median(each[row] for each in column) for column in samples)
            print(f"| {row} |", *(f"{median:,.0f} |" for median in medians))
        mover = build(maar, "record_frames", Path(scratch))
        print_frames([mover, arguments.plugin, str(arguments.frames)], trace, rounds)


if __name__ == "__main__":
    main()
