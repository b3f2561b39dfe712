"""Compiles the kernels that compare.py times: `kernels.py FOLDER [vulkan] [cuda]`.

No GPU is needed. CUDA kernels are stored as source, and nvcc compiles them where they run. Both
kinds get the same schedules.
"""

import os
import sys
from pathlib import Path
from typing import Any

import maar
import numpy as np
import onnx
import tvm
from tvm import relax

from benches.tvm import language, models
from benches.tvm.workloads import HALF_MATRIX, LAYERS, MATRIX, PROMPT, SMALL, WIDTH, weights

VULKAN = {
    "kind": "vulkan",
    "supports_int64": True,
    "supported_subgroup_operations": 0x1F,
    "max_threads_per_block": 1024,
    "max_shared_memory_per_block": 32768,
}
# As `Target.from_device` finds them on NVIDIA's GPUs.
MATRICES = {"supports_cooperative_matrix": True, "max_shared_memory_per_block": 49152}
# Larger constants become inputs, which each worker makes from a seed.
LARGEST_CONSTANT = 4096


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


def half_product() -> Any:
    builder, square = relax.BlockBuilder(), relax.TensorType((HALF_MATRIX,) * 2, "float16")
    factors = [relax.Var(name, square) for name in "ab"]
    with builder.function("main", factors):
        builder.emit_func_output(relax.op.matmul(*factors, out_dtype="float32"))
    return builder.get()


def network(path: Path, model: Any, inputs: dict[str, Any]) -> Any:
    """Takes the weights out of an ONNX model, and stores its inputs and its result."""
    large = [each for each in model.graph.initializer if np.prod(each.dims) > LARGEST_CONSTANT]
    for each in large:
        model.graph.input.append(onnx.helper.make_tensor_value_info(each.name, 1, each.dims))
    shapes = {each.name: list(each.dims) for each in large}
    kept = [each for each in model.graph.initializer if each.name not in shapes]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(kept)
    everything = inputs | dict(zip(shapes, weights(shapes.values()), strict=True))
    stored = {"inputs": [*inputs.values()], "shapes": [*shapes.values()]}
    stored["expected"] = models.reference(model, everything)
    np.savez(path, **{f"{key}{i}": x for key, xs in stored.items() for i, x in enumerate(xs)})
    return models.imported(model, everything)


def chat(path: Path, target: Any) -> Any:
    sizes, cpu = language.Sizes(4, 512, 2048), tvm.target.Target("llvm")
    library = tvm.compile(language.module(sizes, cpu), cpu, relax_pipeline=language.pipeline(cpu))
    talk = language.Chat(relax.VirtualMachine(library, tvm.cpu()), tvm.cpu())
    talk.feed(PROMPT)
    np.save(path, talk.feed([1]).numpy())
    return language.module(sizes, target)


def main(folder: Path, kinds: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if tvm.get_global_func("target.build.vulkan", allow_missing=True) is None:
        maar.install()
    os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
    vulkan = tvm.target.Target(VULKAN, host="llvm")
    targets = {"vulkan": vulkan, "cuda": tvm.target.Target({"kind": "cuda", "arch": "sm_80"})}
    sources = {
        "models": module(),
        "increment": increment(),
        "resnet": network(folder / "resnet.npz", models.resnet18(224), models.image(224)),
        "minilm": network(folder / "minilm.npz", models.minilm(), models.sentences(1, 128)),
        "decode": chat(folder / "decode.npy", vulkan),
        "half_product": half_product(),
    }
    for kind in kinds or ["vulkan"]:
        for name, source in sources.items():
            pipeline = language.pipeline if name == "decode" else relax.get_default_pipeline
            library = tvm.compile(source, targets[kind], relax_pipeline=pipeline(vulkan))
            library.export_library(str(folder / f"{name}-{kind}.so"))
    matrices = tvm.target.Target(VULKAN | MATRICES, host="llvm")
    tvm.compile(half_product(), matrices).export_library(str(folder / "matrices-vulkan.so"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
