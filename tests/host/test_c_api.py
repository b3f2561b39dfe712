"""libmaar.so as a C program sees it."""

import json
import shutil

import pytest

CALLER = """
import ctypes as c, json, os
library = c.CDLL(os.environ["MAAR_LIBRARY_DIR"] + "/libmaar.so")
error, device, buffer = c.create_string_buffer(2048), c.c_uint64(), c.c_uint64()

def call(name, *arguments):
    failed = getattr(library, "maar_" + name)(*arguments, error)
    return error.value.decode() if failed else None
"""


def test_the_manuals_example_runs_records_and_replays(maar, example):
    (maar.scratch / "add.comp").write_text(example("embedding.md", "glsl"))
    (maar.scratch / "add.c").write_text(example("embedding.md", "c"))
    flags = {"CFLAGS": "-std=c99 -Wall -Wextra -Werror -pedantic"}
    result = maar.command("sh", "-ec", example("embedding.md", "sh"), env=flags)
    assert result.stdout.startswith("42\n")
    assert ["main", "1"] in [line.split()[:2] for line in result.stderr.splitlines()]
    events = json.loads((maar.scratch / "add.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "kernel"] == ["main"]

    flags = "$(maar config --cflags) add.c $(maar config --libs)"
    checked = f"cc -fsanitize=address,undefined {flags} -o add && ./add < add.spv"
    # The driver's own leaks are not ours to report.
    result = maar.command("sh", "-ec", checked, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (result.stdout, result.stderr) == ("42\n", "")


def test_reflection_marks_patterns_transfers_and_native_handles_work_and_replay(maar):
    source = maar.repo / "tests/host/calls.c"
    build = "cc -std=c99 -Wall -Wextra -Werror $(maar config --cflags) $0 $(maar config --libs)"
    maar.command("sh", "-ec", build, source)
    result = maar.run("./a.out", options=["--record", "calls.trace"])
    assert result.output.splitlines() == [
        "apply",
        "values:float32:1:2 slope:float32:2:0 shift:int32:2:4 8",
        "values:float32:1:2 line::4:65536 8",
        "2 2 -1 0",
    ]
    assert (result.stats["dispatches"], result.stats["swaps"]) == (1, 1)
    maar.cli("replay", "calls.trace")


def test_bad_arguments_are_named_and_the_next_call_works(maar):
    script = """
assert "null" in call("open_device", None, None, c.byref(device))
assert "null" in call("open_device", b"null", None, None)
assert "size" in call("open_device", b"null", (c.c_size_t * 4)(), c.byref(device))
assert "no device 9" in call("describe_device", b"null", 9, None, None)
assert "no device is open" in call("move_to_device", b"null", 1)
assert call("open_device", b"null", None, c.byref(device)) is None
for name in "run", "flush":
    assert "null" in call(name, device, None)
assert "null" in call("counters", device, None, None)
assert "null" in call("start_recording", None)
assert "not live" in call("free_host_memory", c.c_void_p(4096))
assert "can't allocate" in call("allocate_host_memory", c.c_uint64(-1), c.byref(buffer))
assert library.maar_free(device, c.c_uint64(1), None) != 0
assert call("allocate", device, c.c_uint64(8), 0, c.byref(buffer)) is None
assert call("close_device", device) is None
assert "not an open device" in call("free", device, buffer)
"""
    stats = maar.python(CALLER + script).stats
    assert (stats["allocations"], stats["live_buffers"], stats["module_uses"]) == (1, 0, 0)


def test_asking_for_counters_loads_no_plugin_and_starts_no_thread(maar):
    script = """
text = c.c_char_p()
assert call("stats", c.byref(text)) is None
assert set(json.loads(text.value).values()) == {0, ""}
assert len(os.listdir("/proc/self/task")) == 1
assert "plugin" not in open("/proc/self/maps").read().replace(os.getcwd(), "")
"""
    maar.python(CALLER + script, options=["--record", "unused.trace", "--watch"])
    assert not (maar.scratch / "unused.trace").exists()


def test_plugins_are_found_on_the_path_and_never_in_the_current_directory(maar):
    shutil.copy(maar.plugin("null"), maar.scratch / "libmaar_plugin_mine.so")
    (temporary := maar.scratch / "temporary").mkdir()
    script = CALLER + 'print(call("open_device", b"mine", None, c.byref(device)))'

    def answer(path):
        env = {"MAAR_PLUGIN_PATH": path, "TMPDIR": temporary}
        return maar.python(script, env=env, preload=False).stdout

    for path in None, "", ".", ":":
        assert 'no plugin is named "mine"' in answer(path)
    assert answer(f"/nonexistent:{maar.scratch}") == "None\n"
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("level", "printed"),
    [(None, []), (" Debug", ["maar_host", "maar_plugin:"]), ("loud", ["MAAR_LOG=loud", "debug"])],
)
def test_logs_are_printed_only_when_asked_for(maar, level, printed):
    script = """
assert call("open_device", b"null", None, c.byref(device)) is None
assert call("allocate", device, c.c_uint64(8), 0, c.byref(buffer)) is None
"""
    result = maar.python(CALLER + script, env={"MAAR_LOG": level})
    assert bool(result.stderr) == bool(printed)
    assert all(text in result.stderr for text in printed)
