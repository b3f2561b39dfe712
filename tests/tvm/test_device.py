"""The device API, after `maar.install()`, with lavapipe listed twice to make two devices."""

import shutil
from pathlib import Path

import pytest

PROGRAM = "device.py"


@pytest.fixture(scope="module")
def check(run_cases, module_maar, entry_points):
    lavapipe = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    drivers = [shutil.copy(lavapipe, module_maar.scratch / f"{name}.json") for name in "ab"]
    env = entry_points | {"VK_DRIVER_FILES": ":".join(map(str, drivers))}
    return run_cases(preload=False, env=env)


def test_device(check, case):
    check(case)
