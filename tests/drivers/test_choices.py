"""What Maar chooses on the GPUs of profiles.h."""

import pytest

SHUFFLE = """
import ctypes, os, maar, numpy as np
device = maar.Device()
text = '''.version 7.8
.target sm_86
.address_size 64
.visible .entry swap(.param .u64 data) {
    .reg .b32 %t, %v; .reg .b64 %at;
    ld.param.u64 %at, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %at;
    ld.global.u32 %v, [%at]; shfl.sync.bfly.b32 %v, %v, 1, 31, -1; st.global.u32 [%at], %v; ret;
}'''
data = device.array(np.arange(64), np.int32)
device.program(text).kernel()(data, grid=1, workgroup=64)
assert list(data.numpy()) == [n ^ 1 for n in range(64)]
loader = ctypes.CDLL(os.environ["MAAR_VULKAN_LOADER"])
for name in "asked_subgroup_size", "kernels_with_subgroups", "memory_types", "invalidations":
    print(ctypes.c_int.in_dll(loader, name).value)
"""


@pytest.mark.parametrize(
    ("gpu", "asked_size", "in_subgroups", "memory_types", "invalidates"),
    [("intel", 32, 1, 0b100, False), ("mali", 0, 0, 0b1, False), ("adreno", 0, 1, 0b11, True)],
)
def test_warps_and_memory_types_follow_the_profile(
    maar, driver, gpu, asked_size, in_subgroups, memory_types, invalidates
):
    """Neighbours share a subgroup of any size, so here lavapipe's narrow ones serve."""
    output = maar.python(SHUFFLE, env=driver(gpu) | {"MAAR_DISABLE": None}).stdout
    *found, invalidations = map(int, output.split())
    assert [*found, invalidations > 0] == [asked_size, in_subgroups, memory_types, invalidates]
