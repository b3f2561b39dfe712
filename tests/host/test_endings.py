"""What a process leaves in its files when things go wrong."""

import json
import signal


def test_the_call_that_crashed_the_driver_is_in_the_trace(maar, pipeline, wrapper):
    plugin = wrapper("null", "crashing", "-DEDIT=table->run = (void *)abort")
    options = ["--plugin", plugin, "--record", "crash.trace"]
    maar.python(pipeline("Count().advance()"), options=options, status=-signal.SIGABRT)
    calls = [line for line in maar.cli("show", "crash.trace").stdout.splitlines() if line]
    assert "run" in calls[-1] and "plus_one" in calls[-1]


def test_a_full_disk_stops_the_files_and_not_the_pipeline(maar, pipeline):
    script = """
        import resource
        count, noise = Count(), np.random.default_rng(1)
        count.advance()
        for limit, rounds in (6 << 20, 8), (1000, 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            for _ in range(rounds):
                large = hl.Buffer(noise.integers(0, 1 << 30, 1 << 18, np.int32))
                large.set_host_dirty()
                step(large, hl.Buffer(hl.Int(32), [32]))
                count.advance()
                count.check()
    """
    options = ["--record", "full.trace", "--timeline", "full.json"]
    result = maar.python(pipeline(script), options=options, env={"MAAR_CACHE_DIR": "/dev/null"})
    assert result.stderr.count("can't go on recording") == 1
    assert result.stderr.count("can't write a timeline") == 1
    assert result.stats["dispatches"] == 29
    assert json.loads((maar.scratch / "full.json").read_text())["traceEvents"]
    maar.cli("replay", "full.trace")


def test_launches_that_nobody_waited_for_are_counted_without_an_exit(maar, pipeline):
    script = """
        import json
        Count().advance()
        while json.load(open(os.environ["MAAR_STATS"]))["dispatches"] < 2:
            time.sleep(0.01)
        os._exit(0)
    """
    assert maar.python(pipeline(script), options=["--plugin", "null"]).stats["dispatches"] == 2


def test_exit_completes_the_files_with_work_in_flight(maar, pipeline):
    script = """
        import ctypes
        count = Count()
        for _ in range(50):
            count.advance()
        ctypes.CDLL(None).exit(3)
    """
    options = ["--record", "exit.trace", "--timeline", "exit.json"]
    assert maar.python(pipeline(script), options=options, status=3).stats["dispatches"] == 100
    events = json.loads((maar.scratch / "exit.json").read_text())["traceEvents"]
    kernels = [event["name"] for event in events if event.get("cat") == "kernel"]
    assert len(kernels) == 100 and "plus_one" in kernels[0]
    # A trace that was not finished still has its journal, of several megabytes.
    assert (maar.scratch / "exit.trace").stat().st_size < 100_000
