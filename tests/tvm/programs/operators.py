"""Relax's operators over the types, against the `llvm` target.

    maar run -- python tests/tvm/programs/operators.py [--sample N] [--seed S] [NAME...]

It prints each pair of operator and type that differs or is refused, and the counts.
"""

import argparse
import collections
import sys

import ml_dtypes
import numpy as np
import tvm
from common import DEVICE, infer, own_target, relax_module
from tvm import relax

op, nn = relax.op, relax.op.nn
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = FLOATS + INTEGERS
ALL = [*NUMBERS, "bool"]
# The CPU sorts bfloat16 by its bits.
SORTED = [dtype for dtype in NUMBERS if dtype != "bfloat16"]
ROWS, IMAGE = (5, 67), (2, 4, 9, 10)
TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-4, "float64": 1e-11}


def indices(*values):
    return relax.const(np.array(values, "int64"))


def operators():
    """Each is a name, its types, a formula and the shapes of its inputs."""
    unary = "acos acosh asin asinh atan atanh ceil cos cosh erf exp floor isfinite isinf isnan log"
    unary += " round rsqrt sigmoid sin sinh sqrt tan tanh trunc"
    groups = [
        (op, unary, FLOATS, [ROWS]),
        (op, "abs negative sign square", NUMBERS, [ROWS]),
        (op, "bitwise_not", INTEGERS, [ROWS]),
        (op, "logical_not", ["bool"], [ROWS]),
        (nn, "relu gelu gelu_tanh silu softplus leakyrelu softmax log_softmax", FLOATS, [ROWS]),
        (op, "add subtract multiply divide floor_divide floor_mod mod", NUMBERS, [ROWS, (67,)]),
        (op, "minimum maximum less less_equal equal not_equal", NUMBERS, [ROWS, ROWS]),
        (op, "power log_add_exp", FLOATS, [ROWS, ROWS]),
        (op, "bitwise_and bitwise_or bitwise_xor", INTEGERS, [ROWS, ROWS]),
        (op, "logical_and logical_or logical_xor", ["bool"], [ROWS, ROWS]),
        (op, "sum max min argmax argmin", NUMBERS, [ROWS]),
        (op, "mean variance std", FLOATS, [ROWS]),
        (op, "permute_dims flatten tril triu", ALL, [ROWS]),
        (op, "sort argsort", SORTED, [ROWS]),
        (op, "matmul", NUMBERS, [(2, 33, 20), (20, 35)]),
        (nn, "conv2d", NUMBERS, [IMAGE, (6, 4, 3, 3)]),
        (nn, "conv2d_transpose", FLOATS, [IMAGE, (4, 6, 3, 3)]),
        (nn, "attention", FLOATS, [(1, 9, 2, 16)] * 3),
    ]
    for home, names, types, shapes in groups:
        for name in names.split():
            yield name, types, getattr(home, name), shapes
    yield "where", ALL, lambda x, y: op.where(op.astype(x, "bool"), x, y), [ROWS, ROWS]
    yield "astype", ALL, lambda x: op.astype(op.astype(x, "float32"), "int16"), [ROWS]
    yield "clip", NUMBERS, lambda x: op.clip(x, 1, 3), [ROWS]
    yield "row_sum", NUMBERS, lambda x: op.sum(x, 1), [ROWS]
    yield "column_prod", NUMBERS, lambda x: op.prod(x, 0), [ROWS]
    yield "row_argmax", NUMBERS, lambda x: op.argmax(x, 1), [ROWS]
    yield "vector_product", NUMBERS, op.matmul, [(1, 64), (64, 96)]
    yield "linear", NUMBERS, op.linear, [(1, 128), (32, 128)]
    yield "cumsum", NUMBERS, lambda x: op.cumsum(x, -1), [ROWS]
    yield "column_cumsum", NUMBERS, lambda x: op.cumsum(x, 0), [ROWS]
    yield "topk", SORTED, lambda x: op.topk(x, 3, ret_type="values"), [ROWS]
    yield "concat", ALL, lambda x, y: op.concat([x, y, x], 1), [ROWS, (5, 3)]
    yield "take", ALL, lambda x: op.take(x, indices(3, 0, 66), 1), [ROWS]
    yield "slice", ALL, lambda x: op.strided_slice(x, [1], [60], [3], [-7]), [ROWS]
    yield "flip", ALL, lambda x: op.flip(x, 1), [ROWS]
    yield "tile", ALL, lambda x: op.tile(x, [2, 3]), [ROWS]
    yield "pad", NUMBERS, lambda x: nn.pad(x, [1, 0, 2, 3]), [ROWS]
    yield "max_pool", NUMBERS, lambda x: nn.max_pool2d(x, 3, 2, 1), [IMAGE]
    yield "avg_pool", FLOATS, lambda x: nn.avg_pool2d(x, 3, 2, 1), [IMAGE]
    yield "resize", FLOATS, lambda x: op.image.resize2d(x, (14, 7)), [IMAGE]
    yield "layer_norm", FLOATS, lambda *x: nn.layer_norm(*x, -1), [ROWS, (67,), (67,)]
    yield "rms_norm", FLOATS, lambda *x: nn.rms_norm(*x, -1), [ROWS, (67,)]


