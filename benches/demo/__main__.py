"""The demo's command line."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import Problem, describe_exit
from ..installation import Installation, stock_environment
from ..units import digits, duration
from . import picture
from .picture import Pixels

PATIENCE_SECONDS = 600


class Failure(Exception):
    """A runtime gave no picture, or a wrong one."""


@dataclass(frozen=True)
class Frame:
    pixels: Pixels
    seconds: float
    # Stock Halide can give the right picture, and then crash as it exits.
    status: int
    messages: str


def sharpen(
    source: Path, target: str, prefix: Sequence[str | Path], environment: Mapping[str, str]
) -> Frame:
    """Runs the pipeline in a process of its own, which a runtime's crash takes down alone."""
    output = source.with_name("output.npz")
    output.unlink(missing_ok=True)
    command = [*prefix, sys.executable, "-m", "benches.demo.sharpen", target, source, output]
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"no result in {PATIENCE_SECONDS} s") from None
    if not output.exists():
        last_line = done.stderr.strip().splitlines()[-1:]
        raise Failure(": ".join([describe_exit(done.returncode), *last_line]))
    with np.load(output) as saved:
        return Frame(
            saved["pixels"], float(saved["seconds"]), done.returncode, done.stdout + done.stderr
        )


def on_maar(maar: Installation, source: Path, target: str) -> tuple[Frame, dict[str, int]]:
    stats = source.with_name("stats.json")
    prefix: list[str | Path] = [maar.command, "run", "--cuda-on", "vulkan", "--stats", stats, "--"]
    frame = sharpen(source, target, prefix, {})
    sys.stderr.write(frame.messages)
    if frame.status:
        raise Failure(describe_exit(frame.status))
    counters: dict[str, int] = json.loads(stats.read_text())
    if not counters["dispatches"]:
        raise Failure("the kernels ran on another runtime")
    return frame, counters


def require_match(frame: Frame, reference: Frame) -> Frame:
    """Floats round differently on each device, so a channel may be off by one."""
    got, want = picture.to_channels(frame.pixels), picture.to_channels(reference.pixels)
    wrong = np.count_nonzero((np.maximum(got, want) - np.minimum(got, want) > 1).any(axis=2))
    if wrong:
        raise Failure(f"{wrong:,} pixels differ from the CPU's")
    return frame


def show(name: str, frame: Frame, remark: str = "") -> None:
    crash = f"; then, at exit: {describe_exit(frame.status)}" if frame.status else ""
    print(f"{name:<16}{duration(frame.seconds):>9}  matches the CPU{remark}{crash}", flush=True)


def demonstrate(image: Path | None, output: Path) -> int:
    if output.suffix.lower() not in picture.SUFFIXES:
        raise Problem(f"the name of the output must end in {', '.join(picture.SUFFIXES)}")
    if not output.parent.is_dir():
        raise Problem(f"can't write {output}: there is no folder {output.parent}")
    original = picture.read(image) if image else picture.generate()
    if image and output.exists() and output.samefile(image):
        raise Problem(f"the output would replace {image}. Name another file with -o")
    maar = Installation.find()
    device = maar.device("vulkan")
    most_pixels = int(device["max_binding_bytes"]) // 4
    if original.width * original.height > most_pixels:
        print(f"Scaling the picture down to the {most_pixels:,} pixels that the device can bind.")
        original = picture.shrink_to(original, most_pixels)
    print(f"Sharpening {original.width} x {original.height} pixels on {device['name']}.")
    print("Time for a frame, upload and download included:", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "input.npy")
        np.save(source, picture.to_pixels(original))
        target = device["halide_target"]
        try:
            reference = sharpen(source, "host", [], {})
        except Failure as failure:
            raise Problem(f"the pipeline failed on the CPU: {failure}") from None

        stock = None
        try:
            stock = require_match(sharpen(source, target, [], stock_environment(device)), reference)
            show("  stock Halide", stock)
        except Failure as failure:
            print(f"  stock Halide failed: {failure}", flush=True)

        routes = {"Maar": target, "Maar, from PTX": device["halide_cuda_target"]}
        for name, target in routes.items():
            try:
                frame, counters = on_maar(maar, source, target)
                require_match(frame, reference)
            except Failure as failure:
                print(f"  {name} failed: {failure}")
                return 1
            gain = f"; {digits(stock.seconds / frame.seconds)}× as fast" if stock else ""
            show(f"  {name}", frame, gain)

    print("The last is Halide's cuda target, translated for Vulkan.")
    print(f"Maar ran {counters['dispatches']:,} kernels in {counters['submits']:,} submits.")
    if device["type"] == "cpu":
        print("This device emulates a GPU, so the kernels take the time. Maar gains on a real one.")
    picture.write(output, frame.pixels, original)
    print(f"Wrote {output}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="cargo xtask demo",
        description="Sharpen a picture with a Laplacian pyramid, under stock Halide and Maar.",
    )
    parser.add_argument(
        "image", nargs="?", type=Path, help="a PNG or JPEG; default: a generated one"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("sharpened.png"),
        metavar="FILE",
        help="a PNG or JPEG to write; default: sharpened.png",
    )
    arguments = parser.parse_args()
    try:
        return demonstrate(arguments.image, arguments.output)
    except Problem as problem:
        print(f"demo: {problem}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
