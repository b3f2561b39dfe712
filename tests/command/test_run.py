"""`maar run` is invisible: whether it becomes the command or stays to gather its files."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest


@pytest.fixture(params=["becomes the command", "supervises"])
def run(request, maar):
    options = ["--stats", "stats.json"] if request.param == "supervises" else []
    return [str(maar.binary), "run", *options, "--"]


@contextlib.contextmanager
def started(maar, argv, **how):
    """Yields a process, and the first line that it printed to say that it is ready."""
    how = {"stdin": subprocess.PIPE, "start_new_session": True} | how
    with subprocess.Popen(
        argv, env=maar.environment(), cwd=maar.scratch, stdout=subprocess.PIPE, text=True, **how
    ) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.kill()


def wait_for_state(pid, states):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
        except OSError:
            state = "X"
        if state in states:
            return
        time.sleep(0.01)
    pytest.fail(f"process {pid} is in state {state}, not {states}")


def test_streams_arguments_and_status_pass_through(maar, run):
    script = 'cat; printf "[%s]" "$@" >&2; exit 42'
    words = ["--stats", "a b", "", "--"]
    result = maar.command(*run, "sh", "-c", script, "sh", *words, stdin="text", status=42)
    assert (result.stdout, result.stderr) == ("text", "[--stats][a b][][--]")


def test_other_open_files_pass_through(maar, run):
    maar.command("sh", "-c", 'exec "$@" 7>seventh', "sh", *run, "sh", "-c", "echo hello >&7")
    assert (maar.scratch / "seventh").read_text() == "hello\n"


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGKILL", "SIGINT", "SIGPIPE"])
def test_it_dies_of_the_signal_that_killed_the_command(maar, run, name):
    script = f"ulimit -c 0; kill -{name[3:]} $$"
    maar.command("env", "--default-signal", *run, "sh", "-c", script, status=-signal.Signals[name])


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGUSR1"])
def test_a_signal_reaches_the_commands_handler(maar, run, name):
    script = f"trap 'exit 9' {name[3:]}; echo ready; while :; do sleep 0.02; done"
    with started(maar, ["env", "--default-signal", *run, "sh", "-c", script]) as (process, _):
        process.send_signal(signal.Signals[name])
        assert process.wait(20) == 9


def test_ignored_and_blocked_signals_are_inherited_as_they_were(maar, run):
    outer = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"]
    inner = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
    assert maar.command(*outer, *run, *inner).stdout == maar.command(*outer, *inner).stdout


def test_killing_it_kills_the_command(maar, run):
    with started(maar, [*run, "sh", "-c", "echo $$; exec sleep 60"]) as (process, pid):
        process.kill()
        wait_for_state(int(pid), "XZ")


def test_control_c_arrives_once(maar, run):
    script = """if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready", flush=True)
        signal.sigwait([signal.SIGINT])
        print(signal.sigtimedwait([signal.SIGINT], 0.3))"""
    keyboard, terminal = pty.openpty()
    argv = ["setsid", "--ctty", *run, sys.executable, "-c", script]
    with started(maar, argv, stdin=terminal, start_new_session=False) as (process, _):
        os.write(keyboard, b"\x03")
        assert (process.stdout.read(), process.wait(20)) == ("None\n", 0)
    os.close(keyboard)
    os.close(terminal)


def test_a_job_stops_and_continues(maar, run):
    argv = ["env", "--default-signal", *run, "sh", "-c", "echo $$; read line; exit 5"]
    with started(maar, argv, start_new_session=False, process_group=0) as (process, pid):
        process.send_signal(signal.SIGTSTP)
        wait_for_state(process.pid, "T")
        wait_for_state(int(pid), "T")
        process.send_signal(signal.SIGCONT)
        process.communicate("\n", 20)
        assert process.returncode == 5


def test_a_command_that_cant_start_gets_a_shells_status(maar, run):
    assert "no-such-command" in maar.command(*run, "no-such-command", status=127).stderr
    (maar.scratch / "data").touch()
    assert "Permission denied" in maar.command(*run, "./data", status=126).stderr


def test_the_users_preloads_stay_first(maar):
    result = maar.run("printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert result.stdout == f"libm.so.6:{maar.library_dir}/libmaar.so\n"


def test_it_preloads_from_a_folder_with_a_space(maar):
    folder = maar.scratch / "my tools"
    folder.mkdir()
    shutil.copy(maar.binary, folder)
    assert (
        "libmaar.so is missing"
        in maar.command(folder / "maar", "run", "--", "true", status=2).stderr
    )
    shutil.copy(maar.library_dir / "libmaar.so", folder)
    result = maar.command(folder / "maar", "run", "--", "cat", "/proc/self/maps")
    assert f"{folder}/libmaar.so" in result.stdout
    assert result.stderr == ""


def test_a_program_without_gpu_work_has_zero_counters_and_leaves_no_litter(maar):
    temporary = maar.scratch / "temporary"
    temporary.mkdir()
    stats = maar.run("false", status=1, env={"TMPDIR": temporary}).stats
    names = "dispatches submits barriers waits live_buffers live_bytes pooled_bytes module_uses"
    assert [stats[name] for name in names.split()] == [0] * 8
    assert list(temporary.iterdir()) == []


def test_counters_follow_the_commands_output_on_a_stream(maar):
    maar.command("sh", "-c", "echo old >log; maar run --stats /dev/stdout -- echo first >>log")
    *lines, rest = (maar.scratch / "log").read_text().split("\n", 2)
    assert (lines, json.loads(rest)["dispatches"]) == (["old", "first"], 0)


def test_a_forgotten_file_name_does_not_cost_the_program(maar):
    (maar.scratch / "app").write_text("precious")
    assert " -- " in maar.cli("run", "--record", "./app", "input.png", status=2).stderr
    assert (maar.scratch / "app").read_text() == "precious"


def test_an_old_trace_isnt_mistaken_for_a_new_one(maar):
    (maar.scratch / "old.trace").write_text("old")
    result = maar.cli("run", "--record", "old.trace", "--", "true")
    assert "is still the old file, as no process opened a GPU" in result.stderr
    assert (maar.scratch / "old.trace").read_text() == "old"
    assert "wasn't written" in maar.cli("run", "--record", "new.trace", "--", "true").stderr
    assert os.listdir(maar.scratch) == ["old.trace"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--stats", "missing/file"], "can't write missing/file"),
        (["--record", "missing/file"], "can't write missing/file"),
        (["--timeline", "."], "not a regular file"),
        (["--record", "same", "--timeline", "./same"], "two options name"),
        (["--plugin", "vulcan"], "vulkan"),
        (["--plugin", "./missing.so"], "missing.so"),
        (["--recrod", "file"], "--record"),
    ],
)
def test_a_bad_option_is_refused_before_the_command_starts(maar, options, cause):
    result = maar.cli("run", *options, "--", "echo", "started", status=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_stats_leave_the_calls_as_they_are(maar):
    (maar.scratch / "app.py").write_text(
        """
import halide as hl
x, first, second = hl.Var("x"), hl.Func("first"), hl.Func("second")
first[x] = x * 2
second[x] = first[x] + first[x + 1]
for func in first.compute_root(), second:
    func.gpu_tile(x, hl.Var("outer"), hl.Var("inner"), 8)
for _ in range(3):
    assert second.realize([64], hl.Target("host-vulkan"))[5] == 22
"""
    )
    listings = []
    for options in [], ["--stats", "stats.json"]:
        maar.cli("run", "--record", "app.trace", *options, "--", sys.executable, "app.py")
        calls = json.loads(maar.cli("show", "--json", "app.trace").stdout)["calls"]
        commands = maar.cli("show", "--commands", "app.trace").stdout
        listings.append(([call["call"] for call in calls], commands))
    assert listings[0] == listings[1]
    assert listings[0][0].count("allocate") == 6
