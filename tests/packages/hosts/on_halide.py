import halide as hl
import maar
import numpy as np

maar.install()
f, x = hl.Func(), hl.Var()
f[x] = x * 3
out = f.gpu_tile(x, hl.Var(), hl.Var(), 8).realize([64], hl.Target("host-vulkan"))
out.copy_to_host()
assert np.array_equal(out, np.arange(64) * 3)
print(maar.stats()["dispatches"], maar.plugin_path("vulkan"))
