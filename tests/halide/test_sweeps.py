"""A seeded part of each sweep. `cargo xtask sweep` runs them whole."""

from pathlib import Path

FOLDER = Path(__file__).parent / "sweeps"
CUDA = "host-cuda-cuda_capability_86"


def sweep(maar, name, *arguments):
    return maar.python(FOLDER / name, *arguments, env={"MAAR_CUDA_ON": "vulkan"}, timeout=600)


def test_operators_and_casts_match_the_cpu(maar):
    result = sweep(maar, "operators.py", CUDA, "--sample", 80)
    assert ", 0 refused" in result.stdout and result.stats["dispatches"] >= 80


def test_random_pipelines_match_the_cpu(maar):
    assert "6 pipelines: 6 match" in sweep(maar, "pipelines.py", CUDA, 0, 6).stdout
