"""Replay, diff and shrink on a 1,000-call Halide run, with faults put into the plugin."""

import json
import re
import signal
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WRONG = ["--set", "fault_kernel=rare"]


@pytest.fixture(scope="module")
def chain(module_maar):
    trace = module_maar.scratch / "chain.trace"
    result = module_maar.python(HERE / "chain.py", 1000, options=["--record", trace])
    assert result.stdout == "right\n"
    assert result.stats["dispatches"] == 1000
    return trace


def show(maar, trace):
    return json.loads(maar.cli("show", "--json", trace).stdout)


def runs(calls, name):
    launches = [call for call in calls if call["call"] == "run"]
    return [call for call in launches if name in call["arguments"]["name"]]


def test_a_wrong_result_is_caught_by_replay_and_located_by_diff(maar, chain):
    calls = show(maar, chain)["calls"]
    [rare], last = runs(calls, "rare"), runs(calls, "common")[-1]
    [read] = [call for call in calls if call["call"] == "read"]
    assert "1 read compared, all match" in maar.cli("replay", chain).stdout

    report = maar.cli("replay", chain, *WRONG, status=1).stdout
    assert f"call {read['number']} (read) of buffer #{read['arguments']['buffer']}" in report
    assert f'kernel "{last["arguments"]["name"]}" in call {last["number"]}' in report
    assert "first differing element: 0 (f32" in report
    assert "recorded: 1499.0" in report

    report = maar.cli("diff", chain, *WRONG, status=1).stdout
    assert f'kernel "{rare["arguments"]["name"]}" in call {rare["number"]} (launch 501)' in report


def test_shrink_takes_a_wrong_result_below_20_calls(maar, chain):
    report = maar.cli("shrink", chain, "-o", "small.trace", *WRONG).stdout
    assert 'Its one launch is of kernel "rare"' in report
    calls = show(maar, "small.trace")["calls"]
    assert len(calls) < 20
    assert len(runs(calls, "")) == len(runs(calls, "rare")) == 1
    # It fails by the fault alone, and not because calls are missing.
    assert "rare" in maar.cli("replay", "small.trace", *WRONG, status=1).stdout
    assert "1 read compared, all match" in maar.cli("replay", "small.trace").stdout
    assert [file.name for file in maar.scratch.glob(".maar-shrink*")] == []


def test_a_trace_that_passes_is_not_shrunk(maar):
    trace = maar.repo / "snapshots/traces/blur.trace"
    assert "nothing to shrink" in maar.cli("shrink", trace, "-o", "small.trace", status=1).stdout
    assert not (maar.scratch / "small.trace").exists()
    assert "No output differs in 2 launches" in maar.cli("diff", trace).stdout


def test_without_a_reference_shrink_keeps_all_that_the_read_depends_on(maar):
    trace = maar.repo / "snapshots/traces/independent_outputs.trace"
    wrong = {"MAAR_FAULT_KERNEL": "increment"}
    assert "--reference" in maar.cli("shrink", trace, "-o", "small.trace", env=wrong).stdout
    assert show(maar, "small.trace")["summary"]["launches"] == 1
    assert "1 read compared, all match" in maar.cli("replay", "small.trace").stdout


def test_a_lost_device_is_a_failure_that_shrinks(maar):
    trace = maar.repo / "snapshots/traces/ping_pong.trace"
    lose = ["--plugin", "null", "--set", "fault_lose=1"]
    assert "Failure in call" in maar.cli("replay", trace, *lose, status=1).stdout
    maar.cli("shrink", trace, "-o", "small.trace", *lose)
    assert show(maar, "small.trace")["summary"]["calls"] < 10
    assert "Failure" in maar.cli("replay", "small.trace", *lose, status=1).stdout


def test_the_call_that_killed_the_process_is_recorded_replayed_and_kept_by_shrink(maar):
    plugin, include = maar.scratch / "crashing.so", maar.repo / "plugin-abi/include"
    maar.command("cc", "-shared", "-fPIC", "-I", include, HERE / "crashing_plugin.c", "-o", plugin)
    env = {"REAL_PLUGIN": maar.plugin("null")}
    options = ["--record", "crash.trace", "--plugin", plugin]
    result = maar.python(HERE / "chain.py", 200, options=options, env=env, status=None)
    assert result.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)

    trace = show(maar, "crash.trace")
    assert not trace["summary"]["finished"]
    assert runs(trace["calls"], "rare") == [trace["calls"][-1]]
    assert trace["calls"][-1]["result"] is None

    maar.cli("replay", "crash.trace")
    crashed = maar.cli("replay", "crash.trace", "--plugin", plugin, env=env, status=-signal.SIGKILL)
    assert re.search(r'broke off in call \d+ \(run ".*rare', crashed.stdout)
    maar.cli("shrink", "crash.trace", "-o", "small.trace", "--plugin", plugin, env=env)
    assert len(show(maar, "small.trace")["calls"]) < 10


def test_repeat_times_later_runs_apart_from_the_first(maar):
    report = maar.cli("replay", maar.repo / "snapshots/traces/pyramid.trace", "--repeat", 4).stdout
    assert "1 read compared, all match" in report
    assert re.search(r"3 later runs: median [\d.]+ ms", report)
