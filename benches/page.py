"""Puts a run's tables and chart into the performance page."""

import re
from pathlib import Path

from .chart import chart
from .errors import Problem
from .results import Results
from .tables import summary


def update_page(page: Path, results: Results) -> None:
    """Replaces what stands between the page's marks for this kind of device: gpu or lavapipe."""
    if results.setup["sizes"] != "full":
        raise Problem("this run used --small, so its figures don't belong in a page")
    kind = "lavapipe" if results.setup["device_type"] == "cpu" else "gpu"
    begin, end = f"<!-- begin {kind} results -->", f"<!-- end {kind} results -->"
    text = page.read_text()
    old = re.search(f"{begin}.*{end}", text, re.DOTALL)
    if old is None:
        raise Problem(f"{page} needs the lines `{begin}` and `{end}`")
    parts = [begin, summary(results).strip(), end]
    if kind == "gpu":
        picture = page.with_suffix(".svg")
        picture.write_text(chart(results))
        parts.insert(1, f"![Maar's speed over the stock runtimes, by workload]({picture.name})")
    page.write_text(text[: old.start()] + "\n\n".join(parts) + text[old.end() :])
