"""The pages about the ABI name all that there is, and their commands work."""

import json
import re


def page(maar, name):
    return (maar.repo / "docs" / name).read_text()


def undocumented(maar, name, words):
    assert words
    return sorted(word for word in words if f"`{word}`" not in page(maar, name))


def test_the_reference_names_every_entry_and_status(maar):
    header = (maar.repo / "plugin-abi/include/maar_plugin.h").read_text()
    entries = set(re.findall(r"^  \S.*\(\*(\w+)\)\(", header, re.M)) - {"log"}
    statuses = re.findall(r"#define (MAAR_\w+) ", header[header.index("#define MAAR_OK") :])
    assert undocumented(maar, "abi.md", [*entries, *statuses]) == []


def test_the_reference_names_every_property_and_counter(maar):
    devices = json.loads(maar.cli("devices", "--json").stdout)
    counters = (maar.repo / "plugin-core/src/counters.rs").read_text()
    counters = counters.split("counters! {")[-1].split("}")[0]
    properties = {key for device in devices for key in device["properties"]}
    assert undocumented(maar, "abi.md", [*properties, *re.findall(r"\w+", counters)]) == []


def test_the_guide_names_every_topic(maar):
    cases = maar.cli("conform", "null", "--list").stdout.split()
    assert undocumented(maar, "write-a-plugin.md", {case.split("/")[0] for case in cases}) == []


def test_the_guides_commands_build_and_check_a_plugin(maar):
    (script,) = re.findall(r"```sh\n(.*?)```", page(maar, "write-a-plugin.md"), re.S)
    (maar.scratch / "examples").symlink_to(maar.repo / "examples")
    assert maar.command("sh", "-ec", script).stdout.count(" 0 failed") == 2
