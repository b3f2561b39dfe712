"""Kernels' arguments, workgroups and shared memory, and launches beyond the device."""

import halide as hl
import numpy as np
from support import (
    CUDA,
    TARGET,
    TRANSLATED,
    block,
    c,
    call,
    counting,
    numbers,
    on_gpu,
    only_on_device,
    refused,
    same,
    scale,
    scaled,
    thread,
    x,
    y,
)


def scalars_of_every_type_arrive_intact():
    kinds = [hl.UInt(8), hl.Int(16), hl.Int(32), hl.Int(64), hl.Float(32), hl.Float(64)]
    scalars = [hl.Param(kind) for kind in kinds]
    flags = [hl.Param(hl.Bool()) for _ in range(3)]
    func = hl.Func("scalars")
    # Each is combined with x at its own width, or Halide would widen it on the host.
    values = [hl.f64(p + hl.cast(p.type(), x - i)) for i, p in enumerate(scalars)]
    func[x] = hl.mux(x, values + [hl.select(f & (x > 1), hl.f64(x), hl.f64(0)) for f in flags])
    compiled = on_gpu(func, x).compile_to_callable(scalars + flags, TARGET)
    for given in (
        (250, -30000, -7, 2**45 + 1, 0.25, -1e200, True, False, True),
        (1, 2, 2**31 - 1, -(2**52), -8.5, 0.1, False, True, False),
    ):
        want = [*given[:6], *(np.arange(6, 9) * given[6:])]
        same(call(compiled, *given, shape=9, dtype=np.float64), want)


def bitwise_operations_work_on_booleans():
    func, odd, small = hl.Func("logic"), x % 2 == 1, x < 2
    func[x, y] = hl.mux(y, [hl.i32(bit) for bit in (odd & small, odd | small, odd ^ small, ~odd)])
    got = np.array(on_gpu(func, x, y).realize([4, 4], TARGET))
    same(got, [[0, 1, 0, 0], [1, 1, 0, 1], [1, 0, 0, 1], [1, 0, 1, 0]])


def half_floats_work_as_buffers_and_as_scalars():
    source, func, gain = hl.ImageParam(hl.Float(16), 1), hl.Func("half"), hl.Param(hl.Float(32))
    func[x] = source[x] * hl.cast(hl.Float(16), gain)
    compiled = on_gpu(func, x).compile_to_callable([source, gain], TARGET)
    data = numbers(21, dtype=np.float16)
    same(call(compiled, data, 0.5, shape=21, dtype=np.float16), data / 2)


def two_dozen_inputs_keep_their_places_even_when_they_are_one_buffer():
    sources, func = [hl.ImageParam(hl.Int(32), 1) for _ in range(24)], hl.Func("blend")
    func[x] = sum(source[x] * weight for weight, source in enumerate(sources, 2))
    compiled, data = on_gpu(func, x).compile_to_callable(sources, TARGET), numbers(24, 33)
    same(call(compiled, *data, shape=33, dtype=np.int32), np.arange(2, 26) @ data)
    same(call(compiled, *[hl.Buffer(data[3])] * 24, shape=33, dtype=np.int32), data[3] * 324)


def dynamic_shared_arrays_grow_and_shrink_and_compile_once_for_each_size():
    source, reach = hl.ImageParam(hl.Int(32), 1), hl.Param(hl.Int(32))
    wide, narrow, func = hl.Func("wide"), hl.Func("narrow"), hl.Func("ends")
    wide[x], narrow[x] = source[x] * 1000, hl.u8(source[x])
    func[x] = wide[x] + wide[x + reach] + narrow[x] - narrow[x + reach]
    func.gpu_tile(x, block, thread, 16)
    for stage in wide, narrow:
        stage.compute_at(func, block).store_in(hl.MemoryType.GPUShared)
        stage.split(x, x, thread, 16, hl.TailStrategy.GuardWithIf).gpu_threads(thread)
    compiled, data = func.compile_to_callable([source, reach], TARGET), numbers(1200)
    with counting() as counted:
        for n in 1, 1000, 30, 1000, 1:
            want = data[:64] * 1001 + data[n : n + 64] * 999
            same(call(compiled, data, n, shape=64, dtype=np.int32), want)
    assert counted["compilations"] == (1 if CUDA and not TRANSLATED else 3)


def threads_whose_loops_differ_in_length_meet_at_the_barrier():
    source, total, func = hl.ImageParam(hl.Int(32), 1), hl.Func("total"), hl.Func("mirrored")
    k = hl.RDom([(0, 64)])
    k.where(k.x <= x)
    total[x] = 0
    total[x] += source[k.x]
    func[x] = total[63 - x]
    func.bound(x, 0, 64).gpu_tile(x, block, thread, 64)
    total.compute_at(func, block).gpu_threads(x).update().gpu_threads(x)
    compiled, data = func.compile_to_callable([source], TARGET), numbers(64)
    same(call(compiled, data, shape=64, dtype=np.int32), data.cumsum(dtype=np.int32)[::-1])


