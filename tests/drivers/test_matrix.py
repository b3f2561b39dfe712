"""The conformance suite, the doctor's kernels and the scenarios, on each driver.

What is marked `drivers` runs only in `cargo xtask test --drivers`.
"""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
EXECUTING = ["old_lavapipe", "new_lavapipe", "swiftshader", "intel", "mali", "adreno"]
# An old, a recent and an integrated GPU, each with a driver that runs what it has the features for.
AMD = {"polaris10": "no_float16", "navi31": "new_lavapipe", "renoir": "new_lavapipe"}
HALIDE = ["pipelines", "kernels", "views", "memory"]
ROUTES = {
    "spirv": [*HALIDE, "arithmetic"],
    "ptx": [*HALIDE, "warps"],
    "tvm": ["kernels", "threads", "arithmetic"],
}
# From Maar, and from Halide's compiler.
REFUSAL = re.compile(r"needs the feature|allows 256 threads|Vulkan: .* target feature")
# How many scenarios need what a device lacks.
REFUSED = {
    "swiftshader": {"spirv": 14, "ptx": 2, "tvm": 15},
    "intel": {"spirv": 2, "ptx": 2, "tvm": 6},
    "mali": {"spirv": 4, "ptx": 2, "tvm": 9},
    "adreno": {"spirv": 13, "ptx": 2, "tvm": 9},
}
# A recording clears each buffer.
NOT_WHEN_RECORDED = "neither_an_uploaded_input_nor_an_intermediate_is_cleared"
# A route's runs stay in one worker, where RADV finds their traces.
EACH_ROUTE = [pytest.param(route, marks=pytest.mark.xdist_group(route)) for route in ROUTES]


def cases(names, quick):
    return [pytest.param(n, marks=[] if n in quick else pytest.mark.drivers) for n in names]


def describe(maar, env):
    return json.loads(maar.cli("devices", "--plugin", "vulkan", "--json", env=env).stdout)[0]


def examine(maar, env, *checks):
    """The doctor's outcome for each check that the device has the features for."""
    maar.cli("doctor", *checks, env=env, status=None, timeout=600)
    report = (maar.scratch / "maar-doctor.txt").read_text()
    outcomes = re.findall(r"^(kernels/[\w/]+): (.*)", report, re.MULTILINE)
    return {name: text for name, text in outcomes if not text.startswith("unsupported: the device")}


@pytest.fixture(scope="module")
def scenarios(module_maar, driver, entry_points):
    """Runs a route on a driver, once. Gives each scenario's failure or None, and the traces."""

    @functools.cache
    def run(name, route):
        env, folder = driver(name), module_maar.scratch / f"{name}-{route}"
        (folder / "traces").mkdir(parents=True)

        def python(label, *argv, env):
            options = ["--record", f"traces/{label}.trace"] if name in AMD.values() else []
            module_maar.python(*argv, options=options, env=env, cwd=folder, timeout=1800)
            return json.loads((folder / "results.json").read_text())

        if route == "tvm":
            failures = {}
            for program in ROUTES[route]:
                script = TESTS / f"tvm/programs/{program}.py"
                failures |= python(program, script, env=env | entry_points)
            return failures, folder / "traces"
        target = describe(module_maar, env)[
            "halide_cuda_target" if route == "ptx" else "halide_target"
        ]
        env = env | {"SCENARIO_TARGET": target, "MAAR_CUDA_ON": "vulkan"}
        script = TESTS / "halide/scenarios/run.py"
        return python(route, script, "results.json", *ROUTES[route], env=env), folder / "traces"

    return run


@pytest.mark.parametrize("name", cases(EXECUTING, quick=["new_lavapipe", "swiftshader"]))
def test_the_plugin_conforms(maar, driver, name):
    # The suite asks for Mali's subgroups of 16. At that width lavapipe fails on other kernels.
    env = driver(name) | ({"LP_NATIVE_VECTOR_WIDTH": 512} if name == "mali" else {})
    output = maar.cli("conform", "vulkan", env=env, timeout=600).stdout
    passed, unsupported, _ = map(int, re.findall(r"\d+", output.splitlines()[-1]))
    assert passed > 70 and unsupported <= 8, output


