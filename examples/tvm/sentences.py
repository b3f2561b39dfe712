"""Finds the sentence nearest to a question, with all-MiniLM-L6-v2 on a Vulkan GPU.

pip install onnx "tokenizers<1" huggingface-hub
python examples/tvm/sentences.py
"""

from typing import Any

import maar
import numpy as np
import onnx
import tvm
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "What do cats eat?"
SENTENCES = ["The train leaves at noon.", "Kittens are fed fish and milk.", "Rust has no null."]

maar.install()
device = tvm.vulkan(0)


def tokens(texts: list[str]) -> dict[str, Any]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    encoded = [tokenizer.encode(text) for text in texts]
    length = max(sum(each.attention_mask) for each in encoded)
    ids = np.zeros((len(texts), length), "int64")
    for row, each in zip(ids, encoded, strict=True):
        row[: len(each.ids)] = each.ids[:length]
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def encode(inputs: dict[str, Any]) -> Any:
    """A vector for each token."""
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    module = from_onnx(model, {name: list(array.shape) for name, array in inputs.items()})
    target = tvm.target.Target(tvm.target.Target.from_device(device), host="llvm")
    machine = relax.VirtualMachine(tvm.compile(module, target), device)
    return machine["main"](*(tvm.runtime.tensor(x, device) for x in inputs.values())).numpy()


inputs = tokens([QUESTION, *SENTENCES])
states = encode(inputs)
vectors = (states * inputs["attention_mask"][..., None]).sum(axis=1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
print(QUESTION)
for score, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
    print(f"{score:5.2f}  {sentence}")
