"""Reads kernels' GPU times from a timeline that Maar wrote."""

import json
from collections import defaultdict
from pathlib import Path

from .worker import Failure, Figures


def kernel_seconds(timeline: Path) -> Figures:
    try:
        events = json.loads(timeline.read_text())
    except (OSError, ValueError) as error:
        raise Failure(str(error)) from error
    totals: Figures = defaultdict(float)
    for event in events["traceEvents"] if isinstance(events, dict) else events:
        if event.get("cat") == "kernel":
            totals[event["name"]] += event["dur"] * 1e-6
    return totals
