"""Kernels whose threads work together, written for CUDA's warps. They run under `--check`."""

import numpy as np
import tvm
from common import evaluate, floats, own_target, random, run_cases, tensor
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax, s_tir, te
from tvm.script import tirx as T

TARGETS = [tvm.target.Target("vulkan"), own_target()]


def atomic_add(element, value):
    return tvm.tirx.call_intrin(
        str(value.ty.dtype), "tirx.atomic_add", T.address_of(element), value
    )


def run(function, *arrays, target="vulkan"):
    """Gives the arrays afterwards, and the SPIR-V."""
    library, tensors = tvm.compile(function, target), [tensor(array) for array in arrays]
    library(*tensors)
    return [each.numpy() for each in tensors], library.mod.imports[0].inspect_source()


def case_a_running_sum_gets_its_barriers():
    data = random.integers(1, 9, (3, 1500)).astype("float32")
    assert_array_equal(evaluate(lambda x: relax.op.cumsum(x, axis=-1), data), data.cumsum(-1))


def case_a_scan_keeps_each_threads_variables_apart():
    data = random.integers(1, 9, (40, 3)).astype("int32")
    assert_array_equal(evaluate(lambda x: relax.op.cumsum(x, axis=0), data), data.cumsum(0))


def case_sampling_gets_its_barriers_inside_a_loop():
    odds = random.dirichlet(np.ones(700), 2).astype("float32")
    draws, rows = np.float32([[0.3], [0.9]]), np.int32([[0], [1]])
    sample = relax.op.multinomial_from_uniform
    tokens = evaluate(lambda *inputs: sample(*inputs, "int32"), odds, draws, rows)
    assert_array_equal(tokens[:, 0], (odds.cumsum(1) < draws).sum(1))


def case_threads_that_share_an_element_read_it_before_any_writes():
    @T.prim_func(s_tir=True)
    def main(scales: T.Buffer((4,), "float32"), rows: T.Buffer((4, 32), "float32")):
        for y in T.thread_binding(4, "threadIdx.y"):
            for x in T.thread_binding(32, "threadIdx.x"):
                rows[y, x] = rows[y, x] * scales[y]
                if x == 0:
                    scales[y] = 0

    scales, rows = floats(4), floats(4, 32)
    assert_array_equal(run(main, scales, rows)[0][1], rows * scales[:, None])


def case_a_loop_of_uneven_length_gets_a_barrier():
    @T.prim_func(s_tir=True)
    def main(rows: T.Buffer((2, 33), "int32")):
        for y in T.thread_binding(2, "threadIdx.y"):
            for x in T.thread_binding(32, "threadIdx.x"):
                for _ in range(y * 2 + 1):
                    rows[y, x + 1] = rows[y, x + 1] + rows[y, x]

    expected = np.ones((2, 33), "int32")
    for row in 0, 1, 1, 1:
        expected[row, 1:] = expected[row, 1:] + expected[row, :-1]
    assert_array_equal(run(main, np.ones((2, 33), "int32"))[0][0], expected)


def case_a_kernel_without_a_race_gets_no_barrier():
    @T.prim_func(s_tir=True)
    def main(sums: T.Buffer((8, 64), "float32"), terms: T.Buffer((8, 64, 5), "float32")):
        for y in T.thread_binding(8, "blockIdx.x"):
            for x in T.thread_binding(64, "threadIdx.x"):
                for k in range(5):
                    sums[y, x] = sums[y, x] + terms[y, x, k]

    sums, terms = floats(8, 64), floats(8, 64, 5)
    (result, _), code = run(main, sums, terms)
    assert_allclose(result, sums + terms.sum(2), atol=1e-5)
    assert "OpControlBarrier" not in code


def case_shuffles_work_at_any_width():
    def shuffles(dtype, width):
        @T.prim_func(s_tir=True)
        def main(given: T.Buffer((2, 32), dtype), taken: T.Buffer((4, 2, 32), dtype)):
            for y in T.thread_binding(2, "threadIdx.y"):
                for x in T.thread_binding(32, "threadIdx.x"):
                    mask: T.let[T.uint32] = T.tvm_warp_activemask()
                    taken[0, y, x] = T.tvm_warp_shuffle(mask, given[y, x], 3, width, 32)
                    taken[1, y, x] = T.tvm_warp_shuffle_up(mask, given[y, x], 2, width, 32)
                    taken[2, y, x] = T.tvm_warp_shuffle_down(mask, given[y, x], 1, width, 32)
                    if y == 1:
                        taken[3, y, x] = T.tvm_warp_shuffle_xor(mask, given[y, x], 3, width, 32)

        return main

    for dtype, width in ("float16", 4), ("int64", 4), ("float32", 32):
        given, lane = random.integers(-99, 99, (2, 32)).astype(dtype), np.arange(32) % width
        wanted = [lane * 0 + 3, lane - 2, lane + 1, lane ^ 3]
        sources = [np.where((w >= 0) & (w < width), w, lane) - lane + np.arange(32) for w in wanted]
        expected = np.array([given[:, source] for source in sources])
        expected[3, 0] = 0
        for target, has_instruction in zip(TARGETS, [False, True], strict=True):
            arrays, code = run(shuffles(dtype, width), given, expected * 0, target=target)
            assert_array_equal(arrays[1], expected)
            assert ("OpGroupNonUniformShuffle" in code) == has_instruction


