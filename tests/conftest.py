"""Fixtures that run programs on Maar. Any validation message fails the test.

In a checkout the tests use target/debug. MAAR_LIBRARY_DIR names another folder of binaries.
"""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")).resolve()
LAYER = "VK_LAYER_KHRONOS_validation"
VALIDATION_MESSAGE = re.compile(
    r"Validation (Error|Warning|Performance Warning)|VUID-|SYNC-HAZARD|UNASSIGNED-"
)
NOT_RUN = pytest.StashKey[list]()


def has_validation_layer():
    try:
        ctypes.CDLL("libVkLayer_khronos_validation.so")
    except OSError:
        return False
    return True


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str
    stats: dict = field(default_factory=dict)

    @property
    def output(self):
        return self.stdout + self.stderr


class Maar:
    """Starts commands in a scratch folder, with Maar on their paths."""

    def __init__(self, scratch, validation):
        self.repo = REPO
        self.scratch = scratch
        self.library_dir = Path(os.environ.get("MAAR_LIBRARY_DIR", TARGET / "debug")).resolve()
        self.binary = self.library_dir / "maar"
        assert self.binary.is_file(), f"{self.binary} is missing: run `cargo build`"
        self.env = dict(os.environ, MAAR_LIBRARY_DIR=str(self.library_dir))
        for name, first in ("PATH", self.library_dir), ("PYTHONPATH", REPO / "python"):
            self.env[name] = os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))
        self.env["XDG_CACHE_HOME"] = str(scratch / "cache")
        # Lavapipe is then driven as a GPU is.
        self.env.setdefault("MAAR_DISABLE", "cpu_tuning")
        if validation:
            self.env["VK_INSTANCE_LAYERS"] = LAYER

    def plugin(self, name):
        return self.library_dir / f"libmaar_plugin_{name}.so"

    def environment(self, changes=None):
        """The commands' environment with `changes`, where None removes a variable."""
        merged = self.env | (changes or {})
        # Older loaders know the drivers' list by another name.
        if "VK_DRIVER_FILES" in merged:
            merged["VK_ICD_FILENAMES"] = merged["VK_DRIVER_FILES"]
        return {name: str(value) for name, value in merged.items() if value is not None}

    def command(self, *argv, env=None, status=0, stdin="", cwd=None, timeout=120):
        """Runs `argv` as it is, and asserts its exit status unless `status` is None."""
        argv = [str(word) for word in argv]
        with subprocess.Popen(
            argv,
            env=self.environment(env),
            cwd=cwd or self.scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            except BaseException as error:
                os.killpg(process.pid, signal.SIGKILL)
                error.add_note("".join(process.communicate()))
                raise
        result = Result(process.returncode, stdout, stderr)
        report = f"{' '.join(argv)}\n{result.output}"
        if VALIDATION_MESSAGE.search(result.output):
            pytest.fail(f"a validation message from {report}", pytrace=False)
        if status is not None and result.returncode != status:
            pytest.fail(f"status {result.returncode}, not {status}, from {report}", pytrace=False)
        return result

    def cli(self, *arguments, **how):
        """Runs `maar ARGUMENTS`."""
        return self.command(self.binary, *arguments, **how)

    def run(self, *argv, options=(), **how):
        """Runs `maar run OPTIONS -- ARGV`. The result's `stats` are its counters."""
        stats = Path(tempfile.mkdtemp(dir=self.scratch)) / "stats.json"
        result = self.cli("run", "--stats", stats, *options, "--", *argv, **how)
        if stats.is_file() and stats.stat().st_size:
            result.stats = json.loads(stats.read_text())
        return result

    def python(self, script, *arguments, preload=True, **how):
        """Runs a script, given as a Path or as source text, under `maar run` or on its own."""
        if not isinstance(script, Path):
            source = textwrap.dedent(script)
            script = Path(tempfile.mkdtemp(dir=self.scratch)) / "script.py"
            script.write_text(source)
        return (self.run if preload else self.command)(sys.executable, script, *arguments, **how)


@pytest.fixture(scope="session")
def validation():
    """Whether the layer is on. Only a machine that was handed binaries may lack it."""
    present = has_validation_layer()
    assert present or "MAAR_LIBRARY_DIR" in os.environ, f"{LAYER} is not installed"
    return present


@pytest.fixture
def maar(tmp_path, validation):
    return Maar(tmp_path, validation)


@pytest.fixture(scope="module")
def module_maar(tmp_path_factory, validation):
    """For a fixture that builds or runs something once for all the tests of a file."""
    return Maar(tmp_path_factory.mktemp("module"), validation)


@pytest.fixture(scope="session")
def session_maar(tmp_path_factory, validation):
    """The same, for the tests of several files."""
    return Maar(tmp_path_factory.mktemp("session"), validation)


@pytest.fixture(scope="session")
def halide_19():
    """Changes to the environment that make `import halide` give the oldest supported version."""
    folder = TARGET / "halide-19"
    assert folder.is_dir(), f"{folder} is missing: `cargo xtask test python` installs it"
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(REPO / "python")])}


@pytest.fixture(scope="session")
def new_lavapipe():
    """Changes to the environment that give a recent lavapipe and validation layer."""
    folder = TARGET / "mesa"
    assert folder.is_dir(), f"{folder} is missing: `cargo xtask test` installs it by micromamba"
    return {
        "VK_DRIVER_FILES": next(folder.glob("share/vulkan/icd.d/lvp_icd*.json")),
        "VK_LAYER_PATH": folder / "share/vulkan/explicit_layer.d",
        "LD_LIBRARY_PATH": folder / "lib",
    }


@pytest.fixture(scope="session")
def entry_points(tmp_path_factory):
    """A PYTHONPATH with the package and the entry points that its installation gives TVM."""
    import tomllib

    folder = tmp_path_factory.mktemp("site")
    groups = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"{name} = {target}" for name, target in groups["tvm.backends"].items()]
    record = folder / "maar-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: maar\nVersion: 0\n")
    (record / "entry_points.txt").write_text("\n".join(["[tvm.backends]", *lines]))
    return {"PYTHONPATH": f"{REPO / 'python'}:{folder}"}


@pytest.fixture(scope="session")
def simulated(session_maar):
    """Changes to the environment that put the simulated CUDA driver in the place of any other."""
    source, folder = REPO / "tests/cuda/native/simulated_driver.cpp", session_maar.scratch
    options = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    session_maar.command("g++", *options, source, "-o", "libcuda.so.1")
    return {"LD_LIBRARY_PATH": folder, "SIMULATED": 1}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="also run the tests that need a real GPU")
    parser.addoption("--drivers", action="store_true", help="run all of the matrix of drivers")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--drivers"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("drivers")])
        items[:] = [item for item in items if not item.get_closest_marker("drivers")]
    if config.getoption("--gpu"):
        return
    not_run = [item for item in items if item.get_closest_marker("gpu")]
    items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    config.hook.pytest_deselected(items=not_run)
    config.stash[NOT_RUN] = [item.nodeid for item in not_run]
    if hasattr(config, "workeroutput"):
        config.workeroutput["not_run"] = config.stash[NOT_RUN]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect, and only the controller prints."""
    if names := getattr(node, "workeroutput", {}).get("not_run"):
        node.config.stash[NOT_RUN] = names


def pytest_terminal_summary(terminalreporter, config):
    if names := config.stash.get(NOT_RUN, []):
        terminalreporter.section("not run: they need a real GPU (cargo xtask test --gpu)")
        for name in names:
            terminalreporter.line(name)
