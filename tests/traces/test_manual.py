"""The commands of docs/traces.md, and what only a terminal shows."""

import contextlib
import json
import os
import pty
import re
import shlex
import struct
import subprocess
import sys
import zlib

APP = """
import halide as hl

x, y, blur_x, blur_y = hl.Var("x"), hl.Var("y"), hl.Func("blur_x"), hl.Func("blur_y")
source = hl.ImageParam(hl.Float(32), 2, "source")
source.set(hl.Buffer(hl.Float(32), [33, 33]))
source.get().fill(1.5)
blur_x[x, y] = (source[x, y] + source[x + 1, y]) / 2
blur_y[x, y] = (blur_x[x, y] + blur_x[x, y + 1]) / 2
for stage in blur_x, blur_y:
    stage.compute_root().gpu_tile(x, y, *(hl.Var() for _ in range(4)), 8, 8)
blur_y.realize([32, 32], hl.Target("host-vulkan"))
"""


def test_the_manuals_commands_work(maar):
    (maar.scratch / "app.py").write_text(APP)
    manual = (maar.repo / "docs/traces.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines()
    assert len(lines) > 10
    for line in lines:
        maar.command(*(sys.executable if word == "python" else word for word in shlex.split(line)))
    for made in "kernels", "small.trace", "app.trace.commands":
        assert (maar.scratch / made).exists()
    for program in (maar.scratch / "kernels").iterdir():
        maar.command("spirv-val", program)

    examples = re.findall(r"```console\n\$ (.*?)\n(.*?)```", manual, re.DOTALL)
    assert examples
    for line, expected in examples:
        output = maar.command(*shlex.split(line), status=None).stdout
        # Call numbers follow the adapter, and names the driver.
        assert re.sub(r"\d", "", output)[:40] == re.sub(r"\d", "", expected)[:40]


def test_progress_shows_only_on_a_terminal(maar):
    command = [maar.binary, "replay", maar.repo / "snapshots/traces/blur.trace"]
    assert maar.command(*command).stderr == ""
    ours, theirs = pty.openpty()
    env = maar.environment({"TERM": "xterm"})
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env):
        os.close(theirs)
        with contextlib.suppress(OSError):  # How a terminal reports its end.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"Replaying" in shown


def test_replay_writes_a_timeline_with_the_kernels_names(maar):
    maar.cli("replay", maar.repo / "snapshots/traces/blur.trace", "--timeline", "timeline.json")
    events = json.loads((maar.scratch / "timeline.json").read_text())["traceEvents"]
    assert {"across", "down", "submit"} <= {event["name"] for event in events}


def test_the_benchmark_runs(maar):
    benchmark = [sys.executable, "-m", "benches.traces", "--launches", 1000, "--rounds", 1]
    env = {"MAAR_LIBRARY_DIR": maar.library_dir}
    tables = maar.command(*benchmark, "--frames", 1, cwd=maar.repo, env=env).stdout
    assert "| 1,000 |" in tables and "| CPU of the calling thread |" in tables


def leb128(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + leb128(number >> 7)


def unfinished_trace(records):
    """Follows docs/trace-format.md alone."""
    header = b"\x89MAARTRC\r\n\x1a\n" + struct.pack("<I4Q", 1, 64, 0, 0, 0)
    header += struct.pack("<I", zlib.crc32(header))
    stream = b"".join(struct.pack("<II", len(r), zlib.crc32(r)) + r for r in records)
    return header.ljust(64, b"\0") + struct.pack("<Q", 1) + stream.ljust(262_144, b"\0")


def test_a_device_that_lacks_what_a_kernel_needs_is_no_mismatch(maar):
    maar.cli("show", maar.repo / "snapshots/traces/ping_pong.trace", "--extract", ".")
    code = next(maar.scratch.glob("*.spv")).read_bytes()
    needs_geometry = code[:20] + struct.pack("<2I", 2 << 16 | 17, 2) + code[20:]
    calls = [
        ([b"\1\1\6vulkan\0\0\0"], 1),
        ([b"\1\6\0\0\0\1"], 200),
        ([b"\1\x15\1" + leb128(200), b"\3" + needs_geometry], 3),
        ([b"\1\x17\3\x09increment\3\1\1\0\1\2\0\2\0\x28" + leb128(200)], 4),
    ]
    records = [r for call, value in calls for r in (*call, b"\2\0" + leb128(value) + b"\0")]
    (maar.scratch / "a.trace").write_bytes(unfinished_trace(records))
    error = maar.cli("replay", "a.trace", status=2).stderr
    assert "can't replay call" in error and "llvmpipe" in error and "Geometry" in error
