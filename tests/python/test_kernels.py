"""The kernel API: devices, arrays, programs and launches."""

import re
import sys
import textwrap

import pytest

START = '''
import gc, pickle, subprocess, sys, threading
import numpy as np, maar
from pytest import raises

AXPY = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> a: f32;
@compute @workgroup_size(64)
fn axpy(@builtin(global_invocation_id) id: vec3u) { y[id.x] += a * x[id.x]; }
"""

PTX = """// A comment
.version 7.5
.target sm_80
.address_size 64
.visible .entry put(.param .u64 index, .param .u64 words, .param .u32 value, .param .u64 idle) {
    .reg .u64 %a<2>; .reg .u32 %v<2>;
    ld.param.u64 %a0, [index]; ld.param.u64 %a1, [words]; ld.param.u32 %v0, [value];
    mov.u32 %v1, %ntid.x; add.u32 %v0, %v0, %v1;
    mad.lo.u64 %a0, %a0, 4, %a1;
    st.global.u32 [%a0], %v0;
    ret;
}"""

def glsl(source):
    extensions = "shader_explicit_arithmetic_types", "buffer_reference", "shader_atomic_float"
    start = "#version 450\\n" + "".join(f"#extension GL_EXT_{e} : enable\\n" for e in extensions)
    command = "glslangValidator --quiet --stdin -S comp --target-env vulkan1.1 -o kernel.spv"
    subprocess.run(command.split(), input=start + source, text=True, check=True)
    return open("kernel.spv", "rb").read()

def same(array, values):
    np.testing.assert_array_equal(array.numpy(), values)
'''


def run(maar, script, **how):
    result = maar.python(START + textwrap.dedent(script), **how)
    assert result.stderr == ""
    return result


def test_the_manual_and_the_example_run(maar):
    page = (maar.repo / "docs/embedding.md").read_text()
    result = maar.python(re.search("```python\n(.*?)```", page, re.S)[1], preload=False)
    assert result.output == "[1. 3. 5. 7. 9.]\n"
    result = maar.python(maar.repo / "examples/array_jit.py")
    assert (result.output, result.stats["dispatches"]) == ("3 launches of 1 kernel\n", 3)


def test_arrays_behave_as_numpys_do(maar):
    script = """
        device, other = maar.Device(), maar.Device("null")
        assert device.properties["name"] == maar.devices()[0]["name"]
        for dtype in "?", "u1", "i2", "f2", "f4", "i8", "c16":
            values = np.arange(24).reshape(4, 6).astype(dtype)
            array = device.array(values)
            assert (array.shape, array.dtype, array.nbytes) == ((4, 6), dtype, values.nbytes)
            for change in (
                lambda a: a[1:3], lambda a: a[-1][2], lambda a: a[3:1], lambda a: a[9:],
                lambda a: a.reshape((-1, 2)), lambda a: a.view("u1"),
            ):
                same(change(array), change(values))
            array[1:].fill(3), values[1:].fill(3)
            array[0].write(range(6, 0, -1))
            values[0] = range(6, 0, -1)
            same(other.array(array), values)
            same(device.array(values.T[::-2]), values.T[::-2])
        large = device.zeros(5_000_003)
        large[1:-1].fill(1.5)
        same(other.array(large), np.r_[0, np.full(5_000_001, 1.5), 0])
        large[1:4].write(large[:3])
        assert np.asarray(large[:5]).tolist() == [0, 0, 1.5, 1.5, 1.5]
        assert device.array(7).numpy() == 7 and device.zeros((0, 3)).numpy().shape == (0, 3)

        array = device.zeros((2, 3))
        for error, action in [
            (ValueError, lambda: device.empty((-1, -1))),
            (ValueError, lambda: device.empty((2**40, 2**40))),
            (maar.Error, lambda: device.empty(2**50)),
            (TypeError, lambda: device.empty(2, object)),
            (TypeError, lambda: device.empty(2, ">f4")),
            (ValueError, lambda: array.write([1, 2, 3])),
            (TypeError, lambda: array.write(array.view("i4"))),
            (ValueError, lambda: array.numpy(np.empty((3, 2), "f4").T)),
            (TypeError, lambda: array.numpy(np.empty((2, 3), "f2"))),
            (ValueError, lambda: array.view("f8")),
            (ValueError, lambda: array.reshape(5)),
            (IndexError, lambda: array[2]),
            (IndexError, lambda: array[::2]),
            (TypeError, lambda: array[0, 1]),
            (TypeError, maar.Array),
            (TypeError, lambda: pickle.dumps(device)),
            (TypeError, lambda: pickle.dumps(array)),
            (maar.Error, lambda: maar.Device("vulkan", 99)),
        ]:
            raises(error, action)
        same(array, 0)
    """
    assert run(maar, script).stats["downloaded_bytes"] > 20_000_000


