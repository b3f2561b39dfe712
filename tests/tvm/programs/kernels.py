"""Kernels compiled by the stock wheel, against NumPy."""

import ctypes
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi
from common import (
    DEVICE,
    apply,
    build,
    counting,
    elementwise,
    empty,
    floats,
    raises,
    run_cases,
    tensor,
)
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax, s_tir, te, tirx

double = elementwise(lambda x: x * 2)


def pick(index, values):
    result = values[0]
    for position, value in list(enumerate(values))[1:]:
        result = tirx.Select(index.equal(position), value, result)
    return result


def listing(values):
    return te.compute((len(values),), lambda i: pick(i, values))


def case_one_kernel_serves_every_size():
    with counting() as grown:
        for size in 1, 31, 32, 1000, 100_003:
            data = floats(size)
            assert_array_equal(apply(double, data), data * 2)
    assert grown["dispatches"] == 5


def case_an_empty_tensor_launches_nothing():
    with counting() as grown:
        assert apply(double, floats(0)).shape == (0,)
    assert grown["dispatches"] == 0


def row_sums():
    matrix = te.placeholder((te.var("rows"), te.var("columns")), name="matrix")
    k = te.reduce_axis((0, matrix.shape[1]))
    sums = te.compute(matrix.shape[:1], lambda i: te.sum(matrix[i, k], k), name="sums")
    plan = s_tir.Schedule(te.create_prim_func([matrix, sums]))
    row, column = plan.get_loops("sums")
    plan.bind(row, "blockIdx.x")
    plan.bind(plan.split(column, [None, 64])[1], "threadIdx.x")
    return tvm.compile(plan.mod, target="vulkan")


def case_a_reduction_goes_through_shared_memory():
    function = row_sums()
    assert "Workgroup" in function.mod.imports[0].inspect_source()
    for columns in 1000, 3, 0:
        data, sums = floats(7, columns), tensor(floats(7))
        with counting() as grown:
            function(tensor(data), sums)
        assert_allclose(sums.numpy(), data.sum(axis=1), atol=1e-4)
        assert grown["dispatches"] == 1


def case_a_tiled_matrix_product_uses_all_three_axes():
    a, b = te.placeholder((3, 48, 64), name="a"), te.placeholder((3, 64, 32), name="b")
    k = te.reduce_axis((0, 64))
    c = te.compute((3, 48, 32), lambda n, i, j: te.sum(a[n, i, k] * b[n, k, j], k), name="c")
    plan = s_tir.Schedule(te.create_prim_func([a, b, c]))
    n, *loops = plan.get_loops("c")
    (i, y), (j, x), (step, inner) = (plan.split(loop, [None, 8]) for loop in loops)
    plan.reorder(i, j, y, x, step, inner)
    for loop, axis in (n, "blockIdx.z"), (i, "blockIdx.y"), (j, "blockIdx.x"):
        plan.bind(loop, axis)
    plan.bind(y, "threadIdx.y")
    plan.bind(x, "threadIdx.x")
    for index in 0, 1:
        tile = plan.cache_read("c", index, "shared")
        plan.compute_at(tile, step)
        for loop, axis in zip(plan.get_loops(tile)[-2:], "yx", strict=True):
            plan.bind(loop, f"threadIdx.{axis}")
    left, right, product = floats(3, 48, 64), floats(3, 64, 32), empty((3, 48, 32))
    tvm.compile(plan.mod, target="vulkan")(tensor(left), tensor(right), product)
    assert_allclose(product.numpy(), left @ right, atol=1e-4)


def case_scalars_arrive_in_push_constants_and_in_a_uniform_buffer():
    for count in 16, 17:
        types = ["int32", "float32", "uint32", "int64"]
        scalars = [te.var(f"s{i}", types[i % 4]) for i in range(count)]
        function = build([*scalars, listing([s.astype("float32") for s in scalars])])
        # Two launches in one batch, which must not share their scalars.
        rounds = [[[-i, i + 0.5, i, -i][i % 4] * k for i in range(count)] for k in (1, 3)]
        results = [empty((count,)) for _ in rounds]
        for values, result in zip(rounds, results, strict=True):
            function(*values, result)
        for values, result in zip(rounds, results, strict=True):
            assert_array_equal(result.numpy(), values)


def case_scalars_of_every_type_arrive_whole():
    given = {"int64": -5_000_000_000, "int8": -7, "uint16": 65535, "float64": 1e300, "bool": True}
    scalars = [te.var(dtype, dtype) for dtype in given]
    result = empty((len(given),), "float64")
    build([*scalars, listing([s.astype("float64") for s in scalars])])(*given.values(), result)
    assert_array_equal(result.numpy(), list(given.values()))


