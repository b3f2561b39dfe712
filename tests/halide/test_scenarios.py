"""Unchanged Python programs under `maar run`: each function in scenarios/ is a test."""

import ast
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "scenarios"
ALL = ["pipelines", "kernels", "views", "memory"]
FALLBACKS = "addresses,push_descriptors,timeline,mapped_memory,host_import,reuse,coherent_readback"
MODULES = {"defaults": ALL, "fallbacks": ["kernels", "views"], "halide_19": ["kernels", "views"]}


def scenarios(modules):
    bodies = [ast.parse((FOLDER / f"{module}.py").read_text()).body for module in modules]
    return [node.name for body in bodies for node in body if isinstance(node, ast.FunctionDef)]


@pytest.fixture(scope="module")
def report(request, module_maar):
    setup, env = request.param, {}
    if setup == "fallbacks":
        env = {"MAAR_DISABLE": FALLBACKS}
    elif setup == "halide_19":
        env = request.getfixturevalue("halide_19")
    path = module_maar.scratch / f"{setup}.json"
    module_maar.python(FOLDER / "run.py", path, *MODULES[setup], env=env, timeout=600)
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("report", "name"),
    [(setup, name) for setup, modules in MODULES.items() for name in scenarios(modules)],
    indirect=["report"],
    scope="module",
)
def test_scenario(report, name):
    if report[name] is not None:
        pytest.fail(report[name], pytrace=False)