def test_arguments_of_every_kind_arrive_and_survive_a_swap_and_a_replay(maar):
    script = '''
        device = maar.Device()
        program = device.program(glsl("""
            layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
            layout(set = 3, binding = 0) buffer Out { double results[]; };
            layout(binding = 0) uniform Table { vec4 rows[2]; } table;
            layout(binding = 1) uniform More { uint64_t wide; float16_t low; float gaps[2]; };
            layout(push_constant) uniform Pushed { int8_t small; ivec2 pair; Floats floats; };
            layout(constant_id = 2) const float SCALE = 1.0;
            layout(local_size_x_id = 7) in;
            void main() {
                double all[] = {small, pair.y, double(wide), low, gaps[1], table.rows[1].z, SCALE};
                results[gl_GlobalInvocationID.x] = all[gl_GlobalInvocationID.x];
                atomicAdd(floats.at[1], 0.5);
            }"""))
        size = int(device.properties["subgroup_sizes"].split(",")[0])
        kernel = program.kernel(
            arrays=["table"], constants={"SCALE": 2.5, 7: 7}, subgroup_size=size, label="all"
        )
        names = "table results small pair floats wide low gaps".split()
        assert [each.name for each in kernel.parameters] == names
        table, out = device.array(np.arange(8, dtype="f4")), device.empty(7, "f8")
        floats, gaps = device.zeros(3), np.arange(5, dtype="f4").tobytes()
        axpy, put = device.program(AXPY).kernel("axpy"), device.program(PTX).kernel()
        assert [each.is_array for each in put.parameters] == [False, True, False, False]
        words = device.zeros(3, "i4")

        for round in 1, 2:
            with device.timer() as timer:
                kernel(table, out, -3, (1, np.int64(-2)), floats[1:], 2**63, 0.25, gaps, grid=1)
            axpy(floats[2:], floats[:1], 2, grid=[1, 1])
            put(round, words, -9, 0, grid=(np.int32(1),), workgroup=(round, 2))
            same(out, [-3, -2, 2**63, 0.25, 4, 6, 2.5])
            if round == 1:
                maar.swap(maar.plugin_path("vulkan"))
            assert 0 < timer.seconds < 60
        same(floats, [21, 0, 7])
        same(words, [0, -8, -7])
    '''
    stats = run(maar, script, options=["--record", "all.trace"]).stats
    assert (stats["dispatches"], stats["swaps"]) == (6, 1)
    maar.cli("replay", "all.trace")
    shown = maar.cli("show", "all.trace").stdout
    assert "wgsl" in shown and "uniform,buffer,scalar,scalar,address" in shown


@pytest.mark.parametrize("option", ["--record=both.trace", "--check", "--profile"])
def test_grids_come_from_the_device_and_reads_need_not_wait(maar, option):
    script = """
        device = maar.Device()
        axpy, put = device.program(AXPY).kernel(indirect=True), device.program(PTX).kernel()
        ones, sums = device.array(np.ones(192, "f4")), device.zeros(192)
        grid, results = device.array([0, 1, 1], "u4"), []
        for groups in 2, 1:
            put(0, grid, groups - 1, 0, grid=1, workgroup=1)
            axpy(ones, sums, 1, grid, grid=3)
            out, waits = maar.empty(192, "f4"), maar.stats()["waits"]
            results.append(sums.start_read(out))
            assert maar.stats()["waits"] == waits or sys.argv[1] != "--profile"
        maar.swap(maar.plugin_path("vulkan"))
        assert [result()[::64].tolist() for result in results] == [[1, 1, 0], [2, 1, 0]]
        sums.start_read(maar.empty(192, "f4"))
        assert sums.start_read(np.empty(192, "f4"))().sum() == 192
    """
    result = maar.python(START + textwrap.dedent(script), option, options=[option])
    assert result.stats["dispatches"] == 4
    if "record" in option:
        maar.cli("replay", "both.trace")
        maar.cli("diff", "both.trace", "--set", "disable=addresses")
        assert maar.cli("show", "--commands", "both.trace").stdout.count("indirect") == 2


