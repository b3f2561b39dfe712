"""Maar under `ulimit`."""

import json

import pytest

MIB = 1 << 20


@pytest.mark.parametrize("limit", [1000 * 1024, 100])
def test_a_program_that_writes_no_file_runs_under_a_limit_on_their_size(maar, app, trace, limit):
    # The caches are cold, so Maar and Mesa both try to write theirs.
    limited = ["prlimit", f"--fsize={limit}"]
    assert maar.command(*limited, app, "vulkan", 1).output == "done\n"
    assert "all match" in maar.command(*limited, "maar", "replay", trace).stdout


def test_a_second_copy_of_a_plugin_that_the_limit_forbids_is_refused(maar, trace):
    diff = ["maar", "diff", trace, "--set", "disable=reuse"]
    assert "ulimit -f" in maar.command("prlimit", "--fsize=1000000", *diff, status=2).stderr


def test_a_timeline_stops_whole_at_the_limit_and_the_program_goes_on(maar, app):
    limited = ["prlimit", "--fsize=50000", app, "null", 1000]
    result = maar.run(*limited, options=["--timeline", "timeline.json"])
    assert result.stdout == "done\n" and result.stderr.count("File too large") == 1
    assert result.stats["downloaded_bytes"] == 4000
    text = (maar.scratch / "timeline.json").read_text()
    assert len(text) > 45000 and json.loads(text)["traceEvents"]


def test_counters_and_output_that_pass_the_limit_are_errors(maar, app, trace):
    limited = ["prlimit", "--fsize=100"]
    result = maar.command(*limited, app, "null", 1, env={"MAAR_STATS": "stats.json"})
    assert result.stdout == "done\n" and "File too large" in result.stderr
    result = maar.command(*limited, "sh", "-c", 'maar show "$0" >listing', trace, status=2)
    assert "File too large" in result.stderr


# Opens a device and runs a kernel, with only so much memory left from one of those steps on.
TIGHT = """
import resource, sys
import halide as hl, maar
step, room = sys.argv[1], int(sys.argv[2])
target, x, f = hl.Target("host-vulkan"), hl.Var(), hl.Func()
f[x] = x
f.gpu_tile(x, hl.Var(), hl.Var(), 8).compile_jit(target)
maar.swap(maar.plugin_path("vulkan"))
result = hl.Buffer(hl.Int(32), [8])
if step == "compile":
    result.copy_to_device(target)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
before = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (used + room, before[1]))
try:
    f.realize(result, target)
except hl.HalideError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_AS, before)
f.realize(result, target)
result.copy_to_host()
assert result[7] == 7
"""


@pytest.mark.parametrize(("step", "room"), [("load", 40 * MIB), ("compile", 8 * MIB)])
def test_a_lack_of_address_space_is_named_and_the_next_call_works(maar, step, room):
    result = maar.python(TIGHT, step, room, env={"VK_INSTANCE_LAYERS": None})
    assert "`ulimit -v` allows" in result.stdout and "Install" not in result.stdout
    assert result.stats["dispatches"] == 1


def test_under_any_limit_on_memory_a_replay_works_or_names_the_limit(maar, trace):
    # The driver's threads, and so its needs, would otherwise follow the number of cores.
    env, outputs = {"VK_INSTANCE_LAYERS": None, "LP_NUM_THREADS": 2}, []
    for mebibytes in range(150, 700, 22):
        limited = ["prlimit", f"--as={mebibytes * MIB}", "maar", "replay", trace]
        outputs.append(maar.command(*limited, env=env, status=None).output)
    first = next(index for index, text in enumerate(outputs) if "all match" in text)
    assert all("`ulimit -v` allows" in text for text in outputs[:first]), outputs
    assert all("all match" in text for text in outputs[first:]), outputs
    assert any("needs 96 MiB to start" in text for text in outputs)