def case_reductions_end_in_shuffles():
    # Lavapipe's subgroups have 4 or 8 threads, so these take both of the kernel's ways.
    matrix, k = te.placeholder((6, 500)), te.reduce_axis((0, 500))
    sums = te.compute((6,), lambda i: te.sum(matrix[i, k], k))
    for threads in 4, 64, 96:
        plan = s_tir.Schedule(te.create_prim_func([matrix, sums]))
        row, column = plan.get_loops("compute")
        for loop, axis in zip(plan.split(row, [2, 3]), ["blockIdx.x", "threadIdx.y"], strict=True):
            plan.bind(loop, axis)
        plan.bind(plan.split(column, [None, threads])[1], "threadIdx.x")
        data = floats(6, 500)
        (_, plain), _ = run(plan.mod, data, floats(6), target=TARGETS[0])
        (_, shuffled), code = run(plan.mod, data, floats(6), target=TARGETS[1])
        assert "OpGroupNonUniformShuffle" in code
        assert_array_equal(shuffled, plain)
        assert_allclose(plain, data.sum(1), atol=1e-4)


def case_atomics_on_every_type():
    def histogram(dtype):
        @T.prim_func(s_tir=True)
        def main(keys: T.Buffer((256,), "int32"), bins: T.Buffer((2, 8), dtype)):
            for b in T.thread_binding(4, "blockIdx.x"):
                for x in T.thread_binding(64, "threadIdx.x"):
                    key: T.let[T.int32] = keys[b * 64 + x]
                    atomic_add(bins[0, key], T.Cast(dtype, 1))
                    T.call_extern(dtype, "atomicMax", T.address_of(bins[1, key]), T.Cast(dtype, x))

        return main

    keys = random.integers(0, 8, 256, "int32")
    expected = [np.bincount(keys), [(np.flatnonzero(keys == k) % 64).max() for k in range(8)]]
    for dtype in "int8", "uint16", "int32", "int64", "float16", "float32", "float64":
        assert_array_equal(run(histogram(dtype), keys, np.zeros((2, 8), dtype))[0][1], expected)


def case_an_atomic_gives_the_value_from_before_and_runs_only_where_chosen():
    @T.prim_func(s_tir=True)
    def main(tickets: T.Buffer((64,), "float32")):
        count = T.alloc_buffer((1,), "float32", scope="shared")
        for x in T.thread_binding(64, "threadIdx.x"):
            if x == 0:
                count[0] = 0
            T.tvm_storage_sync("shared")
            tickets[x] = T.if_then_else(
                x % 2 == 0, atomic_add(count[0], T.float32(1)), T.float32(-1)
            )

    tickets = run(main, floats(64))[0][0]
    assert_array_equal([np.sort(tickets[::2]), tickets[1::2]], [np.arange(32), [-1] * 32])


def case_dot_products_of_bytes():
    def products(left, right):
        @T.prim_func(s_tir=True)
        def main(a: T.Buffer((64, 4), left), b: T.Buffer((64, 4), right), c: T.Buffer(64, "int32")):
            for x in T.thread_binding(64, "threadIdx.x"):
                c[x] = T.call_pure_extern(
                    "int32", "__dp4a", a[x, T.ramp(0, 1, 4)], b[x, T.ramp(0, 1, 4)], c[x]
                )

        return main

    for types in ("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8"):
        a, b = (random.integers(-128, 128, (64, 4)).astype(dtype) for dtype in types)
        offered = bool(TARGETS[1].attrs["supports_integer_dot_product"])
        for target, has_instruction in zip(TARGETS, [False, offered], strict=True):
            arrays, code = run(products(*types), a, b, np.ones(64, "int32"), target=target)
            assert_array_equal(arrays[2], (a.astype(int) * b).sum(1) + 1)
            assert ("Dot " in code) == has_instruction


def case_shared_memory_holds_several_types_at_once():
    @T.prim_func(s_tir=True)
    def main(small: T.Buffer((64,), "int8"), large: T.Buffer((64,), "float64")):
        bytes_ = T.alloc_buffer((64,), "int8", scope="shared.dyn")
        doubles = T.alloc_buffer((64,), "float64", scope="shared.dyn")
        for x in T.thread_binding(64, "threadIdx.x"):
            bytes_[x] = small[x]
            doubles[x] = large[x]
            small[x] = bytes_[63 - x]
            large[x] = doubles[63 - x]

    arrays = random.integers(-128, 128, 64, "int8"), random.random(64)
    assert_array_equal(run(main, *arrays)[0], [array[::-1] for array in arrays])


def case_loops_break_and_continue():
    @T.prim_func(s_tir=True)
    def main(sums: T.Buffer((32,), "int32")):
        for x in T.thread_binding(32, "threadIdx.x"):
            for _ in range(2):
                for i in range(1000):
                    if i % 3 == 0:
                        continue
                    if i > x:
                        break
                    sums[x] = sums[x] + i
            while sums[x] % 7 != 0:
                sums[x] = sums[x] + 1
                if sums[x] > 300:
                    break

    expected = []
    for x in range(32):
        total = 2 * sum(i for i in range(x + 1) if i % 3)
        expected.append(min(-(-total // 7) * 7, max(total + 1, 301)))
    assert_array_equal(run(main, np.zeros(32, "int32"))[0][0], expected)


if __name__ == "__main__":
    run_cases(globals())
