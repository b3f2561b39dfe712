"""What the programs share. Each case is a function, so that one slow import of TVM serves many."""

import contextlib
import json
import sys
import traceback
from pathlib import Path

import maar
import numpy as np
import tvm
from tvm import relax, s_tir, te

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
        if plan.get(plan.get_loops(block)[0]).thread_binding is not None:
            continue
        groups, threads, vector = plan.split(plan.fuse(*plan.get_loops(block)), [None, 32, lanes])
        plan.bind(groups, "blockIdx.x")
        plan.bind(threads, "threadIdx.x")
        if lanes > 1:
            plan.vectorize(vector)
    return plan.mod


def build(arguments, lanes=1, target=()):
    return tvm.compile(schedule(arguments, lanes), target={"kind": "vulkan", **dict(target)})


def elementwise(formula, dtype="float32", size=None, lanes=1, target=()):
    size = te.var("n", "int64") if size is None else size
    source = te.placeholder((size,), dtype, name="source")
    return build([source, te.compute((size,), lambda i: formula(source[i]))], lanes, target)


def own_target(device=DEVICE):
    return tvm.target.Target(tvm.target.Target.from_device(device), host="llvm")


def relax_module(formula, *inputs):
    """`formula` of Relax's operators, on tensors like these arrays."""
    builder, kind = (
        relax.BlockBuilder(),
        getattr(relax, "TensorStructInfo", None) or relax.TensorType,
    )
    parameters = [relax.Var(f"x{i}", kind(x.shape, str(x.dtype))) for i, x in enumerate(inputs)]
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(formula(*parameters))
        builder.emit_func_output(result)
    return builder.get()


def infer(library, *inputs, device=DEVICE):
    result = relax.VirtualMachine(library, device)["main"](*(tensor(x, device) for x in inputs))
    return result.numpy() if hasattr(result, "numpy") else [each.numpy() for each in result]


def evaluate(formula, *inputs, target="vulkan"):
    device = tvm.cpu() if target == "llvm" else DEVICE
    return infer(tvm.compile(relax_module(formula, *inputs), target), *inputs, device=device)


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
def raises(*texts):
    caught = []
    try:
        yield caught
    except Exception as error:
        assert all(text in str(error) for text in texts), error
        caught.append(error)
    else:
        raise AssertionError(f"no error with {texts}")


def run_cases(namespace):
    """Runs each `case_` function whose name has the words of the command line.

    It leaves their failures, or null, in results.json.
    """
    results = {}
    for name, case in list(namespace.items()):
        if name.startswith("case_") and all(word in name for word in sys.argv[1:]):
            try:
                case()
                results[name] = None
            except Exception:
                results[name] = traceback.format_exc()
    Path("results.json").write_text(json.dumps(results))
