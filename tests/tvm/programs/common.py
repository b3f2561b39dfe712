"""What the programs share. Each case is a function, so that one slow import of TVM serves many."""

import contextlib
import json
import traceback
from pathlib import Path

import maar
import numpy as np
import tvm
from tvm import s_tir, te

DEVICE = tvm.vulkan(0)
random = np.random.default_rng(1)


def floats(*shape):
    return random.uniform(-1, 1, shape).astype("float32")


def tensor(array, device=DEVICE):
    return tvm.runtime.tensor(array, device)


def empty(shape, dtype="float32", device=DEVICE):
    return tvm.runtime.empty(shape, dtype, device)


def schedule(arguments, lanes=1):
    """One thread for each element of each stage, or for each vector of `lanes`."""
    plan = s_tir.Schedule(te.create_prim_func(arguments))
    for block in plan.get_child_blocks(plan.get_sblock("root")):
        groups, threads, vector = plan.split(plan.fuse(*plan.get_loops(block)), [None, 32, lanes])
        plan.bind(groups, "blockIdx.x")
        plan.bind(threads, "threadIdx.x")
        if lanes > 1:
            plan.vectorize(vector)
    return plan.mod


def build(arguments, lanes=1):
    return tvm.compile(schedule(arguments, lanes), target="vulkan")


def elementwise(formula, dtype="float32", size=None, lanes=1):
    size = te.var("n", "int64") if size is None else size
    source = te.placeholder((size,), dtype, name="source")
    return build([source, te.compute((size,), lambda i: formula(source[i]))], lanes)


def apply(function, array, dtype=None):
    result = empty(array.shape, dtype or str(array.dtype))
    function(tensor(array), result)
    return result.numpy()


@contextlib.contextmanager
def counting():
    """Gives a dict that afterwards holds how much each counter grew."""
    before, grown = maar.stats(), {}
    yield grown
    grown.update({k: v - before.get(k, 0) for k, v in maar.stats().items() if isinstance(v, int)})


@contextlib.contextmanager
def raises(text):
    try:
        yield
    except Exception as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error with {text!r}")


def run_cases(namespace):
    """Runs each `case_` function, and leaves their failures, or null, in results.json."""
    results = {}
    for name, case in list(namespace.items()):
        if name.startswith("case_"):
            try:
                case()
                results[name] = None
            except Exception:
                results[name] = traceback.format_exc()
    Path("results.json").write_text(json.dumps(results))
