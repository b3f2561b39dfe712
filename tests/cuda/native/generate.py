"""Compiles the tests' pipelines ahead of time, into the current folder.

Every kernel computes `out = in * 5 + 2` on 1,024 words, and its input's name sorts before its
output's. That is all that the simulated driver can run.
"""

import halide as hl

x, block, thread = hl.vars("x block thread")


def steps(source, names):
    for name in names:
        func = hl.Func(name)
        func[x] = source[x] * 5 + 2
        source = func.compute_root().bound(x, 0, 1024).gpu_tile(x, block, thread, 64)
    return source


def around_extern(source):
    middle, argument = hl.Func("e"), hl.ExternFuncArgument(steps(source, "bcd"))
    middle.define_extern(
        "on_the_side", [argument], hl.Int(32), 1, hl.NameMangling.C, hl.DeviceAPI.CUDA
    )
    return steps(middle.compute_root(), "fgh")


for name, make, features in [
    ("one_step", lambda source: steps(source, "b"), ""),
    ("four_steps", lambda source: steps(source, "bcde"), ""),
    ("around_extern", around_extern, ""),
    ("with_context", lambda source: steps(source, "bcde"), "-user_context"),
]:
    source = hl.ImageParam(hl.Int(32), 1, "a")
    source.dim(0).set_bounds(0, 1024)
    result = make(source)
    result.output_buffer().dim(0).set_bounds(0, 1024)
    outputs = {hl.OutputFileType.c_header: f"{name}.h", hl.OutputFileType.object: f"{name}.o"}
    result.compile_to(outputs, [source], name, hl.Target(f"host-cuda-no_runtime{features}"))
hl.compile_standalone_runtime("runtime.o", hl.Target("host"))
