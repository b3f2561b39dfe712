"""Compares random pipelines, under random GPU schedules, with the CPU target.

    maar run --cuda-on vulkan -- python pipelines.py TARGET FIRST_SEED COUNT

They compute on integers that wrap, so that any difference is a fault.
"""

import collections
import multiprocessing
import random
import sys

import halide as hl
import maar
import numpy as np

TYPES = [hl.UInt(8), hl.Int(8), hl.UInt(16), hl.Int(16), hl.UInt(32), hl.UInt(64)]
WIDTH, HEIGHT = 72, 21
CPU, GUARD = hl.Target("host"), hl.TailStrategy.GuardWithIf
x, y, xo, yo, xi, yi, lane = hl.vars("x y xo yo xi yi lane")


def expression(rng, kind, sources, depth):
    if depth == 0:
        source = rng.choice(sources[-2:])
        column = rng.choice([x, x, x, x / 2, x * 2])
        return hl.cast(kind, source[column + rng.randint(-2, 2), y + rng.randint(-1, 1)])
    a, b = (expression(rng, kind, sources, rng.randrange(depth)) for _ in range(2))
    small = hl.cast(kind, rng.randint(2, 7))
    forms = [
        lambda: a + b,
        lambda: a - b * small,
        lambda: a * b + small,
        lambda: a ^ (b >> small),
        lambda: hl.min(a, b) + hl.cast(kind, x),
        lambda: a / small + b % small,
        lambda: hl.select((x + y) % 3 == 0, a, b),
        lambda: hl.select(hl.u8(a) < hl.u8(b), a, small),
    ]
    return rng.choice(forms)()


def algorithm(rng, image):
    """Gives the stages. Each reads one or two before it, and some add up a window in an update."""
    stages = [hl.BoundaryConditions.repeat_edge(image)]
    for number in range(rng.randint(1, 4)):
        kind, func = rng.choice(TYPES), hl.Func(f"stage{number}")
        last = hl.cast(kind, stages[-1][x, y])
        func[x, y] = expression(rng, kind, stages, rng.randint(1, 3)) + last
        if rng.random() < 0.3:
            window = hl.RDom([(0, rng.randint(2, 11))])
            func[x, y] = func[x, y] * 3 + hl.cast(kind, stages[-1][x + window.x, y])
        stages.append(func)
    return stages[1:]


def definitions(func):
    return [func, *(func.update(i) for i in range(func.num_update_definitions()))]


def schedule(rng, stages, has_lanes):
    """The last stage is a kernel. Each other is one too, or goes inside the stage after it."""
    kernel = None
    for func in reversed(stages):
        place = rng.choice(["root", "shared", "thread", "inline"]) if kernel else "root"
        # The stage after the next may read it too, unless that is in the same kernel.
        if place != "inline" and stages.index(func) + 2 < len(stages):
            place = place if kernel is stages[-1] else "root"
        if place == "root":
            width, height = rng.choice([(32, 1), (32, 2), (8, 8), (16, 3), (5, 2)])
            lanes = rng.choice([1, 1, 2, 4])
            func.compute_root()
            for stage in definitions(func):
                stage.split(x, x, lane, lanes, GUARD).tile(
                    x, y, xo, yo, xi, yi, width, height, GUARD
                )
                stage.gpu_blocks(xo, yo).gpu_threads(yi)
                (stage.gpu_lanes if has_lanes and width == 32 else stage.gpu_threads)(xi)
                rng.choice([stage.vectorize, stage.unroll] if lanes > 1 else [stage.unroll])(lane)
            # Nothing can go inside two kernels, and Halide keeps lanes apart from plain threads.
            kernel = None if func.has_update_definition() or (has_lanes and width == 32) else func
        elif place == "shared":
            func.compute_at(kernel, xo).store_in(hl.MemoryType.GPUShared)
            for stage in definitions(func):
                stage.tile(x, y, x, y, xi, yi, width, height, GUARD)
                stage.reorder(x, y, xi, yi).gpu_threads(xi, yi)
            kernel = None
        elif place != "inline":
            func.compute_at(kernel, xi)
            for stage in definitions(func)[1:]:
                stage.unscheduled()
            kernel = None
        else:
            kernel = None if func.has_update_definition() else kernel


def histogram(rng, source, target):
    counts, whole = hl.Func("counts"), hl.RDom([(0, WIDTH), (0, HEIGHT)])
    counts[x, y] = hl.u32(0)
    counts[hl.i32(hl.u8(source[whole.x, whole.y])) % WIDTH, whole.y % 2] += hl.u32(whole.x)
    width = rng.choice([8, 24])
    if target.has_gpu_feature():
        outer, inner = hl.RVar("outer"), hl.RVar("inner")
        counts.gpu_tile(x, y, xo, yo, xi, yi, 8, 1)
        counts.update().atomic().split(whole.x, outer, inner, width)
        counts.update().gpu_blocks(outer, whole.y).gpu_threads(inner)
    return counts


def pipeline(seed, target, is_cuda):
    rng = random.Random(seed)
    pixels = np.random.default_rng(seed).integers(0, 256, (HEIGHT, WIDTH), np.uint8)
    stages = algorithm(rng, hl.Buffer(pixels).copy())
    output = histogram(rng, stages[-1], target) if is_cuda and seed % 5 == 0 else stages[-1]
    if target.has_gpu_feature():
        schedule(rng, stages, is_cuda and rng.random() < 0.4)
    else:
        for func in stages:
            func.compute_root()
    return output


def judge(seed, target, compiled):
    is_cuda = target.has_feature(hl.TargetFeature.CUDA)
    on_gpu, on_cpu = pipeline(seed, target, is_cuda), pipeline(seed, CPU, is_cuda)
    on_gpu.compile_jit(target)
    compiled.set()
    got, want = on_gpu.realize([WIDTH, HEIGHT], target), on_cpu.realize([WIDTH, HEIGHT], CPU)
    np.testing.assert_array_equal(np.array(got), np.array(want))
    assert maar.stats()["dispatches"] > 0


def main(target, first, count):
    """Each seed gets a process, because Halide's compiler aborts on a few."""
    context, verdicts = multiprocessing.get_context("fork"), collections.Counter()
    for seed in range(int(first), int(first) + int(count)):
        compiled = context.Event()
        process = context.Process(target=judge, args=(seed, hl.Target(target), compiled))
        process.start()
        process.join()
        verdict = "wrong" if compiled.is_set() else "not compiled"
        verdicts["match" if process.exitcode == 0 else verdict] += 1
        if process.exitcode != 0:
            print(f"seed {seed}: {verdict}", flush=True)
    print(f"{count} pipelines:", ", ".join(f"{n} {word}" for word, n in verdicts.items()))
    return verdicts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
