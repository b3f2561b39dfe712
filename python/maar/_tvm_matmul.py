"""Schedules for matrix products on Vulkan.

Those of float16 go on the device's cooperative matrices. TVM's own rule for tensor cores needs more
shared memory than Vulkan's devices give a workgroup.
"""

from __future__ import annotations

import warnings
from typing import Any

_WARP = 32
_FRAGMENT = 16
# A workgroup has 2 × 2 warps, each with 2 × 2 fragments of the result.
_WARPS = _FRAGMENTS = 2
_TILE = _WARPS * _FRAGMENTS * _FRAGMENT
_LANES = 4
# Elements added to a row in shared memory, so that rows start in different banks.
_SKEW = 8
# A product with a shorter side is left to the plain rule.
_LEAST_SIDE = 32


def register() -> None:
    """Extends TVM's rule `Matmul`, which its default pipeline applies, for Vulkan targets."""
    from tvm.s_tir.dlight.gpu import Matmul
    from tvm.target import Target

    plain, sizes = Matmul.apply, Matmul.get_configs

    def apply(rule: Any, function: Any, target: Any, tunable: bool) -> Any:
        fits = target.kind.name == "vulkan" and target.attrs.get("supports_cooperative_matrix")
        return (fits and _schedule(function, target)) or plain(rule, function, target, tunable)

    def get_configs(rule: Any, target: Any) -> Any:
        """Vulkan's own tile is half as deep, and its rows share banks of shared memory."""
        is_ours = target.kind.name == "vulkan" and "adreno" not in target.keys
        return sizes(rule, Target({"kind": "cuda", "arch": "sm_50"}) if is_ours else target)

    Matmul.apply, Matmul.get_configs = apply, get_configs


def _tensorize_crashes() -> bool:
    """It copies a function through a serializer whose interface these versions changed."""
    import tvm_ffi

    return tuple(int(part) for part in tvm_ffi.__version__.split(".")[:3]) >= (0, 1, 15)


def _schedule(function: Any, target: Any) -> Any:
    from tvm import s_tir, tirx
    from tvm.s_tir.dlight.gpu import matmul

    if not isinstance(function, tirx.PrimFunc) or "dlight.do_not_tensorize" in function.attrs:
        return None
    plan = s_tir.Schedule(function)
    blocks = matmul.get_reduction_blocks(plan, plan.get_child_blocks(matmul.get_root_block(plan)))
    if not blocks or not matmul.get_index_map(plan.get(blocks[0])):
        return None
    factors, result = map(str, matmul.get_in_out_dtypes(plan.get(blocks[0])))
    shapes = [item for item in target.attrs.get("mattr", []) if ":" in item]
    tiles = [item.partition(":")[0] for item in shapes if item.endswith(f":{factors}:{result}")]
    divides = any(all(_FRAGMENT % int(side) == 0 for side in tile.split("x")) for tile in tiles)
    if factors != "float16" or (shapes and not divides):
        return None
    if _tensorize_crashes():
        advice = "maar: cooperative matrices need apache-tvm-ffi<0.1.15, and are not used"
        warnings.warn(advice, stacklevel=1)
        return None
    try:
        return plan if _tensorize(plan, blocks[0], result, _depth(target, result)) else None
    except s_tir.ScheduleError:
        # Such as a product whose factors are cast in a way that no fragment is.
        return None


def _depth(target: Any, result: str) -> int:
    """How many fragments deep a step goes. Four run 1.7 times as fast as two on an H200."""
    factors, sums = 2 * _TILE * (_TILE + _SKEW) * 2, _TILE**2 * (2 if result == "float16" else 4)
    return 4 if factors + sums <= target.attrs.get("max_shared_memory_per_block", 0) else 2


def _normalize(plan: Any, product: Any) -> bool:
    """Makes it C[s, i, j] += A[s, i, k] * B, and says whether B is [s, j, k] and not [s, k, j]."""
    from tvm import tirx
    from tvm.s_tir.dlight.gpu import matmul

    statement = plan.get(product)
    reduced = [axis.var for axis in statement.iter_vars if axis.iter_type == axis.CommReduce]
    transposed = any(statement.reads[1].region[-1].min.same_as(axis) for axis in reduced)
    sides = [("read", 0), ("read", 1), ("write", 0)]
    copies = [plan.reindex(product, side) for side in sides]
    whole, *layouts = matmul.get_index_map(plan.get(product))
    if not transposed:
        # So that threads read along B's rows.
        batch, column, step = layouts[1].final_indices
        layouts[1] = tirx.IndexMap(layouts[1].initial_indices, [batch, step, column], None)
    for copy, side, layout in zip(copies, ["write", "write", "read"], layouts, strict=True):
        plan.transform_layout(copy, (side, 0), layout)
    plan.transform_block_layout(product, whole)
    return transposed


