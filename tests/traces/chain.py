"""A long chain of dependent launches, with one launch of the kernel "rare" in its middle."""

import sys

import halide as hl
import numpy as np

target = hl.Target("host-vulkan")
x, block, thread = hl.Var("x"), hl.Var("block"), hl.Var("thread")
source = hl.ImageParam(hl.Float(32), 1, "source")
common, rare = hl.Func("common"), hl.Func("rare")
common[x] = source[x] + 1
rare[x] = source[x] * 2
common.gpu_tile(x, block, thread, 16)
rare.gpu_tile(x, block, thread, 32)

launches = int(sys.argv[1])
start = np.arange(224, dtype=np.float32)
a, b = hl.Buffer(start.copy()), hl.Buffer(np.zeros_like(start))
for launch in range(launches):
    source.set(a)
    (rare if launch == launches // 2 else common).realize(b, target)
    a, b = b, a
a.copy_to_host()
right = np.array_equal(a, (start + launches // 2) * 2 + (launches - 1) // 2)
print("right" if right else "wrong")
