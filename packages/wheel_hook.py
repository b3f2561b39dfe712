"""Builds Maar's binaries with cargo, and puts them in the wheel.

MAAR_BUILD_PROFILE names the cargo profile (default: release). CARGO_TARGET_DIR works as usual.
For another machine, set CARGO_BUILD_TARGET, cargo's linker for it, and CXX.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HEADERS = ["host/include", "plugin-abi/include", "adapters/halide/include"]
NO_TVM = 3


def build_binaries(root: Path) -> list[Path]:
    if sys.platform != "linux":
        raise SystemExit(f"Maar runs on Linux only, and this is {sys.platform}.")
    cargo = shutil.which("cargo") or shutil.which("cargo", path=Path.home() / ".cargo/bin")
    if not cargo:
        raise SystemExit("Building Maar needs Rust's cargo (https://rustup.rs), or use a wheel.")
    profile = os.environ.get("MAAR_BUILD_PROFILE", "release")
    command = [cargo, "build", "--locked", "--profile", profile]
    command += ["--message-format", "json-render-diagnostics"]
    built = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True, check=True)
    messages = [json.loads(line) for line in built.stdout.splitlines()]
    files = [Path(name) for message in messages for name in message.get("filenames", [])]
    libraries = ["libmaar.so", "libmaar_python.so"]
    plugins = [f"libmaar_plugin_{name}.so" for name in ("vulkan", "cuda", "null")]
    return [file for file in files if file.name in ["maar", *libraries, *plugins]]


def build_tvm_shim(root: Path, folder: Path) -> list[Path]:
    """Without TVM's headers the wheel has no shim, and Maar compiles it on first use."""
    shim = folder / "libmaar_tvm.so"
    command = [sys.executable, "python/maar/_tvm_shim.py", "adapters/tvm/shim.cc", str(shim)]
    built = subprocess.run(command, cwd=root, check=False)
    if built.returncode == NO_TVM:
        return []
    built.check_returncode()
    return [shim]


def glibc_of_linker(target: str) -> str:
    variable = f"CARGO_TARGET_{target.upper().replace('-', '_')}_LINKER"
    command = [os.environ.get(variable, "cc"), "-E", "-P", "-include", "features.h", "-"]
    text = subprocess.check_output(command, input="__GLIBC__ __GLIBC_MINOR__", text=True)
    return ".".join(text.split()[-2:])


def platform_tag() -> str:
    """The binaries need no newer C library than the one that they were linked with."""
    if target := os.environ.get("CARGO_BUILD_TARGET"):
        machine = target.partition("-")[0]
        glibc = glibc_of_linker(target) if target.endswith("-gnu") else ""
    else:
        machine, (library, version) = platform.machine(), platform.libc_ver()
        glibc = version if library == "glibc" else ""
    system = "manylinux_" + "_".join(glibc.split(".")[:2]) if glibc else "linux"
    return f"{system}_{machine}"


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self.scratch = tempfile.TemporaryDirectory()
        binaries = build_binaries(root)
        hook = {str(root / "python/maar.pth"): "maar.pth"}
        if version == "editable":
            build_data["force_include_editable"] |= hook
            link = root / "python/maar/lib"
            link.unlink(missing_ok=True)
            link.symlink_to(binaries[0].parent)
            return

        binaries += build_tvm_shim(root, Path(self.scratch.name))
        files = {binary: f"lib/{binary.name}" for binary in binaries}
        for folder in HEADERS:
            files |= {header: f"include/{header.name}" for header in (root / folder).glob("*.h")}
        for name in "pkgconfig/maar.pc", "cmake/Maar/MaarConfig.cmake":
            files[self.fill_in(Path(name).name)] = f"lib/{name}"
        files[self.fill_in("MaarConfigVersion.cmake")] = "lib/cmake/Maar/MaarConfigVersion.cmake"

        build_data["force_include"] |= {str(file): f"maar/{name}" for file, name in files.items()}
        build_data["force_include"] |= hook
        build_data["pure_python"] = False
        # The extension uses the stable ABI, so one wheel serves every Python.
        build_data["tag"] = f"cp310-abi3-{platform_tag()}"

    def fill_in(self, name: str) -> Path:
        template = Path(self.root, "packages", f"{name}.in").read_text()
        filled = Path(self.scratch.name, name)
        filled.write_text(template.replace("@VERSION@", self.metadata.version))
        return filled

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
