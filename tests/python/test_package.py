"""The `maar` package, in processes that `maar run` didn't start."""

import shutil
import sys
import textwrap

import pytest

PIPELINE = """
import halide as hl, numpy as np

def compile_triple():
    source, f, x = hl.ImageParam(hl.Int(32), 1), hl.Func("triple"), hl.Var()
    f[x] = source[x] * 3
    f.gpu_tile(x, hl.Var(), hl.Var(), 8, hl.TailStrategy.GuardWithIf)
    return f.compile_to_callable([source], hl.Target("host-vulkan"))

def check(triple, empty=np.empty, size=100):
    source, out = empty(size, np.int32), empty(size, np.int32)
    source[:] = np.arange(size)
    triple(source, out)
    assert np.array_equal(out, source * 3)
"""


def python(maar, source, *arguments, before="", **how):
    script = before + PIPELINE + "import maar\n" + textwrap.dedent(source)
    return maar.python(script, *arguments, **({"preload": False} | how))


def test_importing_it_loads_nothing(maar):
    script = """
        import sys, maar
        assert "libmaar" not in open("/proc/self/maps").read()
        maar.install()
        assert not {"halide", "numpy", "tvm"} & set(sys.modules)
        assert maar.stats()["dispatches"] == maar.stats()["module_uses"] == 0
    """
    assert maar.python(script, preload=False).output == ""


@pytest.mark.parametrize("before", ["", "import maar; maar.install()"], ids=["after", "before"])
def test_install_works_on_either_side_of_importing_halide(maar, before):
    script = """
        maar.install()
        check(compile_triple())
        print(maar.stats()["dispatches"])
    """
    assert python(maar, script, before=before).output == "1\n"


def test_under_maar_run_it_shares_the_preloaded_host(maar):
    other = maar.scratch / "another installation"
    other.mkdir()
    shutil.copy(maar.library_dir / "libmaar.so", other)
    script = """
        check(compile_triple())
        print(maar.stats()["dispatches"])
    """
    result = python(maar, script, preload=True, env={"MAAR_LIBRARY_DIR": other})
    assert (result.output, result.stats["dispatches"]) == ("1\n", 1)


def test_record_swap_trim_and_empty_work_on_a_running_program(maar):
    script = """
        maar.install()
        triple = compile_triple()
        check(triple)
        kept = maar.empty(1000, np.int32)[10:]
        kept[:] = 7
        with maar.record("middle.trace"):
            check(triple)
            import pathlib, shutil
            maar.swap(pathlib.Path(shutil.copy(maar.plugin_path("vulkan"), "./rebuilt.so")))
            check(triple, maar.empty, 100_000)
        maar.move_to_device(0)
        check(triple)
        assert (kept == 7).all()
        assert maar.stats()["dispatches"] == 4
        assert maar.stats()["pooled_bytes"] > 0
        maar.trim()
        assert maar.stats()["pooled_bytes"] == 0
    """
    python(maar, script)
    assert maar.cli("replay", "middle.trace", "--set", "disable=reuse").stderr == ""
    assert (
        'ignore the setting "disabel"' in maar.cli("diff", "middle.trace", "--set=disabel=").stderr
    )
    assert maar.cli("show", "--commands", "middle.trace").stdout.count("dispatch") >= 2


def test_failures_raise_and_the_next_call_works(maar):
    script = """
        import pytest
        maar.install()
        triple = compile_triple()
        check(triple)
        with pytest.raises(maar.Error, match="vulcan.*vulkan"):
            maar.plugin_path("vulcan")
        with pytest.raises(maar.Error, match="missing.so"):
            maar.swap("./missing.so")
        with pytest.raises(ValueError, match="null character"):
            maar.swap("a\\0b")
        with pytest.raises(maar.Error, match="missing/a.trace"), maar.record("missing/a.trace"):
            pass
        with pytest.raises(KeyError), maar.record("a.trace"):
            check(triple)
            raise KeyError
        with pytest.raises(maar.Error, match="99"):
            maar.move_to_device(99)
        with pytest.raises(ValueError, match="no device 4294967296"):
            maar.set_device(2**32)
        maar.set_device(99)
        with pytest.raises(hl.HalideError, match="99"):
            check(triple)
        maar.set_device(None)
        with maar.record("b.trace"):
            check(triple)
    """
    python(maar, script)
    maar.cli("replay", "a.trace")


def test_empty_takes_what_numpy_takes_and_frees_with_the_last_view(maar):
    script = """
        import numpy as np, pytest, maar
        for shape in 5, np.int64(5), (), (0, 3), [2, 3, 4]:
            for dtype in float, "u1", np.complex64, "i2,f4":
                ours, theirs = maar.empty(shape, dtype), np.empty(shape, dtype)
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                assert ours.flags.writeable and ours.flags.c_contiguous and ours.flags.aligned
        pytest.raises(ValueError, maar.empty, (-1, -1))
        pytest.raises(ValueError, maar.empty, (2**40, 2**40))
        pytest.raises(maar.Error, maar.empty, 2**62, "u1")
        pytest.raises(TypeError, maar.empty, 2.5)
        pytest.raises(TypeError, maar.empty, 2, object)

        def is_mapped(address):
            ranges = (line.split()[0].split("-") for line in open("/proc/self/maps"))
            return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)

        view = maar.empty((64, 1 << 20), "u1")[1].view("u4")
        address = view.ctypes.data
        assert is_mapped(address)
        del view
        assert not is_mapped(address)
    """
    maar.python(script, preload=False)


def test_a_missing_library_is_named(maar):
    script = "import maar; maar.install()"
    result = maar.python(script, preload=False, env={"MAAR_LIBRARY_DIR": "nowhere"}, status=1)
    assert "maar.Error: can't load" in result.stderr
    assert "nowhere/libmaar.so" in result.stderr


def test_the_packages_command_leaves_no_trace_of_python(maar):
    how = {"env": {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}}
    probe = ["run", "--", "sh", "-c", "env | sort; grep SigIgn /proc/self/status"]
    through_python = maar.command(sys.executable, "-m", "maar", *probe, **how)
    assert through_python.stdout == maar.cli(*probe, **how).stdout
