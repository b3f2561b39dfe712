"""Timing in Python, by the same rule as native/worker.cpp."""

import statistics
import time
from collections.abc import Callable


def median_seconds(action: Callable[[], object], budget: float) -> float:
    """The median of as many runs as fit `budget` seconds: three at least, unless it is slow."""
    samples: list[float] = []
    while not samples or sum(samples) < budget * (5 if len(samples) < 3 else 1):
        start = time.perf_counter()
        action()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)
