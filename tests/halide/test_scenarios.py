"""Unchanged Python programs under `maar run`: each function in scenarios/ is a test."""

import ast
import functools
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "scenarios"
ALL = ["pipelines", "kernels", "views", "memory"]
FALLBACKS = "addresses,push_descriptors,timeline,mapped_memory,host_import,reuse,coherent_readback"
ON_PTX = {"MAAR_CUDA_ON": "vulkan", "SCENARIO_TARGET": "host-cuda-cuda_capability_86"}
LEAST_DEVICE = f"{FALLBACKS},float_atomics,narrow_types,shared_layout,subgroups"
MODULES = {
    "defaults": [*ALL, "arithmetic"],
    "fallbacks": ["kernels", "views"],
    "halide_19": ["kernels", "views", "arithmetic"],
    "checked": ["kernels", "views"],
    "ptx": [*ALL, "warps"],
    "ptx_of_halide_19_with_fallbacks": ["kernels", "warps"],
}


def scenarios(modules):
    bodies = [ast.parse((FOLDER / f"{module}.py").read_text()).body for module in modules]
    names = [node.name for body in bodies for node in body if isinstance(node, ast.FunctionDef)]
    return [name for name in names if not name.startswith("_")]


@pytest.fixture(scope="module")
def report(module_maar, halide_19):
    """Runs a setup's process once, for all its tests, also when it fails."""
    environments = {
        "fallbacks": {"MAAR_DISABLE": FALLBACKS},
        "halide_19": halide_19,
        "checked": {"MAAR_CHECK": "all"},
        "ptx": ON_PTX,
        "ptx_of_halide_19_with_fallbacks": ON_PTX | halide_19 | {"MAAR_DISABLE": LEAST_DEVICE},
    }

    @functools.cache
    def report(setup):
        path, env = module_maar.scratch / f"{setup}.json", environments.get(setup)
        try:
            module_maar.python(FOLDER / "run.py", path, *MODULES[setup], env=env, timeout=600)
        except pytest.fail.Exception as failure:
            return dict.fromkeys(scenarios(MODULES[setup]), str(failure))
        return json.loads(path.read_text())

    return report


@pytest.mark.parametrize(
    ("setup", "name"),
    [(setup, name) for setup, modules in MODULES.items() for name in scenarios(modules)],
)
def test_scenario(report, setup, name):
    if (failure := report(setup)[name]) is not None:
        pytest.fail(failure, pytrace=False)