def a_tile_of_sums_may_be_kept_in_registers():
    source, total, func = hl.ImageParam(hl.Int(32), 2), hl.Func("total"), hl.Func("tiled")
    k, (xt, yt, xi, yi) = hl.RDom([(0, 5)]), hl.vars("xt yt xi yi")
    total[x, y] = 0
    total[x, y] += source[x + k.x, y]
    func[x, y] = total[x, y]
    func.bound(x, 0, 128).bound(y, 0, 64).tile(x, y, block, c, x, y, 64, 64).gpu_blocks(block, c)
    total.compute_at(func, block).store_in(hl.MemoryType.Register)
    for stage in func, total, total.update():
        stage.tile(x, y, xt, yt, xi, yi, 4, 4).unroll(xi).unroll(yi).gpu_threads(xt, yt)
    compiled, data = func.compile_to_callable([source], TARGET), numbers(64, 132)
    want = sum(data[:, i : i + 128] for i in range(5))
    same(call(compiled, data, shape=(64, 128), dtype=np.int32), want)


def a_workgroup_may_be_sized_at_run_time_along_any_axis():
    size = hl.Param(hl.Int(32))
    for sizes in (size, 4), (4, size):
        func = hl.Func("grid")
        func[x, y] = x + 100 * y
        func.gpu_tile(x, y, block, hl.Var(), thread, hl.Var(), *sizes, hl.TailStrategy.GuardWithIf)
        compiled = func.compile_to_callable([size], TARGET)
        for n in 3, 8:
            got = call(compiled, n, shape=(17, 19), dtype=np.int32)
            same(got, np.arange(19) + 100 * np.arange(17)[:, None])


def vector_loads_work_on_a_slice_that_is_not_aligned_to_the_vector():
    source, func = hl.ImageParam(hl.Float(32), 1), hl.Func("vectors")
    func[x] = source[x] + 1
    source.dim(0).set_min(0)
    on_gpu(func.bound(x, 0, 64).vectorize(x, 4), x)
    data = numbers(3, 65, dtype=np.float32)
    whole = only_on_device(data)
    for row in range(3):
        source.set(whole.sliced(1, row))
        same(np.array(func.realize([64], TARGET)), data[row, :64] + 1)
    source.reset()


def too_large_a_workgroup_or_shared_array_is_refused_before_it_runs():
    for threads, reach, word in (2048, 1, "2048"), (8, 1 << 18, "shared memory"):
        staged, func = hl.Func("staged"), hl.Func("greedy")
        staged[x] = x * 3
        func[x] = staged[x] + staged[x + reach]
        func.gpu_tile(x, block, thread, threads)
        staged.compute_at(func, block).store_in(hl.MemoryType.GPUShared)
        with counting() as counted, refused("_greedy" if CUDA else '"greedy', word):
            func.realize([threads], TARGET)
        assert counted["dispatches"] == 0
    same(scale().of(numbers(3, 3)), scaled(numbers(3, 3)))


def a_huge_grid_is_right_or_is_refused_with_the_limit():
    for shape in (1, 8 * 66000), (8 * 66000, 1), (9, 9):
        data = numbers(*shape)
        try:
            same(scale().of(data), scaled(data))
        except hl.HalideError as error:
            assert not TRANSLATED and shape != (9, 9) and "65535" in str(error), error


def a_buffer_beyond_the_binding_range_is_right_or_is_refused_with_its_size():
    data = np.zeros((34, 1 << 20), np.int32)[:, :: 1 << 17]
    data[...] = numbers(34, 8)
    try:
        same(scale().of(data), scaled(data))
    except hl.HalideError as error:
        assert str((34 << 22) - (1 << 19) + 4) in str(error), error
    same(scale().of(data[:2]), scaled(data[:2]))


def an_impossible_allocation_names_its_size_and_harms_nothing():
    reach, huge, func = hl.Param(hl.Int(32)), hl.Func("huge"), hl.Func("corners")
    huge[x, y] = x - y
    func[x] = huge[x, 0] - huge[x + reach, reach]
    on_gpu(huge.compute_root(), x, y)
    target = TARGET.with_feature(hl.TargetFeature.LargeBuffers)
    compiled, kept = on_gpu(func, x).compile_to_callable([reach], target), numbers(5, 5)
    earlier = only_on_device(kept)
    with refused("memory", str(((1 << 22) + 8) * ((1 << 22) + 1) * 4)):
        call(compiled, 1 << 22, shape=8, dtype=np.int32)
    same(call(compiled, 3, shape=8, dtype=np.int32), 0)
    same(scale().of(earlier), scaled(kept))
