"""Kernels from the stock wheel, under `maar run`, and what the tools make of their trace."""

import json

import pytest

PROGRAM = "kernels.py"


@pytest.fixture(scope="module")
def check(run_cases, entry_points):
    options = ["--record", "kernels.maar", "--timeline", "timeline.json"]
    return run_cases(options=options, env=entry_points)


def test_kernels(check, case):
    check(case)


@pytest.mark.usefixtures("check")
def test_the_trace_replays(module_maar):
    module_maar.cli("replay", "kernels.maar")


@pytest.mark.usefixtures("check")
def test_the_timeline_names_tvms_kernels(module_maar):
    timeline = json.loads((module_maar.scratch / "timeline.json").read_text())
    events = timeline["traceEvents"] if isinstance(timeline, dict) else timeline
    assert any("softmax_kernel" in event.get("name", "") for event in events)