def test_a_wrong_argument_is_named_and_the_next_launch_works(maar):
    script = """
        device = maar.Device()
        axpy, put = device.program(AXPY).kernel(), device.program(PTX).kernel()
        x, y, words = device.array([1, 2], "f4"), device.zeros(2), device.zeros(2, "u4")
        foreign = maar.Device("null").zeros(2)
        for kernel, arguments, error, text in [
            (axpy, (x, y), TypeError, r'3 arguments \\(x, y, a\\).* "a" is missing'),
            (axpy, (x, y, 1, 2), TypeError, "was given 4"),
            (axpy, (np.zeros(2), y, 1), TypeError, '"x" .* maar.Array, not numpy.ndarray'),
            (axpy, (x, words, 1), TypeError, '"y" .* float32, not of uint32'),
            (axpy, (x, foreign, 1), ValueError, '"y" .* another device'),
            (axpy, (x, y, "1"), TypeError, '"a" .* float32, not str'),
            (put, (0.5, words, 1, 0), TypeError, '"index" .* int64, not float'),
            (put, (0, words, 2**32, 0), OverflowError, '"value" .* int32'),
            (put, (0, words, 1, words), TypeError, '"idle" .* `arrays`'),
            (put, (0, words, 1, 0), TypeError, "needs `workgroup`"),
        ]:
            with raises(error, match=text):
                kernel(*arguments, grid=1)
        for grid in -1, 1.5, (1, 1, 1, 1), "1", None:
            with raises(ValueError, match='grid of kernel "axpy"'):
                axpy(x, y, 1, grid=grid)
        for error, text, action in [
            (maar.Error, "workgroups along y", lambda: axpy(x, y, 1, grid=(1, 2**31))),
            (maar.Error, "(?s)^malformed WGSL: .*wgsl:1:4", lambda: device.program("fn 1")),
            (maar.Error, "^malformed SPIR-V: [^:]*$", lambda: device.program(bytes(64))),
            (maar.Error, '"nope"', lambda: device.program(AXPY).kernel("nope")),
            (maar.Error, '"b"', lambda: device.program(AXPY).kernel(arrays=["b"])),
            (maar.Error, "of 3 threads", lambda: device.program(AXPY).kernel(subgroup_size=3)),
            (ValueError, "constant 'N'", lambda: device.program(AXPY).kernel(constants={"N": 1})),
            (ValueError, "glsl", lambda: device.program(AXPY, "glsl")),
            (maar.Error, "`with`", lambda: device.timer().seconds),
        ]:
            with raises(error, match=text):
                action()
        axpy(x, y, 3, grid=1)
        same(y, [3, 6])
    """
    assert run(maar, script).stats["dispatches"] == 1


def test_checks_see_a_wrong_workgroup_and_a_float_atomic_out_of_bounds(maar):
    script = """
        device = maar.Device()
        add = "layout(binding = 0) buffer A { float a[]; }; layout(local_size_x = 4) in;"
        add += "void main() { atomicAdd(a[gl_LocalInvocationID.x], 1.0); }"
        add, sums = device.program(glsl(add)).kernel(), device.zeros(4)
        with raises(maar.Error, match="4, 1, 1. in its code; the launch has .8, 1, 1"):
            add(sums, grid=1, workgroup=8)
        with raises(maar.Error, match="updates"):
            add(sums[:3], grid=1)
        add(sums, grid=1, workgroup=4)
        same(sums, [2, 2, 2, 1])
    """
    run(maar, script, options=["--check"])


