"""Lists a lowered function's nodes in the one form that `kernels/src/tvm/read` knows.

All that differs between TVM's versions is here. TVM's own serializer would do, but it crashes
with some releases of its FFI.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm_ffi

Node = list[Any]
Reader = Callable[[Any], tuple[Any, ...]]

_BINARY = (
    "Add Sub Mul Div Mod Min Max EQ NE LT LE GT GE And Or "
    "BitwiseAnd BitwiseOr BitwiseXor LShift RShift"
)
_UNROLLED = 3


def _type(node: Any) -> str:
    ty = getattr(node, "ty", None)
    if ty is None:
        return str(getattr(node, "dtype", ""))
    return str(ty.dtype) if type(ty).__name__ == "PrimType" else "handle"


def _pointer(buffer: Any) -> Any:
    """From TVM 0.26 a buffer is a variable itself."""
    return buffer if hasattr(buffer, "ty") else buffer.data


def _load(node: Any) -> tuple[Any, ...]:
    buffer = node.source if hasattr(node, "source") else node.buffer
    return "Load", _type(node), _pointer(buffer), node.indices, getattr(node, "predicate", None)


def _store(node: Any) -> tuple[Any, ...]:
    mask = getattr(node, "predicate", None)
    return "Store", "", _pointer(node.buffer), node.value, node.indices, mask


def _allocation(node: Any) -> tuple[Any, ...]:
    buffer = node.buffer
    return "Allocate", str(buffer.dtype), _pointer(buffer), buffer.scope(), buffer.shape


def _declaration(node: Any) -> tuple[Any, ...]:
    buffer = node.buffer
    data = node.data if hasattr(node, "data") else buffer.data
    return "Declare", str(buffer.dtype), _pointer(buffer), buffer.scope(), buffer.shape, data


def _attribute(node: Any) -> tuple[Any, ...]:
    if node.attr_key == "thread_extent":
        return "Launch", "", node.node.thread_tag, node.node.var, node.value, node.body
    return "AttrStmt", "", node.attr_key, node.body


def _loop(node: Any) -> tuple[Any, ...]:
    kind = "unrolled" if node.kind == _UNROLLED else ""
    return "For", "", node.loop_var, node.min, node.extent, node.step, node.body, kind


def _call(node: Any) -> tuple[Any, ...]:
    name = getattr(node.op, "name", None) or node.op.name_hint
    return "Call", _type(node), name.removeprefix("tirx.").removeprefix("prim."), node.args


def _fields(kind: str, *names: str) -> Reader:
    return lambda node: (kind, _type(node), *(getattr(node, name) for name in names))


def _constant(kind: str) -> Reader:
    return lambda node: (kind, _type(node), str(node.value))


_READERS: dict[str, Reader] = {
    **{kind: _fields(kind, "a", "b") for kind in _BINARY.split()},
    **{kind: _fields(kind, "a") for kind in ("Not", "BitwiseNot")},
    **{kind: _fields(kind, "value") for kind in ("Cast", "Broadcast", "Evaluate")},
    **{kind: _constant(kind) for kind in ("IntImm", "FloatImm", "StringImm")},
    "Var": _fields("Var", "name"),
    "SizeVar": _fields("Var", "name"),
    "Select": _fields("Select", "condition", "true_value", "false_value"),
    "Ramp": _fields("Ramp", "base", "stride"),
    "Shuffle": _fields("Shuffle", "vectors", "indices"),
    "Let": _fields("Let", "var", "value", "body"),
    "Bind": _fields("Bind", "var", "value"),
    "SeqStmt": _fields("SeqStmt", "seq"),
    "IfThenElse": _fields("IfThenElse", "condition", "then_case", "else_case"),
    "While": _fields("While", "condition", "body"),
    "BufferLoad": _load,
    "TensorLoad": _load,
    "BufferStore": _store,
    "AllocBuffer": _allocation,
    "DeclBuffer": _declaration,
    "AttrStmt": _attribute,
    "For": _loop,
    "Call": _call,
}


def describe(function: Any) -> list[Node]:
    """The first node has the parameters, the body and the nodes that launch threads."""
    numbers: dict[int, int] = {}
    # It also keeps each object alive, so that no address is used twice.
    queue: list[Any] = []

    def link(field: Any) -> Any:
        if field is None or isinstance(field, str):
            return field
        if isinstance(field, (tvm_ffi.Array, list, tuple)):
            return [link(item) for item in field]
        number = numbers.setdefault(field.__chandle__(), len(queue) + 1)
        if number > len(queue):
            queue.append(field)
        return number

    launches: list[int] = []
    nodes: list[Node] = [["Function", "", link(function.params), link(function.body), launches]]
    for node in queue:
        kind = type(node).__tvm_ffi_type_info__.type_key.rpartition(".")[2]
        fields = _READERS[kind](node) if kind in _READERS else (kind, _type(node))
        if fields[0] == "Launch":
            launches.append(len(nodes))
        nodes.append([link(field) for field in fields])
    return nodes
