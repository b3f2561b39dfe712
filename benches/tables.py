"""A run's results as tables, in Markdown that also reads well on a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from .results import Results
from .targets import Verdict, describe_exits, speedup, verdicts
from .units import digits, duration, memory, rate
from .workloads import (
    FLOOR_VULKAN,
    SMALL_ON_CPU,
    STOCK_CUDA,
    STOCK_VULKAN,
    WORKLOADS,
    Contender,
    Workload,
)

Rows = list[list[str]]


def report(results: Results) -> str:
    judgement = {
        "Speed of Maar over its peers": _ratios(results),
        "Targets": _targets(verdicts(results)),
    }
    return _sections(results, judgement)


def summary(results: Results) -> str:
    """Each figure once: no variant, no ratio, and of the targets those that weren't met."""
    judged = [each for each in verdicts(results) if not Contender.named(each.contender).variant]
    unmet = [each for each in judged if not each.met]
    plain = [name for name in results.contenders if not Contender.named(name).variant]
    tables = _sections(replace(results, contenders=plain), {"Targets not met": _targets(unmet)})
    return f"{tables}\nThis run met {len(judged) - len(unmet)} of {len(judged)} targets.\n"


def _sections(results: Results, judgement: dict[str, Rows]) -> str:
    sections = {
        "Figures": _figures(results),
        "Applications without their copies": _resident(results),
        "Serving in detail": _serving(results),
        "Growth": _growth(results),
        "Failures": _failures(results),
        **judgement,
    }
    parts = [_setup(results)]
    parts += [f"### {title}\n\n{_table(rows)}" for title, rows in sections.items() if len(rows) > 1]
    return "\n\n".join(parts) + "\n"


def _table(rows: Rows) -> str:
    """The first row is the header. A column with nothing under it is left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [
        [cell.replace("|", "/").ljust(width) for cell, width in zip(row, widths, strict=True)]
        for row in zip(*columns, strict=True)
    ]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _setup(results: Results) -> str:
    setup = results.setup
    text = (
        f"{setup['device']} ({setup['driver']}); {setup['processor']}, {setup['cores']} cores; "
        f"{setup['date']}; rounds: {setup['rounds']}."
    )
    variants = {f"+{Contender.named(name).variant}" for name in results.contenders}
    settings = [f"`{key}={value}`" for key, value in setup.items() if key.isupper()]
    settings += [f"{key} is `{value}`" for key, value in setup.items() if key in variants]
    if settings:
        text += f" Settings: {', '.join(settings)}."
    if setup["sizes"] == "small":
        text += " Every workload ran at a small size, so the figures mean nothing."
    elif setup["device_type"] == "cpu" and _workloads(results, *SMALL_ON_CPU):
        text += " The applications and the serving suite ran at a small size."
    return text


def _workloads(results: Results, *suites: str) -> list[Workload]:
    ran = results.rounds.keys() | results.failures.keys()
    return [each for each in WORKLOADS.values() if each.suite in suites and each.name in ran]


def _maars(results: Results) -> list[str]:
    return [name for name in results.contenders if Contender.named(name).runtime == "maar"]


def _cell(results: Results, workload: Workload, contender: str, key: str = "value") -> str:
    value = results.figure(workload.name, contender, key)
    if value is None:
        return "failed" if results.failure(workload.name, contender) else ""
    return rate(value) if workload.is_rate else duration(value)


def _figures(results: Results) -> Rows:
    names = results.contenders
    rows = [["Workload", *names]]
    for workload in _workloads(results, "speed", "serving", "applications", "jit"):
        rows.append([workload.title, *(_cell(results, workload, name) for name in names)])
    exits = [results.exits.get(name) for name in names]
    if len(rows) > 1:
        rows.append(["Exit", *(describe_exits(each) if each else "" for each in exits)])
    return rows


def _pairs(results: Results) -> Iterator[tuple[str, str]]:
    """Each Maar with its peers. A variant's peer is Maar with default settings."""
    for contender in map(Contender.named, _maars(results)):
        peers: Sequence[str] = (STOCK_VULKAN, STOCK_CUDA, FLOOR_VULKAN)
        if contender.variant:
            peers = [contender.base]
        elif contender.target == "cuda":
            peers = [STOCK_CUDA]
        yield from ((contender.name, peer) for peer in peers)


def _ratios(results: Results) -> Rows:
    pairs = list(_pairs(results))
    rows = [["Workload", *(f"{name} over {peer}" for name, peer in pairs)]]
    for workload in _workloads(results, "speed", "serving", "applications", "jit"):
        ratios = [speedup(results, workload.name, name, peer) for name, peer in pairs]
        if any(ratios):
            rows.append([workload.title, *(f"{digits(each)}×" if each else "" for each in ratios)])
    return rows


def _resident(results: Results) -> Rows:
    names, maars = results.contenders, _maars(results)
    rows = [["Application", *names, *(f"Kernels alone, {name}" for name in maars)]]
    for workload in _workloads(results, "applications"):
        row = [workload.title, *(_cell(results, workload, name, "resident") for name in names)]
        for name in maars:
            kernels = results.kernels.get(workload.name, {}).get(name)
            if not kernels:
                row.append("")
                continue
            longest = max(kernels, key=kernels.__getitem__)
            total = duration(sum(kernels.values()))
            row.append(f"{total}; `{longest}` {duration(kernels[longest])}")
        rows.append(row)
    return rows


def _serving(results: Results) -> Rows:
    details = [
        ("warm_call", "driver_allocations", "driver allocations", digits),
        ("warm_call", "unasked_waits", "waits inside it", digits),
        ("independent_sweeps", "joined", "as one call", duration),
        ("independent_pyramids", "joined", "as one call", duration),
        ("beside_bulk", "alone", "without that work", duration),
        ("beside_bulk", "bulk_slowdown", "that work's time", lambda ratio: f"{digits(ratio)}×"),
    ]
    rows = [["Figure", *results.contenders]]
    for workload, key, title, show in details:
        values = [results.figure(workload, name, key) for name in results.contenders]
        if any(value is not None for value in values):
            cells = ["" if value is None else show(value) for value in values]
            rows.append([f"{WORKLOADS[workload].title}: {title}", *cells])
    return rows


def _growth(results: Results) -> Rows:
    sizes = {"host_bytes": "Host memory", "peak_live_bytes": "Live", "peak_pooled_bytes": "Pooled"}
    rows = [["Size", "Variant", "A call", "A first call", *sizes.values()]]
    for workload in _workloads(results, "growth"):
        for name in _maars(results):
            if results.took_part(workload.name, name):
                times = [_cell(results, workload, name, key) for key in ("value", "first_call")]
                held = [results.figure(workload.name, name, key) for key in sizes]
                cells = ["" if size is None else memory(size) for size in held]
                rows.append([workload.title, Contender.named(name).variant, *times, *cells])
    return rows


def _targets(judged: Iterable[Verdict]) -> Rows:
    words = {True: "met", False: "**missed**", None: "unknown"}
    return [["Contender", "Workload", "Target", "Measured", "Verdict"]] + [
        [verdict.contender, verdict.title, verdict.wanted, verdict.measured, words[verdict.met]]
        for verdict in judged
    ]


def _failures(results: Results) -> Rows:
    return [["Contender", "Workload", "Reason"]] + [
        [contender, WORKLOADS[workload].title, reason[:160]]
        for workload, reasons in results.failures.items()
        for contender, reason in reasons.items()
        if contender in results.contenders
    ]
