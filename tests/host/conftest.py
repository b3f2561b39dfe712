import re
import textwrap

import pytest

PIPELINE = """
import os, sys, threading, time
import halide as hl, numpy as np, maar

TARGET = hl.Target("host-vulkan-vk_v12")
x, outer, inner = hl.Var("x"), hl.Var("outer"), hl.Var("inner")
source, plus_one = hl.ImageParam(hl.Int(32), 1, "source"), hl.Func("plus_one")
plus_one[x] = source[x] + 1
plus_one.gpu_tile(x, outer, inner, 32)
step = plus_one.compile_to_callable([source], TARGET)

class Count:
    '''Numbers that live on the device, and grow by two in each round.'''

    def __init__(self):
        self.buffers = [hl.Buffer(np.arange(256, dtype=np.int32)), hl.Buffer(hl.Int(32), [256])]
        self.buffers[0].set_host_dirty()
        self.rounds = 0

    def advance(self):
        step(*self.buffers)
        step(*reversed(self.buffers))
        self.rounds += 1

    def check(self):
        self.buffers[0].copy_to_host()
        assert (np.asarray(self.buffers[0]) == np.arange(256) + 2 * self.rounds).all()
"""


@pytest.fixture
def pipeline():
    """Puts a Halide pipeline and the class Count before a script."""
    return lambda script: PIPELINE + textwrap.dedent(script)


@pytest.fixture
def wrapper(maar):
    """Builds a plugin that forwards to another, with the given build id and compiler flags."""

    def build(inner, name, *flags):
        library = maar.scratch / f"{name}.so"
        flags = [f'-DINNER="{maar.plugin(inner)}"', f'-DBUILD_ID="{name}"', *flags]
        source = maar.repo / "host/tests/plugins/wrapper.c"
        include = maar.repo / "plugin-abi/include"
        maar.command("cc", "-shared", "-fPIC", "-I", include, *flags, source, "-o", library)
        return library

    return build


@pytest.fixture
def example(maar):
    """The first block of a language in a page of the manual."""

    def find(page, language):
        text = (maar.repo / "docs" / page).read_text()
        return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]

    return find
