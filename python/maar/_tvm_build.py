"""`target.build.vulkan`, for a TVM that has no SPIR-V generator.

`kernels/src/tvm` does the work.
"""

from __future__ import annotations

import json
from typing import Any

import tvm
import tvm_ffi
from tvm.target import detect_target

from maar import _tvm_graph, _tvm_matmul

# TVM's `Target.from_device` asks for none of these, though its targets have them.
_MORE_PROPERTIES = (
    "supports_float64",
    "supports_integer_dot_product",
    "supports_cooperative_matrix",
    "supported_subgroup_operations",
    "mattr",
)


def register() -> None:
    """Teaches TVM to build for Vulkan."""
    tvm.register_global_func("target.build.vulkan", _build)
    detect = detect_target.SUPPORTED_DEVICE["vulkan"]
    detect_target.SUPPORTED_DEVICE["vulkan"] = lambda device: _completed(detect(device), device)
    _tvm_matmul.register()


def _completed(target: Any, device: Any) -> Any:
    ask = tvm.get_global_func("device_api.vulkan.get_target_property")
    answers = {name: ask(device, name) for name in _MORE_PROPERTIES}
    known = {name: answer for name, answer in answers.items() if answer is not None}
    return tvm.target.Target({**target.export(), **known})


def _plain(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Array):
        return [_plain(item) for item in value]
    return value if isinstance(value, (bool, int, str)) else getattr(value, "value", None)


def _build(module: Any, target: Any) -> Any:
    kernels = [
        {
            "name": function.attrs.get("global_symbol", name.name_hint),
            "launch_tags": list(function.attrs.get("tirx.kernel_launch_params", [])),
            "graph": _tvm_graph.describe(function),
        }
        for name, function in module.functions.items()
    ]
    attributes = {name: _plain(value) for name, value in target.attrs.items()}
    request = json.dumps({"target": attributes, "kernels": kernels}, separators=(",", ":"))
    return tvm.get_global_func("maar.compile_vulkan")(request.encode())
