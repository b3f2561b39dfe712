"""A host in C, frozen with version 1.0 of the header, runs a kernel on today's Vulkan plugin."""

from pathlib import Path

import pytest

FROZEN = Path(__file__).parent / "frozen"


@pytest.fixture(scope="module")
def kernel(module_maar):
    module_maar.command("glslangValidator", "-V", FROZEN / "scale.comp", "-o", "scale.spv")
    return module_maar.scratch / "scale.spv"


def build(maar, *flags):
    warnings = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    maar.command("cc", *warnings, *flags, FROZEN / "host.c", "-ldl", "-o", "host")
    return maar.scratch / "host"


def test_the_frozen_host_runs_a_kernel(maar, kernel):
    result = maar.command(build(maar), maar.plugin("vulkan"), kernel)
    assert "1000 results are right" in result.stdout


def test_the_plugin_stays_inside_the_frozen_hosts_memory(maar, kernel):
    host = build(maar, "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    # The driver leaks, and is unloaded before a report could name it.
    env = {"ASAN_OPTIONS": "detect_leaks=0"}
    result = maar.command(host, maar.plugin("vulkan"), kernel, env=env)
    assert "1000 results are right" in result.stdout
