"""Packs the benchmark for a machine that has a GPU and Python, but no build tools."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .build import PACKAGE, build_workers
from .errors import Problem
from .installation import Installation
from .workloads import Entry

# Where a pack keeps its workers. In a checkout there is no such folder.
PACKED_WORKERS = PACKAGE / "workers"

_RUN = """\
#!/bin/sh
# Runs Maar's benchmark. Try --help. To measure another build of Maar, replace the files in lib/,
# or name its folder in MAAR_LIBRARY_DIR.
here=$(cd "$(dirname "$0")" && pwd)
export MAAR_LIBRARY_DIR="${MAAR_LIBRARY_DIR:-$here/lib}"
export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}"
# A checkout in the current folder must not take the place of the pack.
export PYTHONSAFEPATH=1
exec python3 -m benches run "$@"
"""


def pack(folder: Path, entries: Sequence[Entry], maar: Installation, build_folder: Path) -> None:
    from .pipelines.applications import installed_autoscheduler  # Imports Halide.

    if PACKED_WORKERS.is_dir():
        raise Problem("a pack is made from a checkout, not from another pack")
    if maar.folder == (folder / "lib").resolve():
        raise Problem(f"packing would replace {maar.folder}, which is the build to be packed")
    script = folder / "bench.sh"
    if folder.is_dir() and any(folder.iterdir()) and not script.exists():
        raise Problem(f"{folder} holds other files than an earlier pack. Name an empty folder")
    workers = build_workers(entries, maar, build_folder)

    for part in ("benches", "maar", "lib"):
        shutil.rmtree(folder / part, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    script.write_text(_RUN)
    script.chmod(0o755)
    ignored = shutil.ignore_patterns("__pycache__", "native", "lib")
    shutil.copytree(PACKAGE, folder / "benches", ignore=ignored)
    shutil.copytree(PACKAGE.parent / "python" / "maar", folder / "maar", ignore=ignored)
    shutil.copy(installed_autoscheduler(), folder / "benches" / "pipelines")
    packed = folder / "benches" / PACKED_WORKERS.name
    packed.mkdir()
    for program in filter(None, (entry.program for entry in entries)):
        shutil.copy(workers / program, packed)
    maar.copy_to(folder / "lib")
    subprocess.run(["strip", *packed.iterdir(), *(folder / "lib").iterdir()], check=True)
