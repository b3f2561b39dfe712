"""Cooperative matrices, which Debian's lavapipe lacks: on conda-forge's, and on a real GPU."""

import shutil

import pytest

PROGRAM = "matrices.py"
# `cargo xtask test` installs the newer lavapipe with it. Without it, these are listed as not run.
UNLESS_INSTALLED = [] if shutil.which("micromamba") else [pytest.mark.gpu]
DEVICES = [
    pytest.param("lavapipe", marks=UNLESS_INSTALLED),
    pytest.param("real", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=DEVICES)
def check(request, run_cases, entry_points):
    is_lavapipe = request.param == "lavapipe" and not UNLESS_INSTALLED
    driver = request.getfixturevalue("new_lavapipe") if is_lavapipe else {}
    return run_cases(env=entry_points | driver, timeout=600)


def test_matrices(check, case):
    check(case)
