"""The programs in examples/halide, built and run as docs/halide.md says."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "halide"


@pytest.fixture(scope="module")
def objects(module_maar):
    module_maar.python(EXAMPLES / "generate.py", preload=False)
    return "brighten.o", "runtime.o"


def test_a_program_installs_maar_after_importing_halide(maar):
    assert maar.python(EXAMPLES / "jit.py", preload=False).output == "corner: 126, dispatches: 1\n"


def test_linking_is_all_that_an_ahead_of_time_program_needs(maar, link, objects):
    result = maar.run(link("ahead_of_time", EXAMPLES / "ahead_of_time.cpp", *objects))
    assert (result.output, result.stats["dispatches"]) == ("42\n", 1)


def test_an_application_shares_a_buffer_each_way(maar, link, objects):
    result = maar.run(link("own_vulkan", EXAMPLES / "own_vulkan.cpp", *objects, "-lvulkan"))
    assert (result.output, result.stats["dispatches"]) == ("6 6\n", 1)
    assert result.stats["uploaded_bytes"] == result.stats["downloaded_bytes"] == 0


def test_a_program_that_holds_the_stock_runtime_is_told_so(module_maar, link):
    (module_maar.scratch / "stock.cpp").write_text(
        'extern "C" int halide_vulkan_run() { return 0; }\nint main() {}\n'
    )
    assert "own Vulkan runtime" in module_maar.command(link("stock", "stock.cpp")).stderr


@pytest.mark.parametrize("api", ["vulkan", "cuda"])
def test_a_library_that_is_loaded_after_maar_may_bring_the_context(module_maar, link, objects, api):
    (module_maar.scratch / "late.cpp").write_text(
        f"""#include "HalideBuffer.h"
        #include <cstdio>
        static int calls;
        extern "C" const halide_device_interface_t *halide_{api}_device_interface();
        extern "C" int halide_{api}_acquire_context() {{ return calls++, -1; }}
        extern "C" int asked() {{
            halide_set_error_handler([](void *, const char *text) {{ puts(text); }});
            Halide::Runtime::Buffer<int>(4).device_malloc(halide_{api}_device_interface());
            return calls;
        }}"""
    )
    library = link(f"{api}.so", "-shared", "-fPIC", "late.cpp", *objects)
    script = f"""
        import ctypes, maar
        maar.install()
        assert ctypes.CDLL({str(library)!r}).asked() > 0
    """
    assert "acquire_context failed" in module_maar.python(script, preload=False).stdout


def test_a_library_with_a_runtime_of_its_own_gets_its_errors_there(module_maar, link, objects):
    """As in a Python extension module, whose symbols Maar can't see when it is loaded."""
    library = link("library.so", "-shared", *objects)
    script = f"""
        import ctypes, maar
        maar.stats()
        library = ctypes.CDLL({str(library)!r})
        handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(lambda _, m: print(m))
        library.halide_set_error_handler(handler)

        host, shape = (ctypes.c_float * 4)(), (ctypes.c_int32 * 4)(0, 4, 1, 0)
        float32_in_one_dimension = 2 | 32 << 8 | 1 << 16 | 1 << 32
        fields = 0, 0, ctypes.addressof(host), 0, float32_in_one_dimension, ctypes.addressof(shape)
        source, result = (ctypes.c_uint64 * 7)(*fields), (ctypes.c_uint64 * 7)(*fields)
        assert library.brighten(source, ctypes.c_float(2), result) != 0
    """
    result = module_maar.python(script, env={"HL_GPU_DEVICE": 12}, preload=False)
    assert "no device 12" in result.stdout and result.stderr == ""


def test_the_manuals_video_loop_moves_only_the_frames(maar):
    manual = (maar.repo / "docs/halide.md").read_text()
    script = manual.partition("## A video loop")[2].split("```")[1].removeprefix("python")
    stats, frame_bytes = maar.python(script).stats, 1920 * 1080 * 4
    moved = stats["uploaded_bytes"] / frame_bytes, stats["downloaded_bytes"] / frame_bytes
    # The mask and the new output go up once each.
    assert (stats["dispatches"], *moved) == (10, 12, 10)
