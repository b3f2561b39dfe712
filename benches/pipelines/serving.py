"""Pipelines for the work of video filters and servers."""

import halide as hl

from .common import Scheduled, image, kernel, x, y

# native/serving.cpp counts on it.
ADDITIONS_PER_STEP = 16


def shift(target: hl.Target) -> Scheduled:
    source, amount = image("source"), hl.Param(hl.Float(32), "amount")
    result = hl.Func("shift")
    result[x, y] = source[x, y] + amount
    return Scheduled(hl.Pipeline(kernel(result, target)), [source, amount])


def grind(target: hl.Target) -> Scheduled:
    """One kernel whose time grows with `steps`. A gain of 1, which no compiler sees, is exact."""
    source, steps = image("source"), hl.Param(hl.Int(32), "steps")
    start, gain = hl.Param(hl.Float(32), "start"), hl.Param(hl.Float(32), "gain")
    total, result, step = hl.Func("total"), hl.Func("grind"), hl.RDom([(0, steps)])
    total[x, y] = source[x, y] + start
    value = total[x, y] + hl.f32(hl.min(step.x, 0))
    for _ in range(ADDITIONS_PER_STEP):
        value = value * gain + 1.0
    total[x, y] = value
    result[x, y] = total[x, y]
    return Scheduled(hl.Pipeline(kernel(result, target)), [source, start, gain, steps])


def stencils(target: hl.Target) -> Scheduled:
    """32 kernels, no two alike. Each stage is 4 pixels wider and higher than the next."""
    source = image("source")
    stage = hl.BoundaryConditions.repeat_edge(source)
    ring = [(dx, dy) for dx in (-2, 0, 2) for dy in (-2, 0, 2) if dx or dy]
    for index in range(32):
        before, stage, weight = stage, hl.Func(f"stencil{index}"), (index + 1) / 1024
        around = sum(before[x + dx, y + dy] for dx, dy in ring)
        stage[x, y] = before[x, y] * (1 - 8 * weight) + around * weight
        kernel(stage, target)
    return Scheduled(hl.Pipeline(stage), [source])
