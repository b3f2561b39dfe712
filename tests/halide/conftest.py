"""Compiling C++ against Halide's wheel and Maar."""

import importlib.util
import shlex
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def halide_dir():
    return Path(importlib.util.find_spec("halide").origin).parent


@pytest.fixture(scope="module")
def link(module_maar, halide_dir):
    """Builds a program in the module's scratch folder, with the flags from `maar config`."""
    flags = shlex.split(module_maar.cli("config", "--cflags", "--libs").stdout)

    def link(name, *inputs):
        includes = [".", halide_dir / "include", module_maar.repo / "examples" / "halide"]
        command = ["g++", "-std=c++17", *(f"-I{path}" for path in includes), *inputs, *flags]
        module_maar.command(*command, "-o", name)
        return module_maar.scratch / name

    return link
