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


def test_only_one_crate_calls_the_operating_system():
    """Tests may, and so may whoever holds the file descriptors that the plugin ABI passes."""
    calls = (
        r"\b(libc|rustix|memmap2|libloading)::|\bos::(unix|linux)|link_section|\"/(proc|sys|dev)/"
    )
    callers = set()
    for pattern in "*/src/**/*.rs", "adapters/*/src/**/*.rs", "python/*/src/**/*.rs":
        for file in REPO.glob(pattern):
            product = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", file.read_text())[0]
            if file.name != "tests.rs" and re.search(calls, product):
                callers.add(str(file.relative_to(REPO)))
    assert "os/src/library.rs" in callers
    assert not {file for file in callers if not file.startswith(("os/", "xtask/"))}
