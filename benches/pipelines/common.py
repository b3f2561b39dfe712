"""Variables and schedules that the pipelines share."""

from dataclasses import dataclass

import halide as hl

GPU_FEATURES = {"vulkan": "vulkan-vk_v13", "cuda": "cuda-cuda_capability_75"}

x, y, z = hl.Var("x"), hl.Var("y"), hl.Var("z")
xo, yo, xi, yi = hl.Var("xo"), hl.Var("yo"), hl.Var("xi"), hl.Var("yi")


@dataclass(frozen=True)
class Scheduled:
    """A pipeline that is ready to compile."""

    pipeline: hl.Pipeline
    parameters: list[hl.ImageParam | hl.Param]


def image(name: str) -> hl.ImageParam:
    return hl.ImageParam(hl.Float(32), 2, name)


def kernel(func: hl.Func, target: hl.Target) -> hl.Func:
    """Makes `func` one kernel on a GPU, or one parallel loop on the CPU."""
    if target.has_gpu_feature():
        return func.compute_root().gpu_tile(x, y, xo, yo, xi, yi, 16, 8)
    return func.compute_root().parallel(y)


def downsample(fine: hl.Func, name: str) -> hl.Func:
    """Halves the first two dimensions with a 4 x 4 binomial filter."""
    rest = [z] * (fine.dimensions() - 2)
    taps = [(-1, 0.125), (0, 0.375), (1, 0.375), (2, 0.125)]
    coarse = hl.Func(name)
    coarse[[x, y, *rest]] = sum(
        fine[[2 * x + dx, 2 * y + dy, *rest]] * (wx * wy) for dy, wy in taps for dx, wx in taps
    )
    return coarse


def upsampled(coarse: hl.Func, *rest: hl.Expr) -> hl.Expr:
    """The bilinear value of `coarse` at (x, y) of the level above it."""
    left, top = (x - 1) // 2, (y - 1) // 2
    across, down = 0.75 - 0.5 * hl.f32(x % 2), 0.75 - 0.5 * hl.f32(y % 2)
    upper, lower = (
        hl.lerp(coarse[[left, row, *rest]], coarse[[left + 1, row, *rest]], across)
        for row in (top, top + 1)
    )
    return hl.lerp(upper, lower, down)
