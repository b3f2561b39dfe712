"""The table of `--profile`."""

import re

TWINS = """
import halide as hl
x = hl.Var("x")
for name, factor, threads in ("output", 2, 8), ("output", 3, 16), ("a_" + "very_" * 20 + "z", 4, 8):
    func = hl.Func(name)
    func[x] = x * factor
    func.gpu_tile(x, hl.Var(), hl.Var(), threads)
    for size in [64] * 4 + [64 * (factor - 1)]:
        func.realize([size], hl.Target("host-vulkan"))
"""


def rows(text):
    table = text[text.index("kernel  ") :].split("\n\n")[0].splitlines()
    return [re.split(r" {2,}", line) for line in table if not line.startswith("* ")]


def test_each_kernel_has_a_row_with_its_shape(maar):
    run = maar.python(TWINS, options=["--profile", "--record", "run.trace"]).stderr
    for text in run, maar.cli("replay", "run.trace", "--profile").stdout:
        heading, *kernels = rows(text)
        assert heading[5:] == ["median µs", "min µs", "grid", "workgroup", "shared B"]
        shapes = sorted((row[1], row[7].startswith("*"), *row[8:]) for row in kernels)
        assert shapes == [
            ("5", False, "8x1x1", "0"),
            ("5", True, "16x1x1", "0"),
            ("5", True, "8x1x1", "0"),
        ]
        assert max(len(row[0]) for row in kernels) == 44


def test_when_nothing_was_timed_it_says_why_that_may_be(maar):
    assert "HL_JIT_TARGET" in maar.run("true", options=["--profile"]).stderr
