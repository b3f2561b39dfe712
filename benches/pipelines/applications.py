"""Whole applications. Each takes grey images with values in [0, 1), and gives one of their size."""

from pathlib import Path

import halide as hl

from .common import Scheduled, downsample, image, kernel, upsampled, x, xi, xo, y, yi, yo, z

AUTOSCHEDULER_FILE = "libautoschedule_anderson2021.so"


def load_autoscheduler() -> None:
    # A pack carries a copy beside this file, for a Halide that was installed without it.
    packed = Path(__file__).with_name(AUTOSCHEDULER_FILE)
    hl.load_plugin(str(packed if packed.exists() else installed_autoscheduler()))


def installed_autoscheduler() -> Path:
    return next(Path(hl.install_dir()).glob(f"lib*/{AUTOSCHEDULER_FILE}"))


def local_laplacian(target: hl.Target) -> Scheduled:
    """The fast local Laplacian filter of Aubry et al."""
    depth, intensities, steps = 6, 8, 256
    source = image("source")
    grey = hl.Func("grey")
    grey[x, y] = hl.clamp(hl.BoundaryConditions.repeat_edge(source)[x, y], 0.0, 1.0)

    # Copy z of the picture has its contrast raised around intensity z.
    boost, distance = hl.Func("boost"), hl.f32(x) / steps
    boost[x] = distance * hl.exp(-distance * distance / 2) / (intensities - 1)
    copy, last_step = hl.Func("copy"), (intensities - 1) * steps
    step = hl.clamp(hl.i32(grey[x, y] * last_step), 0, last_step)
    copy[x, y, z] = grey[x, y] + boost[step - z * steps]

    guides, copies = [grey], [copy]
    for level in range(1, depth):
        guides.append(downsample(guides[-1], f"guide{level}"))
        copies.append(downsample(copies[-1], f"copies{level}"))

    def detail(level: int, intensity: hl.Expr) -> hl.Expr:
        value = copies[level][x, y, intensity]
        return value if level == depth - 1 else value - upsampled(copies[level + 1], intensity)

    # Each pixel of each level takes its detail from the two copies nearest its own intensity.
    results: list[hl.Func] = []
    for level in reversed(range(depth)):
        position = guides[level][x, y] * (intensities - 1)
        below = hl.clamp(hl.i32(position), 0, intensities - 2)
        mixed = hl.lerp(detail(level, below), detail(level, below + 1), position - hl.f32(below))
        result = hl.Func(f"filtered{level}")
        result[x, y] = mixed + upsampled(results[-1]) if results else mixed
        results.append(result)

    boost.compute_root()
    if target.has_gpu_feature():
        boost.gpu_tile(x, xo, xi, 64)
    for func in guides[1:] + copies[1:] + results:
        kernel(func, target)
    return Scheduled(hl.Pipeline(results[-1]), [source])