def case_integer_operations_match_numpy():
    data = np.array([0, 1, -1, 7, -7, 1 << 20, -12345], "int32")
    function = elementwise(
        lambda x: x // 3 + x % 5 + (x >> 2) + tirx.clz(x) + tirx.popcount(x), "int32"
    )
    words = [int(x) for x in data.view("uint32")]
    bits = [32 - x.bit_length() + x.bit_count() for x in words]
    assert_array_equal(apply(function, data), data // 3 + data % 5 + (data >> 2) + bits)


def case_constants_keep_every_bit():
    constants = np.array([12582912.0, 1.0000001, np.inf, -np.inf, np.nan, 3.4028235e38], "float32")
    result = empty((6,))
    build([listing([tirx.const(float(c), "float32") for c in constants])])(result)
    assert_array_equal(result.numpy(), constants)


def case_narrow_types_and_vectors_work():
    for dtype in "float32", "float16", "int16":
        data = np.arange(256).astype(dtype)
        function = elementwise(lambda x, t=dtype: x * tirx.const(3, t), dtype, 256, lanes=4)
        assert_array_equal(apply(function, data), data * 3)


def case_math_functions_take_vectors():
    data = np.arange(-128, 128, dtype="float32") / 64
    function = elementwise(
        lambda x: tirx.pow(x, tirx.floor(x) + 2) + tirx.exp(x), size=256, lanes=4
    )
    assert_allclose(apply(function, data), data ** (np.floor(data) + 2) + np.exp(data), atol=1e-3)


def case_a_feature_that_the_target_denies_is_named():
    for dtype, feature in [
        ("float64", "supports_float64"),
        ("float16", "supports_float16"),
        ("int64", "supports_int64"),
    ]:
        with raises('maar: kernel "main_kernel" ', f"the target has {feature}=False") as caught:
            elementwise(lambda x: te.max(x, x * x), dtype, target={feature: False})
        assert len(str(caught[0])) < 200
    with raises("computes on its data in 64-bit integers"):
        elementwise(high_product, "int32", target={"supports_int64": False})
    with raises('kernel "main_kernel" calls lgammaf, which Vulkan lacks'):
        elementwise(lambda x: tirx.call_pure_extern("float32", "lgammaf", x))


def case_narrow_elements_go_through_words_where_the_target_denies_them():
    target = {"supports_8bit_buffer": False, "supports_16bit_buffer": False}
    for dtype in "int8", "uint8", "int16", "float16":
        data = (floats(1001) * 100).astype("int16").astype(dtype)
        function = elementwise(lambda x: te.max(x, x + x), dtype, target=target)
        assert "BitAccess" not in function.mod.imports[0].inspect_source()
        assert_array_equal(apply(function, data), np.maximum(data, data + data))


def high_product(x):
    return (x.astype("int64") * x.astype("int64") >> 32).astype("int32")


def case_indices_are_narrowed_for_a_target_without_int64():
    target, data = {"supports_int64": False}, floats(1000)
    function = elementwise(lambda x: x * 2, target=target)
    assert "Int64" not in function.mod.imports[0].inspect_source()
    assert_array_equal(apply(function, data), data * 2)
    scalar = te.var("s", "int64")
    function = build([scalar, te.compute((1,), lambda i: scalar.astype("float32"))], target=target)
    with raises("holds 5000000000 in 32 bits"):
        function(5_000_000_000, empty((1,)))


def case_indices_that_are_known_to_fit_take_32_bits():
    function = elementwise(lambda x: x * 2, size=tirx.const(1000, "int64"))
    assert "Int64" not in function.mod.imports[0].inspect_source()
    data = np.array([1 << 30, -(1 << 30), 12345], "int32")
    assert_array_equal(apply(elementwise(high_product, "int32"), data), [1 << 28, 1 << 28, 0])


def case_a_grid_beyond_the_device_goes_in_parts():
    for sizes, parts in ((70_000, 2, 1), 2), ((1, 140_000, 2), 3), ((2, 1, 65_536), 2):
        for shape in sizes, [te.var(axis) for axis in "xyz"]:
            numbers = te.compute(shape, lambda x, y, z: x + y * 3 + z * 5)
            plan = s_tir.Schedule(te.create_prim_func([numbers]))
            for loop, axis in zip(plan.get_loops("compute"), "xyz", strict=True):
                plan.bind(loop, f"blockIdx.{axis}")
            function, result = tvm.compile(plan.mod, "vulkan"), empty(sizes, "int32")
            with counting() as grown:
                function(result)
            assert_array_equal(result.numpy(), np.tensordot([1, 3, 5], np.indices(sizes), 1))
            assert grown["dispatches"] == parts


def case_data_may_be_an_int64_index():
    table, indices = te.placeholder((4, 3)), te.placeholder((5,), "int32")
    rows = te.compute((5, 3), lambda i, j: table[indices[i].astype("int64"), j])
    data, picks, result = floats(4, 3), np.array([3, 0, 2, 2, 1], "int32"), empty((5, 3))
    build([table, indices, rows])(tensor(data), tensor(picks), result)
    assert_array_equal(result.numpy(), data[picks])


def case_workspaces_are_pooled():
    source = te.placeholder((4096,))
    middle = te.compute((4096,), lambda i: source[i] + 1, name="middle")
    function = build([source, te.compute((4096,), lambda i: middle[4095 - i], name="last")])
    data, result = floats(4096), empty((4096,))
    arguments = tensor(data), result
    function(*arguments)
    DEVICE.sync()
    with counting() as grown:
        for _ in range(20):
            function(*arguments)
    assert_array_equal(result.numpy(), data[::-1] + 1)
    assert (grown["allocations"], grown["dispatches"]) == (20, 40)
    assert (grown["live_buffers"], grown["driver_allocations"]) == (0, 0)


def case_an_exported_library_loads_and_frees_its_programs():
    double.export_library("double.so")
    data = floats(100)
    with counting() as grown:
        module = tvm_ffi.load_module("./double.so", keep_module_alive=False)
        assert_array_equal(apply(module["main"], data), data * 2)
        del module
    assert (grown["dispatches"], grown["live_programs"]) == (1, 0)


def case_a_module_that_the_first_release_made_through_wgsl_runs():
    """It computes 2 x + 1, with a workgroup for each element."""
    stored = (Path(__file__).parents[1] / "released/affine.module").read_bytes()
    kernel = tvm.get_global_func("ffi.Module.load_from_bytes.vulkan")(stored)["main_kernel"]
    for size in 100, 70_000:
        data = floats(size)
        tensors = tensor(data), empty((size,))
        kernel(*(ctypes.c_void_p(each.data_ptr()) for each in tensors), size, size)
        assert_allclose(tensors[1].numpy(), data * 2 + 1, atol=1e-6)


def case_a_damaged_module_is_an_error():
    load = tvm.get_global_func("ffi.Module.load_from_bytes.vulkan")
    for content in b"", b"\xff" * 64, b"\x06\0\0\0\0\0\0\0vulkan" + b"\xff" * 8:
        with raises("the Vulkan module is damaged"):
            load(content)


def case_a_launch_beyond_the_device_is_an_error_and_the_next_works():
    source = te.placeholder((2048,))
    plan = s_tir.Schedule(te.create_prim_func([source, te.compute((2048,), lambda i: source[i])]))
    plan.bind(plan.get_loops("compute")[0], "threadIdx.x")
    with raises("2048"):
        apply(tvm.compile(plan.mod, target="vulkan"), floats(2048))
    with raises("takes 5 arguments"):
        double.mod.imports[0]["main_kernel"](1)
    assert_array_equal(apply(double, np.ones(3, "float32")), [2, 2, 2])


def network():
    """A convolution, then a block of attention over its pixels, then a classifier."""
    op, builder = relax.op, relax.BlockBuilder()
    kind = getattr(relax, "TensorStructInfo", None) or relax.TensorType
    image = relax.Var("image", kind((2, 3, 8, 8), "float32"))

    def weights(*shape):
        return relax.const(floats(*shape) / 2)

    with builder.function("main", [image]):
        with builder.dataflow():
            x = op.nn.relu(op.nn.conv2d(image, weights(16, 3, 3, 3), padding=(1, 1)))
            x = op.nn.max_pool2d(x, (2, 2), (2, 2))
            x = builder.emit(op.permute_dims(op.reshape(x, (2, 16, 16)), (0, 2, 1)))
            normal = builder.emit(op.nn.layer_norm(x, weights(16), weights(16), axes=-1))
            scores = op.nn.softmax(op.matmul(normal, op.permute_dims(normal, (0, 2, 1))))
            x = x + op.matmul(scores, normal)
            result = builder.emit_output(op.matmul(op.mean(x, axis=1), weights(16, 10)))
        builder.emit_func_output(result)
    return builder.get()


def case_a_relax_model_matches_the_cpu():
    model, image = network(), floats(2, 3, 8, 8)

    def infer(target, device):
        machine = relax.VirtualMachine(tvm.compile(model, target=target), device)
        return machine["main"](tensor(image, device)).numpy()

    with counting() as grown:
        result = infer("vulkan", DEVICE)
    assert_allclose(result, infer("llvm", tvm.cpu()), rtol=1e-3, atol=1e-3)
    assert grown["dispatches"] >= 8


if __name__ == "__main__":
    run_cases(globals())
