"""The networks that are timed and tested, as ONNX models."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MINILM = "Xenova/all-MiniLM-L6-v2"


def resnet18(side: int) -> Any:
    """With seeded weights. It gives the scores of 1,000 classes, and the best class."""
    random = np.random.default_rng(1)
    nodes: list[Any] = []
    weights: list[Any] = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def constant(values: Any) -> str:
        weights.append(numpy_helper.from_array(values.astype("float32"), f"w{len(weights)}"))
        return str(weights[-1].name)

    def layer(x: str, inputs: int, outputs: int, size: int, stride: int) -> str:
        filters = random.normal(0, (inputs * size * size) ** -0.5, (outputs, inputs, size, size))
        x = node("Conv", x, constant(filters), strides=[stride] * 2, pads=[size // 2] * 4)
        middles = [1, 0, 0, 1]
        statistics = (constant(m + random.uniform(-0.2, 0.2, outputs)) for m in middles)
        return node("BatchNormalization", x, *statistics)

    x, width = node("Relu", layer("image", 3, 64, 7, 2)), 64
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for wider in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = wider // width
        branch = layer(node("Relu", layer(x, width, wider, 3, stride)), wider, wider, 3, 1)
        shortcut = x if stride == 1 else layer(x, width, wider, 1, stride)
        x, width = node("Relu", node("Add", branch, shortcut)), wider
    x = node("Flatten", node("GlobalAveragePool", x))
    classes = constant(random.normal(0, 0.05, (1000, width)))
    scores = node("Gemm", x, classes, constant(np.zeros(1000)), transB=1)
    describe = helper.make_tensor_value_info
    outputs = [
        describe(scores, TensorProto.FLOAT, [1, 1000]),
        describe(node("ArgMax", scores, axis=1, keepdims=0), TensorProto.INT64, [1]),
    ]
    image = describe("image", TensorProto.FLOAT, [1, 3, side, side])
    graph = helper.make_graph(nodes, "resnet18", [image], outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def image(side: int) -> dict[str, Any]:
    return {"image": np.random.default_rng(2).normal(size=(1, 3, side, side)).astype("float32")}


def minilm(int8: bool = False) -> Any:
    """As it is published."""
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download(MINILM, f"onnx/model{'_quantized' * int8}.onnx"))


def sentences(count: int, length: int) -> dict[str, Any]:
    """The last is half padding."""
    ids = np.random.default_rng(3).integers(1000, 30000, (count, length))
    ids[-1, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def imported(model: Any, inputs: dict[str, Any] | None) -> Any:
    """A Relax module for the shapes of these inputs, or with none for the model's own."""
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    shapes = inputs and {name: list(array.shape) for name, array in inputs.items()}
    return relax.transform.DecomposeOpsForInference()(from_onnx(model, shapes))


def reference(model: Any, inputs: dict[str, Any]) -> list[Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs))
