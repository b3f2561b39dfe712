"""TVM's device API, on a machine with two devices."""

# ruff: noqa: E402

import threading
import time

import maar

maar.install()

import numpy as np
import tvm
from common import DEVICE, counting, elementwise, empty, floats, raises, run_cases, tensor
from numpy.testing import assert_array_equal
from tvm import rpc, tirx

OTHER = tvm.vulkan(1)
double = elementwise(lambda x: x * 2)


def case_attributes_describe_the_device():
    assert [tvm.vulkan(i).exist for i in range(3)] == [True, True, False]
    assert DEVICE.device_name and DEVICE.compute_version.startswith("1.")
    assert DEVICE.driver_version.count(".") == 2 and DEVICE.api_version >= 0
    assert DEVICE.max_threads_per_block >= 128 and DEVICE.warp_size == 1
    assert DEVICE.max_shared_memory_per_block >= 16384
    assert len(DEVICE.max_thread_dimensions) == 3
    assert 0 < DEVICE.available_global_memory <= DEVICE.total_global_memory
    assert DEVICE.max_clock_rate is None


def case_a_target_is_made_from_the_device():
    assert tvm.target.Target.from_device(DEVICE).attrs["supports_int64"]
    target = tvm.target.Target({"kind": "vulkan", "from_device": 0})
    assert target.attrs["device_name"] == DEVICE.device_name
    assert target.attrs["max_block_size_z"] == DEVICE.max_thread_dimensions[2]
    general = "device from_device host keys kind libs mattr model tag target_device_type"
    assert set(target.kind.options) - set(target.attrs) <= set(general.split())
    assert tvm.get_global_func("device_api.vulkan.get_target_property")(DEVICE, "other") is None


def case_a_missing_device_is_named():
    with raises("there is no Vulkan device 2; this machine has 2"):
        empty((1,), device=tvm.vulkan(2))


def case_an_impossible_allocation_loses_nothing():
    data = floats(10)
    kept = tensor(data)
    with raises(str(1 << 46)):
        empty((1 << 46,), "uint8")
    assert_array_equal(kept.numpy(), data)


def case_copies_honour_offsets():
    data = np.arange(101, dtype="uint8")
    whole, spare = tensor(data), tensor(data)

    def part(of, start):
        return of._create_view((7,), relative_byte_offset=start)

    part(whole, 3).copyfrom(np.full(7, 255, "uint8"))
    part(spare, 41).copyto(part(whole, 94))
    part(tensor(data, OTHER), 11).copyto(part(whole, 20))
    expected = data.copy()
    expected[3:10], expected[94:], expected[20:27] = 255, data[41:48], data[11:18]
    assert_array_equal(whole.numpy(), expected)
    assert_array_equal(part(whole, 5).numpy(), expected[5:12])
    assert_array_equal(part(whole, 9).copyto(tvm.cpu()).numpy(), expected[9:16])


def case_a_large_tensor_is_copied_between_devices():
    data = floats((17 << 18) + 1)
    assert_array_equal(tensor(data).copyto(OTHER).numpy(), data)


def case_each_thread_has_its_own_active_device():
    data, results = floats(64), {}

    def work(index):
        device = tvm.vulkan(index % 2)
        a, b = tensor(data, device), empty((64,), device=device)
        for _ in range(25):
            double(a, b)
            double(b, a)
        results[index] = a.numpy()

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    with counting() as grown:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert_array_equal([results[index] for index in range(4)], [data * 2.0**50] * 4)
    assert grown["dispatches"] == 200


def case_work_on_streams_is_in_order():
    data = floats(64)
    a, b, stream = tensor(data), empty((64,)), DEVICE.create_raw_stream()
    DEVICE.set_raw_stream(stream)
    double(a, b)
    DEVICE.sync(stream)
    DEVICE.free_raw_stream(stream)
    assert_array_equal(b.numpy(), data * 2)


def slow_launch():
    """Far longer than the calls around it take."""

    def churn(x):
        for _ in range(30):
            x = tirx.sin(x)
        return x

    function = elementwise(churn)
    a, b = tensor(floats(1 << 18)), empty((1 << 18,))
    function(a, b)
    DEVICE.sync()
    return function, a, b


def case_only_the_users_sync_waits():
    function, a, b = slow_launch()
    small, source = empty((4,)), tvm.runtime.tensor(floats(4))
    for upload in floats(4), source:
        function(a, b)
        with counting() as grown:
            small.copyfrom(upload)
        assert grown["waits"] == 0
        with counting() as grown:
            DEVICE.sync()
        assert grown["waits"] == 1


def case_the_timer_measures_the_devices_work():
    function, a, b = slow_launch()
    begin = time.monotonic()
    long = function.mod.time_evaluator("main", DEVICE, number=2)(a, b).mean
    # One more launch warms up, and all must fit in the time that passed.
    assert 0 < long * 2 < time.monotonic() - begin
    tiny = tensor(floats(1)), empty((1,))
    assert min(function.mod.time_evaluator("main", DEVICE, 2, repeat=3)(*tiny).results) < long


def case_a_swap_keeps_tensors_and_kernels():
    data = floats(1000)
    a, b = tensor(data), empty((1000,))
    double(a, b)
    maar.swap(maar.plugin_path("vulkan"))
    double(b, a)
    assert_array_equal(a.numpy(), data * 4)


def case_a_kernel_runs_behind_the_rpc_server():
    double.export_library("double.so")
    server = rpc.Server("127.0.0.1")
    try:
        remote = rpc.connect("127.0.0.1", server.port)
        remote.upload("double.so")
        module, device, data = remote.load_module("double.so"), remote.vulkan(0), floats(100)
        arguments = tensor(data, device), empty((100,), device=device)
        module["main"](*arguments)
        assert_array_equal(arguments[1].numpy(), data * 2)
        assert module.time_evaluator("main", device, number=2)(*arguments).mean > 0
        # Only Maar's shim defines it.
        remote.get_function("maar.compile_vulkan")
    finally:
        server.terminate()


def case_halide_shares_the_process():
    import halide as hl

    x, block, thread = hl.Var(), hl.Var(), hl.Var()
    ramp = hl.Func()
    ramp[x] = hl.f32(x)
    ramp.gpu_tile(x, block, thread, 16)
    with counting() as grown:
        made = ramp.realize([64], hl.Target("host-vulkan"))
        made.copy_to_host()
        result = empty((64,))
        double(tensor(np.array(made)), result)
    assert_array_equal(result.numpy(), np.arange(64) * 2)
    assert grown["dispatches"] == 2


if __name__ == "__main__":
    run_cases(globals())