def bilateral_grid(target: hl.Target) -> Scheduled:
    """Edge-aware smoothing after Chen, Paris and Durand: splat into a grid, blur it, slice it."""
    cell, bins = 8, 8  # With a power of two, every device puts a pixel in the same bin.
    source = image("source")
    grey = hl.Func("grey")
    grey[x, y] = hl.clamp(hl.BoundaryConditions.repeat_edge(source)[x, y], 0.0, 1.0)

    # Channel 0 sums values, and channel 1 counts them.
    splat, channel, pixel = hl.Func("splat"), hl.Var("channel"), hl.RDom([(0, cell), (0, cell)])
    value = grey[x * cell + pixel.x - cell // 2, y * cell + pixel.y - cell // 2]
    nearest = hl.clamp(hl.i32(value * bins + 0.5), 0, bins)
    splat[x, y, z, channel] = 0.0
    splat[x, y, nearest, channel] += hl.select(channel == 0, value, 1.0)

    grids = [splat]
    for name, (dx, dy, dz) in {"z": (0, 0, 1), "x": (1, 0, 0), "y": (0, 1, 0)}.items():
        blurred = hl.Func(f"blur_{name}")
        blurred[x, y, z, channel] = sum(
            grids[-1][x + i * dx, y + i * dy, z + i * dz, channel] * weight
            for i, weight in zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True)
        )
        grids.append(blurred)

    position = grey[x, y] * bins
    below = hl.clamp(hl.i32(position), 0, bins - 1)

    def sliced(which: int) -> hl.Expr:
        def row(dy: int, dz: int) -> hl.Expr:
            ends = (grids[-1][x // cell + dx, y // cell + dy, below + dz, which] for dx in (0, 1))
            return hl.lerp(*ends, hl.f32(x % cell) / cell)

        planes = (hl.lerp(row(0, dz), row(1, dz), hl.f32(y % cell) / cell) for dz in (0, 1))
        return hl.lerp(*planes, position - hl.f32(below))

    result = hl.Func("slice")
    result[x, y] = sliced(0) / sliced(1)

    for grid in grids:
        grid.reorder(channel, z, x, y).bound(channel, 0, 2).unroll(channel)
    for func in [*grids, result]:
        kernel(func, target)
    update = splat.update().reorder(channel, pixel.x, pixel.y, x, y).unroll(channel)
    if target.has_gpu_feature():
        update.gpu_tile(x, y, xo, yo, xi, yi, 16, 8)
    return Scheduled(hl.Pipeline(result), [source])


def matrix_product(target: hl.Target) -> Scheduled:
    """A workgroup makes a 64 x 64 tile from panels in shared memory, a thread 4 x 4 of it.

    The matrices are square, and their side is a multiple of 64.
    """
    tile, threads, panel = 64, 16, 16
    left, right = image("left"), image("right")
    side = left.width() // tile * tile
    total, result, inner = hl.Func("total"), hl.Func("product"), hl.RDom([(0, side)])
    total[x, y] = 0.0
    total[x, y] += left[inner.x, y] * right[x, inner.x]
    result[x, y] = total[x, y]
    result.bound(x, 0, side).bound(y, 0, side)

    if not target.has_gpu_feature():
        result.parallel(y).vectorize(x, 8)
        total.compute_at(result, y).update().reorder(x, inner.x).vectorize(x, 8)
        return Scheduled(hl.Pipeline(result), [left, right])

    xt, yt, ko, ki = hl.Var("xt"), hl.Var("yt"), hl.RVar("ko"), hl.RVar("ki")

    def over_threads(stage: hl.Func | hl.Stage) -> hl.Func | hl.Stage:
        each = tile // threads
        return (
            stage.tile(x, y, xt, yt, xi, yi, each, each).unroll(xi).unroll(yi).gpu_threads(xt, yt)
        )

    over_threads(result.tile(x, y, xo, yo, x, y, tile, tile).gpu_blocks(xo, yo))
    over_threads(total.compute_at(result, xo).store_in(hl.MemoryType.Register))
    over_threads(total.update()).split(inner.x, ko, ki, panel).reorder(xi, yi, ki, xt, yt, ko)
    for matrix in (left, right):
        staged = matrix.in_(total).compute_at(total, ko).store_in(hl.MemoryType.GPUShared)
        staged.tile(hl._0, hl._1, xo, yo, xt, yt, threads, threads).reorder(xo, yo, xt, yt)
        staged.unroll(xo).unroll(yo).gpu_threads(xt, yt)
    return Scheduled(hl.Pipeline(result), [left, right])


def stencil_solver(target: hl.Target) -> Scheduled:
    """Two Jacobi steps for heat that spreads and leaks. The caller feeds the result back.

    For a GPU, the Anderson2021 autoscheduler chooses the schedule.
    """
    guess, heat = image("guess"), image("heat")
    leak, area = 1 / 64, [(0, guess.width()), (0, guess.height())]
    sources = hl.BoundaryConditions.repeat_edge(heat)
    steps: list[hl.Func] = []
    for index in range(2):
        edged = hl.BoundaryConditions.repeat_edge(steps[-1] if steps else guess, area)
        neighbours = edged[x - 1, y] + edged[x + 1, y] + edged[x, y - 1] + edged[x, y + 1]
        step = hl.Func(f"jacobi{index}")
        step[x, y] = (neighbours + leak * sources[x, y]) / (4 + leak)
        steps.append(step)

    pipeline = hl.Pipeline(steps[-1])
    if target.has_gpu_feature():
        for estimated in (guess, heat, steps[-1]):
            estimated.set_estimates([(0, 1024), (0, 1024)])
        load_autoscheduler()
        # 16 KiB of shared memory is what every Vulkan device has.
        options = {"parallelism": "128", "beam_size": "1", "shared_memory_limit_kb": "16"}
        pipeline.apply_autoscheduler(target, hl.AutoschedulerParams("Anderson2021", options))
    else:
        for step in steps:
            kernel(step, target)
    return Scheduled(pipeline, [guess, heat])
