"""Holds the CUDA traces to the commands and the driver calls that the CUDA plugin makes of them."""

import os
import re

import pytest


@pytest.fixture
def traces(maar):
    return maar.repo / "snapshots" / "cuda-traces"


def test_the_cuda_plugin_makes_the_stored_command_streams(maar, traces, simulated):
    update = ["--update"] * (os.environ.get("INSTA_UPDATE") == "always")
    env = simulated | {"SIMULATED_IDLE": 1}
    maar.cli("snapshot", traces, "--plugin=cuda", "--driver-calls", *update, env=env)
    streams = [path.read_text() for path in traces.glob("*.commands")]
    assert len(streams) >= 4 and any("cuGraphLaunch" in stream for stream in streams)
    assert not any(re.search(r"^\s*barrier ", stream, re.MULTILINE) for stream in streams)


@pytest.mark.gpu
def test_the_traces_replay(maar, traces):
    reports = [maar.cli("replay", trace).output for trace in traces.glob("*.trace")]
    assert len(reports) >= 4 and all("all match" in report for report in reports)
