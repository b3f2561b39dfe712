"""Ahead-of-time pipelines linked to libmaar.so: each CASE in native/ is a test."""

import json
import re
from pathlib import Path

import pytest

NATIVE = Path(__file__).parent / "native"
PIPELINES = ["scale.o", "chain.o", "strips.o", "profiled.o", "debugged.o", "runtime.o"]


def cases(source):
    return re.findall(r"^CASE\((\w+)\)", (NATIVE / source).read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def pipelines(module_maar):
    module_maar.python(NATIVE / "generate.py", preload=False)
    module_maar.command("spirv-as", "--target-env", "vulkan1.0", NATIVE / "offsets.spvasm")
    return PIPELINES


@pytest.fixture(scope="module")
def linked(link, pipelines):
    wrap = "-Wl,--wrap=halide_vulkan_initialize_kernels"
    return link("linked", NATIVE / "linked.cpp", *pipelines, wrap, "-lvulkan")


@pytest.fixture(scope="module")
def adopted(link, pipelines):
    return link("adopted", NATIVE / "adopted.cpp", *pipelines, "-lvulkan")


def lavapipe_twice(folder):
    """A second copy of the driver's library gives a second device."""
    manifest = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    description = json.loads(manifest.read_text())
    library = Path(description["ICD"]["library_path"])
    if not library.is_absolute():
        library = next(Path("/usr/lib").glob(f"*/{library}"))
    (folder / "second.so").write_bytes(library.read_bytes())
    description["ICD"]["library_path"] = str(folder / "second.so")
    (folder / "second.json").write_text(json.dumps(description))
    return {"VK_DRIVER_FILES": f"{manifest}:{folder / 'second.json'}"}


@pytest.mark.parametrize("case", cases("linked.cpp"))
def test_on_maars_device(maar, linked, case):
    env = {"OFFSETS_SPV": linked.parent / "out.spv", "HL_NUM_THREADS": 4}
    if case.startswith("two_devices"):
        env |= lavapipe_twice(maar.scratch)
    elif case.startswith("steady_calls"):
        # A real driver has allocations of its own.
        env["MAAR_PLUGIN"] = "null"
    assert "Maar" not in maar.command(linked, case, env=env).stderr


@pytest.mark.parametrize("case", cases("adopted.cpp"))
def test_on_the_applications_device(maar, adopted, case):
    assert maar.command(adopted, case).output == ""


def test_the_applications_device_gets_the_fast_paths_that_it_names(maar, adopted):
    case = cases("adopted.cpp")[0]
    assert maar.command(adopted, case, env={"MAAR_ENABLE": "narrow_types"}).output == ""
    assert (
        "senseless"
        in maar.command(adopted, case, env={"MAAR_ENABLE": "senseless"}, status=1).output
    )
