"""A small language model with 4-bit weights, on TVM's paged KV cache in float16."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

HEAD = 64
GROUP = 32
PAGE = 16
CONTEXT = 256


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    vocabulary: int


def module(sizes: Sizes, target: Any) -> Any:
    """Has `create_cache`, `prefill`, `decode` and `sample`, and seeded weights."""
    from tvm import relax, te, tirx
    from tvm.relax.frontend import nn
    from tvm.relax.frontend.nn import op
    from tvm.relax.frontend.nn.llm.kv_cache import PagedKVCache, RopeMode, TIRPagedKVCache

    width, heads = sizes.width, sizes.width // HEAD

    def unpack(words: Any, scales: Any) -> Any:
        def weight(row: Any, column: Any) -> Any:
            shift = (column % 8 * 4).astype("uint32")
            level = (words[row, column // 8] >> shift) & tirx.const(15, "uint32")
            return (level.astype("float32") - 7.5) * scales[row, column // GROUP]

        return te.compute((words.shape[0], words.shape[1] * 8), weight, name="dequantize")

    def linear(x: Any, outputs: int, seed: tuple[int, int]) -> Any:
        random, inputs = np.random.default_rng(seed), int(x.shape[-1])
        words = random.integers(0, 1 << 32, (outputs, inputs // 8), "uint32")
        scales = random.uniform(0.1, 0.3, (outputs, inputs // GROUP)) / inputs**0.5
        parts = [nn.Tensor.from_const(part) for part in (words, scales.astype("float32"))]
        weights = op.tensor_expr_op(unpack, "dequantize", parts)
        return op.matmul(x, op.permute_dims(weights))

    def normal(x: Any) -> Any:
        return op.rms_norm(x, nn.Tensor.from_const(np.ones(width, "float32")), -1)

    def forward(ids: Any, cache: Any) -> Any:
        table = np.random.default_rng(0).normal(size=(sizes.vocabulary, width)).astype("float32")
        x = op.take(nn.Tensor.from_const(table), ids, axis=0)
        length = ids.shape[1]
        for layer in range(sizes.layers):
            qkv = op.reshape(linear(normal(x), 3 * width, (layer, 0)), (1, length, 3 * heads, HEAD))
            mixed = cache.attention_with_fused_qkv(layer, qkv.astype("float16"), heads, HEAD**-0.5)
            x += linear(op.reshape(mixed, (1, length, width)).astype("float32"), width, (layer, 1))
            gate, up = op.split(linear(normal(x), 4 * width, (layer, 2)), 2, axis=-1)
            x += linear(op.silu(gate) * up, width, (layer, 3))
        last = op.tensor_expr_op(
            lambda x: te.compute((1, width), lambda _, k: x[0, x.shape[1] - 1, k]), "last", [x]
        )
        return op.softmax(linear(normal(last), sizes.vocabulary, (0, 4)) * 3.0), cache

    def sample(odds: Any, draw: Any) -> Any:
        order = op.argsort(odds, descending=True, dtype="int32")
        top_p, top_k = np.array([[0.9]], "float32"), np.array([[sizes.vocabulary]], "int32")
        limits = map(nn.Tensor.from_const, (top_p, top_k))
        ordered = op.sort(odds, descending=True)
        return op.sample_top_p_top_k_from_sorted_prob(ordered, order, *limits, draw)

    def create_cache(batch: Any, total: Any, chunk: Any, page: Any) -> Any:
        partition = relax.ShapeExpr([0, sizes.layers])
        counts = [sizes.layers, heads, heads, HEAD, HEAD, 0, 0]
        rotation: list[Any] = [RopeMode.NORMAL, 1, 10000, {}, relax.prim_value(0), HEAD]
        arguments = [batch, total, chunk, page, 0, partition, *counts, *rotation]
        return TIRPagedKVCache("mha", *arguments, False, "float16", target)

    model, spec = nn.Module(), nn.spec
    cache = spec.Object(object_type=PagedKVCache)
    methods = {
        "prefill": (forward, {"ids": spec.Tensor([1, "length"], "int32"), "cache": cache}),
        "decode": (forward, {"ids": spec.Tensor([1, 1], "int32"), "cache": cache}),
        "sample": (
            sample,
            {
                "odds": spec.Tensor([1, sizes.vocabulary], "float32"),
                "draw": spec.Tensor([1, 1], "float32"),
            },
        ),
        "create_cache": (create_cache, dict.fromkeys(["batch", "total", "chunk", "page"], int)),
    }
    modes = {"$": {"param_mode": "none", "effect_mode": "none"}}
    for name, (method, _) in methods.items():
        setattr(model, name, method)
    exported = model.export_tvm({name: inputs | modes for name, (_, inputs) in methods.items()})[0]
    return relax.transform.FuseTransposeMatmul()(exported)


def pipeline(target: Any) -> Any:
    """TVM's default one, less its folding of constants, which would unpack the weights."""
    import tvm
    from tvm import relax

    home = relax.backend.gpu_generic
    stages = [home.legalize_passes, home.dataflow_lower_passes, home.finalize_passes]
    passes = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan()]
    if target.kind.name == "llvm":
        passes.append(relax.get_pipeline("default_build"))
    else:
        passes += [each for stage in stages for each in stage(target)]
    kept = tvm.transform.Sequential([each for each in passes if each.info.name != "FoldConstant"])

    def run(module: Any, _: Any) -> Any:
        with target:
            return kept(module)

    return tvm.transform.module_pass(run, opt_level=0, name="pipeline")


class Chat:
    """One sequence of tokens."""

    def __init__(self, machine: Any, device: Any) -> None:
        import tvm
        from tvm_ffi import Shape

        self.machine, self.shape = machine, Shape
        self.tensor = functools.partial(tvm.runtime.tensor, device=device)
        names = ["add_sequence", "begin_forward", "end_forward", "popn"]
        self.state = {name: tvm.get_global_func(f"vm.builtin.kv_state_{name}") for name in names}
        self.cache = machine["create_cache"](*(Shape([n]) for n in (1, CONTEXT, CONTEXT, PAGE)))
        self.state["add_sequence"](self.cache, 0)

    def feed(self, ids: list[int]) -> Any:
        """Gives the odds of the next token."""
        self.state["begin_forward"](self.cache, self.shape([0]), self.shape([len(ids)]))
        step = self.machine["decode" if len(ids) == 1 else "prefill"]
        odds = step(self.tensor(np.array([ids], "int32")), self.cache)[0]
        self.state["end_forward"](self.cache)
        return odds

    def take_back(self, count: int) -> None:
        self.state["popn"](self.cache, 0, count)

    def sample(self, odds: Any, draw: float) -> int:
        return int(
            self.machine["sample"](odds, self.tensor(np.array([[draw]], "float32"))).numpy()[0, 0]
        )