@pytest.mark.parametrize("name", cases(EXECUTING, quick=["swiftshader"]))
def test_the_doctors_kernels_match_the_cpu(maar, driver, name):
    outcomes = examine(maar, driver(name), "kernels/spirv", "kernels/ptx", "kernels/wgsl")
    assert {check: text for check, text in outcomes.items() if text != "ok"} == {}
    assert outcomes.keys() >= {f"kernels/ptx/descriptor/{each}" for each in ("narrow", "wide")}


@pytest.mark.drivers
@pytest.mark.parametrize("name", EXECUTING)
@pytest.mark.parametrize("route", EACH_ROUTE)
def test_each_scenario_passes_or_names_what_the_device_lacks(scenarios, name, route):
    failures, _ = scenarios(name, route)
    failed = {case: text for case, text in failures.items() if text}
    if name in AMD.values():
        failed.pop(NOT_WHEN_RECORDED, None)
    assert {case: text for case, text in failed.items() if not REFUSAL.search(text)} == {}
    assert len(failures) > 40 and len(failed) <= REFUSED.get(name, {}).get(route, 0), failed.keys()


def compile_traces(maar, folder, env):
    """Makes the traces' calls and compares no result. Gives what was printed, and the commands."""
    # This command ignores the environment's settings.
    settings = {"disable": env["MAAR_DISABLE"], "vulkan_loader": env.get("MAAR_VULKAN_LOADER")}
    options = [f"--set={key}={value}" for key, value in settings.items() if value]
    arguments = ["snapshot", folder, "--update", "--plugin", "vulkan", *options]
    output = maar.cli(*arguments, env=env, timeout=1800).output
    return output, "".join(file.read_text() for file in folder.glob("*.commands"))


@pytest.mark.drivers
@pytest.mark.parametrize("gpu", AMD)
@pytest.mark.parametrize("route", EACH_ROUTE)
def test_radv_compiles_the_scenarios(maar, driver, scenarios, gpu, route):
    _, traces = scenarios(AMD[gpu], route)
    _, commands = compile_traces(maar, traces, driver(gpu))
    assert commands.count("dispatch ") > 100


@pytest.mark.drivers
def test_radv_compiles_cooperative_matrices(maar, driver, entry_points):
    """Their shapes follow the device, so no trace serves."""
    env = driver("navi31") | entry_points
    result = maar.python(TESTS / "tvm/programs/matrices.py", env=env, timeout=600)
    failures = json.loads((maar.scratch / "results.json").read_text())
    errors = [text for text in failures.values() if text and "AssertionError" not in text]
    assert errors == [] and result.stats["compilations"] >= 2
    assert "Mismatched elements" in failures["case_a_product_of_halves_uses_them"]


@pytest.mark.drivers
@pytest.mark.parametrize("gpu", AMD)
def test_radv_compiles_the_doctors_kernels(maar, driver, gpu):
    outcomes = examine(maar, driver(gpu), "kernels/spirv", "kernels/ptx", "kernels/wgsl")
    # Nothing executes, so each kernel that gets as far as its launch gives wrong values.
    errors = {k: v for k, v in outcomes.items() if not re.search("is wrong in|changed a buffer", v)}
    assert errors == {} and len(outcomes) >= 20


def test_radv_compiles_the_released_traces_for_an_old_gpu(maar, driver):
    for trace in (TESTS / "release/frozen/traces").glob("*.trace"):
        shutil.copy(trace, maar.scratch)
    _, commands = compile_traces(maar, maar.scratch, driver("polaris10"))
    assert len(set(re.findall(r'dispatch "(.*?)"', commands))) >= 20


def test_by_radvs_statistics_indices_of_32_bits_take_fewer_instructions(
    maar, driver, wrapped_loader
):
    def instructions(trace, changes):
        shutil.copy(TESTS.parent / trace, maar.scratch / "run.trace")
        env = driver("navi31") | {"RADV_DEBUG": "shaderstats,nocache"} | changes
        output, _ = compile_traces(maar, maar.scratch, env)
        return sum(map(int, re.findall(r"^VALU: (\d+)", output, re.MULTILINE)))

    by_address = wrapped_loader | {"AS_VENDOR": "0x10de"}
    spirv, ptx = (
        "snapshots/traces/blur.trace",
        "tests/release/frozen/traces/halide_cuda_applications.trace",
    )
    assert 0 < 1.5 * instructions(spirv, {}) < instructions(spirv, by_address)
    assert 0 < 1.5 * instructions(ptx, {}) < instructions(ptx, by_address)
