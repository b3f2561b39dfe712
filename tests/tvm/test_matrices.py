"""Cooperative matrices, which Debian's lavapipe lacks: on conda-forge's, and on a real GPU."""

import pytest

PROGRAM = "matrices.py"
DEVICES = ["lavapipe", pytest.param("real", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module", params=DEVICES)
def check(request, run_cases, entry_points):
    driver = request.getfixturevalue("new_lavapipe") if request.param == "lavapipe" else {}
    return run_cases(env=entry_points | driver, timeout=600)


def test_matrices(check, case):
    check(case)
