"""What only the cuda target compiles: lanes, atomics and assertions in kernels."""

import halide as hl
import numpy as np
from support import TARGET, block, call, numbers, on_gpu, same, thread, x, y


def lanes_share_registers_with_no_barrier():
    source, staged, func = hl.ImageParam(hl.Int(32), 2), hl.Func("staged"), hl.Func("lanes")
    staged[x, y] = source[x, y] * 3
    func[x, y] = staged[x, y] - staged[x + 5, y]
    row, lane = hl.vars("row lane")
    func.bound(x, 0, 54).tile(x, y, block, y, lane, row, 27, 3)
    func.gpu_blocks(block, y).gpu_threads(row).gpu_lanes(lane)
    staged.compute_at(func, row).store_in(hl.MemoryType.Register).gpu_lanes(x)
    compiled, data = func.compile_to_callable([source], TARGET), numbers(6, 59)
    same(call(compiled, data, shape=(6, 54), dtype=np.int32), 3 * (data[:, :54] - data[:, 5:]))


def atomics_of_each_type_lose_no_update():
    kinds = {np.ulonglong: hl.UInt(64), np.int32: hl.Int(32), np.float32: hl.Float(32)}
    for dtype, kind in (kinds | {np.float64: hl.Float(64)}).items():
        source, func, each = hl.ImageParam(hl.Int(32), 1), hl.Func("counts"), hl.RDom([(0, 1024)])
        func[x] = hl.cast(kind, 0)
        func[source[each.x] % 7] += hl.cast(kind, 1)
        outer, inner = hl.RVar("outer"), hl.RVar("inner")
        on_gpu(func, x).update().atomic().split(each.x, outer, inner, 64)
        func.update().gpu_blocks(outer).gpu_threads(inner)
        compiled, data = func.compile_to_callable([source], TARGET), numbers(1024)
        same(call(compiled, data, shape=7, dtype=dtype), np.bincount(data % 7))


def a_failed_assertion_is_an_error_and_the_next_call_works():
    reach, staged, func = hl.Param(hl.Int(32)), hl.Func("staged"), hl.Func("guarded")
    staged[x] = x * 2
    func[x] = staged[x] + staged[x + reach]
    func.gpu_tile(x, block, thread, 8)
    staged.compute_at(func, block).bound_extent(x, 12).gpu_threads(x)
    compiled = func.compile_to_callable([reach], TARGET)
    # It shows in the download, whose text goes to standard error.
    with np.testing.assert_raises(hl.HalideError):
        call(compiled, 5, shape=16, dtype=np.int32)
    same(call(compiled, 4, shape=16, dtype=np.int32), np.arange(16) * 4 + 8)
