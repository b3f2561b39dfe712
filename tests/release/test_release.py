"""Holds today's build to what the release offered. frozen/ was taken from it: never edit that."""

import json
import re
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
FROZEN = HERE / "frozen"
SURFACE = json.loads((FROZEN / "surface.json").read_text())
VARIABLES = json.loads((FROZEN / "variables.json").read_text())
TRACES = sorted(path.stem for path in FROZEN.glob("traces/*.trace"))

# Makes the adapter and the plugin read their settings, as a pipeline does, with no JIT.
FIRST_CALLS = """
import ctypes as c, sys, maar
from maar._library import library
api, state, source = sys.argv[1], c.c_uint64(), bytes(4)
buffer = (c.c_uint64 * 7)(0, 0, 0, 0, 0x1_2000)
call = lambda name, *arguments: getattr(library(), f"halide_{api}_{name}")(None, *arguments)
sys.exit(call("initialize_kernels", c.byref(state), source, 4) or call("device_malloc", buffer))
"""


@pytest.fixture(scope="module")
def surface(module_maar):
    return json.loads(module_maar.python(HERE / "surface.py", preload=False).stdout)


@pytest.mark.parametrize("header", ["maar.h", "maar_halide.h"])
def test_each_released_declaration_agrees_with_todays_header(maar, header):
    # C refuses a second declaration of another type, and the list refuses a missing first one.
    released = (FROZEN / header).read_text()
    names = re.findall(r"^\w[\w *]*?(\w+)\(", released, re.MULTILINE)
    assert len(names) >= 10
    guard = header.upper().replace(".", "_")
    uses = "".join(f"void *use_{name} = (void *){name};\n" for name in names)
    (maar.scratch / "old.c").write_text(f"#include <{header}>\n{uses}#undef {guard}\n{released}")
    maar.command("sh", "-ec", "cc -std=c11 -Werror $(maar config --cflags) -c old.c")


def test_the_library_exports_each_released_symbol(maar):
    listing = maar.command("nm", "-D", "--defined-only", maar.library_dir / "libmaar.so").stdout
    assert set((FROZEN / "symbols.txt").read_text().split()) <= set(listing.split())


@pytest.mark.parametrize("name", SURFACE["commands"])
def test_each_command_takes_its_released_flags(surface, name):
    released, now = SURFACE["commands"][name], surface["commands"][name]
    assert released["flags"].items() <= now["flags"].items()
    assert set(now["required"]) <= set(released["required"])
    count = len(released["operands"])
    assert now["operands"][:count] == released["operands"]
    assert not any(operand["required"] for operand in now["operands"][count:])


def test_each_python_function_takes_its_released_arguments(surface):
    for name, released in SURFACE["functions"].items():
        now = surface["functions"][name]
        assert now[: len(released)] == released, name
        assert all("default" in added for added in now[len(released) :]), name
    for name, bases in SURFACE["classes"].items():
        assert set(bases) <= set(surface["classes"][name])


@pytest.mark.parametrize("api", ["vulkan", "cuda"])
def test_each_variable_with_a_form_is_still_read(maar, simulated, api):
    def output(changes, status):
        env = simulated | changes
        return maar.python(FIRST_CALLS, api, preload=False, env=env, status=status).output

    assert output({}, 0) == ""
    for name in VARIABLES["refuse_nonsense"][api]:
        assert "senseless" in output({name: "senseless"}, None), name


def test_each_variable_for_a_file_still_makes_it(maar):
    env = {name: maar.scratch / name for name in VARIABLES["name_a_file"]}
    maar.python(FIRST_CALLS, "vulkan", preload=False, env=env)
    maar.cli("replay", FROZEN / "traces/tvm_kernels.trace", env=env)
    assert [name for name, path in env.items() if not path.exists()] == []


def test_the_other_variables_keep_their_effects(maar):
    """tests/halide holds MAAR_ENABLE, which needs an application's own device."""
    trace = FROZEN / "traces/halide_vulkan_blur.trace"
    maar.cli("replay", trace, env={"MAAR_FAULT_KERNEL": "down"}, status=1)
    shutil.copy(maar.plugin("null"), maar.scratch / "libmaar_plugin_mine.so")
    maar.cli("devices", "--plugin=mine", env={"MAAR_PLUGIN_PATH": maar.scratch})
    script = "import tvm, maar._tvm as t; t.autoload(); assert tvm.runtime.enabled('vulkan')"
    maar.python(script, preload=False, env={"MAAR_TVM": 1})
    script = (
        FIRST_CALLS.replace("sys.exit", "")
        + """
import pathlib, time
library().halide_vulkan_get_build_options.restype = c.c_char_p
assert call("get_build_options") == b"-O"
while not any("watch" in p.read_text() for p in pathlib.Path("/proc/self/task").glob("*/comm")):
    time.sleep(0.01)
"""
    )
    env = {"HL_VK_BUILD_OPTIONS": "-O", "MAAR_WATCH": 1}
    maar.python(script, "vulkan", preload=False, env=env, timeout=30)


def test_each_released_fast_path_can_still_be_named(maar):
    env = {"MAAR_DISABLE": ",".join(VARIABLES["fast_paths"])}
    maar.cli("replay", FROZEN / "traces/halide_vulkan_blur.trace", env=env)


def holds(now, stored):
    """Objects may gain fields."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


@pytest.mark.parametrize("name", TRACES)
def test_a_released_trace_opens_whole_and_replays(maar, simulated, name):
    trace = FROZEN / "traces" / f"{name}.trace"
    listing = json.loads(maar.cli("show", "--json", trace).stdout)
    assert holds(listing, json.loads(trace.with_suffix(".json").read_text()))
    # It was recorded on an NVIDIA GPU, and the simulated driver can't run its kernels.
    options = ["--plugin", "vulkan"] if name == "halide_cuda_applications" else []
    report = maar.cli("replay", trace, *options, env=simulated).stdout
    assert "all match" in report and " 0 reads" not in report


def test_released_snapshots_open(maar):
    """The scheduler may differ now, but no file may be refused, and an update must settle it."""
    folder = shutil.copytree(FROZEN / "traces", maar.scratch / "traces")
    result = maar.cli("snapshot", folder, status=None)
    assert result.returncode in (0, 1) and f"{len(TRACES)} traces" in result.stdout
    assert result.stdout.count("another version's scheduler") == result.stdout.count("changed  ")
    maar.cli("snapshot", folder, "--update")
    assert "0 snapshots changed" in maar.cli("snapshot", folder).stdout
