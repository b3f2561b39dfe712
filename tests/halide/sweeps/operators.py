"""Compares each Halide operator and cast, over each type, scalar and by 4, with the CPU target.

    maar run --cuda-on vulkan -- python operators.py TARGET [--sample N] [--report FILE]

Elements whose result Halide leaves undefined, such as those of a signed overflow, are not compared.
"""

import argparse
import collections
import json
import multiprocessing
import operator
import random
import sys
from dataclasses import dataclass

import halide as hl
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
NUMBERS = INTEGERS + FLOATS
TYPES = ["bool", *NUMBERS]
NARROW = [name for name in INTEGERS if "64" not in name]
COUNT = 1024
SPECIAL = "NaN or infinity, which Halide assumes away without strict_float"
COMPARING = ["lt", "le", "gt", "ge", "select"]


def halide_type(name):
    if name == "bool":
        return hl.Bool()
    return {"i": hl.Int, "u": hl.UInt, "f": hl.Float}[name[0]](8 * np.dtype(name).itemsize)


@dataclass(frozen=True)
class Operator:
    name: str
    types: list
    build: object
    # Says of Python numbers, and their type's name, whether Halide defines the result.
    defined: object = None
    # For floats, in units of the last place of max(|result|, floor).
    ulps: float = 0
    floor: float = 0

    @property
    def arity(self):
        """How many of the three operands it reads."""
        operands = [hl.Param(halide_type(self.types[-1]), f"operand{i}") for i in range(3)]
        text = str(self.build(*(hl.cast(p.type(), p) for p in operands)))
        return max(i + 1 for i in range(3) if f"operand{i}" in text)


def fits(value, name):
    return name in FLOATS or name == "bool" or np.iinfo(name).min <= value <= np.iinfo(name).max


def without_overflow(function):
    return lambda t, *values: t not in ("int32", "int64") or fits(function(*values), t)


def bits(name):
    return 8 * np.dtype(name).itemsize


def shiftable(left):
    def defined(t, a, b, c):
        if abs(b) >= bits(t):
            return False
        return t not in ("int32", "int64") or (b > 0) != left or fits(a << abs(b), t)

    return defined


def constant(like, value):
    return hl.cast(like.type(), value)


def arithmetic():
    for name in "add", "sub", "mul":
        f = getattr(operator, name)
        safe = without_overflow(lambda a, b, c, f=f: f(a, b))
        yield Operator(name, NUMBERS, lambda a, b, c, f=f: f(a, b), safe)
    negatable = without_overflow(lambda a, b, c: -a)
    divisible = without_overflow(lambda a, b, c: -a if b == -1 else 0)
    yield Operator("negate", NUMBERS, lambda a, b, c: -a, negatable)
    yield Operator("divide", INTEGERS, lambda a, b, c: a / b, divisible)
    yield Operator("divide", FLOATS, lambda a, b, c: a / b, ulps=2)
    yield Operator("modulo", INTEGERS, lambda a, b, c: a % b, divisible)
    # A float's remainder is a - b * floor(a / b), which jumps where the quotient is whole.
    steady = lambda t, a, b, c: b != 0 and abs(a) < 8 * abs(b) and 0.02 < a / b % 1 < 0.98  # noqa: E731
    yield Operator("modulo", FLOATS, lambda a, b, c: a % b, steady, ulps=1024)
    for by in 7, -3, 16:
        types = [t for t in INTEGERS if fits(by, t)]
        yield Operator(f"divide_by_{by}", types, lambda a, b, c, by=by: a / constant(a, by))
        yield Operator(f"modulo_{by}", types, lambda a, b, c, by=by: a % constant(a, by))
    # With a divisor of 0, or one of -1 that overflows, the CPU traps.
    safe = lambda b: hl.select((b == 0) | (~b == 0), constant(b, 5), b)  # noqa: E731
    for name in "div_round_to_zero", "mod_round_to_zero":
        yield Operator(name, INTEGERS, lambda a, b, c, n=name: getattr(hl, n)(a, safe(b)))
    yield Operator("abs", [t for t in NUMBERS if t[0] != "u"], lambda a, b, c: hl.abs(a))
    for name in "absd", "min", "max":
        yield Operator(name, NUMBERS, lambda a, b, c, n=name: getattr(hl, n)(a, b))
    yield Operator("clamp", NUMBERS, lambda a, b, c: hl.clamp(a, hl.min(b, c), hl.max(b, c)))
    yield Operator("select", TYPES, lambda a, b, c: hl.select(a < b, c, a))
    positive = lambda t, a, b, c: a * b * c >= 0 and fits(a * b, t) and fits(a * b + c, t)  # noqa: E731
    yield Operator("multiply_add", NUMBERS, lambda a, b, c: a * b + c, positive, ulps=2)
    between = lambda t, a, b, c: 0 <= c <= 1 and a * b >= 0  # noqa: E731
    yield Operator("lerp", FLOATS, hl.lerp, between, ulps=64, floor=1)
    yield Operator("lerp", NARROW, lambda a, b, c: hl.lerp(a, b, hl.cast(hl.UInt(8), c)))


