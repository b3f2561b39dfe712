"""The ways into Halide's JIT, its settings, and what needs a process of its own."""

import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PRELUDE = f"""
import os, sys
sys.path.insert(0, {str(HERE / "scenarios")!r})
from support import *
def works():
    same(scale().of(numbers(4, 9)), scaled(numbers(4, 9)))
"""


def run(maar, body, **how):
    return maar.python(PRELUDE + textwrap.dedent(body), **how)


@pytest.mark.parametrize("first", ["maar.install()", "import halide"])
def test_install_works_before_and_after_importing_the_oldest_halide(maar, halide_19, first):
    script = f"import maar\n{first}\n{PRELUDE}\nmaar.install()\nworks()\n"
    script += "print('halide-19' in hl.__file__, maar.stats()['dispatches'])"
    assert maar.python(script, env=halide_19, preload=False).output == "True 1\n"


def test_a_cpp_program_runs_unchanged(maar, halide_dir):
    library = next(halide_dir.glob("lib*/libHalide.so"))
    source, rpath = HERE / "native" / "jit.cpp", f"-Wl,-rpath,{library.parent}"
    maar.command("g++", "-std=c++17", f"-I{halide_dir / 'include'}", source, library, rpath)
    stats = maar.run("./a.out").stats
    assert (stats["dispatches"], stats["pooled_bytes"]) == (4, 0)


def test_the_jit_runs_on_the_applications_device(maar, link):
    library = link("hooks.so", "-shared", "-fPIC", HERE / "native" / "hooks.cpp", "-lvulkan")
    script = f"import ctypes\nhooks = ctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL)\n{PRELUDE}"
    script += "maar.install()\nworks()\nprint(hooks.finish() > 0, maar.stats()['dispatches'])"
    assert maar.python(script, preload=False).output == "True 1\n"


def test_an_unknown_halide_is_refused_by_name(maar):
    (maar.scratch / "future.cpp").write_text(r"""
        extern "C" {
        void _ZN6Halide8Internal16JITSharedRuntime3getEPN4llvm6ModuleERKNS_6TargetEb() {}
        char halide_internal_runtime_header_HalideRuntime_h[] = "#define HALIDE_VERSION_MAJOR 90\n";
        int halide_internal_runtime_header_HalideRuntime_h_length = 32;
        }
    """)
    maar.command("g++", "-shared", "-fPIC", "future.cpp", "-o", "libHalide.so")
    script = "import ctypes, maar; ctypes.CDLL('./libHalide.so'); maar.install()"
    assert "19 to 22; this is Halide 90" in maar.python(script, preload=False, status=1).stderr


def test_without_a_driver_there_is_an_error_and_the_cpu_still_works(maar):
    missing = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], "missing.json")
    body = """
        assert not hl.host_supports_target_device(hl.Target("host-vulkan"))
        for _ in range(2):
            with refused("Vulkan", "driver"):
                works()
        print("no context", flush=True, file=sys.stderr)
        assert hl.Buffer(numbers(3)).copy_to_device(TARGET) != 0
        func = hl.Func()
        func[x] = x
        same(np.array(func.realize([3], hl.Target("host"))), [0, 1, 2])
        del os.environ["VK_ICD_FILENAMES"], os.environ["VK_DRIVER_FILES"]
        assert hl.host_supports_target_device(TARGET)
        works()
    """
    assert run(maar, body, env=missing).stderr.startswith("no context\nMaar (Vulkan): ")


def test_each_variable_is_checked_and_spaces_and_case_are_forgiven(maar):
    body = """
        for name, value, choice in [
            ("HL_GPU_DEVICE", "first", "0: llvmpipe"),
            ("HL_VK_DEVICE_TYPE", "quantum", "integrated-gpu"),
            ("HL_VK_DEVICE_TYPE", "virtual-gpu", "0: llvmpipe"),
            ("HL_VK_LAYERS", "VK_LAYER_NOBODY_has_this", "VK_LAYER_KHRONOS_validation"),
            ("HL_VK_EXTENSIONS", "VK_NOBODY_has_this", "VK_KHR_"),
            ("HL_VK_ALLOC_CONFIG", "1:2:x", "MiB"),
            ("HL_VK_LOADER_LIB", "/no/such/loader.so", ""),
        ]:
            os.environ[name] = value
            with refused(value, choice):
                works()
            del os.environ[name]
        os.environ.update(
            HL_GPU_DEVICE=" 0 ",
            HL_VK_DEVICE_TYPE=" CPU ",
            HL_VK_LAYERS=" vk_layer_khronos_VALIDATION :",
            HL_VK_ALLOC_CONFIG=" 64 : 3 : 3 : 1 : 4096",
            HL_VK_LOADER_LIB="libvulkan.so.1 ",
        )
        works()
        assert maar.stats()["pooled_bytes"] == 3 << 20, maar.stats()
        assert hl.Buffer(hl.UInt(8), [4 << 20]).device_malloc(TARGET) != 0
    """
    lavapipe = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    run(maar, body, env={"VK_DRIVER_FILES": lavapipe})


def test_a_device_lost_in_the_last_implicit_copy_is_named(maar):
    body = """
        func = hl.Func("doomed")
        func[x] = x
        compiled = on_gpu(func, x).compile_to_callable([], TARGET)
        try:
            call(compiled, shape=8, dtype=np.int32)
        except hl.HalideError as error:
            print(error)
        with refused("lost", "doomed"):
            call(compiled, shape=8, dtype=np.int32)
    """
    assert "doomed" in run(maar, body, env={"MAAR_FAULT_LOSE": 1}).output


def test_exit_is_clean_with_live_and_leaked_buffers_and_unread_work(maar):
    body = """
        import ctypes
        source = only_on_device(numbers(64, 64))
        crop = source.cropped(0, 5, 9)
        unread, leaked = (scale()(source, hl.Buffer(numbers(64, 64))) for _ in range(2))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(leaked))
        sys.exit(7)
    """
    result = run(maar, body, status=7)
    assert (result.output, result.stats["dispatches"]) == ("", 2)
