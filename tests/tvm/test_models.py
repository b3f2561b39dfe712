"""Whole networks."""

import pytest

PROGRAM = "models.py"


@pytest.fixture(scope="module")
def check(run_cases, entry_points):
    return run_cases(env=entry_points, timeout=1800)


def test_models(check, case):
    check(case)
