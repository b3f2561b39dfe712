"""An ordinary Halide program, which knows nothing of Maar.

`python -m benches.demo.sharpen TARGET INPUT.npy OUTPUT.npz` saves the result and a frame's time.
"""

import sys

import halide as hl
import numpy as np

from ..pipelines.common import downsample, kernel, upsampled, x, xi, xo, y, yi, yo
from ..sampling import median_seconds

DEPTH = 7


def boosted(detail: hl.Expr) -> hl.Expr:
    """Faint detail grows threefold, and a strong edge hardly at all, which avoids halos."""
    return detail + 2 * detail / (1 + detail * detail / 16)


def compile_pipeline(target: hl.Target) -> hl.Callable:
    source = hl.ImageParam(hl.UInt(32), 2, "source")
    pixel = hl.BoundaryConditions.repeat_edge(source)[x, y]
    red, green, blue = (hl.f32((pixel >> shift) & 255) for shift in (0, 8, 16))
    grey = hl.Func("grey")
    grey[x, y] = (2 * red + 5 * green + blue) / 8

    gaussian = [grey]
    for level in range(1, DEPTH):
        gaussian.append(kernel(downsample(gaussian[-1], f"down{level}"), target))
    collapsed = gaussian[-1]
    for level in reversed(range(DEPTH - 1)):
        laplacian = gaussian[level][x, y] - upsampled(gaussian[level + 1])
        finer = hl.Func(f"up{level}")
        finer[x, y] = upsampled(collapsed) + boosted(laplacian)
        collapsed = kernel(finer, target) if level else finer

    change = collapsed[x, y] - grey[x, y]
    r, g, b = (hl.u32(hl.clamp(c + change + 0.5, 0.0, 255.0)) for c in (red, green, blue))
    result = hl.Func("sharpened")
    result[x, y] = r | g << 8 | b << 16 | pixel >> 24 << 24
    if target.has_gpu_feature():
        # The guard admits pictures that are smaller than a tile.
        result.gpu_tile(x, y, xo, yo, xi, yi, 16, 8, hl.TailStrategy.GuardWithIf)
    else:
        result.parallel(y)
    return result.compile_to_callable([source], target)


def main(target: str, input_path: str, output_path: str) -> None:
    sharpen = compile_pipeline(hl.Target(target))
    source = np.load(input_path)
    result = np.empty_like(source)
    sharpen(source, result)  # The driver compiles the kernels in the first call.
    seconds = median_seconds(lambda: sharpen(source, result), budget=0.3)
    np.savez(output_path, pixels=result, seconds=seconds)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except hl.HalideError as error:
        sys.exit(str(error).strip())
