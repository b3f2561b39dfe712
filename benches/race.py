"""Runs the workloads, with the contenders taking turns."""

import datetime
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .build import PACKAGE
from .installation import Device, Installation, cold_environment, stock_environment
from .results import Results
from .timeline import kernel_seconds
from .worker import Failure, Figures, Worker
from .workloads import FLOOR_NULL, SMALL_ON_CPU, SUITES, Contender, Entry, Workload

# A stock copy that takes longer than this, as a download over Vulkan does, runs in one round only.
SLOW_SECONDS = 2.5


@dataclass(frozen=True)
class Settings:
    maar: Installation
    device: Device
    workers: Path
    rounds: int
    budget: float
    small: bool


class Race:
    def __init__(self, settings: Settings, entries: Sequence[Entry]) -> None:
        self._settings, self._entries = settings, entries
        self._on_cpu = settings.device["type"] == "cpu"
        self._slow: set[tuple[str, str]] = set()
        self._environment = {
            "BENCH_BUDGET": str(settings.budget),
            "LD_LIBRARY_PATH": _prepended(settings.maar.folder, "LD_LIBRARY_PATH"),
            "PYTHONPATH": _prepended(PACKAGE.parent, "PYTHONPATH"),
        }
        if self._on_cpu:
            # Lavapipe's worker threads would hide the runtimes' own cost.
            self._environment["LP_NUM_THREADS"] = os.environ.get("LP_NUM_THREADS", "0")
        names = list(dict.fromkeys(entry.contender.name for entry in entries))
        self.results = Results(self._describe_setup(), names)

    def run(self) -> None:
        for suite in SUITES:
            entries = [entry for entry in self._entries if entry.suite == suite]
            if not entries:
                continue
            start = time.monotonic()
            if suite == "growth":
                self._run_apart(entries)
            elif suite == "jit":
                self._run_in_lasting_workers(entries)
            else:
                self._run_in_fresh_workers(entries)
            if suite == "applications":
                self._time_kernels(entries)
            print(f"{suite}: {time.monotonic() - start:.0f} s", file=sys.stderr)

    def _turns(self, entries: Sequence[Entry]) -> Iterator[Entry]:
        """Each round starts with another contender, so that none always follows the same one."""
        for round_index in range(self._settings.rounds):
            first = round_index % len(entries)
            yield from [*entries[first:], *entries[:first]]

    def _run_in_fresh_workers(self, entries: Sequence[Entry]) -> None:
        for entry in self._turns(entries):
            for workload in (each for each in entry.workloads if each.is_cold):
                self._run_cold(replace(entry, workloads=[workload]))
            warm = replace(entry, workloads=[each for each in entry.workloads if not each.is_cold])
            self._finish(warm, self._take_turn(warm, None))

    def _run_cold(self, entry: Entry) -> None:
        inherited = (os.environ | entry.contender.environment).get("MAAR_DISABLE")
        disabled = ",".join(filter(None, [inherited, entry.workloads[0].disables]))
        with tempfile.TemporaryDirectory() as folder:
            worker = self._spawn(entry, MAAR_DISABLE=disabled, **cold_environment(folder))
            self._finish(entry, self._take_turn(entry, worker))

    def _run_apart(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            for workload in entry.workloads:
                alone = Entry(entry.suite, entry.contender, [workload])
                self._finish(alone, self._take_turn(alone, None))

    def _run_in_lasting_workers(self, entries: Sequence[Entry]) -> None:
        """The JIT takes seconds to compile, so its workers do that once, all before any timing."""
        workers: dict[str, Worker | None] = {}
        for entry in entries:
            workers[entry.contender.name] = self._spawn(entry)
        for worker in filter(None, workers.values()):
            with suppress(Failure):  # The first request reports it.
                worker.wait_until_ready()
        for entry in self._turns(entries):
            workers[entry.contender.name] = self._take_turn(entry, workers[entry.contender.name])
        for entry in entries:
            self._finish(entry, workers[entry.contender.name])

    def _take_turn(self, entry: Entry, worker: Worker | None) -> Worker | None:
        """Measures each workload once, replacing a worker that dies. Returns the one that lives."""
        name = entry.contender.name
        for workload in entry.workloads:
            if self.results.failure(workload.name, name) or (workload.name, name) in self._slow:
                continue
            if sys.stderr.isatty():
                print(f"\033[K{name}: {workload.name}", end="\r", file=sys.stderr)
            worker = worker or self._spawn(entry)
            start = time.monotonic()
            try:
                figures = self._measure(worker, workload, entry.contender)
            except Failure as failure:
                self.results.failures.setdefault(workload.name, {})[name] = str(failure)
                worker = worker if worker.alive else None
                continue
            self.results.rounds.setdefault(workload.name, {}).setdefault(name, []).append(figures)
            is_stock_copy = entry.contender.runtime == "stock" and workload.is_rate
            if is_stock_copy and time.monotonic() - start > SLOW_SECONDS:
                self._slow.add((workload.name, name))
        if sys.stderr.isatty():
            print("\033[K", end="", file=sys.stderr)
        return worker

    def _measure(self, worker: Worker, workload: Workload, contender: Contender) -> Figures:
        small = self._settings.small or (self._on_cpu and workload.suite in SMALL_ON_CPU)
        sizes = workload.small_sizes if small else workload.sizes
        figures = worker.ask(" ".join([workload.request, *map(str, sizes)]))
        # Every workload downloads a result to check it.
        if contender.runtime == "maar" and not figures.get("downloaded_bytes"):
            raise Failure("Maar's counters didn't move, so another runtime did the work")
        if contender.base == FLOOR_NULL and not figures.get("dispatches"):
            raise Failure("the null plugin saw no launch")
        return figures

    def _finish(self, entry: Entry, worker: Worker | None) -> None:
        if worker:
            self.results.exits.setdefault(entry.contender.name, []).append(worker.finish())

    def _time_kernels(self, entries: Sequence[Entry]) -> None:
        """Timestamps slow a run, so they get one of their own, which counts for nothing else."""
        for entry in entries:
            if entry.contender.runtime != "maar" or entry.contender.variant:
                continue
            for workload in entry.workloads:
                with tempfile.TemporaryDirectory() as folder:
                    timeline = Path(folder, "timeline.json")
                    worker = self._spawn(entry, MAAR_TIMELINE=str(timeline), BENCH_BUDGET="0.01")
                    try:
                        runs = self._measure(worker, workload, entry.contender)["runs"]
                        worker.finish()
                        totals = kernel_seconds(timeline)
                    except Failure as failure:
                        worker.finish()
                        print(f"no kernel times for {workload.name}: {failure}", file=sys.stderr)
                        continue
                by_contender = self.results.kernels.setdefault(workload.name, {})
                by_contender[entry.contender.name] = {k: t / runs for k, t in totals.items()}

    def _spawn(self, entry: Entry, **extra: str) -> Worker:
        contender, settings = entry.contender, self._settings
        command: list[str | Path]
        if entry.program:
            command = [settings.workers / entry.program]
        else:
            command = [settings.maar.command, "run", "--"] if contender.runtime == "maar" else []
            command += [sys.executable, "-m", "benches.jit", contender.runtime, contender.target]
            command += [workload.request for workload in entry.workloads]
        stock = stock_environment(settings.device) if contender.runtime == "stock" else {}
        route = {"MAAR_CUDA_ON": contender.api}
        if contender.base == FLOOR_NULL:
            route = {"MAAR_PLUGIN": "null", "BENCH_KERNELS_RUN": "0"}
        own = stock | route | contender.environment
        return Worker(contender.name, command, self._environment | own | extra)

    def _describe_setup(self) -> dict[str, str]:
        device = self._settings.device
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        setup = {
            "date": datetime.date.today().isoformat(),
            "device": device["name"],
            "device_type": device["type"],
            "driver": f"{device['driver_name']} {device['driver_info']}",
            "processor": processor[1] if processor else os.uname().machine,
            "cores": str(len(os.sched_getaffinity(0))),
            "rounds": str(self._settings.rounds),
            "sizes": "small" if self._settings.small else "full",
        }
        inherited = {**os.environ, **self._environment}
        for key, value in inherited.items():
            if key.startswith(("MAAR_", "HL_", "LP_")) and key != "MAAR_LIBRARY_DIR":
                setup[key] = value
        for contender in (entry.contender for entry in self._entries if entry.contender.variant):
            setup[f"+{contender.variant}"] = " ".join(map("=".join, contender.environment.items()))
        return setup


def _prepended(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
