"""Pipelines for which Halide emits invalid SPIR-V give the CPU's results, and valid Vulkan."""

import pytest

PIPELINES = """
import halide as hl
import numpy as np

TARGET = hl.Target("host-vulkan-vk_int8-vk_int16-vk_int64-vk_float16-vk_float64-vk_v13")
x, outer, inner, lane = (hl.Var(name) for name in ("x", "outer", "inner", "lane"))


def truths(a, b):
    p, q = a > 2, b > 2
    tests = [p == q, p != q, p ^ q, ~p & q, p | q, p < q, p <= q, hl.min(p, q), hl.max(p, q)]
    return sum(hl.select(test, 1 << bit, 0) for bit, test in enumerate(tests))


def check(dtype, lanes, formula, cpu):
    values = np.random.default_rng(1).uniform(1, 4, 272).astype(dtype)
    image = hl.Buffer(values)
    f = hl.Func("f")
    f[x] = formula(image[x], image[x + 16])
    f.bound(x, 0, 256)
    if lanes > 1:
        f.split(x, x, lane, lanes).vectorize(lane)
    result = f.gpu_tile(x, outer, inner, 8).realize([256], TARGET)
    result.copy_to_host()
    np.testing.assert_allclose(np.asarray(result), cpu(values[:256], values[16:]), rtol=1e-3)


def cpu_truths(a, b):
    p, q = a > 2, b > 2
    tests = [p == q, p != q, p ^ q, ~p & q, p | q, p < q, p <= q, p & q, p | q]
    return sum(test * (1 << bit) for bit, test in enumerate(tests))


check(np.float32, 1, truths, cpu_truths)
check(np.float32, 8, lambda a, b: hl.pow(a, b), np.power)
check(np.int32, 16, lambda a, b: hl.max(a * 3, b + 4), lambda a, b: np.maximum(a * 3, b + 4))
check(np.float64, 2, lambda a, b: hl.lerp(a, b, hl.f64(0.25)) + a, lambda a, b: 1.75 * a + b / 4)
"""


@pytest.mark.parametrize("version", [19, 21])
def test_bools_as_integers_wide_vectors_and_missing_conversions(maar, request, version):
    env = request.getfixturevalue("halide_19") if version == 19 else None
    assert maar.python(PIPELINES, env=env).stats["dispatches"] == 4


def test_the_setting_for_strict_floats_keeps_each_rounding(maar):
    script = PIPELINES.split("check(np.float32, 1,")[0]
    script += "lost = lambda a, b: a + b * 1e6 - b * 1e6\n"
    script += "check(np.float32, 1, lambda a, b: hl.strict_float(lost(a, b)), lost)"
    maar.python(script, env={"MAAR_STRICT_FLOAT": 1})
    assert "Mismatched" in maar.python(script, status=1).stderr
    assert "1 or 0" in maar.python(script, env={"MAAR_STRICT_FLOAT": "very"}, status=1).stderr
