"""What the scenarios share."""

import contextlib
import os

import halide as hl
import maar
import numpy as np

TARGET = hl.Target(
    os.environ.get(
        "SCENARIO_TARGET", "host-vulkan-vk_int8-vk_int16-vk_int64-vk_float16-vk_float64-vk_v13"
    )
)
# Halide 19 takes AMD's Zen 5 for this CPU, and then emits float16 instructions that it lacks.
TARGET = TARGET.without_feature(hl.TargetFeature.AVX512_SapphireRapids)
CUDA = TARGET.has_feature(hl.TargetFeature.CUDA)
TRANSLATED = CUDA and os.environ.get("MAAR_CUDA_ON") == "vulkan"
x, y, c, block, thread = hl.vars("x y c block thread")
same = np.testing.assert_array_equal


def on_gpu(stage, *dimensions, size=8):
    outer = [hl.Var(f"outer{i}") for i in range(len(dimensions))]
    inner = [hl.Var(f"inner{i}") for i in range(len(dimensions))]
    sizes = [size] * len(dimensions)
    return stage.gpu_tile(*dimensions, *outer, *inner, *sizes, hl.TailStrategy.GuardWithIf)


class Scale:
    """out = in * 5 + 2, with any strides. Unlike a Callable, it leaves its result on the device."""

    compiled = {}  # noqa: RUF012

    def __init__(self, kind, dimensions):
        self.source, self.func = hl.ImageParam(kind, dimensions, "source"), hl.Func("scale")
        at = [hl.Var(f"v{i}") for i in range(dimensions)]
        self.func[at] = self.source[at] * 5 + 2
        self.source.dim(0).set_stride(hl.Expr())
        self.func.output_buffer().dim(0).set_stride(hl.Expr())
        on_gpu(self.func, *at[:2])

    def __call__(self, source, target):
        self.source.set(as_buffer(source))
        try:
            self.func.realize(target, TARGET)
        finally:
            self.source.reset()
        return target

    def of(self, source):
        """The result for an array or a buffer, as an array."""
        source = as_buffer(source)
        shape = [source.dim(i) for i in range(source.dimensions())]
        target = hl.Buffer(source.type(), [d.extent() for d in shape])
        target.set_min([d.min() for d in shape])
        return fetch(self(source, target))


def scale(kind=None, dimensions=2):
    kind = kind or hl.Int(32)
    key = str(kind), dimensions
    if key not in Scale.compiled:
        Scale.compiled[key] = Scale(kind, dimensions)
    return Scale.compiled[key]


def scaled(array):
    return array * 5 + 2


def as_buffer(value):
    return value if isinstance(value, hl.Buffer) else hl.Buffer(value)


def fetch(buffer):
    assert buffer.copy_to_host() == 0
    return np.array(buffer)


def call(compiled, *arguments, shape, dtype):
    result = np.zeros(shape, dtype)
    compiled(*arguments, result)
    return result


def only_on_device(array):
    """A buffer whose host side is garbage, so that only its device side gives right results."""
    host = array.copy()
    buffer = hl.Buffer(host)
    assert buffer.copy_to_device(TARGET) == 0
    host[...] = 99
    buffer.set_device_dirty()
    return buffer


def cropped(buffer, *window):
    """`Buffer.cropped`, which Halide 19 lacks in Python."""
    alias = buffer.transposed(0, 0)
    alias.crop(*window)
    return alias


def numbers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(0, 200, shape).astype(dtype)


@contextlib.contextmanager
def counting():
    """Gives a dict that holds, once the block ends, how much each counter grew in it."""
    before, growth = maar.stats(), {}
    yield growth
    for name, value in maar.stats().items():
        if isinstance(value, int):
            growth[name] = value - before.get(name, 0)


@contextlib.contextmanager
def refused(*words):
    """The block must raise a HalideError that holds each of the words."""
    try:
        yield
    except hl.HalideError as error:
        assert all(word in str(error) for word in ["Maar", *words]), error
    else:
        raise AssertionError(f"no error with {words}")
