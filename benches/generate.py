"""Compiles pipelines ahead of time: `python -m benches.generate FOLDER PLACE NAME`.

PLACE is cpu, vulkan or cuda. The name `runtime` stands for Halide's runtime for that place.
"""

import sys
from pathlib import Path

import halide as hl

from .pipelines import applications, for_cuda, serving, small
from .pipelines.common import GPU_FEATURES


def portable_target(place: str) -> hl.Target:
    """Leaves out this machine's processor features, since a pack runs on another."""
    host = hl.get_host_target()
    base = hl.Target(host.os, host.arch, host.bits).to_string()
    return hl.Target(base if place == "cpu" else f"{base}-{GPU_FEATURES[place]}")


def generate(folder: Path, place: str, name: str) -> None:
    target = portable_target(place)
    if name == "runtime":
        hl.compile_standalone_runtime(str(folder / "runtime.o"), target)
        return
    modules = (small, serving, for_cuda, applications)
    module = next(each for each in modules if hasattr(each, name))
    scheduled = getattr(module, name)(target)
    symbol = f"{name}_on_cpu" if place == "cpu" else name
    files = {
        hl.OutputFileType.object: str(folder / f"{name}.o"),
        hl.OutputFileType.c_header: str(folder / f"{symbol}.h"),
    }
    target = target.with_feature(hl.TargetFeature.NoRuntime)
    scheduled.pipeline.compile_to(files, scheduled.parameters, symbol, target)


if __name__ == "__main__":
    generate(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
