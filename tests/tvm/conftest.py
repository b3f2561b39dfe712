"""TVM takes seconds to import, so a program in programs/ runs many cases in one process."""

import json
import re
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"


def pytest_generate_tests(metafunc):
    """Makes a test of each `case_` function in the test file's PROGRAM."""
    if "case" in metafunc.fixturenames:
        source = (PROGRAMS / metafunc.module.PROGRAM).read_text()
        metafunc.parametrize("case", re.findall(r"^def case_(\w+)", source, re.MULTILINE))


@pytest.fixture(scope="session")
def programs():
    return PROGRAMS


@pytest.fixture(scope="module")
def run_cases(request, module_maar):
    """Runs the test file's PROGRAM, and returns a function that asserts that a case passed."""

    def run(**how):
        module_maar.python(PROGRAMS / request.module.PROGRAM, **how)
        failures = json.loads((module_maar.scratch / "results.json").read_text())

        def check(case):
            if failure := failures[f"case_{case}"]:
                pytest.fail(failure, pytrace=False)

        return check

    return run
