"""A seeded part of each sweep. `cargo xtask sweep` runs them whole."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "sweeps"
CUDA = "host-cuda-cuda_capability_86"
VULKAN = "host-vulkan-vk_int8-vk_int16-vk_int64-vk_float16-vk_float64-vk_v13"


def sweep(maar, name, *arguments):
    return maar.python(FOLDER / name, *arguments, env={"MAAR_CUDA_ON": "vulkan"}, timeout=600)


def test_operators_and_casts_match_the_cpu(maar):
    result = sweep(maar, "operators.py", CUDA, "--sample", 80)
    assert ", 0 refused" in result.stdout and result.stats["dispatches"] >= 80


@pytest.mark.parametrize("target", [CUDA, VULKAN])
def test_random_pipelines_match_the_cpu(maar, target):
    assert "4 pipelines: 4 match" in sweep(maar, "pipelines.py", target, 0, 4).stdout
