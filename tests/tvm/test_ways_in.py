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
        from maar import _tvm, _tvm_shim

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
        source = _tvm.library().maar_private_tvm_shim_source()
        cached = _tvm_shim.cached_shim(source)
        assert str(cached) == _tvm._shim()._name
        assert cached.is_relative_to(os.environ["XDG_CACHE_HOME"])

        # A damaged one is built again. This process has the file mapped, so it is replaced.
        whole, built = cached.read_bytes(), []
        _tvm_shim.compile_shim = lambda _, library: built.append(library)
        for content in b"", whole[:5000], whole[:-40] + b"x" + whole[-39:]:
            cached.unlink()
            cached.write_bytes(content)
            _tvm_shim.cached_shim(source)
        assert built == [cached] * 3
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


def test_a_lost_device_starts_afresh(maar):
    script = """
        import maar, numpy as np, tvm
        from common import apply, elementwise, raises, tensor

        maar.install()
        double, data = elementwise(lambda x: x * 2), np.ones(3, "float32")
        kept = tensor(data)
        with raises("lost", "make its tensors again"):
            for _ in range(20):
                apply(double, data)
        with raises("from before the device was lost"):
            kept.numpy()
        del kept
        assert list(apply(double, data)) == [2, 2, 2]
    """
    env = {"MAAR_FAULT_LOSE": 8, "MAAR_LOG": "warn"}
    env["PYTHONPATH"] = f"{maar.env['PYTHONPATH']}:{maar.repo}/tests/tvm/programs"
    assert "a tensor was not freed" in maar.python(script, env=env).stderr
