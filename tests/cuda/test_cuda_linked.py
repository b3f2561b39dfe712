"""Ahead-of-time CUDA pipelines linked to libmaar.so: each CASE in native/linked.cpp is a test."""

import json
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent / "native" / "linked.cpp"
CASES = re.findall(r"^CASE\((\w+)\)", SOURCE.read_text(), re.MULTILINE)
REPEATED = "a_repeated_pipeline_goes_as_a_graph"
ON_VULKAN = [
    "a_crop_made_in_c_is_as_dirty_as_its_parent",
    "buffers_copy_between_cuda_and_vulkan",
    "on_vulkan_what_needs_cuda_itself_is_refused",
]
EXTERN = "an_extern_stage_may_ask_halide_for_the_context_and_the_stream"


@pytest.fixture(scope="module")
def linked(build):
    return build("linked", SOURCE, "one_step.o", "four_steps.o", "around_extern.o", "runtime.o")


@pytest.mark.parametrize(
    "case", [case for case in CASES if not case.startswith(("simulated", "on_vulkan"))]
)
def test_case(maar, linked, driver, case):
    env = driver | {"CUDA_PLUGIN": maar.plugin("cuda")}
    assert maar.command(linked, case, env=env).output == ""


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("simulated")])
def test_simulated_case(maar, linked, simulated, case):
    assert maar.command(linked, case, env=simulated).output == ""


def test_from_halide_22_the_driver_chooses_the_registers(maar, linked, simulated):
    (maar.scratch / "new.c").write_text("void halide_error_streaming_vscale_invalid(void) {}")
    maar.command("gcc", "-shared", "-fPIC", "new.c", "-o", "new.so")
    env = simulated | {"LD_PRELOAD": maar.scratch / "new.so", "EXPECT_NO_REGISTER_LIMIT": 1}
    case = "simulated_kernels_are_compiled_under_the_register_limit"
    assert maar.command(linked, case, env=env).output == ""


@pytest.mark.parametrize("case", ON_VULKAN)
def test_case_on_vulkan(maar, linked, case):
    assert maar.command(linked, case, env={"MAAR_CUDA_ON": "vulkan"}).output == ""


@pytest.mark.parametrize("setting", ["MAAR_DISABLE=graphs", "MAAR_CUDA_BATCH=never"])
def test_graphs_can_be_turned_off(maar, linked, simulated, setting):
    env = simulated | dict([setting.split("=")], EXPECT_NO_GRAPHS=1)
    assert maar.command(linked, REPEATED, env=env).output == ""


def test_graphs_go_to_the_applications_stream_on_request(maar, linked, driver):
    case = "work_is_on_the_applications_stream_when_the_pipeline_returns"
    assert maar.command(linked, case, env=driver | {"MAAR_CUDA_BATCH": "always"}).output == ""


def test_holding_launches_back_does_break_a_silent_extern_stage(maar, linked, simulated):
    """Shows that the cases with extern stages can fail."""
    case = "an_extern_stage_may_start_the_cuda_runtime_without_a_word"
    env = simulated | {"MAAR_CUDA_BATCH": "always"}
    assert "holds(target" in maar.command(linked, case, env=env, status=1).output


def test_small_copies_also_work_by_the_copy_engine(maar, linked, driver):
    env = driver | {"MAAR_DISABLE": "copy_kernel"}
    assert maar.command(linked, "copies_of_any_shape_match_the_host", env=env).output == ""


@pytest.mark.parametrize("case", ["copies_of_any_shape_match_the_host", EXTERN])
def test_a_run_records_and_replays_even_with_an_extern_stage(maar, linked, driver, case):
    maar.run(linked, case, options=["--record", "run.trace"], env=driver)
    assert "all match" in maar.cli("replay", "run.trace", env=driver).output


def test_a_timeline_has_each_kernel(maar, linked, driver):
    maar.run(
        linked, REPEATED, options=["--timeline", "run.json"], env=driver | {"EXPECT_NO_GRAPHS": 1}
    )
    timeline = json.loads((maar.scratch / "run.json").read_text())
    events = timeline["traceEvents"] if isinstance(timeline, dict) else timeline
    kernels = [event for event in events if event.get("name", "").startswith("_kernel_")]
    assert len({event["name"] for event in kernels}) == 4 and len(kernels) >= 48
    assert driver or all(0 < event["dur"] < 1e5 for event in kernels)
