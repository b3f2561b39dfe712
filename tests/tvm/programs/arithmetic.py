"""Every operation of the generator over its types, on ordinary and on extreme values."""

import math

import numpy as np
from common import build, empty, random, run_cases, tensor
from numpy.testing import assert_array_equal
from tvm import te, tirx

np.seterr(all="ignore")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]


def tabulate(formulas, *inputs, lanes=1):
    """The results of each formula, from one kernel."""
    sources = [te.placeholder(x.shape, str(x.dtype)) for x in inputs]
    results = te.compute(inputs[0].shape, lambda i: [f(*(s[i] for s in sources)) for f in formulas])
    results = results if len(formulas) > 1 else [results]
    tensors = [empty(inputs[0].shape, str(result.dtype)) for result in results]
    build([*sources, *results], lanes)(*map(tensor, inputs), *tensors)
    return [each.numpy() for each in tensors]


def some_floats(dtype, count):
    """Normal numbers of all sizes, most of them near 1, and the special ones."""
    info = np.finfo(dtype)
    special = [0, 1, 0.5, 1.5, 2, 2.5, 3, 10, np.inf, np.nan, info.max, info.tiny, math.pi]
    near = random.uniform(0, 1, count // 2) * random.choice([1e-3, 1, 1, 4, 30], count // 2)
    far = 2.0 ** random.uniform(info.minexp, info.maxexp, count // 2 - 2 * len(special))
    signed = np.concatenate([near, far]) * random.choice([-1, 1], len(near) + len(far))
    return np.concatenate([special, np.negative(special), signed]).astype(dtype)


def pairs(values, special):
    """Each of the first values with each, and the rest at random."""
    first, rest = values[:special], values[special:]
    left = np.concatenate([np.repeat(first, special), rest])
    right = np.concatenate([np.tile(first, special), random.permutation(rest)])
    return left[: len(left) // 128 * 128], right[: len(left) // 128 * 128]


def assert_near(name, actual, exact, places, *inputs):
    """Within so many units in the last place. A device may flush what is subnormal."""
    info, expected = np.finfo(actual.dtype), exact.astype(actual.dtype)
    error = abs(actual.astype(exact.dtype) - exact)
    near = error <= np.maximum(places * info.eps * abs(exact), 2 * info.tiny)
    # So near an overflow, either side of it is right.
    edge = (abs(exact) > info.max * (1 - places * info.eps)) & (abs(actual) > info.max / 2)
    wrong = ~(near & np.isfinite(exact) | edge & ~np.isinf(exact) | (actual == expected))
    wrong &= ~(np.isnan(actual) & np.isnan(exact))
    cases = [*zip(*(x[wrong] for x in (*inputs, actual, expected)), strict=True)][:4]
    assert not cases, f"{name} on {actual.dtype}, {wrong.sum()} times: {cases}"


def case_functions_of_one_float():
    same = "log log2 log10 log1p sqrt sin cos tan floor ceil trunc round abs"
    functions = {name: getattr(np, name) for name in f"{same} exp exp2 sinh cosh tanh".split()}
    for name in "sin", "cos", "tan", "sinh", "cosh", "tanh":
        functions[f"a{name}"] = getattr(np, f"arc{name}")
    functions |= {
        "erf": lambda x: np.vectorize(math.erf)(x.astype("float64")).astype(x.dtype),
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "exp10": lambda x: 10**x,
        "nearbyint": np.rint,
    }
    for dtype in FLOATS:
        x = some_floats(dtype, 2048)
        results = tabulate([getattr(tirx, name) for name in functions], x)
        for (name, function), result in zip(functions.items(), results, strict=True):
            places = 6
            if dtype == "float32" and name in ("exp", "exp2", "sinh", "cosh"):
                # The device's own exponential, as Vulkan bounds it.
                places = 6 + 2 * np.minimum(abs(x), 200)
            elif name == "exp10":
                places = 6 + 2 * np.minimum(abs(x), 400)
            assert_near(name, result, function(x.astype("longdouble")), places, x)
        tests = [tirx.isnan, tirx.isinf, tirx.isfinite, lambda x: x.astype("bool")]
        expected = [np.isnan(x), np.isinf(x), np.isfinite(x), x != 0]
        assert_array_equal(tabulate(tests, x), expected)


def case_functions_of_two_floats():
    functions = {
        "pow": np.power,
        "atan2": np.arctan2,
        "hypot": np.hypot,
        "fmod": np.fmod,
        "copysign": np.copysign,
        "min": np.fmin,
        "max": np.fmax,
    }
    for dtype in FLOATS:
        x, y = pairs(some_floats(dtype, 2048), 26)
        results = tabulate([getattr(tirx, name) for name in [*functions, "nextafter"]], x, y)
        for (name, function), result in zip(functions.items(), results, strict=False):
            places = 6 + 2 * np.minimum(abs(y), 2000 / (dtype != "float16" or 1e9)) * (
                name == "pow"
            )
            exact = function(x.astype("longdouble"), y.astype("longdouble"))
            assert_near(name, result, exact, places * (name != "fmod"), x, y)
        assert_array_equal(results[-1], np.nextafter(x, y))
        powers = random.integers(-40, 40, len(x), "int32")
        (scaled,) = tabulate([tirx.ldexp], x, powers)
        assert_near("ldexp", scaled, np.ldexp(x.astype("longdouble"), powers), 0, x, powers)


def case_whole_quotients_and_powers_are_exact():
    y, quotient = random.integers(1, 3000, (2, 1024)).astype("float32")
    formulas = [lambda x, y: tirx.floor(x / y), lambda x, y: (x / y).astype("int32") + 0.0]
    assert_array_equal(tabulate(formulas, y * quotient, y), [quotient] * 2)
    base, power = random.integers(-9, 8, 1024), random.integers(0, 8, 1024)
    assert_array_equal(tabulate([tirx.pow], *np.float32([base, power])), [base**power])


def some_integers(dtype, count):
    info = np.iinfo(dtype)
    special = np.array([0, 1, 2, 7, info.max, info.min, info.max // 2], dtype)
    bits = random.integers(info.min, info.max, count - 2 * len(special), dtype, endpoint=True)
    return np.concatenate(
        [special, ~special, bits >> random.integers(0, info.bits, len(bits), dtype)]
    )


def case_operations_on_integers():
    for dtype, lanes in zip(INTEGERS, [16, 8, 4, 2, 1, 2, 1, 4], strict=True):
        x, y = pairs(some_integers(dtype, 1024), 14)
        bits, (x, y) = np.iinfo(dtype).bits, (x[:1024], y[:1024])
        # Neither 0 nor -1, by which division isn't defined for all.
        divisor = np.where((y == 0) | (~y == 0), 3, y).astype(dtype)
        count = (y & (bits - 1)).astype(dtype)
        rest = np.fmod(x, divisor)
        unsigned = [int(value) % (1 << bits) for value in x]
        operations = [
            (lambda x, y, d, c: x + y, x + y),
            (lambda x, y, d, c: x - y, x - y),
            (lambda x, y, d, c: x * y, x * y),
            (lambda x, y, d, c: tirx.floordiv(x, d), x // divisor),
            (lambda x, y, d, c: tirx.floormod(x, d), x % divisor),
            (lambda x, y, d, c: tirx.truncdiv(x, d), (x - rest) // divisor),
            (lambda x, y, d, c: tirx.truncmod(x, d), rest),
            (lambda x, y, d, c: tirx.min(x, y), np.minimum(x, y)),
            (lambda x, y, d, c: tirx.max(x * y, y), np.maximum(x * y, y)),
            (lambda x, y, d, c: (x & y) ^ (~x | c), (x & y) ^ (~x | count)),
            (lambda x, y, d, c: x << c, x << count),
            (lambda x, y, d, c: x >> c, x >> count),
            (lambda x, y, d, c: x < y, x < y),
            (lambda x, y, d, c: tirx.all(x >= y, x != d), (x >= y) & (x != divisor)),
            (lambda x, y, d, c: tirx.popcount(x), [value.bit_count() for value in unsigned]),
        ]
        if bits >= 32:
            zeros = [bits - value.bit_length() for value in unsigned]
            operations.append((lambda x, y, d, c: tirx.clz(x), zeros))
        results = tabulate(
            [formula for formula, _ in operations], x, y, divisor, count, lanes=lanes
        )
        for position, (result, (_, expected)) in enumerate(zip(results, operations, strict=True)):
            assert_array_equal(result, expected, f"operation {position} on {dtype}")


def case_casts_between_all_types():
    types = ["bool", *INTEGERS, *FLOATS]
    for source in types:
        if source in INTEGERS:
            x = some_integers(source, 256)
        else:
            # A float beyond an integer's range has no defined cast.
            x = (random.uniform(0, 127, 256) * random.integers(0, 2, 256)).astype(source)
        results = tabulate([lambda x, to=to: x.astype(to) for to in types], x, lanes=4)
        for to, result in zip(types, results, strict=True):
            assert_array_equal(result, x.astype(to), f"{source} to {to}")
    for dtype in FLOATS:
        x, words = some_floats(dtype, 256), dtype.replace("float", "int")
        formulas = [lambda x, to=words: tirx.reinterpret(to, x) >> 1]
        assert_array_equal(tabulate(formulas, x)[0], x.view(words) >> 1)


def case_random_index_arithmetic_in_64_bits():
    """The generator computes in 32 bits where it knows the ranges."""
    steps = [
        lambda a, b, k: a + b,
        lambda a, b, k: a - b,
        lambda a, b, k: a * k(-3, 70_000),
        lambda a, b, k: a + k(-(1 << 32), 1 << 32),
        lambda a, b, k: a // k(1, 50),
        lambda a, b, k: a % k(1, 1 << 33),
        lambda a, b, k: a >> k(0, 32),
        lambda a, b, k: a << k(0, 12),
        lambda a, b, k: a & k(0, 1 << 34),
        lambda a, b, k: a ^ b,
        lambda a, b, k: a.astype("int16").astype("int64"),
        lambda a, b, k: (a & k(0, 1 << 33)).astype("uint32").astype("int64"),
        lambda a, b, k: (te.min if isinstance(a, tirx.Expr) else np.minimum)(a, b),
    ]

    def formula(seed, index, constant):
        draw = np.random.default_rng(seed)

        def number(low, high):
            return constant(int(draw.integers(low, high)) >> int(draw.integers(0, 2)) * 20 or 1)

        values = [index, index - constant(100)]
        for step in draw.choice(len(steps), 4):
            values.append(steps[step](values[-1], values[draw.integers(len(values))], number))
        return values[-1]

    seeds, long = range(60), lambda value: tirx.const(value, "int64")
    results = te.compute(
        (256,), lambda i: [formula(s, i.astype("int64"), long) for s in seeds[:30]]
    )
    more = te.compute((256,), lambda i: [formula(s, i.astype("int64"), long) for s in seeds[30:]])
    tensors = [empty((256,), "int64") for _ in seeds]
    build([*results, *more])(*tensors)
    for seed, result in zip(seeds, tensors, strict=True):
        assert_array_equal(result.numpy(), formula(seed, np.arange(256), np.int64), f"seed {seed}")


if __name__ == "__main__":
    run_cases(globals())
