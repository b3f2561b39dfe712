"""A bar chart of Maar's speed over the stock runtimes, as SVG."""

import math
from html import escape

from .errors import Problem
from .results import Results
from .targets import speedup
from .units import digits
from .workloads import MAAR_CUDA, MAAR_PTX, MAAR_VULKAN, STOCK_CUDA, STOCK_VULKAN, WORKLOADS

# The colours stay distinct to colour-blind readers.
SERIES = [
    (MAAR_VULKAN, STOCK_VULKAN, "Maar Vulkan over stock Vulkan", "#0072b2"),
    (MAAR_VULKAN, STOCK_CUDA, "Maar Vulkan over stock CUDA", "#e69f00"),
    (MAAR_PTX, STOCK_CUDA, "PTX on Vulkan over stock CUDA", "#cc79a7"),
    (MAAR_CUDA, STOCK_CUDA, "Maar CUDA over stock CUDA", "#009e73"),
]
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 860, 220, 800, 84, 11, 10


def _text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}"'
    return f"<text {place}>{escape(words)}</text>"


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def chart(results: Results) -> str:
    """Bars start at 1 on a logarithmic axis: gains point right, and losses left."""
    groups = {}
    for workload in WORKLOADS.values():
        bars = [
            (ratio, colour)
            for contender, peer, _, colour in SERIES
            if (ratio := speedup(results, workload.name, contender, peer))
        ]
        if bars:
            groups[workload.title] = bars
    if not groups:
        raise Problem("a chart needs a run with Maar and a stock runtime in it")
    ratios = [ratio for bars in groups.values() for ratio, _ in bars]
    lowest, highest = min(*ratios, 1) / 2, max(*ratios, 2)

    def x_of(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(ratio / lowest) / math.log(highest / lowest)

    shapes, y = [], TOP + GAP
    for title, bars in groups.items():
        shapes.append(_text(LEFT - 8, y + BAR * len(bars) / 2 + 4, title, "end"))
        for ratio, colour in bars:
            start, end = sorted([x_of(1), x_of(ratio)])
            shapes.append(_box(start, y, end - start, BAR - 1, colour))
            shapes.append(_text(end + 4, y + BAR - 2, f"{digits(ratio)}×", size=10))
            y += BAR
        y += GAP

    heading = f"Times as fast as stock Halide, on {results.setup['device']}"
    frame = [_box(0, 0, WIDTH, y + GAP, "white"), _text(16, 26, heading, size=16)]
    colours = {colour for bars in groups.values() for _, colour in bars}
    for index, (_, _, label, colour) in enumerate(each for each in SERIES if each[3] in colours):
        x = 16.0 + 210 * index
        frame += [_box(x, 40, 12, 12, colour), _text(x + 18, 50, label)]
    for power in range(math.ceil(math.log10(lowest)), math.floor(math.log10(highest)) + 1):
        x = x_of(10**power)
        frame.append(_box(x - 0.5, TOP, 1, y - TOP, "#ddd" if power else "#444"))
        frame.append(_text(x, TOP - 6, f"{10**power:,}×", "middle"))
    root = f'viewBox="0 0 {WIDTH} {y + GAP}" font-family="sans-serif" fill="#222"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {root}>', *frame, *shapes, "</svg>\n"]
    )
