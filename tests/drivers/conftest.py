"""The drivers of the matrix, as changes to the environment."""

from pathlib import Path

import pytest

SIMULATED = {
    # Lavapipe can't make subgroups as wide as these three report, so kernels must do without.
    "intel": {"AS_GPU": "Iris Xe", "MAAR_DISABLE": "subgroups"},
    "adreno": {"AS_GPU": "Adreno 630", "MAAR_DISABLE": "subgroups"},
    "mali": {"AS_GPU": "Mali-G610", "MAAR_DISABLE": "subgroups"},
    # It stands in for an old AMD GPU while kernels are recorded.
    "no_float16": {"AS_LACKING": " float16 "},
}


@pytest.fixture(scope="session")
def wrapped_loader(session_maar):
    source = Path(__file__).with_name("loader.c")
    session_maar.command("gcc", "-shared", "-fPIC", "-Wl,-Bsymbolic", source, "-o", "loader.so")
    return {"MAAR_VULKAN_LOADER": session_maar.scratch / "loader.so"}


@pytest.fixture(scope="session")
def driver(new_lavapipe, wrapped_loader):
    """Gives a driver by its name. Any name that is not known here is that of a GPU for RADV."""
    target = new_lavapipe["LD_LIBRARY_PATH"].parents[1]

    def find(pattern):
        found = next(target.glob(pattern), None)
        assert found, f"{target / pattern} is missing: `cargo xtask test` installs it on Debian"
        return found

    def driver(name):
        if name in ("old_lavapipe", "new_lavapipe"):
            return new_lavapipe if name == "new_lavapipe" else {}
        if name in SIMULATED:
            return new_lavapipe | wrapped_loader | SIMULATED[name]
        if name == "swiftshader":
            manifest = find("swiftshader/usr/lib/chromium/vk_swiftshader_icd.json")
            return new_lavapipe | {"VK_DRIVER_FILES": manifest}
        shim = find("radv/usr/lib/*/libamdgpu_noop_drm_shim.so")
        return new_lavapipe | {
            "VK_DRIVER_FILES": find("radv/usr/share/vulkan/icd.d/radeon_icd*.json"),
            "LD_LIBRARY_PATH": f"{shim.parent}:{new_lavapipe['LD_LIBRARY_PATH']}",
            "LD_PRELOAD": shim,
            "AMDGPU_GPU_ID": name,
            # The shim leaves a timeline's value unset.
            "MAAR_DISABLE": "timeline",
        }

    return driver
