"""The rules of docs/architecture.md about what may import what."""

import graphlib
import re
from pathlib import Path

import pytest

REPO = Path(__file__).parent.parent


def imports(root):
    """For each module directly under `root`, the others that its files name."""
    graph = {}
    for file in root.rglob("*.rs"):
        own = file.relative_to(root).parts[0].removesuffix(".rs")
        paths = re.findall(r"crate::(\w+|\{[^;]*\})", file.read_text())
        graph.setdefault(own, set()).update(re.findall(r"(?<!::)\b\w+", " ".join(paths)))
    return {own: (used & graph.keys()) - {own} for own, used in graph.items()}


@pytest.mark.parametrize("crate", ["adapters/halide", "kernels"])
def test_no_modules_import_each_other_in_a_circle(crate):
    graph = imports(REPO / crate / "src")
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()
