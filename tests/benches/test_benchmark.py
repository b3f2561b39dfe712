"""The benchmark builds, runs and checks its results. Nothing here asserts a time."""

import json
import shutil
import sys

import pytest

from benches.results import Results
from benches.workloads import WORKLOADS

BRIEFLY = ["--small", "--rounds", "1", "--milliseconds", "1"]
# Stock Halide breaks Vulkan's rules.
NO_LAYER = {"VK_INSTANCE_LAYERS": None}


@pytest.fixture
def bench(module_maar, quick_environment):
    def run(*arguments, env=None, status=0):
        env = quick_environment | (env or {})
        argv = [sys.executable, "-m", "benches", *arguments]
        return module_maar.command(*argv, env=env, status=status, timeout=600)

    run.results = lambda: Results.load(module_maar.scratch / "bench.json")
    return run


def test_every_compiled_workload_is_right_under_maar_and_the_floor(bench):
    suites = ["speed", "applications", "growth"]
    output = bench(*BRIEFLY, "-w", *suites, "-c", "maar-vulkan", "floor-vulkan").stdout
    results = bench.results()
    assert results.failures == {}
    for workload in WORKLOADS.values():
        if workload.suite in suites and "maar-vulkan" in workload.contenders:
            assert results.figure(workload.name, "maar-vulkan") > 0
            assert workload.title in output
    assert results.figure("sweep", "floor-vulkan") > 0
    assert results.figure("programs_x100", "maar-vulkan", "dispatches") > 2000
    assert "splat" in results.kernels["bilateral_grid"]["maar-vulkan"]


def test_the_serving_suite_is_right_on_both_targets_and_timed_on_the_null_plugin(bench):
    output = bench(*BRIEFLY, "-w", "serving", "-c", "maar-vulkan", "maar-ptx", "floor-null")
    results = bench.results()
    assert results.failures == {}
    for workload in WORKLOADS.values():
        if workload.suite == "serving" and f"Left out: {workload.name}," not in output.stderr:
            assert results.figure(workload.name, "maar-vulkan") > 0
            assert results.figure(workload.name, "maar-ptx") > 0
    assert results.figure("first_call", "maar-vulkan", "dispatches") == 1 + 32
    assert results.figure("warm_call", "maar-vulkan", "driver_allocations") == 0
    assert results.figure("beside_bulk", "maar-vulkan", "bulk_slowdown") > 0
    assert results.figure("independent_sweeps", "floor-null") > 0
    assert "8 independent sweeps: as one call" in output.stdout


def test_a_wrong_frame_is_reported(bench):
    env = {"MAAR_FAULT_KERNEL": "grind"}
    bench(*BRIEFLY, "-w", "frames", "beside_bulk", "-c", "maar-vulkan", env=env, status=1)
    failures = bench.results().failures
    assert len(failures) == 4
    assert all("wrong result at (0, 0)" in each["maar-vulkan"] for each in failures.values())


def test_the_cuda_targets_applications_are_right_on_vulkan(bench):
    bench(*BRIEFLY, "-w", "applications", "-c", "maar-ptx")
    results = bench.results()
    assert results.failures == {}
    for name in "local_laplacian", "equalize", "row_smoothing", "corners":
        assert results.figure(name, "maar-ptx", "dispatches") > 0


def test_stock_and_maar_run_side_by_side(bench):
    workloads = ["launch_sync", "download"]
    output = bench(*BRIEFLY, "-w", *workloads, "-c", "stock-vulkan", "maar-vulkan", env=NO_LAYER)
    assert "maar-vulkan over stock-vulkan" in output.stdout
    for workload in workloads:
        assert bench.results().figure(workload, "stock-vulkan") > 0
        assert bench.results().figure(workload, "maar-vulkan") > 0


def test_an_application_is_right_through_the_python_jit(bench):
    bench(*BRIEFLY, "-w", "matrix_product_jit", "-c", "maar-vulkan")
    assert bench.results().figure("matrix_product_jit", "maar-vulkan", "downloaded_bytes") > 0


def test_wrong_results_and_crashes_are_reported_and_the_rest_go_on(bench):
    wrong = ["--variant", "wrong", "MAAR_FAULT_KERNEL=affine"]
    dead = ["--variant", "dead", "MAAR_PLUGIN=/missing.so"]
    bench(*BRIEFLY, "-w", "launch_sync", "blur", "-c", "maar-vulkan", *wrong, *dead, status=1)
    results = bench.results()
    assert "wrong result at (0, 0)" in results.failure("launch_sync", "maar-vulkan+wrong")
    assert results.figure("blur", "maar-vulkan+wrong") > 0
    for workload in ["launch_sync", "blur"]:
        assert "/missing.so" in results.failure(workload, "maar-vulkan+dead")
        assert results.figure(workload, "maar-vulkan") > 0


def test_a_pack_runs_elsewhere_on_the_libraries_in_it(bench, module_maar, tmp_path):
    bench("pack", tmp_path / "made", "-w", "speed", "-c", "maar-vulkan", "floor")
    pack = shutil.move(tmp_path / "made", tmp_path / "moved")
    env = {"MAAR_LIBRARY_DIR": None, "PYTHONPATH": None, "CXX": "/missing"}
    argv = [pack / "bench.sh", *BRIEFLY, "-w", "round_trip", "-c", "maar-vulkan"]
    module_maar.command(*argv, env=env, cwd=tmp_path)
    assert json.loads((tmp_path / "bench.json").read_text())["exits"] == {"maar-vulkan": [0]}

    (pack / "lib" / "libmaar.so").write_bytes(b"")
    assert "moved/lib/libmaar.so" in module_maar.command(*argv, env=env, status=1).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-w", "nothing"], "no workload is called 'nothing'"),
        (["-c", "metal"], "no contender is called 'metal'"),
        (["--variant", "MAAR_DISABLE=reuse"], "--variant NAME KEY=VALUE"),
        (["-w", "growth", "-c", "stock"], "none of these contenders"),
        (["report", __file__], "is not a result"),
        (["pack", ".."], "Name an empty folder"),
    ],
)
def test_a_bad_argument_is_named(bench, arguments, message):
    assert message in bench(*arguments, status=2).stderr
