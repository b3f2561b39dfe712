import re


def test_a_short_soak_meets_every_kind_of_trouble_and_passes(maar):
    output = maar.cli("soak", "--steps", 400).stdout
    assert "8 threads" in output
    assert "passed" in output
    for what in "launches", "bytes checked", "swaps", "failed calls", "lost devices":
        assert int(re.search(rf"(\d+) {what}", output)[1]) > 0, output


def test_it_refuses_the_null_plugin(maar):
    assert "runs no kernels" in maar.cli("soak", "--plugin", "null", status=2).stderr


def test_it_catches_a_wrong_kernel_result(maar):
    result = maar.cli("soak", "--steps", 600, env={"MAAR_FAULT_KERNEL": "axpy"}, status=1)
    assert re.search(r"FAILED: thread \d.*wrong byte", result.stdout)
