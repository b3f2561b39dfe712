"""Choosing Vulkan for Halide's cuda target, and the tools on that route."""

import json
import re
from pathlib import Path

import pytest

TRACES = Path(__file__).parent.parent / "release" / "frozen" / "traces"
ROUTE = ["--cuda-on", "vulkan"]

PIPELINE = """
import halide as hl, maar, numpy as np
a, b, x = hl.ImageParam(hl.Float(32), 1, "a"), hl.Func("b"), hl.Var("x")
b[x] = a[x] * 5 + 2
b.gpu_tile(x, hl.Var(), hl.Var(), 64)
data = np.arange(1024, dtype=np.float32)
a.set(hl.Buffer(data))
def check(target):
    np.testing.assert_array_equal(b.realize([1024], hl.Target(target)), data * 5 + 2)
"""


@pytest.fixture
def no_cuda(maar):
    """The loader stops at a file that is no library, so this hides any real driver."""
    (maar.scratch / "libcuda.so.1").write_text("")
    return {"LD_LIBRARY_PATH": maar.scratch}


def test_install_chooses_the_route_and_target_follows_it(maar, no_cuda):
    script = """
maar.install()
assert maar.target().startswith("host-vulkan")
assert not hl.host_supports_target_device(hl.Target("host-cuda"))
try:
    check("host-cuda")
except hl.HalideError as error:
    print(error)
maar.install(cuda_on="vulkan")
assert maar.target() == "host-cuda-cuda_capability_86"
check(maar.target())
assert maar.stats()["translations"] == 1
for other in "cuda", "metal":
    try:
        maar.install(cuda_on=other)
    except maar.Error as error:
        print(error)
check(maar.target())
"""
    lines = maar.python(PIPELINE + script, preload=False, env=no_cuda).stdout
    assert "--cuda-on vulkan" in lines and "already runs" in lines and '"metal"' in lines


def test_with_the_debug_feature_an_assertion_fails_its_own_call(maar):
    script = """
c, staged, reach, block = hl.Func("c"), hl.Func(), hl.Param(hl.Int(32), "reach", 5), hl.Var()
staged[x] = hl.f32(x)
c[x] = staged[x] + staged[x + reach]
c.gpu_tile(x, block, hl.Var(), 8)
staged.compute_at(c, block).bound_extent(x, 12).gpu_threads(x)
try:
    c.realize(hl.Buffer(data), hl.Target("host-cuda-debug"))
except hl.HalideError as error:
    print(error)
"""
    assert '"_kernel_c_s0' in maar.python(PIPELINE + script, options=ROUTE).stdout


def test_with_a_cuda_device_the_target_is_cudas(maar, simulated):
    script = "import maar; print(maar.target())"
    assert maar.python(script, env=simulated).stdout == "host-cuda-cuda_capability_80\n"


def test_a_senseless_variable_is_an_error_and_no_choice(maar, simulated):
    env = simulated | {"MAAR_CUDA_ON": "vulcan"}
    result = maar.python(PIPELINE + "check('host-cuda')", env=env, status=1)
    assert "MAAR_CUDA_ON" in result.stderr and not result.stats.get("dispatches")


def test_a_run_is_recorded_timed_and_compared_by_its_floats(maar, no_cuda):
    script = PIPELINE + "assert hl.host_supports_target_device(hl.Target('host-cuda'))\n"
    options = [*ROUTE, "--record", "run.trace", "--timeline", "run.json"]
    maar.python(script + "check('host-cuda')", options=options, env=no_cuda)
    assert "_kernel_b_s0" in (maar.scratch / "run.json").read_text()
    assert "all match" in maar.cli("replay", "run.trace").stdout
    report = maar.cli("diff", "run.trace", "--set", "fault_kernel=_kernel_b", status=1).stdout
    assert re.search(r'kernel "_kernel_b.*buffer argument 1.*\(f32,', report, re.DOTALL), report


def test_a_trace_of_cuda_replays_on_vulkan_and_the_two_can_be_compared(maar, simulated, no_cuda):
    traces = sorted(TRACES.glob("halide_cuda_*.trace"))
    for trace in traces:
        assert "all match" in maar.cli("replay", trace, "--plugin", "vulkan").stdout
    assert "vulkan" in maar.cli("replay", traces[0], env=no_cuda, status=2).stderr
    trace = TRACES / "halide_cuda_linked_crops.trace"
    report = maar.cli("diff", trace, "--plugin", "vulkan", env=simulated).stdout
    assert "No output differs in 2 launches" in report


def test_devices_gives_the_routes_target(maar):
    device = json.loads(maar.cli("devices", "--plugin", "vulkan", "--json").stdout)[0]
    assert device["halide_cuda_target"] == "host-cuda-cuda_capability_86"
    assert "--cuda-on vulkan: host-cuda" in maar.cli("devices").stdout
