"""Pipelines on the memory and the streams of other libraries, through native/extension.cpp."""

import pytest

LOAD = """
import ctypes, sys
import maar
four_steps = ctypes.CDLL(sys.argv[1]).four_steps
four_steps.argtypes = [ctypes.c_uint64] * 4

def current_context():
    context = ctypes.c_uint64()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value

def expected(values):
    return values * 625 + 312

def check_counters(calls):
    stats = maar.stats()
    assert (stats["dispatches"], stats["copies"]) == (4 * calls, 0), stats
"""


@pytest.fixture(scope="module")
def extensions(build):
    inputs = ["extension.cpp", "-shared", "-fPIC", "with_context.o", "runtime.o"]
    return lambda *defines: build(f"extension{len(defines)}.so", *inputs, *defines)


def test_an_extensions_own_definitions_choose_the_stream(maar, extensions, driver):
    script = """
cuda, word = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64
context, stream, memory = word(), word(), word()
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
assert cuda.cuMemHostAlloc(ctypes.byref(memory), word(8192), 3) == 0
assert cuda.cuMemsetD32Async(memory, 3, word(1024), stream) == 0
assert four_steps(memory, memory.value + 4096, context, stream) == 0
assert cuda.cuStreamSynchronize(stream) == 0
assert ctypes.c_int.from_address(memory.value + 4096).value == expected(3)
check_counters(1)
"""
    maar.python(LOAD + script, extensions("-DOVERRIDES"), preload=False, env=driver)


@pytest.mark.gpu
def test_pytorch_and_cupy_share_memory_and_the_default_stream(maar, extensions):
    script = """
import cupy, torch
ballast = torch.rand(4096, 4096, device="cuda")
for i in range(10):
    ballast @ ballast
    source = torch.arange(1024, dtype=torch.int32, device="cuda") + i
    middle, target = cupy.empty(1024, cupy.int32), torch.empty_like(source)
    assert four_steps(source.data_ptr(), middle.data.ptr, 0, 0) == 0
    middle -= 1
    assert four_steps(middle.data.ptr, target.data_ptr(), 0, 0) == 0
    assert torch.equal(target, expected(expected(source) - 1))
check_counters(20)
"""
    maar.python(LOAD + script, extensions(), preload=False)


@pytest.mark.gpu
def test_pytorchs_streams_and_graphs_take_a_pipeline(maar, extensions):
    script = """
import torch
ballast = torch.rand(4096, 4096, device="cuda")
source = torch.arange(1024, dtype=torch.int32, device="cuda")
target = torch.empty_like(source)

def run():
    stream = torch.cuda.current_stream().cuda_stream
    assert four_steps(source.data_ptr(), target.data_ptr(), current_context(), stream) == 0

for i in range(6):
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        ballast @ ballast
        source += 1
        run()
        assert torch.equal(target, expected(source))

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    run()
for step in graph.replay, run, graph.replay:
    source += 1
    step()
    assert torch.equal(target, expected(source))
check_counters(8)
"""
    maar.python(LOAD + script, extensions("-DOVERRIDES"), preload=False)
