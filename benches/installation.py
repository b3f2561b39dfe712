"""The build of Maar that is measured, and the device that it runs on."""

import ctypes
import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .errors import Problem

Device = dict[str, str]


@dataclass(frozen=True)
class Installation:
    """A folder that holds `maar`, libmaar.so and the plugins."""

    folder: Path

    @staticmethod
    def find() -> "Installation":
        named = os.environ.get("MAAR_LIBRARY_DIR")
        if not named:
            raise Problem("set MAAR_LIBRARY_DIR to a build of Maar, or go through `cargo xtask`")
        folder = Path(named).resolve()
        for file in ("maar", "libmaar.so"):
            if not (folder / file).is_file():
                raise Problem(f"MAAR_LIBRARY_DIR is {folder}, which has no {file}")
        return Installation(folder)

    @property
    def command(self) -> Path:
        return self.folder / "maar"

    def has_plugin(self, api: str) -> bool:
        return (self.folder / f"libmaar_plugin_{api}.so").is_file()

    def has_fast_path(self, name: str) -> bool:
        """An older build refuses a name that it doesn't know."""
        command = [str(self.command), "devices", "--plugin", "vulkan"]
        environment = os.environ | {"MAAR_DISABLE": name}
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0

    def flags(self, option: str) -> list[str]:
        return shlex.split(self._ask("config", option))

    def device(self, api: str) -> Device:
        """The properties of the device that Maar uses by default, and its Halide targets."""
        first = json.loads(self._ask("devices", "--plugin", api, "--json"))[0]
        targets = {key: first[key] for key in ("halide_target", "halide_cuda_target")}
        return {**first["properties"], **targets}

    def copy_to(self, folder: Path) -> None:
        folder.mkdir()
        for file in [self.command, *self.folder.glob("libmaar*.so")]:
            shutil.copy(file, folder)

    def _ask(self, *arguments: str) -> str:
        done = subprocess.run([self.command, *arguments], capture_output=True, text=True)
        if done.returncode != 0:
            raise Problem(f"`maar {' '.join(arguments)}` failed: {done.stderr.strip()}")
        return done.stdout


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def cold_environment(empty_folder: str) -> dict[str, str]:
    """Keeps Maar and the drivers from finding kernels that were compiled before."""
    return {
        "MAAR_CACHE_DIR": empty_folder,
        "__GL_SHADER_DISK_CACHE": "0",
        "CUDA_CACHE_DISABLE": "1",
        "MESA_SHADER_CACHE_DISABLE": "true",
    }


def stock_environment(device: Device) -> dict[str, str]:
    """What stock Halide needs on this device: on lavapipe its allocator fails as it comes."""
    if device["type"] == "cpu" and "HL_VK_ALLOC_CONFIG" not in os.environ:
        return {"HL_VK_ALLOC_CONFIG": "0:0:0:0:4096"}
    return {}
