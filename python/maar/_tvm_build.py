"""`target.build.vulkan` for a TVM that has no SPIR-V generator: WGSL first, then naga.

TVM's WebGPU generator does the work. This module prepares kernels for it, and refuses those that
it would get wrong.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

_ADVICE = (
    "This TVM has no SPIR-V generator, so Maar compiles through WGSL, which has float32, float16 "
    "and integers of 32 and 16 bits, in vectors of up to 4. Use those types, or compile with a "
    "TVM built with USE_VULKAN=ON: Maar runs the libraries that it exports."
)
_TENSOR_TYPES = re.compile(r"(float|int|uint)(16|32)(x[234])?|int8x4")
_SCALAR_TYPES = re.compile(r"float32|u?int32|int64")

# What TVM's Vulkan or default rules offer, and its WebGPU rules lack or get wrong.
_MORE_INTRINSICS: dict[str, Callable[..., Any]] = {
    "atanh": lambda x: _builtin("atanh", x),
    "clz": lambda x: _builtin("countLeadingZeros", x).astype(_type(x).removeprefix("u")),
    "exp10": lambda x: tirx.exp2(x * tirx.const(math.log2(10), _element(x))),
    "fmod": lambda x, y: x - y * tirx.trunc(x / y),
    "hypot": lambda x, y: tirx.sqrt(x * x + y * y),
    "log10": lambda x: tirx.log2(x) * tirx.const(math.log10(2), _element(x)),
    "log1p": lambda x: tirx.log(x + tirx.const(1, _element(x))),
    "popcount": lambda x: _builtin("countOneBits", x),
    "pow": lambda x, y: _power(x, y),
}


def register() -> None:
    """Teaches TVM to build for Vulkan."""
    for name in tvm.ir.Op.list_op_names():
        op = tvm.ir.Op.get(name)
        rule = op.get_attr("webgpu.FLowerIntrinsic")
        if formula := _MORE_INTRINSICS.get(name.partition(".")[2]):
            rule = tvm_ffi.convert(lambda call, formula=formula: formula(*call.args))
        if rule is not None:
            # Below the default level of 10, so that a user's own rule wins.
            op.set_attr("vulkan.FLowerIntrinsic", rule, 5)
    tvm.register_global_func("target.build.vulkan", _build)


def _build(module: Any, target: Any) -> Any:
    kernels = {name: _prepared(name.name_hint, f) for name, f in module.functions.items()}
    webgpu = {"kind": "webgpu"}
    if "max_shared_memory_per_block" in tvm.target.TargetKind.options_from_name("webgpu"):
        # With no limit in the target, the device's is checked at the launch.
        webgpu["max_shared_memory_per_block"] = target.attrs.get(
            "max_shared_memory_per_block", 1 << 30
        )
    try:
        wgsl = tvm.get_global_func("target.build.webgpu")(
            tvm.IRModule(kernels, attrs=module.attrs), tvm.target.Target(webgpu)
        )
        return tvm.get_global_func("maar.vulkan_from_webgpu")(wgsl)
    except RuntimeError as error:
        raise RuntimeError(f"maar: {str(error).removeprefix('maar: ')}\n{_ADVICE}") from error


def _prepared(name: str, kernel: Any) -> Any:
    def refuse(what: str) -> None:
        raise TypeError(f'maar: kernel "{name}" {what}. {_ADVICE}')

    for parameter in kernel.params:
        annotation = getattr(parameter, "ty", None) or parameter.type_annotation
        if isinstance(annotation, tvm.ir.PointerType):
            dtype = str(annotation.element_type.dtype)
            if not _TENSOR_TYPES.fullmatch(dtype):
                refuse(f"has a tensor of {dtype}")
        elif not _SCALAR_TYPES.fullmatch(_type(parameter)):
            refuse(f"has a scalar argument of {_type(parameter)}")

    bound: dict[Any, Any] = {}
    casts = []

    def prepare(node: Any) -> Any:
        if isinstance(node, tirx.FloatImm):
            return _exact(node)
        if isinstance(node, tirx.AttrStmt):
            return _hiding_z(node)
        if isinstance(node, tirx.Cast):
            casts.append(node)
        else:
            bound[node.var] = node.value
        return node

    body = _rewrite(
        kernel.body, prepare, tirx.FloatImm, tirx.AttrStmt, tirx.Cast, tirx.Bind, tirx.Let
    )
    # The generator narrows all int64 to 32 bits, which suits indices but would corrupt data.
    for value in (cast.value for cast in casts):
        widened = isinstance(value, tirx.Cast) and "int" in _type(value.value)
        if _element(value) == "int64" and not widened and _holds_data(value, bound):
            refuse("computes on its data in int64")
    return kernel.with_body(body)


def _rewrite(body: Any, replace: Callable[[Any], Any], *kinds: type) -> Any:
    """Replaces the nodes of these kinds, children first."""
    if hasattr(tirx, "stmt_functor"):  # Until TVM 0.26.
        return tirx.stmt_functor.ir_transform(
            body, None, lambda node: replace(node) if isinstance(node, kinds) else None
        )
    return tvm_ffi.structural_map(body, (kinds, replace))


def _exact(constant: Any) -> Any:
    """The generator prints seven digits, where a float32 may need nine, and can't print inf."""
    bits = struct.pack("f", constant.value) if abs(constant.value) < 3.4028235e38 else None
    if bits is None:
        bits = struct.pack("f", constant.value * math.inf)
    elif _type(constant) != "float32" or bits == struct.pack("f", float(f"{constant.value:e}")):
        return constant
    word = tirx.const(struct.unpack("I", bits)[0], "uint32")
    return tirx.reinterpret("float32", word).astype(_type(constant))


def _hiding_z(statement: Any) -> Any:
    """The generator refuses blockIdx.z. The adapter's `wgsl` module gives it its name back."""
    axis = statement.node
    if not isinstance(axis, tirx.IterVar) or axis.thread_tag != "blockIdx.z":
        return statement
    hidden = tirx.IterVar(axis.dom, axis.var, axis.iter_type, "blockIdx.w")
    return tirx.AttrStmt(hidden, statement.attr_key, statement.value, statement.body)


def _holds_data(value: Any, bound: dict[Any, Any]) -> bool:
    """Whether a tensor's element flows into the value."""
    if hasattr(value, "indices"):
        return True
    parts = [
        getattr(value, part, None) for part in ("a", "b", "value", "true_value", "false_value")
    ]
    parts += [*getattr(value, "args", ()), bound.get(value)]
    return any(_holds_data(part, bound) for part in parts if isinstance(part, tvm_ffi.Object))


def _type(value: Any) -> str:
    return str(value.dtype if hasattr(value, "dtype") else value.ty.dtype)


def _element(value: Any) -> str:
    return _type(value).partition("x")[0]


def _builtin(name: str, *arguments: Any) -> Any:
    return tirx.call_pure_extern(_type(arguments[0]), name, *arguments)


def _power(x: Any, y: Any) -> Any:
    """WGSL's is undefined for 0 to the power 0, and for a negative base even with a whole power."""
    zero, one, two = (tirx.const(number, _element(x)) for number in (0, 1, 2))
    base = tirx.Select(tirx.floor(y) < y, x, tirx.abs(x))
    size = _builtin("pow", tirx.Select(tirx.abs(y) > zero, base, y + one), y)
    odd = y - two * tirx.floor(y / two)
    return tirx.Select(x < zero, size * (one - two * odd), size)
