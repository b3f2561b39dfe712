"""Under `maar run`, TVM finds Maar by the package's entry point."""

import maar
import numpy as np
import tvm

result = tvm.te.compute((64,), lambda i: i * 3)
plan = tvm.s_tir.Schedule(tvm.te.create_prim_func([result]))
plan.bind(plan.get_loops("compute")[0], "threadIdx.x")
out = tvm.runtime.empty((64,), "int32", tvm.vulkan(0))
tvm.compile(plan.mod, target="vulkan")(out)
assert np.array_equal(out.numpy(), np.arange(64) * 3)
print(maar.stats()["dispatches"], maar.plugin_path("vulkan"))
