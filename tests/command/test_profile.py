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
        assert "not timed" not in text


def test_when_nothing_was_timed_it_says_why_that_may_be(maar):
    assert "HL_JIT_TARGET" in maar.run("true", options=["--profile"]).stderr


def test_launches_that_the_process_did_not_live_to_finish_are_counted(maar):
    script = """
        import json, os, time
        import halide as hl
        x, steps = hl.Var("x"), hl.Param(hl.Int(32), "steps", 1)
        total, step = hl.Func("total"), hl.RDom([(0, steps)])
        total[x] = hl.u32(x)
        total[x] = total[x] * total[x] + hl.u32(step.x)
        slow = hl.Func("slow")
        slow[x] = total[x]
        slow.gpu_tile(x, hl.Var(), hl.Var(), 64)
        target = hl.Target("host-vulkan")
        result = hl.Buffer(hl.UInt(32), [1 << 21])
        slow.realize(result, target)
        # Lavapipe 22 waits for all work before it gives any times, so no other may be pending.
        result.device_sync()
        steps.set(60000)
        slow.realize(result, target)
        while json.load(open(os.environ["MAAR_PROFILE"]))["launches"] < 2:
            time.sleep(0.01)
        os._exit(0)
    """
    text = maar.python(script, options=["--profile"], env={"LP_NUM_THREADS": 1}).stderr
    assert [row[:2] for row in rows(text)[1:]] == [["slow", "1"]]
    assert "Launches that were not timed: 1 of 2." in text
