"""Finding a kernel that strays: `--check`, and what replay and diff say without it."""

import re

import pytest

# The last 16 of its stores fall beyond `result`, where the next buffer lies.
SCATTER = """
import sys
import halide as hl, numpy as np
target, x, each = hl.Target(sys.argv[1]), hl.Var("x"), hl.RDom([(0, 64)])
places, scatter = hl.ImageParam(hl.Int(32), 1, "places"), hl.Func("scatter")
scatter[x] = 0
scatter[hl.unsafe_promise_clamped(places[each.x], 0, 63)] = each.x + 1
scatter.gpu_tile(x, hl.Var(), hl.Var(), 16).update().gpu_single_thread()
arrays = [np.full(64, 7, np.int32) for _ in range(3)] + [np.arange(16, 80, dtype=np.int32)]
before, result, after, given = buffers = [hl.Buffer(array) for array in arrays]
assert not any(buffer.copy_to_device(target) for buffer in buffers)
places.set(given)
try:
    scatter.realize(result, target)
    result.copy_to_host()
except hl.HalideError as error:
    print(error)
for neighbour in before, after:
    neighbour.set_device_dirty()
    assert neighbour.copy_to_host() == 0
print("kept" if (arrays[0] + arrays[2] == 14).all() else "spoilt")
"""
FOUND = r'kernel "\S*scatter\S*" writes index 64 of buffer argument 1.*indices are 0 to 63'


@pytest.mark.parametrize("target", ["host-vulkan", "host-cuda"])
def test_check_fails_the_guilty_call_and_its_recording_fails_again(maar, target):
    options = ["--check", "--cuda-on", "vulkan", "--record", "run.trace"]
    output = maar.python(SCATTER, target, options=options).stdout
    assert re.search(FOUND, output) and output.endswith("kept\n")
    assert ('("scatter")' in output) == (target == "host-vulkan")
    report = maar.cli("replay", "run.trace", "--check=bounds", status=1).stdout
    assert re.search(FOUND, report) and "as in the recording" in report


def test_without_check_diff_finds_the_stray_write_and_replay_points_to_check(maar):
    result = maar.python(SCATTER, "host-vulkan", options=["--record", "run.trace"])
    assert result.stdout == "spoilt\n"
    assert (
        'Stray write: kernel "scatter.update(0)"' in maar.cli("diff", "run.trace", status=1).stdout
    )
    report = maar.cli("replay", "run.trace", "--set", "size_multiple=4096", status=1).stdout
    assert "--check" in report and "which is no kernel" in report
    assert re.search(FOUND, maar.cli("replay", "run.trace", "--check", status=1).stdout)


def test_a_trace_of_cuda_is_checked_on_vulkan(maar):
    trace = maar.repo / "tests/release/frozen/traces/halide_cuda_applications.trace"
    assert "llvmpipe" in maar.cli("replay", trace, "--check").stdout


def test_an_assertion_that_the_vulkan_target_drops_is_told_under_check(maar):
    script = """
        import halide as hl, numpy as np
        x, block, reach = hl.Var("x"), hl.Var(), hl.Param(hl.Int(32), "reach")
        staged, func = hl.Func(), hl.Func("guarded")
        staged[x] = x * 2
        func[x] = hl.sum(staged[x + hl.RDom([(0, reach)]).x])
        func.gpu_tile(x, block, hl.Var(), 8)
        staged.compute_at(func, block).bound_extent(x, 8).gpu_threads(x)
        compiled = func.compile_to_callable([reach], hl.Target("host-vulkan"))
        for value in 5, 1:
            try:
                compiled(value, np.zeros(16, np.int32))
            except hl.HalideError as error:
                print(value, error)
    """
    output = maar.python(script, options=["--check"]).stdout
    assert re.fullmatch(r'5 .*kernel "guarded" has an assertion.*\s*', output), output


def test_a_bad_kind_and_a_plugin_that_cannot_check_are_refused(maar, simulated):
    assert "bounds" in maar.cli("run", "--check=bunds", "--", "true", status=2).stderr
    result = maar.python(SCATTER, "host-cuda", options=["--check"], env=simulated, status=1)
    assert "--cuda-on vulkan" in result.stderr
