"""Applications whose schedules only Halide's cuda target compiles, on grey images."""

import halide as hl

from .common import Scheduled, image, kernel, x, xi, xo, y, yi, yo


def level(value: hl.Expr) -> hl.Expr:
    """With a power of two, every device gives a pixel the same level."""
    return hl.clamp(hl.i32(value * 256), 0, 255)


def equalize(target: hl.Target) -> Scheduled:
    """Histogram equalization. Each band of 8 rows counts its levels with atomics."""
    source, band = image("source"), 8
    counts, pixel = hl.Func("counts"), hl.RDom([(0, source.width()), (0, band)])
    counts[x, y] = 0
    counts[level(source[pixel.x, y * band + pixel.y]), y] += 1
    totals, bands = hl.Func("totals"), hl.RDom([(0, source.height() // band)])
    totals[x] = hl.sum(counts[x, bands.x])
    ranks, other = hl.Func("ranks"), hl.RDom([(0, 256)])
    ranks[x] = hl.sum(hl.select(other.x <= x, totals[other.x], 0))
    result = hl.Func("equalized")
    result[x, y] = hl.f32(ranks[level(source[x, y])]) / hl.f32(ranks[255])

    for func in (counts, result):
        kernel(func, target)
    for func in (totals, ranks):
        func.compute_root()
        if target.has_gpu_feature():
            func.gpu_tile(x, xo, xi, 32)
    if target.has_gpu_feature():
        outer, inner = hl.RVar("outer"), hl.RVar("inner")
        update = counts.update().atomic().split(pixel.x, outer, inner, 128)
        update.reorder(pixel.y, inner, outer, y).gpu_threads(inner).gpu_blocks(outer, y)
    return Scheduled(hl.Pipeline(result), [source])


def row_smoothing(target: hl.Target) -> Scheduled:
    """Four box filters along rows. A warp keeps its pixels in registers, and shuffles them."""
    source, warp, passes = image("source"), 32, 4
    stages = [hl.Func("loaded")]
    stages[0][x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    for number in range(passes):
        before, stage = stages[-1], hl.Func(f"smoothed{number}")
        stage[x, y] = (before[x, y] + before[x + 1, y] + before[x + 2, y]) * hl.f32(1 / 3)
        stages.append(stage)
    result = stages.pop()

    if not target.has_gpu_feature():
        return Scheduled(hl.Pipeline(kernel(result, target)), [source])
    result.tile(x, y, xo, yo, xi, yi, warp - 2 * passes, 4)
    result.gpu_blocks(xo, yo).gpu_threads(yi).gpu_lanes(xi)
    for stage in stages:
        stage.compute_at(result, yi).store_in(hl.MemoryType.Register).gpu_lanes(x)
    return Scheduled(hl.Pipeline(result), [source])


def corners(target: hl.Target) -> Scheduled:
    """A corner measure in one kernel, with stages of 8, 16 and 32 bits in shared memory."""
    source = image("source")
    grey, across, down, mixed = map(hl.Func, ["grey", "across", "down", "mixed"])
    grey[x, y] = hl.u8(level(hl.BoundaryConditions.repeat_edge(source)[x, y]))
    across[x, y] = hl.i16(grey[x + 1, y]) - hl.i16(grey[x - 1, y])
    down[x, y] = hl.i16(grey[x, y + 1]) - hl.i16(grey[x, y - 1])
    mixed[x, y] = hl.i32(across[x, y]) * hl.i32(down[x, y])

    window = [(x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
    squares = [sum(hl.i32(each[at]) * hl.i32(each[at]) for at in window) for each in (across, down)]
    a, b, c = (hl.f32(each) / (1 << 19) for each in (*squares, sum(mixed[at] for at in window)))
    result = hl.Func("corners")
    result[x, y] = a * b - c * c

    if not target.has_gpu_feature():
        return Scheduled(hl.Pipeline(kernel(result, target)), [source])
    result.gpu_tile(x, y, xo, yo, xi, yi, 28, 12)
    for stage in (grey, across, down, mixed):
        stage.compute_at(result, xo).store_in(hl.MemoryType.GPUShared).gpu_threads(x, y)
    return Scheduled(hl.Pipeline(result), [source])