def test_objects_free_themselves_in_any_order(maar):
    script = """
        def live():
            return [maar.stats()[name] for name in ("live_buffers", "live_programs")]

        gc.disable()
        device = maar.Device()
        kernel, view = device.program(AXPY).kernel(), device.array([1, 2, 3], "f4")[1:]
        del device
        assert live() == [1, 1]
        kernel(view, view, 1, grid=1)
        del kernel
        assert live() == [1, 0]
        same(view, [4, 6])
        del view
        assert live() == [0, 0] and maar.stats()["module_uses"] == 0
        kept = maar.Device().zeros(1)
    """
    run(maar, script)


def test_waits_release_the_gil_and_heed_ctrl_c(maar):
    script = """
        import os, signal
        # A job in the background inherits it as ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        device = maar.Device()
        code = "layout(binding = 0) buffer A { float a; };"
        code += "void main() { for (int i = 0; i < 60000; i++) a = sin(a); }"
        array = device.zeros(1)
        # It would take days.
        device.program(glsl(code)).kernel()(array, grid=(65535, 65535))
        for wait in device.sync, array.numpy:
            with raises(KeyboardInterrupt):
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
        os._exit(0)
    """
    run(maar, script, preload=False, env={"LP_NUM_THREADS": 1})


def test_dlpack_copies_through_the_cpu_on_vulkan(maar):
    script = """
        import tvm_ffi
        device, values = maar.Device(), np.arange(6, dtype="i2").reshape(2, 3)
        array = device.from_dlpack(values.T)
        np.testing.assert_array_equal(np.from_dlpack(array), values.T)
        same(device.from_dlpack(tvm_ffi.from_dlpack(array)), values.T)
        assert device.from_dlpack(array, copy=False) is array
        raises(BufferError, device.from_dlpack, values, copy=False)
        raises(BufferError, np.from_dlpack, array, copy=False)
        raises(TypeError, device.from_dlpack, [1])
    """
    run(maar, script)


def test_dlpack_shares_memory_on_cuda(maar, simulated):
    script = """
        import tvm_ffi
        device, values = maar.Device("cuda"), np.arange(12, dtype="f4").reshape(4, 3)
        array = device.array(values)
        tensor = tvm_ffi.from_dlpack(array[1:])
        assert f"{tensor.device} {tuple(tensor.shape)} {tensor.dtype}" == "cuda:0 (3, 3) float32"
        back, copy = device.from_dlpack(tensor, copy=False), device.from_dlpack(tensor, copy=True)
        assert maar.stats()["downloaded_bytes"] == 0
        back[0].fill(-1)
        same(array[1], -1)
        same(copy, values[1:])
        array.__dlpack__()
        del array, tensor, copy
        np.testing.assert_array_equal(np.from_dlpack(back, device="cpu")[1:], values[2:])
        del back
        assert maar.stats()["live_buffers"] == 0
    """
    run(maar, script, env=simulated)


@pytest.mark.gpu
def test_pytorch_and_cupy_share_memory_with_kernels(maar):
    script = """
        import cupy, torch
        device, tensor = maar.Device("cuda"), torch.zeros(8, dtype=torch.int32, device="cuda")
        put, own = device.program(PTX).kernel(), device.zeros(8, "i4")
        for array in device.from_dlpack(tensor[1:], copy=False), own:
            put(2, array, 4, 0, grid=1, workgroup=1)
        assert int(cupy.from_dlpack(own)[2]) == int(tensor[3]) == 5
        torch.from_dlpack(own).add_(1)
        same(own, [1, 1, 6, 1, 1, 1, 1, 1])
        raises(BufferError, device.from_dlpack, tensor[::2])
    """
    assert run(maar, script).stats["dispatches"] == 2


def test_the_benchmark_checks_and_times_its_workloads(maar):
    command = "-m benches.kernels launches null vulkan --small --rounds 1"
    result = maar.run(sys.executable, *command.split(), cwd=maar.repo)
    assert len(result.stdout.splitlines()) == 6 and result.stats["dispatches"] > 4000
