"""Whole pipelines, checked against NumPy."""

import halide as hl
import numpy as np
from support import CUDA, TARGET, call, counting, numbers, on_gpu, only_on_device, same, x, y


def a_separable_blur_is_exact_at_changing_sizes():
    source, rows, blur = hl.ImageParam(hl.UInt(8), 2), hl.Func("rows"), hl.Func("blur")
    edge = hl.BoundaryConditions.repeat_edge(source)
    rows[x, y] = hl.u16(edge[x - 1, y]) + 2 * hl.u16(edge[x, y]) + edge[x + 1, y]
    blur[x, y] = hl.u8((rows[x, y - 1] + 2 * rows[x, y] + rows[x, y + 1]) >> 4)
    on_gpu(rows.compute_root(), x, y)
    compiled = on_gpu(blur, x, y).compile_to_callable([source], TARGET)
    with counting() as counted:
        for shape in (120, 160), (37, 5), (301, 213):
            image = numbers(*shape, dtype=np.uint8)
            wide = np.pad(image, 1, "edge").astype(np.uint16)
            wide = wide[:, :-2] + 2 * wide[:, 1:-1] + wide[:, 2:]
            want = (wide[:-2] + 2 * wide[1:-1] + wide[2:]) >> 4
            same(call(compiled, image, shape=shape, dtype=np.uint8), want)
    assert (counted["dispatches"], counted["compilations"]) == (6, 2)


def a_pyramid_matches_at_an_odd_size():
    def stage(value):
        func = hl.Func()
        func[x, y] = value
        return on_gpu(func.compute_root(), x, y)

    def sharpen(level, depth):
        if depth == 0:
            return level
        half = stage(level[2 * x, 2 * y] + level[2 * x + 1, 2 * y + 1])
        return stage(3 * level[x, y] - sharpen(half, depth - 1)[x // 2, y // 2])

    def model(level, depth):
        if depth == 0:
            return level
        half = model(level[::2, ::2] + level[1::2, 1::2], depth - 1)
        return 3 * level - half.repeat(2, 0).repeat(2, 1)

    source, image = hl.ImageParam(hl.Int(32), 2), numbers(45, 67)
    result = sharpen(hl.BoundaryConditions.repeat_edge(source), 3)
    got = call(result.compile_to_callable([source], TARGET), image, shape=(45, 67), dtype=np.int32)
    same(got, model(np.pad(image, [(0, 3), (0, 5)], "edge"), 3)[:45, :67])


def matrix_products_match_at_awkward_shapes():
    left, right = hl.ImageParam(hl.Float(32), 2), hl.ImageParam(hl.Float(32), 2)
    product, k = hl.Func("product"), hl.RDom([(0, left.width())])
    product[x, y] = 0.0
    product[x, y] += left[k.x, y] * right[x, k.x]
    on_gpu(product.update(), x, y)
    compiled = on_gpu(product, x, y).compile_to_callable([left, right], TARGET)
    for rows, inner, columns in (32, 32, 32), (1, 90, 1), (19, 3, 41):
        a, b = numbers(rows, inner, dtype=np.float32), numbers(inner, columns, dtype=np.float32)
        same(call(compiled, a, b, shape=(rows, columns), dtype=np.float32), a @ b)


def a_long_recurrence_sees_each_step_in_few_submits():
    steps, source = 600, hl.ImageParam(hl.UInt(32), 1)
    state, last, r = hl.Func("state"), hl.Func("last"), hl.RDom([(0, 64), (1, steps)])
    state[x, y] = source[x]
    state[r.x, r.y] = state[r.x, r.y - 1] * 7 + state[(r.x + 5) % 64, r.y - 1]
    last[x] = state[x, steps]
    on_gpu(state.compute_root(), x, y)
    state.update().allow_race_conditions().gpu_tile(r.x, hl.RVar("outer"), hl.RVar("inner"), 16)
    compiled = on_gpu(last, x).compile_to_callable([source], TARGET)
    want = start = numbers(64, dtype=np.uint32)
    for _ in range(steps):
        want = want * 7 + np.roll(want, -5)
    with counting() as counted:
        same(call(compiled, start, shape=64, dtype=np.uint32), want)
    assert counted["dispatches"] == steps + 2
    # CUDA holds nothing back in a pipeline's first call.
    assert CUDA or counted["submits"] < steps / 2


def gpu_stages_run_inside_a_parallel_cpu_loop():
    source, strip = hl.ImageParam(hl.Int(32), 2), hl.Var("strip")
    first, second, third = hl.Func("first"), hl.Func("second"), hl.Func("third")
    first[x, y] = source[x, y] - 3
    second[x, y] = first[x, y] * first[x + 1, y + 1]
    third[x, y] = second[x, y] + second[x, y + 1]
    third.split(y, strip, y, 8, hl.TailStrategy.GuardWithIf).parallel(strip)
    first.compute_at(third, strip)
    on_gpu(second.compute_at(third, strip), x, y)
    image = numbers(62, 31)
    middle = (image[:-1, :-1] - 3) * (image[1:, 1:] - 3)
    got = call(third.compile_to_callable([source], TARGET), image, shape=(60, 30), dtype=np.int32)
    same(got, middle[:-1] + middle[1:])


def scheduled_copies_move_a_window_in_and_rows_out():
    source = hl.ImageParam(hl.Int(32), 2)
    window, work, row, result = (hl.Func(name) for name in ("window", "work", "row", "result"))
    window[x, y] = source[x, y]
    work[x, y] = -window[x + 7, y + 2]
    row[x, y] = work[x, y]
    result[x, y] = row[x, y] + 1
    window.compute_root().copy_to_device()
    on_gpu(work.compute_root(), x, y)
    row.compute_at(result, y).copy_to_host()
    image = numbers(30, 40)
    for buffer in hl.Buffer(image), only_on_device(image):
        source.set(buffer)
        same(np.array(result.realize([20, 9], TARGET)), 1 - image[2:11, 7:27])
    source.reset()


def new_pipelines_at_old_addresses_get_their_own_kernels():
    target = TARGET.with_feature(hl.TargetFeature.NoAsserts)
    target = target.with_feature(hl.TargetFeature.NoBoundsQuery)
    for factor in range(2, 12):
        func = hl.Func("func")
        func[x] = x * factor
        on_gpu(func.bound(x, 0, 8), x)
        same(np.array(func.realize([8], target)), np.arange(8) * factor)
