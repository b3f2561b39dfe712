"""tinygrad's PTX renderer, held to what a Vulkan device has.

Workers make it again from its target alone, so that holds all that it knows of the device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinygrad.codegen.decomp.transcendental import xexp2, xlog2
from tinygrad.device import Compiler
from tinygrad.dtype import dtypes
from tinygrad.renderer import Renderer
from tinygrad.renderer.ptx import PTXRenderer
from tinygrad.uop.ops import Ops, PatternMatcher, UPat

_FEATURES = "float64", "fused_multiply_add"
_BYTES = {dtypes.int8: "s8", dtypes.uint8: "u8"}


def architecture(properties: dict[str, str]) -> str:
    features = properties["features"].split(",")
    limits = [properties["max_shared_bytes"], *properties["max_workgroup"].split(",")]
    return ",".join([*limits, *(name for name in _FEATURES if name in features)])


def _wrapping(render: Callable[..., Any]) -> Callable[..., Any]:
    """The base class keeps a byte in 16 bits, where an overflow would reach the next comparison."""

    def render_wrapped(result: str, *rest: Any) -> Any:
        line, byte = render(result, *rest), _BYTES.get(rest[-2])
        return [line, f"cvt.{rest[-1]}.{byte} {result}, {result};"] if byte else line

    return render_wrapped


def _rounding(render: Callable[..., str]) -> Callable[..., str]:
    """PTX has no approximations for doubles."""
    return lambda *operands: render(*operands).replace(".approx.f64", ".rn.f64")


class VulkanCompiler(Compiler):
    def compile(self, source: str) -> bytes:
        return source.replace("TARGET", "sm_86", 1).replace("VERSION", "7.5", 1).encode()


class VulkanRenderer(PTXRenderer):
    extra_matcher = PTXRenderer.extra_matcher + PatternMatcher(
        [
            # A byte's upper bits follow its sign.
            (
                UPat(Ops.BITCAST, tuple(_BYTES), src=(UPat.var("x", tuple(_BYTES)),), name="y"),
                lambda x, y: x.cast(y.dtype),
            ),
            # PTX has these functions only for narrower floats.
            (UPat(Ops.EXP2, dtypes.double, src=(UPat.var("d"),)), xexp2),
            (UPat(Ops.LOG2, dtypes.double, src=(UPat.var("d"),)), xlog2),
        ]
    )

    def __init__(self, target: Any) -> None:
        # The base class would look for NVIDIA's tools, and offer tensor cores.
        Renderer.__init__(self, target)
        self.compiler = VulkanCompiler()
        words = target.arch.split(",")
        self.shared_max, self.local_max = int(words[0]), tuple(map(int, words[1:4]))
        self.has_doubles = "float64" in words
        self.code_for_op = dict(PTXRenderer.code_for_op)
        for op in Ops.ADD, Ops.MUL, Ops.MULACC, Ops.CDIV, Ops.SHL, Ops.XOR:
            self.code_for_op[op] = _wrapping(self.code_for_op[op])
        for op in Ops.RECIPROCAL, Ops.SQRT:
            self.code_for_op[op] = _rounding(self.code_for_op[op])
        # Vulkan's own is accurate only near zero, so tinygrad works it out.
        del self.code_for_op[Ops.SIN]
        if "fused_multiply_add" not in words:
            # It would be emulated.
            del self.code_for_op[Ops.MULACC]

    def supported_dtypes(self) -> set[Any]:
        # tinygrad emulates the narrow floats.
        lacking = {*dtypes.fp8s, dtypes.bfloat16, *([] if self.has_doubles else [dtypes.double])}
        return set(Renderer.supported_dtypes(self)) - lacking
