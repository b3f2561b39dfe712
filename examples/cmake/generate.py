"""Writes the pipeline, and a Halide runtime that leaves the GPU to Maar."""

import halide as hl

x, square = hl.Var("x"), hl.Func("square")
square[x] = x * x
square.gpu_tile(x, hl.Var("block"), hl.Var("thread"), 64, hl.TailStrategy.GuardWithIf)

files = {hl.OutputFileType.object: "square.o", hl.OutputFileType.c_header: "square.h"}
square.compile_to(files, [], "square", hl.Target("host-vulkan-no_runtime"))
hl.compile_standalone_runtime("runtime.o", hl.Target("host"))
