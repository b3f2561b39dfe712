"""Matrix products on a device that has cooperative matrices."""

import numpy as np
import tvm
from common import infer, own_target, raises, random, relax_module, run_cases, tensor
from numpy.testing import assert_allclose
from tvm import relax

op = relax.op


def halves(*shape):
    return random.uniform(-1, 1, shape).astype("float16")


def compiled(formula, *inputs, target=None):
    """The library, and whether its kernels multiply cooperative matrices."""
    library = tvm.compile(relax_module(formula, *inputs), target or own_target())
    return library, "CooperativeMatrixMulAdd" in library.mod.imports[0].imports[0].inspect_source()


def case_a_product_of_halves_uses_them():
    a, b = halves(2, 100, 72), halves(72, 130)
    for dtype, tolerance in ("float32", 1e-4), ("float16", 0.05):
        library, uses = compiled(lambda a, b, dtype=dtype: op.matmul(a, b, out_dtype=dtype), a, b)
        assert uses
        assert_allclose(infer(library, a, b), a.astype("float32") @ b, atol=tolerance)


def case_a_layer_with_transposed_weights_a_bias_and_any_number_of_rows():
    rows, kind = tvm.te.var("rows", "int64"), relax.TensorType
    x, weights, bias = halves(70, 64), halves(128, 64), halves(128)
    parameters = [relax.Var("x", kind((rows, 64), "float16"))]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            layer = op.linear(parameters[0], relax.const(weights), relax.const(bias))
            result = builder.emit_output(op.nn.relu(layer))
        builder.emit_func_output(result)
    library = tvm.compile(relax.transform.FuseTransposeMatmul()(builder.get()), own_target())
    assert "CooperativeMatrixMulAdd" in library.mod.imports[0].imports[0].inspect_source()
    expected = np.maximum(x.astype("float32") @ weights.T + bias, 0)
    for count in 70, 1:
        assert_allclose(infer(library, x[:count]), expected[:count], atol=0.05)


def case_a_product_may_be_one_step_deep_or_of_any_depth():
    a, b = halves(32, 200), halves(200, 32)
    for depth in 32, tvm.te.var("depth", "int64"):
        shapes, builder = [(32, depth), (depth, 32)], relax.BlockBuilder()
        factors = [relax.Var("x", relax.TensorType(shape, "float16")) for shape in shapes]
        with builder.function("main", factors):
            builder.emit_func_output(op.matmul(*factors, out_dtype="float32"))
        library = tvm.compile(builder.get(), own_target())
        assert "CooperativeMatrixMulAdd" in library.mod.imports[0].imports[0].inspect_source()
        for count in [32] if isinstance(depth, int) else [1, 33, 200]:
            left, right = a[:, :count].copy(), b[:count]
            assert_allclose(infer(library, left, right), left.astype("float32") @ right, atol=1e-4)


def case_other_products_and_other_targets_take_the_plain_rule():
    a, b = halves(64, 64), halves(64, 64)
    assert not compiled(op.matmul, a, b, target="vulkan")[1]
    assert not compiled(op.matmul, a.astype("float32"), b.astype("float32"))[1]
    assert not compiled(op.matmul, a[:8], b)[1]


def case_a_shape_that_the_device_lacks_is_refused():
    a = halves(64, 64)
    target = {"kind": "vulkan", "supports_cooperative_matrix": True}
    target["mattr"] = ["16x4x16:float16:float16"]
    library, uses = compiled(op.matmul, a, a, target=tvm.target.Target(target))
    assert uses
    with raises("matmul_kernel", "16x4x16"):
        infer(library, a, a)
    assert tensor(a).numpy().tobytes() == a.tobytes()


if __name__ == "__main__":
    run_cases(globals())
