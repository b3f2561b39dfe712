"""The aarch64 wheel and SDK under qemu-user, on aarch64 lavapipe.

`cargo xtask test --aarch64` builds and unpacks what this needs, and is alone in running it. qemu
orders memory as the machine does, so this can't show a weak ordering's faults.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")).resolve() / "aarch64"
QEMU = HOME / "qemu/usr/bin/qemu-aarch64-static"
PYTHON = HOME / "system/usr/bin/python3"
HOSTS = Path(__file__).parent / "hosts"
TRACES = sorted((REPO / "tests/release/frozen/traces").glob("*.trace"))
PAGE_BYTES = [4096, 16384, 65536]


def native(*argv, **how):
    return subprocess.check_output(argv, text=True, **how)


class Machine:
    """An emulated system with both packages installed."""

    def __init__(self, folder):
        [self.wheel], [sdk] = HOME.glob("dist/*.whl"), HOME.glob("dist/maar-sdk-*")
        native("tar", "xf", sdk, cwd=folder)
        self.sdk = folder / sdk.name.removesuffix(".tar.gz")
        self.maar = self.sdk / "bin/maar"

        self.site = folder / "user/lib" / PYTHON.resolve().name / "site-packages"
        platform = self.wheel.stem.rpartition("-")[2]
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
        native(*pip, "--platform", platform, "--target", self.site, self.wheel)

        source, preloaded = Path(__file__).with_name("emulate.c"), folder / "emulate.so"
        options = ["-shared", "-fPIC", f'-DEMULATOR="{QEMU}"', "-o", preloaded]
        native("aarch64-linux-gnu-gcc", source, *options)
        self.env = {
            "HOME": folder,
            "LD_PRELOAD": preloaded,
            # Lavapipe is then driven as a GPU is.
            "MAAR_DISABLE": "cpu_tuning",
            "PYTHONPATH": HOME / "python",
            "PYTHONUSERBASE": folder / "user",
            # The default has pointer authentication, which takes most of the time to emulate.
            "QEMU_CPU": "cortex-a76",
            "QEMU_LD_PREFIX": HOME / "system",
            "VK_DRIVER_FILES": HOME / "system/usr/share/vulkan/icd.d/lvp_icd.json",
        }

    def run(self, *argv, page_bytes=4096, **variables):
        env = self.env | variables | {"QEMU_PAGESIZE": str(page_bytes)}
        result = subprocess.run(
            [QEMU, *argv], env=env, capture_output=True, text=True, timeout=1800
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def python_on_maar(self, *argv, **how):
        return self.run(PYTHON, "-m", "maar", "run", "--", PYTHON, *argv, **how)


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("machine"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_wheels_binaries_fit_its_name_and_any_page_size(machine):
    [glibc] = re.findall(r"-cp310-abi3-manylinux_2_(\d+)_aarch64\.whl", machine.wheel.name)
    with zipfile.ZipFile(machine.wheel) as wheel:
        names = [name for name in wheel.namelist() if re.fullmatch(r"maar/lib/[^/]+", name)]
    assert len(names) == 7
    for name in names:
        headers = native("aarch64-linux-gnu-readelf", "-WhlV", machine.site / name)
        assert "AArch64" in headers
        assert set(re.findall(r"^ +LOAD .* (\w+)$", headers, re.M)) == {"0x10000"}
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= int(glibc)


@pytest.mark.parametrize("page_bytes", PAGE_BYTES)
def test_the_emulator_has_the_page_size_that_is_asked_for(machine, page_bytes):
    script = "import os; print(os.uname().machine, os.sysconf('SC_PAGESIZE'))"
    assert machine.python_on_maar("-c", script, page_bytes=page_bytes) == f"aarch64 {page_bytes}\n"


@pytest.mark.parametrize("page_bytes", PAGE_BYTES)
def test_the_vulkan_plugin_supports_every_case(machine, page_bytes):
    cases = machine.run(machine.maar, "conform", "--list").splitlines()
    report = machine.run(machine.maar, "conform", "vulkan", "--timeout=600", page_bytes=page_bytes)
    assert re.findall(r"\d+", report.splitlines()[-1]) == [str(len(cases)), "0", "0"], report


@pytest.mark.parametrize("trace", TRACES, ids=lambda trace: trace.stem)
def test_a_trace_from_x86_64_replays(machine, trace):
    report = machine.run(machine.maar, "replay", trace, "--plugin", "vulkan")
    assert "all match" in report and " 0 reads" not in report


def test_threads_swaps_and_faults_leave_every_byte_right(machine):
    machine.run(machine.maar, "soak", "--steps", "200", "--threads", "4", page_bytes=65536)


@pytest.mark.parametrize("features", ["vulkan-vk_v10", "cuda"])
def test_halide_runs_ahead_of_time_on_the_sdk(machine, features):
    import halide

    example = REPO / "examples/halide"
    generator = (example / "generate.py").read_text().replace("vulkan-vk_v10", features)
    native(sys.executable, "-c", generator.replace('"host', '"arm-64-linux'))
    flags = shlex.split(machine.run(machine.maar, "config", "--cflags", "--libs"))
    flags += ["-std=c++17", "-I.", f"-I{Path(halide.__file__).parent / 'include'}"]
    inputs = [example / "ahead_of_time.cpp", "brighten.o", "runtime.o"]
    native("aarch64-linux-gnu-g++", *inputs, *flags, "-o", "app")
    assert machine.run("./app", MAAR_STATS="stats.json", MAAR_CUDA_ON="vulkan") == "42\n"
    assert json.loads(Path("stats.json").read_text())["dispatches"] == 1


@pytest.mark.parametrize("page_bytes", PAGE_BYTES)
def test_maar_enters_a_jit_that_is_loaded_already_and_records_it(machine, page_bytes):
    how = {"page_bytes": page_bytes, "MAAR_RECORD": "app.trace", "MAAR_TIMELINE": "timeline.json"}
    assert machine.run(PYTHON, HOSTS / "on_halide.py", **how).startswith(f"1 {machine.site}")
    assert "all match" in machine.run(machine.maar, "replay", "app.trace")
    assert '"kernel"' in json.dumps(json.loads(Path("timeline.json").read_text()))


@pytest.mark.parametrize(
    "variables",
    [{}, {"MAAR_CUDA_ON": "vulkan", "SCENARIO_TARGET": "host-cuda-cuda_capability_86"}],
    ids=["vulkan", "cuda"],
)
def test_halides_scenarios_pass_in_the_jit(machine, variables):
    runner = REPO / "tests/halide/scenarios/run.py"
    machine.python_on_maar(runner, "report.json", "kernels", "views", **variables)
    report = json.loads(Path("report.json").read_text())
    assert report and not any(report.values()), report


@pytest.mark.parametrize("host", ["tvm", "tinygrad"])
def test_the_wheel_serves_the_other_hosts(machine, host):
    assert machine.python_on_maar(HOSTS / f"on_{host}.py").startswith(f"1 {machine.site}")