def values(random, dtype, shape, position):
    """A second operand holds no 0, and no sum leaves a float's exact range."""
    if dtype == "bool":
        return random.random(shape) < 0.5
    if dtype in INTEGERS:
        data = random.integers(-100 * (dtype[0] == "i"), 100, shape)
        return np.where((data == 0) & (position > 0), 7, data).astype(dtype)
    # Multiples of 1/16 add up the same in any order.
    data = random.integers(-32, 32, shape) / 16
    data = np.where((data == 0) & (position > 0), 0.5, data)
    return data.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def verdict(formula, inputs, dtype, target):
    try:
        module = relax_module(formula, *inputs)
        expected = infer(tvm.compile(module, "llvm", relax_pipeline=CPU), *inputs, device=tvm.cpu())
    except Exception:
        return "not on llvm", ""
    try:
        actual = infer(tvm.compile(module, target), *inputs, device=DEVICE)
    except Exception as error:
        is_ours = "maar: " in str(error)
        return "refused" if is_ours else "not scheduled by TVM", str(error).strip()[-200:]
    if dtype in TOLERANCES and actual.dtype.kind not in "iub":
        actual, expected = actual.astype("float64"), expected.astype("float64")
        size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        tolerance = TOLERANCES[dtype]
        same = np.isclose(actual, expected, tolerance, tolerance * min(size, 8), equal_nan=True)
    else:
        same = actual == expected
    detail = f"{actual[~same][:3]} for {expected[~same][:3]}, {(~same).sum()} times"
    return ("match", "") if same.all() else ("differs", detail)


CPU = tvm.transform.Sequential(
    [relax.backend.DispatchSortScan(), relax.get_pipeline("default_build")]
)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    chosen = [
        (name, dtype, formula, shapes)
        for name, types, formula, shapes in operators()
        for dtype in types
        if not arguments.names or name in arguments.names
    ]
    counts, targets = collections.Counter(), ["vulkan", own_target()]
    for position in sorted(random.permutation(len(chosen))[: arguments.sample]):
        name, dtype, formula, shapes = chosen[position]
        inputs = [values(random, dtype, shape, at) for at, shape in enumerate(shapes)]
        kind, detail = verdict(formula, inputs, dtype, targets[position % 2])
        counts[kind] += 1
        if kind != "match":
            print(f"{name} on {dtype}: {kind} {detail}", flush=True)
    print(dict(counts))
    return 1 if counts["differs"] or counts["refused"] else 0


if __name__ == "__main__":
    sys.exit(main())
