"""Each kind of value is read in one way, whichever variable has it."""

import os
import shutil

import pytest


def test_a_tilde_is_the_home_folder_in_every_path(maar, app, trace):
    home = maar.scratch / "home"
    home.mkdir()
    shutil.copy(maar.plugin("null"), home / "libmaar_plugin_mine.so")
    files = {f"MAAR_{name.upper()}": f"~/{name}" for name in ("record", "stats", "timeline")}
    maar.command(app, "mine", 1, env={"HOME": home, "MAAR_PLUGIN_PATH": "~", **files})
    maar.command(app, "vulkan", 1, env={"HOME": home, "MAAR_PLUGIN": "~/libmaar_plugin_mine.so"})
    maar.cli("replay", trace, env={"HOME": home, "MAAR_CACHE_DIR": " ~/cc "})
    assert {"record", "stats", "timeline", "cc"} <= set(os.listdir(home))
    assert not (maar.scratch / "~").exists()
    (home / "lib").symlink_to(maar.library_dir)
    env = {"HOME": home, "MAAR_LIBRARY_DIR": "~/lib"}
    maar.python("import maar; maar.stats()", preload=False, env=env)


@pytest.mark.parametrize(("size", "bytes"), [("1M", 1 << 20), ("1.5 MiB", 3 << 19)])
def test_a_size_may_have_a_unit(maar, app, size, bytes):
    error = maar.command(app, "null", 1, env={"MAAR_POOL_LIMIT": size}, status=1).stderr
    assert f"budget of {bytes}" in error
    maar.command(app, "null", 1, env={"MAAR_POOL_LIMIT": "1GiB", "MAAR_SLAB_MAX": "512m"})


@pytest.mark.parametrize(("word", "is_on"), [("true", True), (" On", True), ("no", False)])
def test_every_flag_takes_the_same_words(maar, word, is_on):
    script = """
        import halide as hl, pathlib
        x, f = hl.Var(), hl.Func()
        f[x] = x * 0.5
        f.gpu_tile(x, hl.Var(), hl.Var(), 8).realize([8], hl.Target("host-vulkan"))
        names = [name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
        print("maar-watch\\n" in names)
    """
    env = dict.fromkeys(["MAAR_WATCH", "MAAR_STRICT_FLOAT", "MAAR_ZERO_FILL"], word)
    assert maar.python(script, env=env).output == f"{is_on}\n"


def test_a_senseless_flag_of_the_process_is_named(maar, app):
    result = maar.command(app, "null", 1, env={"MAAR_WATCH": "ture"})
    assert result.stderr == 'maar: MAAR_WATCH is "ture"; use 1 or 0\n'
