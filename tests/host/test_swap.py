"""Hot swap under Halide."""

import re


def test_pipelines_and_a_recording_carry_on_while_threads_launch(maar, pipeline, wrapper):
    script = """
        counts, stop = [Count() for _ in range(3)], threading.Event()
        def work(count):
            while not stop.is_set():
                count.advance()
        for count in counts:
            count.advance()
        threads = [threading.Thread(target=work, args=[count]) for count in counts]
        with maar.record("swaps.trace"):
            for thread in threads:
                thread.start()
            for build in sys.argv[1], "vulkan", sys.argv[1]:
                maar.swap(build)
                assert (maar.stats()["build_id"] == "second") == (build != "vulkan")
            stop.set()
            for thread, count in zip(threads, counts):
                thread.join()
                count.check()
        print(2 * sum(count.rounds for count in counts))
    """
    result = maar.python(pipeline(script), wrapper("vulkan", "second"))
    assert (result.stats["swaps"], result.stats["dispatches"]) == (3, int(result.stdout))
    maar.cli("replay", "swaps.trace")


def test_the_cuda_target_on_vulkan_keeps_its_buffers_and_pipelines(maar, pipeline, wrapper):
    script = """
        count = Count()
        for build in sys.argv[1], "vulkan":
            count.advance()
            maar.swap(build)
        count.advance()
        count.check()
    """
    script = pipeline(script).replace("host-vulkan-vk_v12", "host-cuda")
    options = ["--cuda-on", "vulkan"]
    stats = maar.python(script, wrapper("vulkan", "second"), options=options).stats
    assert (stats["swaps"], stats["compilations"], stats["dispatches"]) == (2, 1, 6)


def test_the_log_says_which_way_was_taken_and_no_object_is_left(maar, pipeline, wrapper):
    """The validation layer reports what a device still has when its last holder destroys it."""
    script = """
        count = Count()
        for build in sys.argv[1:]:
            count.advance()
            maar.swap(build)
        count.check()
    """
    builds = [wrapper("vulkan", "second"), "vulkan", wrapper("vulkan", "old", "-DCOPIES"), "vulkan"]
    log = maar.python(pipeline(script), *builds, env={"MAAR_LOG": "maar_host=info"}).stderr
    lacks = 'by copying, since the {} build lacks the extension "maar.takeover"'
    ways = re.findall(r"swapped to .* (in place|by copying.*); calls paused", log)
    assert ways == ["in place", "in place", lacks.format("new"), lacks.format("old")]


def test_watch_waits_for_a_whole_file_and_then_swaps(maar, pipeline, wrapper):
    script = """
        def run_until(done):
            while not done():
                count.advance()
                time.sleep(0.01)
        count, log = Count(), os.open("log", os.O_WRONLY | os.O_CREAT)
        count.advance()
        os.dup2(log, 2)
        second = open("second.so", "rb").read()
        with open("first.so", "wb", buffering=0) as file:
            file.write(second[:5000])
            run_until(lambda: "truncated" in open("log").read())
            assert maar.stats()["build_id"] == "first"
            file.write(second[5000:])
        run_until(lambda: "swapped to vulkan build second" in open("log").read())
        count.check()
    """
    first, _ = wrapper("vulkan", "first"), wrapper("vulkan", "second")
    stats = maar.python(pipeline(script), options=["--watch", "--plugin", first]).stats
    assert (stats["build_id"], stats["swaps"]) == ("second", 1)


def test_the_manuals_example_runs(maar, example):
    assert maar.python(example("hot-swap.md", "python"), preload=False).stdout.strip()
