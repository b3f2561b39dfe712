"""A seeded part of the sweep in programs/operators.py."""

import ast


def test_relaxs_operators_match_the_cpu(maar, programs, entry_points):
    result = maar.python(programs / "operators.py", "--sample", 60, env=entry_points, timeout=600)
    counts = ast.literal_eval(result.stdout.splitlines()[-1])
    assert counts["match"] >= 50 and result.stats["dispatches"] >= counts["match"]
