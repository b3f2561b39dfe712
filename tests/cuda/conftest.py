"""Most tests here run twice: on a simulated driver, and with --gpu on the real one."""

import importlib.util
import shlex
from pathlib import Path

import pytest

NATIVE = Path(__file__).parent / "native"


@pytest.fixture(scope="session")
def build(session_maar):
    """Compiles C++ against Halide's wheel and Maar, once for all the tests."""
    halide = Path(importlib.util.find_spec("halide").origin).parent
    flags = shlex.split(session_maar.cli("config", "--cflags", "--libs").stdout)
    includes = [".", halide / "include", NATIVE.parent.parent / "halide" / "native"]
    session_maar.python(NATIVE / "generate.py", preload=False)

    def build(name, source, *inputs):
        command = ["g++", "-std=c++17", *(f"-I{path}" for path in includes), NATIVE / source]
        session_maar.command(*command, *inputs, *flags, "-ldl", "-pthread", "-o", name)
        return session_maar.scratch / name

    build.halide = halide
    return build


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def driver(request):
    """Changes to the environment that choose the driver."""
    return request.getfixturevalue("simulated") if request.param == "simulated" else {}
