"""Compiles the tests' pipelines ahead of time, into the current folder."""

import halide as hl

x, y, strip = hl.vars("x y strip")


def on_gpu(func):
    outer, inner = hl.vars("xo yo"), hl.vars("xi yi")
    return func.gpu_tile(x, y, *outer, *inner, 8, 8, hl.TailStrategy.GuardWithIf)


def scale(source):
    func = hl.Func("scale")
    func[x, y] = source[x, y] * 5 + 2
    return on_gpu(func)


def chain(source):
    """source * 5 + 2 too, through an intermediate on the device."""
    times, plus = hl.Func("times"), hl.Func("plus")
    times[x, y] = source[x, y] * 5
    plus[x, y] = times[x, y] + 2
    on_gpu(times.compute_root())
    return on_gpu(plus)


def strips(source):
    """The same, with the GPU stage's buffer allocated by Halide's worker threads."""
    times, plus = hl.Func("times"), hl.Func("plus")
    times[x, y] = source[x, y] * 5
    plus[x, y] = times[x, y] + 2
    plus.split(y, strip, y, 2, hl.TailStrategy.GuardWithIf).parallel(strip)
    on_gpu(times.compute_at(plus, strip))
    return plus


for name, make, features in [
    ("scale", scale, ""),
    ("chain", chain, ""),
    ("strips", strips, "-user_context"),
    ("profiled", chain, "-profile"),
    ("debugged", scale, "-debug"),
]:
    source = hl.ImageParam(hl.Int(32), 2, "source")
    outputs = {hl.OutputFileType.c_header: f"{name}.h", hl.OutputFileType.object: f"{name}.o"}
    target = hl.Target(f"host-vulkan-vk_v10-no_runtime{features}")
    make(source).compile_to(outputs, [source], name, target)
hl.compile_standalone_runtime("runtime.o", hl.Target("host"))
