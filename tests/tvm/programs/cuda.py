"""TVM's `cuda` device, with MAAR_TVM_CUDA=1.

The simulated driver takes every kernel for 5 x + 2 over 1,024 words, and needs no real compiler.
"""

import ctypes
import os

import numpy as np
import tvm
import tvm_ffi
from common import counting, empty, raises, run_cases, schedule, tensor
from numpy.testing import assert_array_equal
from tvm import te
from tvm.support import nvcc

DEVICE, NAME = tvm.cuda(0), "_kernel_affine"
PTX = f""".version 7.0
.target sm_50
.address_size 64
.visible .entry {NAME}_kernel(.param .u64 a, .param .u64 b, .param .u32 n) {{ ret; }}
"""
if "SIMULATED" in os.environ:
    nvcc.compile_cuda = lambda source, target_format, **_: {"ptx": PTX.encode()}[target_format]

a = te.placeholder((te.var("n", "int32"),), "int32", name="a")
function = schedule([a, te.compute(a.shape, lambda i: a[i] * 5 + 2, name="b")])["main"]
library = tvm.compile(function.with_attr("global_symbol", NAME), {"kind": "cuda", "arch": "sm_75"})
affine, data = library[NAME], np.arange(1024, dtype="int32")


def case_attributes_describe_the_device():
    assert DEVICE.exist and not tvm.cuda(99).exist
    assert (DEVICE.warp_size, DEVICE.max_threads_per_block) == (32, 1024)
    major, minor = DEVICE.compute_version.split(".")
    assert tvm.target.Target.from_device(DEVICE).attrs["arch"].startswith(f"sm_{major}{minor}")
    assert DEVICE.multi_processor_count > 0


def case_launches_share_submits_and_keep_their_order():
    pair, expected = [tensor(data, DEVICE), tensor(data, DEVICE)], data
    with counting() as grown:
        for step in range(200):
            affine(pair[step % 2], pair[1 - step % 2])
            expected = expected * 5 + 2
        assert_array_equal(pair[0].numpy(), expected)
    assert grown["dispatches"] == 200 and grown["submits"] < 100


def case_copies_reach_into_a_tensor():
    whole = tensor(np.concatenate([data, -data]), DEVICE)
    second = whole._create_view((1024,), "int32", 4096)
    assert_array_equal(second.copyto(DEVICE).numpy(), -data)
    second.copyfrom(data * 3)
    assert_array_equal(whole.numpy(), np.concatenate([data, data * 3]))
    assert empty((0,), device=DEVICE).numpy().size == 0


def case_pinned_tensors_serve_as_host_memory():
    """The paged KV cache keeps its tables in them."""
    pinned = tvm.device(3, 0)
    back = tensor(data, pinned).copyto(DEVICE).copyto(pinned)
    assert back.device == pinned
    assert_array_equal(back.copyto(pinned).numpy(), data)
    assert_array_equal(back.copyto(tvm.cpu()).numpy(), data)


def case_an_exported_library_loads_and_one_of_machine_code_is_refused():
    library.export_library("affine.so")
    result = empty((1024,), "int32", DEVICE)
    tvm_ffi.load_module("./affine.so")[NAME](tensor(data, DEVICE), result)
    assert_array_equal(result.numpy(), data * 5 + 2)
    assert ".entry" in library.mod.imports[0].inspect_source("ptx")
    assert "__global__" in library.mod.imports[0].inspect_source()
    with raises("holds cubin, and Maar runs PTX"):
        tvm.get_global_func("ffi.Module.create.cuda")(b"\x7fELF", "cubin", {}, {})


def case_another_stream_is_refused():
    source = tensor(data, DEVICE)
    with tvm_ffi.use_raw_stream(DEVICE, 0x1000), raises("not the default one"):
        affine(source, source)
    assert_array_equal(source.numpy(), data)


def case_with_other_code_on_cuda_each_launch_goes_at_once():
    """It is last, because that never goes back."""
    driver, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(8192)) == 0
    middle = ctypes.c_void_p(address.value + 4096)
    source, result = tensor(data, DEVICE), empty((1024,), "int32", DEVICE)
    own, kernel = ctypes.c_void_p(source.data_ptr()), library.mod.imports[0][f"{NAME}_kernel"]
    with counting() as grown:
        kernel(own, middle, 1024, 32, 32)
        kernel(middle, ctypes.c_void_p(result.data_ptr()), 1024, 32, 32)
    assert (grown["submits"], grown["live_buffers"]) == (2, 0)
    assert_array_equal(result.numpy(), (data * 5 + 2) * 5 + 2)
    with raises("0x40 is in no CUDA allocation"):
        kernel(own, ctypes.c_void_p(64), 1024, 32, 32)


if __name__ == "__main__":
    run_cases(globals())
