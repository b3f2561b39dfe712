"""`maar conform` passes our plugins and the one in C, and catches broken ones."""

import re

import pytest

FALLBACKS = [
    "addresses",
    "addresses,push_descriptors",
    "mapped_memory,coherent_readback",
    "timeline,reuse,pipeline_cache",
    "host_import,copy_kernel",
    "vulkan12",
]

# Each makes one change to the C plugin's source, and names a case that must notice.
FAULTS = {
    "overrun": ("target->start + offset, value, bytes", "target->start, value, bytes", "fills_"),
    "no_zeros": ("calloc(1, sizeof *memory + bytes)", "malloc(sizeof *memory + bytes)", "zeroed_"),
    "stale_handles": (
        "*handle = ++last_handle",
        "*handle = last_handle = (uintptr_t)object",
        "stays_stale",
    ),
    "silent": ("status != MAAR_OK && error", "false && error", "too_short"),
    "crash": ("REQUIRE(ticket, ", "REQUIRE(true, ", "null_pointers"),
    "hang": ("(void)timeout_ns;", "while (timeout_ns == 0) {}", "tickets_grow"),
}


def tally(result):
    return [int(count) for count in re.findall(r"\d+", result.stdout.splitlines()[-1])]


def build_c_plugin(maar, old="", new=""):
    source = (maar.repo / "examples/c-plugin/plugin.c").read_text()
    assert old in source
    (maar.scratch / "plugin.c").write_text(source.replace(old, new))
    flags = maar.cli("config", "--cflags").stdout.split()
    warnings = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    maar.command("cc", *warnings, *flags, "-shared", "-fPIC", "-pthread", "plugin.c", "-o", "c.so")
    return maar.scratch / "c.so"


def test_the_null_plugin_conforms(maar):
    result = maar.cli("conform", "null", "--device", 1)
    assert '"null 1"' in result.stdout
    lacking = set(re.findall(r"^unsupported +(\w+)/", result.stdout, re.M))
    assert lacking == {"native", "handover", "takeover"}


def test_the_vulkan_plugin_supports_every_case(maar):
    cases = maar.cli("conform", "--list").stdout.splitlines()
    assert tally(maar.cli("conform", "vulkan")) == [len(cases), 0, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("disabled", ["", "mapped_memory"])
def test_the_vulkan_plugin_conforms_on_a_gpu(maar, disabled):
    """NVIDIA's driver hands memory over only where it isn't mapped."""
    passed, unsupported, _ = tally(maar.cli("conform", "vulkan", env={"MAAR_DISABLE": disabled}))
    assert passed > 70 and unsupported <= (0 if disabled else 3)


@pytest.mark.parametrize("disabled", FALLBACKS)
def test_the_vulkan_plugin_conforms_without(maar, disabled):
    topics = ["copies/", "kernels/", "memory/", "native/", "observing/", "ordering/", "threads/"]
    topics.append("compilers/")
    result = maar.cli("conform", "vulkan", *topics, env={"MAAR_DISABLE": disabled})
    _, unsupported, _ = tally(result)
    assert unsupported <= 1, result.stdout


def test_the_c_plugin_conforms_and_its_gaps_are_unsupported(maar):
    result = maar.cli("conform", build_c_plugin(maar))
    assert "unsupported  memory/trimming_keeps_live_buffers: there is no trim" in result.stdout
    assert "ok           copies/random_regions_match_the_model" in result.stdout


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_plugin_fails_its_case_and_the_run_goes_on(maar, fault):
    old, new, case = FAULTS[fault]
    plugin = build_c_plugin(maar, old, new)
    result = maar.cli("conform", plugin, case, "threads_share_a_device", "--timeout", 2, status=1)
    assert re.search(f"^FAILED .*{case}", result.stdout, re.M)
    assert tally(result) == [1, 0, 1]


def test_cases_can_run_in_the_same_process(maar):
    assert tally(maar.cli("conform", "null", "--in-process", "ordering/")) == [6, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["null", "nonsense"], "no case"), (["null", "--device", 9], "no device 9"), (["x"], "x")],
)
def test_a_run_that_cannot_start_is_an_error(maar, arguments, cause):
    assert cause in maar.cli("conform", *arguments, status=2).stderr
