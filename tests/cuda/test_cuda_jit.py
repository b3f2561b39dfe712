"""Halide's JIT with a CUDA target."""

import json
import re
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).parent.parent / "halide" / "scenarios"

PIPELINE = """
import halide as hl, maar, numpy as np
maar.install()
a, b, x = hl.ImageParam(hl.Int(32), 1, "a"), hl.Func("b"), hl.Var("x")
b[x] = a[x] * 5 + 2
b.gpu_tile(x, hl.Var(), hl.Var(), 64)
data = np.arange(1024, dtype=np.int32)
a.set(hl.Buffer(data))
target = hl.Target("host-cuda")
"""


def test_without_a_driver_there_is_no_device_and_a_pipeline_says_why(maar):
    # The loader stops at a file that is no library, so this hides any real driver.
    (maar.scratch / "libcuda.so.1").write_text("")
    env = {"LD_LIBRARY_PATH": maar.scratch}
    script = """
assert not hl.host_supports_target_device(target)
for _ in range(2):
    try:
        b.realize([1024], target)
    except hl.HalideError as error:
        print(error)
"""
    output = maar.python(PIPELINE + script, env=env).stdout
    assert output.count("Maar (CUDA)") == 2 and "Install NVIDIA's driver" in output
    assert "libcuda.so.1" in maar.cli("devices", "--plugin", "cuda", env=env, status=None).stderr


def test_install_serves_the_cuda_target(maar, driver):
    script = """
assert hl.host_supports_target_device(target)
np.testing.assert_array_equal(b.realize([1024], target), data * 5 + 2)
assert maar.stats()["dispatches"] == 1
"""
    maar.python(PIPELINE + script, preload=False, env=driver)


def test_the_jits_handlers_bring_a_context_and_a_stream(maar, build, driver):
    if not hasattr(build, "jit"):
        folder = next(build.halide.glob("lib*/libHalide.so")).parent
        build.jit = build("jit", "jit.cpp", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lHalide")
    assert maar.run(build.jit, env=driver).stats["dispatches"] == 5


@pytest.mark.gpu
def test_the_plugin_conforms(maar):
    assert re.search(r"\b0 failed", maar.cli("conform", "cuda", timeout=600).output)


@pytest.mark.gpu
def test_the_scenarios_of_the_vulkan_tests_hold(maar):
    modules = ["pipelines", "kernels", "views", "memory"]
    env = {"SCENARIO_TARGET": "host-cuda"}
    maar.python(SCENARIOS / "run.py", "report.json", *modules, env=env, timeout=600)
    report = json.loads((maar.scratch / "report.json").read_text())
    failures = "\n".join(f"{name}: {text}" for name, text in report.items() if text)
    assert len(report) > 20 and not failures, failures
