"""Whole networks, against onnxruntime or the `llvm` target."""

import runpy
import sys
from pathlib import Path

import numpy as np
import tvm
from common import DEVICE, counting, infer, own_target, run_cases
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax

REPO = Path(__file__).parents[3]
sys.path.append(str(REPO))
from benches.tvm import language, models  # noqa: E402


def case_resnet_18_with_argmax():
    model, inputs = models.resnet18(64), models.image(64)
    with counting() as grown:
        scores, best = infer(tvm.compile(models.imported(model, inputs), "vulkan"), inputs["image"])
    expected = models.reference(model, inputs)
    assert_allclose(scores, expected[0], atol=1e-4)
    assert_array_equal(best, expected[1])
    assert grown["dispatches"] > 20


def case_the_example_of_minilm():
    with counting() as grown:
        example = runpy.run_path(str(REPO / "examples/tvm/sentences.py"))
    (expected,) = models.reference(models.minilm(), example["inputs"])
    assert_allclose(example["states"], expected, atol=1e-4)
    assert np.argmax(example["vectors"][1:] @ example["vectors"][0]) == 1
    assert grown["dispatches"] > 100


def case_minilm_of_any_shape():
    model = models.minilm()
    library = tvm.compile(models.imported(model, None), own_target())
    for inputs in models.sentences(2, 9), models.sentences(1, 40):
        assert_allclose(
            infer(library, *inputs.values()), *models.reference(model, inputs), atol=1e-4
        )


def case_minilm_in_int8():
    model, inputs = models.minilm(int8=True), models.sentences(2, 16)
    states = infer(tvm.compile(models.imported(model, inputs), own_target()), *inputs.values())
    (expected,) = models.reference(model, inputs)
    # A value at the edge of a level may round either way, and later layers build on that.
    lengths = np.linalg.norm(states, axis=-1) * np.linalg.norm(expected, axis=-1)
    cosines = (states * expected).sum(-1) / lengths
    assert cosines.min() > 0.995


def case_a_language_model_with_4_bit_weights_prefills_twice_and_samples():
    def converse(target, device):
        module = language.module(language.Sizes(2, 128, 700), target)
        library = tvm.compile(module, target, relax_pipeline=language.pipeline(target))
        chat = language.Chat(relax.VirtualMachine(library, device), device)
        history, tokens = [chat.feed([*range(21)]), chat.feed([*range(100, 137)])], []
        for draw in 0.1, 0.5, 0.7, 0.95:
            tokens.append(chat.sample(history[-1], draw))
            history.append(chat.feed(tokens[-1:]))
        return [odds.numpy() for odds in history], tokens

    odds, tokens = converse(own_target(), DEVICE)
    expected_odds, expected_tokens = converse(tvm.target.Target("llvm"), tvm.cpu())
    assert_allclose(odds, expected_odds, rtol=2e-2, atol=1e-7)
    assert tokens == expected_tokens and len(set(tokens)) > 1


if __name__ == "__main__":
    run_cases(globals())
