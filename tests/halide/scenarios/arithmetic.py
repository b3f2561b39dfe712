"""What Halide's generator for Vulkan gets wrong, and Maar mends."""

import halide as hl
import numpy as np
from support import TARGET, call, on_gpu, same, x


def _check(formulas, *arrays):
    """Each formula is a Halide function and its right result. They run scalar and by 4."""
    buffers = [hl.Buffer(array) for array in arrays]
    for lanes in 1, 4:
        funcs = [hl.Func() for _ in formulas]
        for func, (formula, _) in zip(funcs, formulas, strict=True):
            func[x] = formula(*(buffer[x] for buffer in buffers))
            func.bound(x, 0, len(arrays[0]))
            on_gpu(func.vectorize(x, lanes) if lanes > 1 else func, x)
        results = [hl.Buffer(func.type(), [len(arrays[0])]) for func in funcs]
        hl.Pipeline(funcs).realize(results, TARGET)
        for number, (result, (_, right)) in enumerate(zip(results, formulas, strict=True)):
            assert result.copy_to_host() == 0
            np.testing.assert_allclose(result, right, rtol=1e-3, err_msg=f"{number} x{lanes}")


def _pairs(first, second, dtype):
    return [each.ravel().astype(dtype) for each in np.meshgrid(first, second)]


def signed_integers_shift_and_divide_by_halides_rules():
    for dtype in np.int8, np.int32, np.longlong:
        a, b = _pairs([-100, -7, -1, 0, 5, 14, 99, 127], [-3, 0, 1, 6], dtype)
        safe = np.where(b == 0, 1, b)
        remainder = np.where(b == 0, 0, a % np.abs(safe))
        formulas = [
            (lambda a, b: a >> 2, a >> 2),
            (lambda a, b: a / 7, a // 7),
            (lambda a, b: a % 7, a % 7),
            (lambda a, b: a / b, np.where(b == 0, 0, (a - remainder) // safe)),
            (lambda a, b: a % b, remainder),
            (lambda a, b: hl.mod_round_to_zero(a, b | 1), np.fmod(a, b | 1)),
        ]
        _check(formulas, a, b)


def unsigned_integers_divide_by_zero_and_shift_by_negatives():
    a, b = _pairs([0, 1, 200, 4000], [0, 1, 2, 7], np.uint32)
    count, safe = b.astype(np.int64) - 2, np.maximum(b, 1)
    formulas = [
        (lambda a, b: a / b, a // safe * (b != 0)),
        (lambda a, b: a % b, a % safe),
        (lambda a, b: a << (hl.i32(b) - 2), np.floor(a * 2.0**count)),
        (lambda a, b: a >> (hl.i32(b) - 2), np.floor(a / 2.0**count)),
        # It has the form of a remainder, and is none.
        (lambda a, b: hl.select(a == 0, 0, a - b / (a + 1) * b), (a - b // (a + 1) * b) * (a != 0)),
    ]
    _check(formulas, a, b)


def floats_take_remainders_angles_and_nearest_integers():
    a, b = _pairs([-5.5, -0.75, 0, 3.25], [-2, 0, 1.5, 4], np.float32)
    divisor = lambda b: hl.select(b == 0, 1, b)  # noqa: E731
    _check(
        [(lambda a, b: a % divisor(b), a % np.where(b == 0, 1, b)), (hl.atan2, np.arctan2(a, b))],
        a,
        b,
    )
    a = np.array([0.5, 1.5, 2.5, -2.5, 3e9, -3e9, 1469610891.25, 1469610890.5])
    formulas = [
        (lambda a: hl.round(a) - a, np.round(a) - a),
        (lambda a: hl.saturating_cast(hl.Int(32), a), np.trunc(np.clip(a, -(2**31), 2**31 - 1))),
    ]
    _check(formulas, a)


def a_loop_may_have_negative_bounds_or_no_turns():
    start, count, func = hl.Param(hl.Int(32)), hl.Param(hl.Int(32)), hl.Func("total")
    turns = hl.RDom([(start, count)])
    func[x] = hl.sum(turns.x * x + 100)
    compiled = on_gpu(func, x).compile_to_callable([start, count], TARGET)
    for first, number in (-2, 5), (3, -1):
        right = [sum(turn * i + 100 for turn in range(first, first + number)) for i in range(8)]
        same(call(compiled, first, number, shape=8, dtype=np.int32), right)


def two_vectors_interleave():
    for lanes in 2, 4, 8:
        source, func = hl.Buffer(np.arange(64, dtype=np.int32)), hl.Func("woven")
        func[x] = hl.select(x % 2 == 0, source[x / 2], -source[x / 2 + 32])
        func.bound(x, 0, 64).split(x, x, hl.Var("side"), 2).unroll(hl.Var("side"))
        on_gpu(func.vectorize(x, lanes) if lanes > 2 else func, x, size=4)
        same(
            np.array(func.realize([64], TARGET)),
            np.stack([range(32), range(-32, -64, -1)], 1).ravel(),
        )
