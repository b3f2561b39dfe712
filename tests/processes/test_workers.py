"""Maar in many processes: multiprocessing, fork and Dask."""

import json
import re
import textwrap
from pathlib import Path

import pytest

PIPELINE = """
import multiprocessing, os, sys
import halide as hl, numpy as np

def compile_ramp():
    start, f, x = hl.Param(hl.Int(32)), hl.Func("ramp"), hl.Var()
    f[x] = x + start
    f.gpu_tile(x, hl.Var(), hl.Var(), 8)
    return f.compile_to_callable([start], hl.Target("host-vulkan"))

def check(ramp, times):
    for start in range(times):
        out = np.empty(64, np.int32)
        ramp(start, out)
        assert np.array_equal(out, np.arange(64) + start)
"""
EVERYTHING = ["--record", "app.trace", "--timeline", "timeline.json", "--profile"]


def traces(maar):
    """Replays each process's trace, and lists their device indices and launch counts."""
    found = []
    for trace in maar.scratch.glob("app*.trace"):
        assert "broke off" not in maar.cli("replay", trace).stdout + maar.cli("show", trace).stdout
        summary = json.loads(maar.cli("show", "--json", trace).stdout)["summary"]
        [device] = summary["devices"]
        found.append((device["index"], summary["launches"]))
    return sorted(found)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_worker_has_its_own_files_and_the_counters_add_up(maar, method):
    # Leaving the `with` block ends the workers by SIGTERM, so they run no exit handler.
    script = """
        def meet(barrier):
            global both_here
            both_here = barrier

        def work(times):
            both_here.wait()
            check(compile_ramp(), times)

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            os.mkdir("elsewhere")
            os.chdir("elsewhere")
            with context.Pool(2, meet, [context.Barrier(2)]) as pool:
                pool.map(work, [3, 40], chunksize=1)
    """
    result = maar.python(PIPELINE + textwrap.dedent(script), method, options=EVERYTHING)
    assert result.stats["dispatches"] == 43
    assert re.search(r"^(?=.*ramp).*\b43\b", result.stderr, re.M), result.stderr
    assert traces(maar) == [(0, 3), (0, 40)]
    timelines = list(maar.scratch.glob("timeline*.json"))
    assert ["ramp" in timeline.read_text() for timeline in timelines] == [True, True]


def test_a_child_forked_after_the_device_opened_gets_an_error_and_harms_nothing(maar):
    script = """
        import maar
        ramp = compile_ramp()
        check(ramp, 2)
        live = hl.Buffer(np.arange(64, dtype=np.int32))
        live.copy_to_device(hl.Target("host-vulkan"))
        if os.fork() == 0:
            for call in lambda: check(ramp, 1), maar.trim:
                try:
                    call()
                except (hl.HalideError, maar.Error) as error:
                    print("child:", str(error).strip())
            sys.exit(7)  # With destructors and exit handlers.
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        check(ramp, 3)
    """
    result = maar.python(PIPELINE + textwrap.dedent(script), options=EVERYTHING, timeout=60)
    assert len(re.findall(r"child: .*fork.*spawn", result.stdout)) == 2, result.output
    assert result.stats["dispatches"] == 5
    assert traces(maar) == [(0, 5)]
    assert "ramp" in json.dumps(json.loads((maar.scratch / "timeline.json").read_text()))


def test_the_dask_example_gives_each_worker_a_device(maar):
    # Naming a driver twice makes two devices of one.
    manifest = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    copies = [maar.scratch / "first.json", maar.scratch / "second.json"]
    for copy in copies:
        copy.write_text(manifest.read_text())
    drivers = ":".join(map(str, copies))
    result = maar.python(
        maar.repo / "examples/dask_workers.py",
        options=["--record", "app.trace"],
        env={"VK_DRIVER_FILES": drivers, "VK_ICD_FILENAMES": drivers},
    )
    first, second = map(
        int, re.fullmatch(r"gpu0: (\d+) frames\ngpu1: (\d+) frames\n", result.stdout).groups()
    )
    assert result.stats["dispatches"] == first + second == 16
    assert traces(maar) == [(0, first), (1, second)]
