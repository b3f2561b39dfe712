import json
import re

NO_DRIVER = {
    "VK_DRIVER_FILES": "/nonexistent.json",
    "VK_ICD_FILENAMES": "/nonexistent.json",
    "CUDA_VISIBLE_DEVICES": "",
}


def test_the_suggested_target_runs_a_pipeline(maar):
    device = json.loads(maar.cli("devices", "--json").stdout)[0]
    assert (device["plugin"], device["index"]) == ("vulkan", 0)
    text = maar.cli("devices").stdout
    assert f"vulkan 0: {device['name']}" in text
    assert f"Halide target: {device['halide_target']}\n" in text
    script = """
        import halide as hl, numpy as np
        f, x = hl.Func(), hl.Var()
        f[x] = hl.u8(hl.i64(x) * 3)
        out = f.gpu_tile(x, hl.Var(), hl.Var(), 8).realize([64])
        out.copy_to_host()
        assert np.array_equal(out, np.arange(64) * 3)
    """
    assert (
        maar.python(script, env={"HL_JIT_TARGET": device["halide_target"]}).stats["dispatches"] == 1
    )


def test_it_lists_a_chosen_plugins_devices(maar):
    devices = json.loads(maar.cli("devices", "--json", "--plugin", "null").stdout)
    assert [(device["plugin"], device["index"]) for device in devices] == [("null", 0), ("null", 1)]


def test_without_a_driver_it_says_why(maar):
    result = maar.cli("devices", "--json", env=NO_DRIVER, status=1)
    assert json.loads(result.stdout) == []
    assert re.search(r"found no device.\n  vulkan: .*driver", result.stderr)
