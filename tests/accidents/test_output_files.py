"""No run spoils another's file, and an old file stays until there is a new one."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest

OPTIONS = ["--record", "--timeline", "--stats"]


@contextlib.contextmanager
def paused(maar, *argv, env=None):
    """Runs a command up to its first line, and to its end after the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, env=maar.environment(env), cwd=maar.scratch, **pipes) as process:
        assert process.stdout.readline() == "paused\n"
        yield
        assert (process.communicate("")[0], process.returncode) == ("done\n", 0)


def rounds_in(maar, option, name="out"):
    """How many rounds of the app a file tells of."""
    if option == "--record":
        return json.loads(maar.cli("show", "--json", name).stdout)["summary"]["reads"]
    contents = json.loads((maar.scratch / name).read_text())
    if option == "--stats":
        return contents["downloaded_bytes"] // 4
    return sum(event["name"] == "read" for event in contents["traceEvents"])


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("started_by", ["maar run", "its variable"])
def test_a_file_in_use_is_refused_to_every_other_writer(maar, app, trace, option, started_by):
    way_in, env = [maar.binary, "run", option, "out", "--"], {}
    if started_by == "its variable":
        way_in, env = [], {f"MAAR_{option[2:].upper()}": "out"}
    (maar.scratch / "link").symlink_to("out")
    with paused(maar, *way_in, app, "null", "5", "pause", env=env):
        others = [["run", other, "link", "--", app, "null", 1] for other in OPTIONS]
        others += [["replay", trace, "--timeline", "out"], ["shrink", trace, "-o", "out"]]
        for other in others:
            assert "another run is writing it" in maar.cli(*other, status=2).stderr
    assert rounds_in(maar, option) == 10
    assert sorted(os.listdir(maar.scratch)) == ["link", "out"]


@pytest.mark.parametrize("option", OPTIONS)
def test_a_name_is_held_before_the_program_opens_a_device(maar, app, option):
    late = ["sh", "-c", 'echo paused; cat; "$0" null 5', app]
    with paused(maar, maar.binary, "run", option, "out", "--", *late):
        assert "another run" in maar.cli("run", option, "out", "--", "true", status=2).stderr
    assert rounds_in(maar, option) == 5


@pytest.mark.parametrize("option", OPTIONS)
def test_an_old_file_stays_until_there_is_a_new_one(maar, app, option):
    maar.cli("run", option, "out", "--", app, "null", 50)
    maar.cli("run", option, "out", "--", "pyhton", status=127)
    maar.cli("run", option, "out", "--timeline", "missing/file", "--", "true", status=2)
    assert rounds_in(maar, option) == 50
    maar.cli("run", option, "out", "--", app, "null", 2)
    assert rounds_in(maar, option) == 2
    assert os.listdir(maar.scratch) == ["out"]


def test_only_a_runs_first_process_replaces_the_old_file(maar, app):
    (maar.scratch / "out").write_text("old")
    maar.cli("run", "--record", "out", "--", "sh", "-c", '"$0" null 1; "$0" null 2', app)
    names = sorted(os.listdir(maar.scratch))
    assert [rounds_in(maar, "--record", name) for name in names] == [1, 2]


def test_a_killed_run_leaves_no_claim_on_the_file(maar, app):
    (maar.scratch / "out").write_text("old")
    maar.cli("run", "--record", "out", "--", "sh", "-c", "kill -9 $PPID", status=-9)
    maar.command(app, "null", 1, env={"MAAR_RECORD": "out"})
    assert (maar.scratch / "out").read_text() == "old"
    maar.cli("run", "--record", "out", "--", app, "null", 3)
    assert rounds_in(maar, "--record") == 3


def test_a_recording_that_has_no_room_to_start_keeps_the_old_trace(maar, app):
    maar.cli("run", "--record", "out", "--", app, "null", 7)
    limited = ["prlimit", "--fsize=1000000", app, "null", 1]
    assert "File too large" in maar.cli("run", "--record", "out", "--", *limited).stderr
    assert rounds_in(maar, "--record") == 7


def test_a_profile_of_many_kernels_is_replaced_and_never_overwritten(maar):
    script = """
        import halide as hl, json, os
        x, stages = hl.Var(), [hl.Func(f"stage_{number}") for number in range(24)]
        for before, stage in zip([None, *stages], stages):
            stage[x] = before[x] + 1 if before else x
            stage.compute_root().gpu_tile(x, hl.Var(), hl.Var(), 8)
        stages[-1].realize([8], hl.Target("host-vulkan"))
        with open(os.environ["MAAR_PROFILE"]) as old:
            stages[-1].realize([8], hl.Target("host-vulkan"))
            assert json.load(old)["launches"] == 24
    """
    table = maar.python(script, options=["--profile", "--plugin", "null"]).stderr
    assert [line.split()[1] for line in table.splitlines() if "stage_" in line] == ["2"] * 24


@pytest.mark.parametrize(
    "command",
    [
        "replay blur.trace",
        "snapshot . --update",
        "devices",
        "devices --json",
        "show blur.trace",
        "diff blur.trace --plugin null --reference-plugin null",
        "config --libs",
        "--help",
    ],
)
def test_output_to_a_full_disk_is_an_error(maar, trace, command):
    shutil.copy(trace, maar.scratch)
    result = maar.command("sh", "-c", f"maar {command} >/dev/full", status=2)
    assert "No space left" in result.stderr and "panic" not in result.stderr


def test_errors_to_a_full_disk_keep_their_status(maar):
    maar.command("sh", "-c", "maar replay missing.trace 2>/dev/full", status=2)
    maar.command("sh", "-c", "maar run --profile -- true 2>/dev/full", status=2)


def test_exit_does_not_sleep_before_it_completes_a_timeline(maar, app):
    (maar.scratch / "sleep.c").write_text("""
        #include <time.h>
        #include <unistd.h>
        int nanosleep(const struct timespec *time, struct timespec *left) {
            if (time->tv_sec > 0) _exit(9);
            return usleep(time->tv_nsec / 1000);
        }
        int clock_nanosleep(int c, int f, const struct timespec *time, struct timespec *left) {
            return nanosleep(time, left);
        }""")
    maar.command("cc", "-shared", "-fPIC", "sleep.c", "-o", "sleep.so")
    env = {"LD_PRELOAD": maar.scratch / "sleep.so", "MAAR_TIMELINE": "out"}
    maar.command(app, "null", 3, env=env)
    assert rounds_in(maar, "--timeline") == 3
