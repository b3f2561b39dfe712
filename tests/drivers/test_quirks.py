"""What other vendors' drivers do, through a loader that makes lavapipe do the same."""

import pytest

AMD, INTEL, ARM, NVIDIA = "0x1002", "0x8086", "0x13b5", "0x10de"
BEYOND_32_BITS = (
    " int8 int16 int64 float16 float64 storage8 storage16 int64_atomics shared_int64_atomics "
)
KERNEL = """#version 450
layout(local_size_x = 4) in;
layout(binding = 0) buffer Y { float y[]; };
void main() { y[gl_GlobalInvocationID.x] *= 2; }
"""
DOUBLE = """
import ctypes, os, time, maar, numpy as np
device = maar.Device()
double = device.program(open(os.environ["KERNEL"], "rb").read()).kernel()
y = device.array(np.ones(4), np.float32)
double(y, grid=1)
assert list(y.numpy()) == [2] * 4
"""


@pytest.fixture(scope="module")
def loader(module_maar, wrapped_loader):
    (module_maar.scratch / "double.comp").write_text(KERNEL)
    module_maar.command("glslangValidator", "-V", "double.comp", "-o", "double.spv")
    return wrapped_loader | {"KERNEL": module_maar.scratch / "double.spv", "MAAR_DISABLE": None}


@pytest.mark.parametrize("vendor", [AMD, INTEL, NVIDIA])
def test_only_nvidia_binds_by_address_and_has_exportable_slabs_on_request(maar, loader, vendor):
    script = """
loader = ctypes.CDLL(os.environ["MAAR_VULKAN_LOADER"])
print(ctypes.c_int.in_dll(loader, "kernels_with_addresses").value, device.properties["fast_paths"])
"""
    for disabled in None, "mapped_memory":
        env = loader | {"AS_VENDOR": vendor, "MAAR_DISABLE": disabled}
        output = maar.python(DOUBLE + script, env=env).stdout
        assert (output[0] == "1") == (vendor == NVIDIA)
        assert ("handover" in output) == (vendor == NVIDIA and disabled is not None)


@pytest.mark.parametrize("disabled", ["", "timeline"])
def test_a_reset_that_only_a_wait_reports_is_not_taken_for_success(maar, loader, disabled):
    script = """
os.environ["AS_RESET"] = "1"
double(y, grid=1)
# The work ends meanwhile, so a poll is enough to see that.
time.sleep(0.3)
try:
    print(y.numpy())
except maar.Error as error:
    print(error)
"""
    env = loader | {"AS_VENDOR": INTEL, "MAAR_DISABLE": disabled}
    assert "is lost" in maar.python(DOUBLE + script, env=env).stdout


def test_device_memory_is_made_and_freed_with_the_applications_callbacks(maar, loader):
    script = """
        import ctypes, gc, os, maar, numpy as np
        loader = ctypes.CDLL(os.environ["MAAR_VULKAN_LOADER"])
        callbacks = ctypes.addressof(ctypes.c_char.in_dll(loader, "own_callbacks"))
        device = maar.Device(settings={"vulkan_allocator": callbacks})
        assert device.array(np.ones(4), np.float32).numpy().sum() == 4
        del device
        gc.collect()
        for name in "allocations", "frees":
            print(*(ctypes.c_int * 2).in_dll(loader, name))
    """
    output = maar.python(script, env=loader | {"MAAR_DISABLE": "mapped_memory"}).stdout
    made_without, made_with, freed_without, freed_with = map(int, output.split())
    assert (made_without, freed_without) == (0, 0) and made_with == freed_with >= 2


def test_times_go_on_when_the_devices_clock_wraps(maar, loader):
    # It wraps every 2.1 s, and a difference of over half of that has no sign of its own.
    script = """
with device.timer() as timer:
    double(y, grid=1)
    device.sync()
    time.sleep(1.3)
    double(y, grid=1)
print(timer.seconds)
"""
    assert float(maar.python(DOUBLE + script, env=loader | {"AS_CLOCK_BITS": 31}).stdout) > 1.2


def test_tvm_runs_on_a_phone_that_has_no_timestamps_and_only_32_bit_types(maar, loader):
    script = """
        import maar, numpy as np
        maar.install()
        from common import DEVICE, apply, elementwise, empty, evaluate, own_target, raises, relax

        data = np.arange(101)
        for dtype in "float32", "int8", "uint16":
            triple = elementwise(lambda x: x + x + x, dtype)
            assert (apply(triple, data.astype(dtype)) == data.astype(dtype) * 3).all()
        with raises("main_kernel", "int64"):
            apply(elementwise(lambda x: x * 2, "int64"), data)
        x = data.astype("float32")
        mask = evaluate(lambda x: relax.op.greater(x, relax.const(7.0)), x, target=own_target())
        assert (mask == (x > 7)).all()
        tensors = empty((9,), "uint16"), empty((9,), "uint16")
        assert triple.mod.time_evaluator("main", DEVICE, number=2)(*tensors).mean > 0
    """
    env = loader | {"AS_VENDOR": ARM, "AS_LACKING": BEYOND_32_BITS, "AS_CLOCK_BITS": 0}
    env["PYTHONPATH"] = f"{maar.env['PYTHONPATH']}:{maar.repo}/tests/tvm/programs"
    assert maar.python(script, env=env).stats["dispatches"] > 4
