"""When Maar serves TVM, and when it stays out."""

import re
import shutil


def test_tvm_is_unchanged_until_install_and_compiles_without_a_driver(maar, entry_points):
    maar.python(
        """
        import tvm
        import maar

        assert not tvm.runtime.enabled("vulkan") and not tvm.vulkan(0).exist
        assert "libmaar" not in open("/proc/self/maps").read()
        maar.install()
        assert tvm.runtime.enabled("vulkan") and not tvm.vulkan(0).exist

        result = tvm.te.compute((4,), lambda i: i)
        plan = tvm.s_tir.Schedule(tvm.te.create_prim_func([result]))
        plan.bind(plan.get_loops("compute")[0], "threadIdx.x")
        assert tvm.compile(plan.mod, target="vulkan").mod.imports[0].kind == "vulkan"
        try:
            tvm.runtime.empty((1,), device=tvm.vulkan(0))
        except RuntimeError as error:
            assert str(error).startswith("maar: "), error
        else:
            raise AssertionError("allocated with no driver")
        """,
        preload=False,
        env=entry_points | {"VK_DRIVER_FILES": "/nonexistent"},
    )


def test_a_tvm_built_from_source_gets_a_shim_and_keeps_its_generator(maar):
    bare = maar.scratch / "bare"
    bare.mkdir()
    shutil.copy(maar.library_dir / "libmaar.so", bare)
    maar.python(
        """
        import os
        import tvm
        import maar
        from maar import _tvm

        tvm.register_global_func("target.build.vulkan", lambda: "its own")
        os.environ["CXX"] = "no-such-compiler"
        try:
            maar.install()
        except RuntimeError as error:
            assert "Install a C++17 compiler" in str(error), error
        assert not tvm.runtime.enabled("vulkan")

        del os.environ["CXX"]
        maar.install()
        assert tvm.runtime.enabled("vulkan")
        assert tvm.get_global_func("target.build.vulkan")() == "its own"

        os.environ["CXX"] = "no-such-compiler"
        assert _tvm._shim()._name.startswith(os.environ["XDG_CACHE_HOME"])
        """,
        preload=False,
        env={"MAAR_LIBRARY_DIR": bare},
    )


def test_the_manuals_example_runs_and_its_trace_is_pinned(maar):
    manual = (maar.repo / "docs/tvm.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    (maar.scratch / "traces").mkdir()
    result = maar.python(example, options=["--record", "traces/example.maar"])
    assert result.stdout == "[0. 2. 4. 6.]\n"
    assert result.stats["dispatches"] == 1
    maar.cli("snapshot", "traces", "--update")
    maar.cli("snapshot", "traces")
