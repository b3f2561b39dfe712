"""Pipelines that are small enough for the runtime's own cost to show."""

import halide as hl

from .common import Scheduled, image, kernel, x, xi, xo, y

# native/growth.cpp looks for this word in the compiled kernel, and replaces it.
STAMP = 0x5A17C0DE


def affine(target: hl.Target) -> Scheduled:
    source, factor = image("source"), hl.Param(hl.Float(32), "factor")
    result = hl.Func("affine")
    result[x, y] = source[x, y] * factor + 1.0
    return Scheduled(hl.Pipeline(kernel(result, target)), [source, factor])


def blur(target: hl.Target) -> Scheduled:
    source = image("source")
    edged = hl.BoundaryConditions.repeat_edge(source)
    across, result = hl.Func("across"), hl.Func("blur")
    across[x, y] = (edged[x - 1, y] + edged[x, y] + edged[x + 1, y]) / 3
    result[x, y] = (across[x, y - 1] + across[x, y] + across[x, y + 1]) / 3
    kernel(across, target)
    return Scheduled(hl.Pipeline(kernel(result, target)), [source])


def pyramid(target: hl.Target) -> Scheduled:
    """Seven kernels down and seven up."""
    source = image("source")
    levels = [hl.BoundaryConditions.repeat_edge(source)]
    for index in range(7):
        down = hl.Func(f"down{index}")
        down[x, y] = sum(levels[-1][2 * x + i, 2 * y + j] for j in (0, 1) for i in (0, 1)) / 4
        levels.append(kernel(down, target))
    coarse = levels.pop()
    for index, level in reversed(list(enumerate(levels))):
        up = hl.Func(f"up{index}")
        up[x, y] = 0.5 * (coarse[x // 2, y // 2] + level[x, y])
        coarse = kernel(up, target)
    return Scheduled(hl.Pipeline(coarse), [source])


def sweep(target: hl.Target) -> Scheduled:
    """One launch for each row, which reads the row before it."""
    source = image("source")
    result, row = hl.Func("sweep"), hl.RDom([(1, source.height() - 1)])
    result[x, y] = source[x, y]
    result[x, row.x] = result[x, row.x] + 0.5 * result[x, row.x - 1]
    kernel(result, target)
    if target.has_gpu_feature():
        result.update().gpu_tile(x, xo, xi, 64).reorder(xi, xo, row.x)
    else:
        result.update().unscheduled()
    return Scheduled(hl.Pipeline(result), [source])


def checksum(target: hl.Target) -> Scheduled:
    """Folds each column, so that an upload is checked without a slow download."""
    source = hl.ImageParam(hl.UInt(32), 2, "source")
    result, row = hl.Func("checksum"), hl.RDom([(0, source.height())])
    result[x] = hl.u32(0)
    result[x] = result[x] * 31 + source[x, row.x]
    for stage in (result, result.update()):
        stage.gpu_tile(x, xo, xi, 64)
    return Scheduled(hl.Pipeline(result), [source])


def stamp(target: hl.Target) -> Scheduled:
    """Writes a constant, from which the growth benchmark makes many distinct programs."""
    result = hl.Func("stamp")
    result[x, y] = STAMP
    return Scheduled(hl.Pipeline(kernel(result, target)), [])
