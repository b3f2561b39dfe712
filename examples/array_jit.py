"""A fusing array JIT: an expression of arrays and numbers becomes one kernel, compiled once.

Run it with `python examples/array_jit.py`, or under `maar run --profile`.
"""

from __future__ import annotations

import functools

import maar
import numpy as np
from numpy.typing import ArrayLike, NDArray

THREADS = 64
# Every device takes this many workgroups along an axis.
MOST_GROUPS = 65535

device = maar.Device()


class Lazy:
    """An array, a number, or an operation on others that has not been computed yet."""

    def __init__(self, template: str, *inputs: Lazy | maar.Array | float) -> None:
        self.template, self.inputs = template, inputs

    def __add__(self, other: Lazy | float) -> Lazy:
        return Lazy("{} + {}", self, other)

    def __sub__(self, other: Lazy | float) -> Lazy:
        return Lazy("{} - {}", self, other)

    def __mul__(self, other: Lazy | float) -> Lazy:
        return Lazy("{} * {}", self, other)

    def __truediv__(self, other: Lazy | float) -> Lazy:
        return Lazy("{} / {}", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def tanh(self) -> Lazy:
        return Lazy("tanh({})", self)

    def numpy(self) -> NDArray[np.float32]:
        trace = Trace()
        result = trace.visit(self)
        shapes = {array.shape for array in trace.arrays}
        if len(shapes) != 1:
            raise ValueError(f"the arrays have several shapes: {shapes}")
        out = device.empty(shapes.pop())
        # Numbers are arguments, so new ones need no new kernel.
        body = "\n".join([*trace.lines, f"out[i] = {result};"])
        kernel = compile_kernel(body, len(trace.arrays), len(trace.numbers))
        groups = min(-(-out.size // THREADS), MOST_GROUPS)
        kernel(out, *trace.arrays, *trace.numbers, grid=groups)
        self.template, self.inputs = "{}", (out,)
        return out.numpy()


class Trace:
    """An expression as lines of WGSL, with the arguments that they read."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arrays: list[maar.Array] = []
        self.numbers: list[float] = []
        self.names: dict[Lazy, str] = {}

    def visit(self, node: Lazy | maar.Array | float) -> str:
        if isinstance(node, maar.Array):
            self.arrays.append(node)
            return f"array{len(self.arrays)}[i]"
        if not isinstance(node, Lazy):
            self.numbers.append(node)
            return f"number{len(self.numbers)}"
        if node not in self.names:
            value = node.template.format(*map(self.visit, node.inputs))
            self.names[node] = f"value{len(self.names)}"
            self.lines.append(f"let {self.names[node]} = {value};")
        return self.names[node]


@functools.cache
def compile_kernel(body: str, arrays: int, numbers: int) -> maar.Kernel:
    variables = ["var<storage, read_write> out: array<f32>"]
    variables += [f"var<storage> array{n + 1}: array<f32>" for n in range(arrays)]
    variables += [f"var<uniform> number{n + 1}: f32" for n in range(numbers)]
    source = "".join(f"@group(0) @binding({n}) {each};\n" for n, each in enumerate(variables))
    source += f"""
        @compute @workgroup_size({THREADS})
        fn fused(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {{
            for (var i = id.x; i < arrayLength(&out); i += grid.x * {THREADS}) {{ {body} }}
        }}"""
    return device.program(source).kernel()


def array(values: ArrayLike) -> Lazy:
    return Lazy("{}", device.array(values, np.float32))


if __name__ == "__main__":
    values = np.linspace(-3, 3, 100_000)
    x = array(values)
    for cubic in 0.0, 0.044715, 0.1:
        gelu = 0.5 * x * (1 + (0.79788 * (x + cubic * x * x * x)).tanh())
        expected = 0.5 * values * (1 + np.tanh(0.79788 * (values + cubic * values**3)))
        np.testing.assert_allclose(gelu.numpy(), expected, atol=1e-4)
    print(maar.stats()["dispatches"], "launches of", maar.stats()["compilations"], "kernel")