def fixed_point():
    """Halide finds its saturating, halving and widening intrinsics in these."""

    def wide(value):
        kind = value.type()
        return hl.cast(kind.with_bits(2 * kind.bits()), value)

    def narrowed(function, cast):
        return lambda a, b, c: cast(a.type(), function(wide(a), wide(b)))

    yield Operator("widening_mul", NARROW, lambda a, b, c: wide(a) * wide(b))
    yield Operator("saturating_add", NARROW, narrowed(operator.add, hl.saturating_cast))
    yield Operator("average", NARROW, narrowed(lambda a, b: (a + b) / 2, hl.cast))
    yield Operator("rounded_average", NARROW, narrowed(lambda a, b: (a + b + 1) / 2, hl.cast))
    high = lambda a, b: (a * b) >> (a.type().bits() // 2)  # noqa: E731
    yield Operator("multiply_high", NARROW, narrowed(high, hl.cast))


def logic():
    for name in "lt", "le", "gt", "ge", "eq", "ne":
        yield Operator(name, TYPES, lambda a, b, c, n=name: getattr(operator, n)(a, b))
    for name in "and_", "or_", "xor":
        function = getattr(operator, name)
        yield Operator(name.strip("_"), ["bool", *INTEGERS], lambda a, b, c, f=function: f(a, b))
    yield Operator("not", ["bool", *INTEGERS], lambda a, b, c: ~a)
    yield Operator("shift_left", INTEGERS, lambda a, b, c: a << b, shiftable(True))
    yield Operator("shift_right", INTEGERS, lambda a, b, c: a >> b, shiftable(False))
    yield Operator("shift_right_by_3", INTEGERS, lambda a, b, c: a >> 3)
    for name in "popcount", "count_leading_zeros", "count_trailing_zeros":
        yield Operator(name, INTEGERS, lambda a, b, c, n=name: getattr(hl, n)(a))


def mathematics():
    def unary(name, ulps=0, floor=0, domain=lambda a: True):
        defined = lambda t, a, b, c: domain(a)  # noqa: E731
        return Operator(name, FLOATS, lambda a, b, c: getattr(hl, name)(a), defined, ulps, floor)

    for name in "floor", "ceil", "round", "trunc", "is_nan", "is_inf", "is_finite":
        yield unary(name)
    yield unary("fract", ulps=1, floor=1)
    yield unary("sqrt", ulps=2)
    for name in "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh":
        yield unary(name, ulps=8)
    for name in "asinh", "acosh", "atanh", "log":
        yield unary(name, ulps=16, floor=1)
    yield unary("exp", ulps=64, domain=lambda a: not 1e3 < abs(a) < np.inf)
    yield Operator("erf", ["float32"], lambda a, b, c: hl.erf(a), ulps=64, floor=1)
    yield Operator("atan2", FLOATS, lambda a, b, c: hl.atan2(a, b), ulps=8)
    moderate = lambda t, a, b, c: all(1e-2 < abs(v) < 100 or v == 0 for v in (a, b))  # noqa: E731
    yield Operator("hypot", FLOATS, lambda a, b, c: hl.hypot(a, b), moderate, ulps=4)
    power = lambda t, a, b, c: moderate(t, a, b, c) and abs(b) < 10 and a > 0  # noqa: E731
    yield Operator("pow", FLOATS, lambda a, b, c: hl.pow(a, b), power, ulps=256)
    for name in "fast_inverse", "fast_inverse_sqrt", "fast_log", "fast_exp":
        function, usual = getattr(hl, name), lambda t, a, b, c: 1e-3 < a < 50
        yield Operator(name, ["float32"], lambda a, b, c, f=function: f(a), usual, 1 << 13, 1)


def casts():
    for name in TYPES:
        to, others = halide_type(name), [t for t in TYPES if t != name]

        def in_range(t, a, b, c, name=name):
            return t not in FLOATS or name not in INTEGERS or (np.isfinite(a) and fits(a, name))

        yield Operator(f"cast_{name}", others, lambda a, b, c, to=to: hl.cast(to, a), in_range)
        if name == "bool":
            continue
        numbers = [t for t in others if t != "bool"]
        saturate = lambda a, b, c, to=to: hl.saturating_cast(to, a)  # noqa: E731
        yield Operator(f"saturating_cast_{name}", numbers, saturate)
        alike = [t for t in numbers if bits(t) == bits(name)]
        yield Operator(f"reinterpret_{name}", alike, lambda a, b, c, to=to: hl.reinterpret(to, a))


def inputs(name):
    """Three arrays. The first two hold each pair of the type's edge values, then random ones."""
    generator = np.random.default_rng(TYPES.index(name))
    if name == "bool":
        return list(generator.integers(0, 2, (3, COUNT)).astype(bool))
    if name in FLOATS:
        most = float(np.finfo(name).max)
        edges = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, 255.5, -129, 1e-3, 3e4, most, -most]
        edges += [np.inf, -np.inf, np.nan]
        scales = generator.choice([1, 1, 1, 10, 300, 2e4, 2e4 if most < 1e5 else 1e10], (3, COUNT))
        values = (generator.uniform(-1, 1, (3, COUNT)) * scales).astype(name)
    else:
        least, most = np.iinfo(name).min, np.iinfo(name).max
        edges = [0, 1, 2, 3, 7, 100, bits(name) - 1, most // 2, most - 1, most]
        edges += [-1, -2, -7, -100, least + 1, least] if least else []
        values = generator.integers(least, most, (3, COUNT), name, endpoint=True)
        values >>= generator.integers(0, bits(name), (3, COUNT)).astype(name)
    edges = np.array(edges, name)
    values[0, : edges.size**2] = np.repeat(edges, edges.size)
    values[1, : edges.size**2] = np.tile(edges, edges.size)
    return list(values)


def realize(operators, arrays, lanes, target):
    """The result of each operator, from one pipeline, since compiling is what takes the time."""
    x, block, thread, lane = hl.vars("x block thread lane")
    buffers = [hl.Buffer(halide_type(array.dtype.name), [COUNT]) for array in arrays]
    for buffer, array in zip(buffers, arrays, strict=True):
        np.asarray(buffer)[...] = array
        buffer.set_host_dirty()
    # A bare name such as `ceil` would clash with the math library's symbol.
    funcs = [hl.Func("of_" + each.name.replace("-", "minus_")) for each in operators]
    for func, each in zip(funcs, operators, strict=True):
        func[x] = each.build(*(buffer[x] for buffer in buffers))
        func.bound(x, 0, COUNT)
        if lanes > 1:
            func.split(x, x, lane, lanes).vectorize(lane)
        if target.has_gpu_feature():
            func.gpu_tile(x, block, thread, 64)
    outputs = [hl.Buffer(func.type(), [COUNT]) for func in funcs]
    hl.Pipeline(funcs).realize(outputs, target)
    if any(output.copy_to_host() for output in outputs):
        raise hl.HalideError("the download failed")
    return [np.array(output) for output in outputs]


def apart(function, *arguments):
    """Calls it in a child, since Halide's Vulkan generator may crash. A failure gives text."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work():
        try:
            sender.send(function(*arguments))
        except hl.HalideError as error:
            sender.send(str(error).strip() or "Halide gives no reason")

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return "the compiler crashed"
    finally:
        child.join()


def realize_or_refuse(operators, *how):
    """As `realize`, with the message in place of the result of an operator that fails."""
    results = apart(realize, operators, *how)
    if not isinstance(results, str):
        return results
    if len(operators) == 1:
        return [results]
    half = len(operators) // 2
    return realize_or_refuse(operators[:half], *how) + realize_or_refuse(operators[half:], *how)


def wrong_elements(each, name, arrays, got, want):
    if want.dtype.kind == "f":
        with np.errstate(all="ignore"):
            size = np.maximum(np.abs(want), each.floor).astype(want.dtype)
            allowed = each.ulps * np.nan_to_num(np.spacing(size).astype(np.float64), posinf=0)
            close = np.abs(got.astype(np.float64) - want) <= allowed
        equal = (got == want) | close | (np.isnan(got) & np.isnan(want))
    else:
        equal = got == want
    values = lambda index: [array[index].item() for array in arrays]  # noqa: E731
    unequal = np.flatnonzero(~equal)
    return [i for i in unequal if each.defined is None or each.defined(name, *values(i))]


def cause(each, name, operands, got, want, is_cuda):
    """Why an element may differ though both sides are right, if there is a reason."""
    floats = [value for value in (*operands, got, want) if value.dtype.kind == "f"]
    if not all(np.isfinite(value) for value in floats if value is not got):
        return SPECIAL
    if not is_cuda and each.name == "lerp":
        return "lerp, which the vulkan target computes in float32"
    if not is_cuda and each.ulps >= 8 and name in FLOATS:
        near = abs(float(got) - float(want)) <= max(1, abs(float(want))) / 512
        # Vulkan defines these two by `exp`, which overflows a little sooner.
        overflows = each.name in ("sinh", "cosh") and abs(want) > np.finfo(want.dtype).max / 2
        if near or overflows or abs(operands[0]) > 1e3:
            return "the driver's math function, within the precision and range that Vulkan asks"
    if is_cuda and name == "float32" and each.name.endswith("cast_float16"):
        return "a vector of float32 cast to float16, for which Halide 21's PTX has no conversion"
    compares_bytes = is_cuda and name == "int8" and each.name in COMPARING
    if compares_bytes and min(operands[:2]) < 0 <= max(operands[:2]):
        return "signs of packed bytes, which the PTX of Halide 21's LLVM compares as unsigned"
    if name in FLOATS and each.name == "cast_bool":
        return "a float cast to bool, which LLVM defines only for 0 and 1"
    if any(abs(value) == np.finfo(value.dtype).max for value in floats):
        return "the largest float, with which an intermediate overflows"
    if any(0 < abs(value) < np.finfo(value.dtype).tiny for value in floats if value.itemsize == 4):
        return "a subnormal float32, which the cuda target flushes to zero"
    return "unexplained"


def judge(each, name, arrays, got, want, is_cuda):
    if isinstance(got, str):
        return {"verdict": "refused", "causes": [got.splitlines()[-1][:200]]}
    examples, used = {}, arrays[: each.arity]
    for i in wrong_elements(each, name, arrays, got, want):
        operands = [array[i] for array in used]
        text = f"{', '.join(map(str, operands))} gives {got[i]}, not {want[i]}"
        examples.setdefault(cause(each, name, operands, got[i], want[i], is_cuda), text)
    verdict = "matches" if not examples else "differs" if set(examples) - {SPECIAL} else "special"
    return {"verdict": verdict, "causes": list(examples), "examples": list(examples.values())}


def sweep(target, chosen):
    """Judges (operator, type, lanes) combinations, but for those that the CPU target refuses."""
    # The children then start with Halide's runtime compiled.
    realize([chosen[0][0]], inputs(chosen[0][1]), 1, CPU)
    groups, is_cuda = collections.defaultdict(list), target.has_feature(hl.TargetFeature.CUDA)
    for each, name, lanes in chosen:
        groups[name, lanes].append(each)
    for (name, lanes), operators in groups.items():
        arrays = inputs(name)
        results = [realize_or_refuse(operators, arrays, lanes, t) for t in (target, CPU)]
        for each, got, want in zip(operators, *results, strict=True):
            if not isinstance(want, str):
                yield f"{each.name} {name} x{lanes}", judge(each, name, arrays, got, want, is_cuda)


CPU = hl.Target("host")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target")
    parser.add_argument("--sample", type=int, metavar="N", help="only N, chosen by --seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only those whose name holds this")
    parser.add_argument("--report", help="write each verdict to this JSON file")
    arguments = parser.parse_args()

    operators = [*arithmetic(), *fixed_point(), *logic(), *mathematics(), *casts()]
    chosen = [(each, t, lanes) for each in operators for t in each.types for lanes in (1, 4)]
    chosen = [c for c in chosen if arguments.only in f"{c[0].name} {c[1]} x{c[2]}"]
    if arguments.sample:
        chosen = random.Random(arguments.seed).sample(chosen, arguments.sample)
    report = {}
    for name, verdict in sweep(hl.Target(arguments.target), chosen):
        report[name] = verdict
        for line in zip(verdict["causes"], verdict.get("examples", [""]), strict=True):
            print(f"{name} {verdict['verdict']}:", *line, sep="  ", flush=True)
    if arguments.report:
        with open(arguments.report, "w") as file:
            json.dump(report, file)
    counts = collections.Counter(verdict["verdict"] for verdict in report.values())
    print(
        f"{len(report)} combinations: {counts['matches']} match, {counts['differs']} differ, "
        f"{counts['special']} differ only for NaN or infinity, {counts['refused']} refused"
    )
    unexplained = any("unexplained" in verdict["causes"] for verdict in report.values())
    # Halide's generator for Vulkan refuses much. Maar must refuse nothing.
    by_halide = "cuda" not in arguments.target
    refusals = [
        verdict["causes"][0] for verdict in report.values() if verdict["verdict"] == "refused"
    ]
    return int(unexplained or any("Maar" in text or not by_halide for text in refusals))


if __name__ == "__main__":
    sys.exit(main())
