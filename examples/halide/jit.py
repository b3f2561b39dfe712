"""An ordinary Halide program that puts itself on Maar: python jit.py"""

import halide as hl
import maar
import numpy as np

maar.install()

x, y, xo, yo, xi, yi = hl.vars("x y xo yo xi yi")
gradient = hl.Func("gradient")
gradient[x, y] = x + y
gradient.gpu_tile(x, y, xo, yo, xi, yi, 8, 8)
result = np.asarray(gradient.realize([64, 64], hl.Target("host-vulkan")))
print(f"corner: {result[63, 63]}, dispatches: {maar.stats()['dispatches']}")
