"""Barriers, shuffles and atomics, with the checks for races and bounds on."""

import pytest

PROGRAM = "threads.py"


@pytest.fixture(scope="module")
def check(run_cases, entry_points):
    return run_cases(options=["--check"], env=entry_points, timeout=600)


def test_threads(check, case):
    check(case)
