"""A program in C++ that links TVM's runtime: examples/tvm."""

import importlib.util
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def link(module_maar):
    maar, examples = module_maar, module_maar.repo / "examples/tvm"
    homes = [Path(importlib.util.find_spec(name).origin).parent for name in ("tvm", "tvm_ffi")]
    maar.python(examples / "export.py", preload=False)
    includes = [f"-I{home}/include" for home in homes]
    maar.command("g++", "-std=c++17", *includes, "-c", examples / "main.cpp")

    def link(name, *libraries):
        folders = [maar.library_dir, *(home / "lib" for home in homes)]
        paths = [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
        all_libraries = ["-Wl,--no-as-needed", *libraries, "-ltvm_runtime", "-ltvm_ffi"]
        maar.command("g++", "main.o", *paths, *all_libraries, "-o", name)
        return maar.scratch / name

    return link


def test_maar_run_serves_it_unchanged(module_maar, link):
    program = link("plain")
    assert module_maar.command(program, status=None).returncode != 0
    result = module_maar.run(program)
    assert (result.output, result.stats["dispatches"]) == ("2 4 6 8\n", 1)


def test_linking_the_shim_serves_it(module_maar, link):
    program = link("linked", "-lmaar_tvm", "-lmaar")
    assert module_maar.command(program).output == "2 4 6 8\n"
    assert module_maar.run(program).stats["dispatches"] == 1


def test_a_missing_shim_is_reported(module_maar, link):
    bare = module_maar.scratch / "bare"
    bare.mkdir()
    env = {
        "LD_PRELOAD": shutil.copy(module_maar.library_dir / "libmaar.so", bare),
        "MAAR_TVM": "on",
    }
    result = module_maar.command(link("alone"), env=env, status=None)
    assert "maar: this program's TVM is not served" in result.stderr
    assert "libmaar_tvm.so" in result.stderr
