"""The generator's operations over the types."""

import pytest

PROGRAM = "arithmetic.py"


@pytest.fixture(scope="module")
def check(run_cases, entry_points):
    return run_cases(env=entry_points, timeout=600)


def test_arithmetic(check, case):
    check(case)
