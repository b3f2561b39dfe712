"""Compiles a pipeline ahead of time, for Maar: writes brighten.h, brighten.o and runtime.o."""

import halide as hl

source, gain = hl.ImageParam(hl.Float(32), 1, "source"), hl.Param(hl.Float(32), "gain")
x, block, thread = hl.vars("x block thread")
brighten = hl.Func("brighten")
brighten[x] = source[x] * gain
brighten.gpu_tile(x, block, thread, 64, hl.TailStrategy.GuardWithIf)

outputs = {hl.OutputFileType.c_header: "brighten.h", hl.OutputFileType.object: "brighten.o"}
brighten.compile_to(outputs, [source, gain], "brighten", hl.Target("host-vulkan-vk_v10-no_runtime"))
# Without a GPU feature, since Maar is the GPU runtime.
hl.compile_standalone_runtime("runtime.o", hl.Target("host"))