def _tensorize(plan: Any, product: Any, result: str, depth: int) -> bool:
    from tvm.s_tir.dlight.gpu import matmul
    from tvm.s_tir.tensor_intrin.cuda import get_wmma_intrin_group

    transposed = _normalize(plan, product)
    sides = [getattr(axis.dom.extent, "value", None) for axis in plan.get(product).iter_vars[1:]]
    if any(isinstance(side, int) and side < _LEAST_SIDE for side in sides):
        return False
    intrinsics = get_wmma_intrin_group("shared", "shared", "float16", result, transposed)
    plan.pad_einsum(product, [1, _TILE, _TILE, depth * _FRAGMENT])
    batch, *loops = plan.get_loops(product)
    rows, columns = (plan.split(loop, [None, _WARPS, _FRAGMENTS, _FRAGMENT]) for loop in loops[:2])
    steps = plan.split(loops[2], [None, depth, _FRAGMENT])
    outer = [rows[0], columns[0], rows[1], columns[1], *steps[:2], rows[2], columns[2]]
    plan.reorder(*outer, rows[3], columns[3], steps[2])
    fragment = plan.blockize(rows[3])
    warp = plan.fuse(rows[1], columns[1])
    for loop, axis in (batch, "z"), (rows[0], "y"), (columns[0], "x"):
        plan.bind(loop, f"blockIdx.{axis}")
    plan.bind(warp, "threadIdx.y")

    def spread(copy: Any, *threads: tuple[int, str]) -> None:
        """Shares a copy out among threads, in vectors."""
        sizes = [size for size, _ in threads]
        _, *loops, lanes = plan.split(plan.fuse(*plan.get_loops(copy)[-2:]), [None, *sizes, _LANES])
        for loop, (_, axis) in zip(loops, threads, strict=True):
            plan.bind(loop, f"threadIdx.{axis}")
        plan.vectorize(lanes)

    def by_fragments(copy: Any) -> Any:
        down, across = (plan.split(loop, [None, _FRAGMENT]) for loop in plan.get_loops(copy)[-2:])
        plan.reorder(down[0], across[0], down[1], across[1])
        return down[1]

    for side, name in enumerate("ab"):
        staged = plan.cache_read(fragment, side, "shared")
        plan.compute_at(staged, steps[0])
        spread(staged, (_WARPS * _WARPS, "y"), (_WARP, "x"))
        plan.storage_align(staged, 0, -2, _FRAGMENT, _SKEW)
        matmul.auto_inline_producers(plan, staged)
        plan.annotate(staged, "tirx.manifest_shared_memory_local_stage", 1)
        loaded = plan.cache_read(fragment, side, f"wmma.matrix_{name}")
        plan.compute_at(loaded, steps[1])
        plan.tensorize(by_fragments(loaded), intrinsics[f"load_{name}"])

    # The result passes through shared memory, from where any thread can go on computing with it.
    written = plan.cache_write(fragment, 0, "shared")
    stored = plan.cache_write(fragment, 0, "wmma.accumulator")
    for copy in stored, written:
        plan.reverse_compute_at(copy, warp)
    cleared = plan.get_child_blocks(plan.decompose_reduction(fragment, steps[0]))[0]
    plan.tensorize(plan.get_loops(cleared)[-2], intrinsics["init"])
    plan.tensorize(by_fragments(stored), intrinsics["store"])
    plan.tensorize(plan.get_loops(product)[-3], intrinsics["compute"])
    matmul.auto_inline_consumer_chain(plan, written)
    spread(written, (_WARP, "x"))
    # A step loads both factors' next tiles into registers, multiplies, and then stores them.
    plan.annotate(steps[0], "software_pipeline_stage", [0, 0, 0, 0, 1])
    plan.annotate(steps[0], "software_pipeline_order", [0, 3, 1, 4, 2])
    return True
