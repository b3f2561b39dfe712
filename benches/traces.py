"""What recording adds to a launch, and how replay grows with the length of a trace.

cargo build --release
MAAR_LIBRARY_DIR=target/release python -m benches.traces [--plugin NAME] [--launches N]
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from .installation import Installation

PACKAGE = Path(__file__).parent
KERNEL_TRACE = PACKAGE.parent / "snapshots/traces/ping_pong.trace"


def run(*command: str | Path) -> tuple[str, float, float]:
    """Gives a command's output, its seconds and its peak resident MiB."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command, output)
    return output, time.perf_counter() - start, usage.ru_maxrss / 1024


def build_launcher(maar: Installation, plugin: str, folder: Path) -> list[str | Path]:
    """The command that launches a Halide kernel, up to the number of launches."""
    source, binary = PACKAGE / "native/record_cost.c", folder / "record_cost"
    headers = [f"-I{PACKAGE.parent / crate / 'include'}" for crate in ("host", "plugin-abi")]
    run("cc", "-O2", source, *headers, *maar.flags("--libs"), "-o", binary)
    run(maar.command, "show", KERNEL_TRACE, "--extract", folder)
    calls = json.loads(run(maar.command, "show", KERNEL_TRACE, "--json")[0])["calls"]
    launch = next(call["arguments"] for call in calls if call["call"] == "run")
    (folder / "scalars").write_bytes(bytes.fromhex(launch["scalars"]))
    return [binary, plugin, next(folder.glob("*.spv")), launch["name"], folder / "scalars"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure recording and replay.")
    parser.add_argument("--plugin", default="null", help="default: null, which runs no kernel")
    parser.add_argument("--launches", type=int, default=1_000_000, help="default: a million")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    arguments = parser.parse_args()
    maar, rounds = Installation.find(), range(arguments.rounds)
    with tempfile.TemporaryDirectory() as scratch:
        launcher = build_launcher(maar, arguments.plugin, Path(scratch))
        trace = Path(scratch, "launches.trace")
        print("| Launches | Launch, ns | Recorded, ns | Recording's peak MiB | File, MB ", end="")
        print("| Replay, s | Replay's peak MiB |\n" + "|---" * 7 + "|")
        for launches in (arguments.launches // share for share in (100, 10, 1)):
            samples = []
            for _ in rounds:
                plain, _, _ = run(*launcher, str(launches))
                recorded, _, recording_peak = run(*launcher, str(launches), trace)
                _, seconds, peak = run(maar.command, "replay", trace)
                size = trace.stat().st_size / 1e6
                samples.append((float(plain), float(recorded), recording_peak, size, seconds, peak))
            medians = map(statistics.median, zip(*samples, strict=True))
            row = "| {:,} | {:.0f} | {:.0f} | {:.0f} | {:.2f} | {:.3f} | {:.0f} |"
            print(row.format(launches, *medians), flush=True)


if __name__ == "__main__":
    main()
