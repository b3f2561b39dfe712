"""Builds the workers, each only when it is older than what it is made from."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .errors import Problem
from .installation import Installation
from .workloads import STOCK_VULKAN, WORKLOADS, Contender, Entry

PACKAGE = Path(__file__).resolve().parent
NATIVE = PACKAGE / "native"

_APPLICATIONS = [each.request for each in WORKLOADS.values() if each.suite == "applications"]
_ONLY_FOR_CUDA = [name for name in _APPLICATIONS if STOCK_VULKAN not in WORKLOADS[name].contenders]
# For each suite: the pipelines that run on the device, and those that check them on the CPU.
_PIPELINES = {
    "speed": (["affine", "blur", "pyramid", "sweep", "checksum"], ["blur", "pyramid", "sweep"]),
    "applications": (_APPLICATIONS, _APPLICATIONS),
    "serving": (
        ["affine", "shift", "grind", "stencils", "pyramid", "sweep"],
        ["stencils", "pyramid", "sweep"],
    ),
    "growth": (["affine", "stamp"], []),
}


@dataclass(frozen=True)
class _Step:
    output: Path
    command: Sequence[str | Path]
    sources: Sequence[Path]
    prerequisites: Sequence["_Step"]

    @property
    def depth(self) -> int:
        return max((step.depth + 1 for step in self.prerequisites), default=0)

    def run_if_stale(self) -> None:
        # The note is written last, so it also tells a finished step from an interrupted one.
        note, text = self.output.with_name(f"{self.output.name}.command"), repr(self.command)
        inputs = [*self.sources, *(step.output for step in self.prerequisites)]
        newest = max((path.stat().st_mtime for path in inputs), default=0)
        done_before = self.output.exists() and note.exists() and note.read_text() == text
        if done_before and self.output.stat().st_mtime >= newest:
            return
        note.unlink(missing_ok=True)
        self.output.parent.mkdir(parents=True, exist_ok=True)
        if sys.stderr.isatty():
            print(f"building {self.output.parent.name}/{self.output.name}", file=sys.stderr)
        done = subprocess.run(self.command, cwd=PACKAGE.parent, capture_output=True, text=True)
        if done.returncode != 0:
            raise Problem(f"building {self.output} failed:\n{done.stdout}{done.stderr}")
        note.write_text(text)


class _Plan:
    def __init__(self, folder: Path, maar: Installation) -> None:
        self.folder, self.maar = folder, maar
        self.steps: dict[Path, _Step] = {}
        halide = importlib.util.find_spec("halide")
        if halide is None or halide.origin is None:
            raise Problem("building the benchmark needs Halide: pip install halide")
        self.halide = Path(halide.origin)
        self.compiler = _tool(os.environ.get("CXX", "c++"), "g++")

    def add(
        self,
        output: Path,
        command: Sequence[str | Path],
        sources: Sequence[Path] = (),
        prerequisites: Sequence[_Step] = (),
    ) -> _Step:
        return self.steps.setdefault(output, _Step(output, command, sources, prerequisites))

    def pipeline(self, place: str, name: str) -> _Step:
        folder = self.folder / place
        command = [sys.executable, "-m", "benches.generate", str(folder), place, name]
        sources = [self.halide, PACKAGE / "generate.py", *PACKAGE.glob("pipelines/*.py")]
        return self.add(folder / f"{name}.o", command, sources)

    def compile(
        self, name: str, *flags: str, generated: Sequence[_Step] = (), suffix: str = ""
    ) -> _Step:
        source, output = NATIVE / f"{name}.cpp", self.folder / "objects" / f"{name}{suffix}.o"
        folders = {self.halide.parent / "include", *(step.output.parent for step in generated)}
        command = [self.compiler, "-std=c++17", "-O2", "-Wall", *flags]
        command += shlex.split(os.environ.get("CXXFLAGS", ""))
        command += [f"-isystem{folder}" for folder in sorted(folders)]
        command += ["-c", str(source), "-o", str(output)]
        return self.add(output, command, [source, *NATIVE.glob("*.h")], generated)

    def floor_parts(self, api: str) -> tuple[list[_Step], list[str]]:
        if api == "cuda":
            return [self.compile("floor_cuda")], []
        source, header = NATIVE / "floor.comp", self.folder / "objects" / "floor_spirv.h"
        command = [_tool("glslangValidator", "glslang-tools and libvulkan-dev"), "-V", str(source)]
        command += ["--target-env", "vulkan1.2", "--vn", "floor_spirv", "-o", str(header)]
        bare = self.compile("bare_vulkan", generated=[self.add(header, command, [source])])
        return [self.compile("floor_vulkan"), bare], ["-lvulkan"]

    def halide_parts(self, suite: str, contender: Contender) -> tuple[list[_Step], list[str]]:
        target = contender.target
        left_out = _ONLY_FOR_CUDA if target == "vulkan" else []
        on_device, on_cpu = ([n for n in names if n not in left_out] for names in _PIPELINES[suite])
        is_maar = contender.runtime == "maar"
        references = [self.pipeline("cpu", name) for name in on_cpu]
        kernels = [self.pipeline(target, name) for name in on_device]
        defines = [f"-DDEVICE_INTERFACE=halide_{target}_device_interface"]
        defines += ["-DWITH_MAAR", *self.maar.flags("--cflags")] if is_maar else []
        parts = [
            self.compile(suite, generated=kernels + references, suffix=f"-{target}"),
            self.compile("contender", *defines, suffix=f"-{contender.base}"),
            *kernels,
            *references,
            self.pipeline("cpu" if is_maar else target, "runtime"),
        ]
        # With new dtags, LD_LIBRARY_PATH wins over the folder that was linked against.
        flags = [*self.maar.flags("--libs"), "-Wl,--enable-new-dtags"] if is_maar else []
        flags += ["-Wl,--wrap=halide_vulkan_initialize_kernels"] if suite == "growth" else []
        return parts, flags

    def worker(self, program: str, suite: str, contender: Contender) -> None:
        if contender.runtime == "floor":
            parts, flags = self.floor_parts(contender.api)
        else:
            parts, flags = self.halide_parts(suite, contender)
        parts.append(self.compile("worker"))
        output = self.folder / "workers" / program
        command = [self.compiler, *(str(part.output) for part in parts), *flags, "-ldl", "-pthread"]
        self.add(output, [*command, "-o", output], prerequisites=parts)


def _tool(name: str, package: str) -> str:
    if shutil.which(name) is None:
        raise Problem(f"building the benchmark needs {name}. On Debian, install {package}")
    return name


def build_workers(entries: Iterable[Entry], maar: Installation, folder: Path) -> Path:
    """Builds the entries' programs under `folder`, and says where they are."""
    plan = _Plan(folder.resolve(), maar)
    for entry in entries:
        if entry.program:
            plan.worker(entry.program, entry.suite, entry.contender.built_as)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for depth in sorted({step.depth for step in plan.steps.values()}):
            level = [step for step in plan.steps.values() if step.depth == depth]
            list(pool.map(_Step.run_if_stale, level))
    return plan.folder / "workers"
