"""A transformer's decode step and a CNN's training step, in float32 under `TinyJit`.

A contender is a value of tinygrad's `DEV`, such as VULKAN, CUDA or CUDA:PTX.
"""

import itertools
from collections.abc import Callable
from typing import Any

import maar
import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, Variable, nn

Step = Callable[[], Any]


def weights(random: np.random.Generator, *shape: int) -> Any:
    scale = (shape[0] if len(shape) == 2 else np.prod(shape[1:])) ** -0.5
    return Tensor(random.normal(0, scale, shape).astype(np.float32)).realize()


def decode_step(small: bool) -> Step:
    depth, width, heads, context, words = (
        (1, 64, 2, 16, 256) if small else (12, 768, 12, 512, 32000)
    )
    random = np.random.default_rng(0)
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layers = [[weights(random, *shape) for shape in shapes] for _ in range(depth)]
    caches = [
        Tensor.zeros(2, heads, context, width // heads).contiguous().realize() for _ in layers
    ]
    token, head = weights(random, 1, width), weights(random, width, words)

    def forward(x: Any, at: Any) -> Any:
        for (attend, merge, up, down), cache in zip(layers, caches, strict=True):
            parts = (x.layernorm() @ attend).reshape(3, heads, 1, -1)
            cache[:, :, at : at + 1].assign(parts[1:]).realize()
            seen = parts[0].scaled_dot_product_attention(
                cache[0, :, : at + 1], cache[1, :, : at + 1]
            )
            x = x + seen.reshape(1, width) @ merge
            # Or each layer's `realize` would compute all earlier layers again.
            x = (x + (x.layernorm() @ up).gelu() @ down).realize()
        return (x.layernorm() @ head).realize()

    jit, positions = TinyJit(forward), itertools.cycle(range(context // 2, context))
    return lambda: jit(token, Variable("at", 1, context - 1).bind(next(positions)))


def training_step(small: bool) -> Step:
    batch, side, channels = (4, 8, [3, 4]) if small else (128, 32, [3, 32, 64, 128])
    random = np.random.default_rng(0)
    filters = [weights(random, out, into, 3, 3) for into, out in itertools.pairwise(channels)]
    head = weights(random, channels[-1] * (side >> len(filters)) ** 2, 10)
    images = Tensor(random.normal(size=(batch, 3, side, side)).astype(np.float32)).realize()
    labels = Tensor(random.integers(0, 10, batch, np.int32)).realize()
    optimizer = nn.optim.SGD([*filters, head], lr=0.001, momentum=0.9)

    def train(x: Any, y: Any) -> Any:
        with Context(TRAINING=1):
            optimizer.zero_grad()
            for each in filters:
                x = x.conv2d(each, padding=1).relu().max_pool2d()
            loss = (x.flatten(1) @ head).sparse_categorical_crossentropy(y).backward()
            return loss.realize(*optimizer.schedule_step())

    jit = TinyJit(train)
    return lambda: jit(images, labels)


def prepare(names: list[str], small: bool) -> list[dict[str, Callable[[], int]]]:
    maar.install()
    expected: dict[str, Any] = {}

    def workload(name: str, title: str, make: Callable[[bool], Step]) -> Callable[[], int]:
        with Context(DEV=name, TC=0):
            step = make(small)
            # The first two calls compile and capture.
            result = [step().numpy() for _ in range(4)][-1]
        np.testing.assert_allclose(
            result, expected.setdefault(title, result), atol=1e-2, equal_nan=False
        )

        def run(steps: int = 20) -> int:
            with Context(DEV=name, TC=0):
                for _ in range(steps):
                    step()
                Device.default.synchronize()
            return steps

        return run

    makers = {"A transformer's decode step": decode_step, "A CNN's training step": training_step}
    return [
        {title: workload(name, title, make) for title, make in makers.items()} for name in names
    ]
