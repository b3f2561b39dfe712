"""The lives of buffers."""

import concurrent.futures

import halide as hl
import maar
import numpy as np
from support import CUDA, TARGET, call, counting, fetch, numbers, on_gpu, same, scale, scaled, x


def a_new_buffer_reads_as_zeros_though_its_memory_was_used():
    for _ in range(3):
        assert scale().of(numbers(16, 16)).all()
        fresh = hl.Buffer(np.ones((16, 16), np.int32))
        fresh.set_host_dirty(False)
        assert fresh.device_malloc(TARGET) == 0
        fresh.set_device_dirty()
        # Halide's own CUDA runtime clears nothing either.
        assert CUDA or not fetch(fresh).any()


def neither_an_uploaded_input_nor_an_intermediate_is_cleared():
    source, middle, func = hl.ImageParam(hl.Int(32), 1), hl.Func("middle"), hl.Func("func")
    middle[x] = source[x] + 1
    func[x] = middle[x] * middle[x + 1]
    on_gpu(middle.compute_root(), x)
    result, data = on_gpu(func, x).realize, numbers(65)
    source.set(hl.Buffer(data))
    target = hl.Buffer(np.zeros(64, np.int32))
    assert target.copy_to_device(TARGET) == 0
    with counting() as counted:
        result(target, TARGET)
        same(fetch(target), (data[:-1] + 1) * (data[1:] + 1))
    assert (counted["allocations"], counted["fills"]) == (2, 0)
    source.reset()


def an_input_may_be_overwritten_as_soon_as_the_call_returns():
    frame = np.zeros((64, 64), np.int32)
    kept, results = hl.Buffer(frame), []
    for i in range(12):
        frame[...] = i
        kept.set_host_dirty()
        results.append(scale()(kept if i % 3 else frame, hl.Buffer(hl.Int(32), [64, 64])))
        frame[...] = -1
    for i, result in enumerate(results):
        same(fetch(result), scaled(i))


def buffers_of_random_sizes_never_overwrite_each_other():
    random, live = np.random.default_rng(5), {}
    for step in range(150):
        slot = random.integers(10)
        if slot in live:
            same(fetch(live[slot][0]), scaled(live[slot][1]), step)
        data = random.integers(0, 1000, (1, int(2 ** random.uniform(0, 15))), np.int32)
        live[slot] = scale()(data, hl.Buffer(np.zeros_like(data))), data


def large_buffers_may_have_any_length():
    for extra in 1, 6, 11:
        data = numbers(8, 100_000 + extra)
        same(scale().of(data), scaled(data))


def a_loop_settles_into_the_memory_and_the_code_that_it_has():
    def loop():
        for i in range(150):
            same(scale().of(np.full((4, 64), i, np.int32)), scaled(i))

    loop()
    with counting() as counted:
        loop()
    assert counted["dispatches"] == 150
    assert counted["pooled_bytes"] == counted["compilations"] == counted["live_programs"] == 0


def trimming_returns_memory_and_keeps_live_buffers():
    data = numbers(7, 7)
    kept, large = scale()(data, hl.Buffer(np.zeros_like(data))), hl.Buffer(hl.UInt(8), [100 << 20])
    assert large.device_malloc(TARGET) == 0 and large.device_free() == 0
    with counting() as counted:
        maar.trim()
    assert counted["pooled_bytes"] <= -100 << 20
    same(fetch(kept), scaled(data))


def threads_share_a_pipeline_and_see_only_their_own_data():
    source, func = hl.ImageParam(hl.Int(32), 1), hl.Func("shared")
    func[x] = source[x] * 5 + 2
    compiled = on_gpu(func, x).compile_to_callable([source], TARGET)

    def work(number):
        for i in range(20):
            data = numbers(100 + 20 * number + i)
            same(call(compiled, data, shape=data.shape, dtype=np.int32), scaled(data))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
