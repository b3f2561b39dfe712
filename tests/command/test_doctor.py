import json
import re
import socket
from pathlib import Path

import pytest

ROUTES = [f"{f}/{b}" for f in ("spirv", "ptx", "wgsl") for b in ("address", "descriptor")]


def doctor(maar, *arguments, **how):
    """Gives the report, and its outcome for each check."""
    maar.cli("doctor", *arguments, **how)
    text = (maar.scratch / "maar-doctor.txt").read_text()
    return text, dict(re.findall(r"^([\w/]+): (.*)", text, re.MULTILINE))


@pytest.fixture(scope="module")
def misbehaving(module_maar):
    source = Path(__file__).with_name("misbehaving_plugin.c")
    include = module_maar.repo / "plugin-abi/include"
    module_maar.command("gcc", "-shared", "-fPIC", "-I", include, source, "-o", "plugin.so", "-ldl")

    def run(maar, misdeed, *arguments, env=None, status=1):
        env = {"MISDEED": misdeed, "REAL_PLUGIN": maar.plugin("vulkan")} | (env or {})
        plugin = module_maar.scratch / "plugin.so"
        return doctor(maar, "--plugin", plugin, *arguments, env=env, status=status)

    return run


def test_lavapipe_passes_on_every_route_and_its_cut_loops_are_found(maar):
    kinds = ["kernels/spirv", "kernels/ptx", "kernels/wgsl", "traps", "speeds/kernel_by_address"]
    text, checks = doctor(maar, "conformance/compilers/wgsl", *kinds)
    kernels = {name: outcome for name, outcome in checks.items() if name.startswith("kernels/")}
    assert set(kernels.values()) == {"ok"}
    assert kernels.keys() >= {f"kernels/{route}/atomics" for route in ROUTES}
    assert checks["conformance/compilers/wgsl_runs_with_its_guards"] == checks["exit"] == "ok"
    assert checks["traps/loops"].startswith("warning: The driver silently ends long loops")
    assert re.fullmatch(r"[\d.]+ GB/s", checks["speeds/kernel_by_address"])
    device = json.loads(maar.cli("devices", "--json").stdout)[0]
    assert f"name: {device['name']}\n" in text
    assert device["properties"]["uuid"] not in text
    assert str(maar.library_dir) not in text


def test_merged_bits_are_right_under_the_setting_that_their_warning_names(maar):
    _, checks = doctor(maar, "traps/merged_bits", env={"GALLIUM_OVERRIDE_CPU_CAPS": "avx"})
    assert checks["traps/merged_bits"] == "ok"


def test_the_null_plugin_conforms_and_no_kernel_counts_as_checked(maar):
    text, checks = doctor(maar, "--plugin", "null")
    cases = maar.cli("conform", "--list").stdout.split()
    assert checks.keys() >= {f"conformance/{case}" for case in cases}
    rest = {checks[name] for name in checks if name.startswith(("kernels", "traps", "speeds"))}
    assert rest == {"unsupported: the device runs no kernels"}
    assert "warning: This device runs no kernels" in text


def test_a_wrong_value_fails_on_every_route(maar):
    _, checks = doctor(
        maar, "/integers", "ptx/address/warps", env={"MAAR_FAULT_KERNEL": "integers"}, status=1
    )
    for route in [*ROUTES, "ptx/emulated"]:
        outcome = checks[f"kernels/{route}/integers"]
        # A pointer that can't be traced makes an output of the operands too.
        fault = (
            "the kernel changed" if route == "ptx/address" else "unsigned quotient is wrong in 1 "
        )
        assert outcome.startswith(f"FAILED: {fault}")
    assert checks["kernels/ptx/address/warps"] == "ok"


def test_a_crash_is_in_the_report_and_the_rest_goes_on(maar, misbehaving):
    case = "conformance/compilers/wgsl_runs_with_its_guards"
    _, checks = misbehaving(maar, "crash", case, "ptx/address/warps", "speeds/upload")
    for name in case, "kernels/ptx/address/warps":
        assert re.match(r"FAILED: the process ended with .*SIGABRT", checks[name])
    assert checks["speeds/upload"].endswith("GB/s")
    _, checks = misbehaving(maar, "crash at the exit", "ptx/address/warps")
    assert "SIGABRT" in checks["exit"]


def test_the_report_of_a_frozen_machine_ends_with_the_check(maar, misbehaving):
    text, _ = misbehaving(maar, "freeze", "ptx/address/warps", status=-9)
    assert text.endswith("\nkernels/ptx/address/warps: ")


def test_a_hang_is_in_the_report(maar, misbehaving):
    _, checks = misbehaving(maar, "hang at the start", "--timeout", 1)
    assert checks == {"device": "FAILED: no answer within 1 s"}


def test_it_stops_once_the_device_was_lost_three_times(maar):
    text, _ = doctor(maar, "kernels/spirv", env={"MAAR_FAULT_LOSE": 1}, status=1)
    assert text.count("FAILED") == 3
    assert "were not run" in text


def test_a_drivers_message_loses_its_user_data(maar, misbehaving):
    uuid = "GPU-0123abcd-0123-4567-89ab-0123456789ab"
    message = f"jdoe at {socket.gethostname()} on {uuid} can't open '/srv/Jane Q Doe/x.bin' today"
    _, checks = misbehaving(
        maar, message.replace("/", "|"), "ptx/address/warps", env={"USER": "jdoe"}
    )
    assert checks["kernels/ptx/address/warps"] == "FAILED: … at … on … can't open … today"


def test_a_missing_driver_is_in_the_report(maar):
    text, checks = doctor(maar, env={"VK_DRIVER_FILES": "/nonexistent.json"}, status=1)
    assert re.match(r"FAILED: .*driver", checks["device"])
    assert "nonexistent" not in text


def test_bad_arguments_are_named_and_leave_the_last_report(maar):
    report = maar.scratch / "maar-doctor.txt"
    report.write_text("the last")
    for arguments in ["absurd"], ["--plugin", "absurd"], ["--report", "absurd/report"]:
        assert "absurd" in maar.cli("doctor", *arguments, status=2).stderr
    assert report.read_text() == "the last"
