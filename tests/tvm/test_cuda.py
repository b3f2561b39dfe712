"""TVM on CUDA through Maar, on the simulated driver and on a real one."""

import pytest

PROGRAM = "cuda.py"


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def check(request, run_cases, entry_points):
    driver = request.getfixturevalue("simulated") if request.param == "simulated" else {}
    env = {"MAAR_TVM_CUDA": "true", "TVM_CUDA_COMPILE_MODE": "nvcc"}
    return run_cases(env=entry_points | driver | env)


def test_cuda(check, case):
    check(case)
