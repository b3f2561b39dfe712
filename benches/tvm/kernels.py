"""Compiles the kernels that compare.py times: `kernels.py FOLDER [vulkan] [cuda]`.

No GPU is needed. CUDA kernels are stored as source, and nvcc compiles them where they run.
"""

import os
import sys
from pathlib import Path
from typing import Any

import maar
import tvm
from tvm import relax

from benches.tvm.workloads import LAYERS, MATRIX, SMALL, WIDTH

TARGETS: dict[str, dict[str, Any]] = {"vulkan": {"supports_int64": True}, "cuda": {"arch": "sm_80"}}


def module() -> Any:
    builder, op = relax.BlockBuilder(), relax.op
    tensor_type = getattr(relax, "TensorStructInfo", None) or relax.TensorType

    def variable(name: str, *shape: int) -> Any:
        return relax.Var(name, tensor_type(shape, "float32"))

    x, weights = variable("x", 4, WIDTH), variable("weights", WIDTH, WIDTH)
    with builder.function("graph", [x, weights]):
        with builder.dataflow():
            for _ in range(LAYERS):
                mixed = op.sum(op.expand_dims(x, 1) * weights, axis=2)
                x = builder.emit(op.nn.softmax(op.tanh(mixed) + x))
            x = builder.emit_output(x)
        builder.emit_func_output(x)

    a, b = variable("a", MATRIX, MATRIX), variable("b", MATRIX, MATRIX)
    with builder.function("product", [a, b]):
        builder.emit_func_output(op.matmul(a, b))
    return builder.get()


def increment() -> Any:
    source = tvm.te.placeholder((SMALL,))
    result = tvm.te.compute((SMALL,), lambda i: source[i] + 1)
    plan = tvm.s_tir.Schedule(tvm.te.create_prim_func([source, result]))
    groups, threads = plan.split(plan.get_loops("compute")[0], [None, 128])
    plan.bind(groups, "blockIdx.x")
    plan.bind(threads, "threadIdx.x")
    return plan.mod


def main(folder: Path, kinds: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if tvm.get_global_func("target.build.vulkan", allow_missing=True) is None:
        maar.install()
    os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
    for kind in kinds or ["vulkan"]:
        target = tvm.target.Target({"kind": kind} | TARGETS[kind])
        for name, source in ("models", module()), ("increment", increment()):
            tvm.compile(source, target=target).export_library(str(folder / f"{name}-{kind}.so"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
