"""Maar's targets, each a ratio between two figures of one run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .errors import describe_exit
from .results import Results
from .units import MIB, digits
from .workloads import (
    FLOOR_CUDA,
    FLOOR_NULL,
    FLOOR_VULKAN,
    GROWTH_SCALES,
    MAAR_CUDA,
    MAAR_PTX,
    MAAR_VULKAN,
    RELEASED,
    STOCK_CUDA,
    STOCK_VULKAN,
    WORKLOADS,
    Contender,
)

# The size of a slab in Maar's pool, by default.
SLAB_BYTES = 32 * MIB
# At 100 times the size, a call may cost this much more and still count as flat.
FLAT = 1.5
# A hundred times as many queued launches may take this much more host memory.
BOUNDED_BYTES = 32 * MIB


@dataclass(frozen=True)
class Verdict:
    contender: str
    title: str
    wanted: str
    measured: str
    # None when the peer failed, so that there is nothing to compare with.
    met: bool | None


@dataclass(frozen=True)
class Faster:
    """At least `ratio` times as fast as `peer`."""

    workload: str
    peer: str
    ratio: float
    peer_workload: str = ""

    @property
    def wanted(self) -> str:
        return f"≥ {self.ratio:g}× the speed of {self.peer}"

    def judge(self, speedup: float) -> tuple[str, bool]:
        return f"{digits(speedup)}×", speedup >= self.ratio


@dataclass(frozen=True)
class Within(Faster):
    """At most `ratio` times the time of `peer`."""

    @property
    def wanted(self) -> str:
        return f"≤ {self.ratio:g}× the time of {self.peer}"

    def judge(self, speedup: float) -> tuple[str, bool]:
        return f"{digits(1 / speedup)}×", 1 / speedup <= self.ratio


@dataclass(frozen=True)
class AtMost:
    """A number that `measure` makes of a contender's figures, or None if the run lacks one."""

    workload: str
    wanted: str
    limit: float
    measure: Callable[[Results, str, str], float | None]
    unit: str = "×"


def _own(key: str) -> Callable[[Results, str, str], float | None]:
    return lambda results, workload, name: results.figure(workload, name, key)


def _over_serial(results: Results, workload: str, name: str) -> float | None:
    return speedup(results, f"{workload}_serial", name, name, workload)


def _over_fewest_barriers(results: Results, workload: str, name: str) -> float | None:
    own, joined = (results.figure(workload, name, key) for key in ("value", "joined"))
    null = results.figure(workload, FLOOR_NULL)
    return own / max(null, joined) if own and null and joined else None


def _over_longest_stage(results: Results, workload: str, name: str) -> float | None:
    stages = (workload, "frame_kernel", "frame_upload", "frame_download")
    own, kernel, upload, download = (results.figure(each, name) for each in stages)
    return own / max(kernel, upload + download) if own and kernel and upload and download else None


SERVING = [
    AtMost("warm_call", "no driver allocation", 0, _own("driver_allocations"), ""),
    AtMost("warm_call", "no wait inside it", 0, _own("unasked_waits"), ""),
    *(
        AtMost(workload, "≤ 1.15× the kernel or both copies", 1.15, _over_longest_stage)
        for workload in ("frames_in_pairs", "frames_on_threads")
    ),
]

SERVING_ON_VULKAN = [
    AtMost("first_call", "≤ ⅓ of the time one by one", 1 / 3, _over_serial),
    *(
        AtMost(workload, f"≤ 1.25× {FLOOR_NULL} or one call", 1.25, _over_fewest_barriers)
        for workload in ("independent_sweeps", "independent_pyramids")
    ),
    AtMost("beside_bulk", "≤ 1.05× the time for that work", 1.05, _own("bulk_slowdown")),
]

VULKAN_ON_GPU = [
    Within("cold_start", STOCK_VULKAN, 1),
    Faster("launch_dependent", STOCK_VULKAN, 10),
    Faster("launch_dependent", STOCK_CUDA, 1.5),
    Within("launch_dependent", FLOOR_VULKAN, 1.5),
    Within("launch_independent", FLOOR_VULKAN, 2),
    Within("launch_sync", FLOOR_VULKAN, 1.2),
    Faster("launch_threads", STOCK_CUDA, 3),
    Within("round_trip", FLOOR_VULKAN, 1.5, peer_workload="launch_sync"),
    Within("allocate_free", STOCK_CUDA, 1),
    Faster("blur", STOCK_VULKAN, 30),
    Faster("blur", STOCK_CUDA, 1),
    Faster("pyramid", STOCK_VULKAN, 10),
    Faster("pyramid", STOCK_CUDA, 1),
    Faster("sweep", STOCK_VULKAN, 10),
    Faster("sweep", STOCK_CUDA, 1.5),
    Within("sweep", FLOOR_VULKAN, 1.3),
    Faster("upload", STOCK_CUDA, 2.5),
    Faster("download", STOCK_VULKAN, 100),
    Faster("download", STOCK_CUDA, 1.3),
    Faster("upload_dma", FLOOR_VULKAN, 0.9),
    Faster("download_dma", FLOOR_VULKAN, 0.9),
    Faster("upload_padded", STOCK_VULKAN, 8),
    Faster("upload_padded", STOCK_CUDA, 8),
    Faster("beside_bulk", STOCK_CUDA, 5),
    *(
        Faster(w.name, STOCK_CUDA, 1)
        for w in WORKLOADS.values()
        if w.suite in ("applications", "jit")
    ),
]

PTX = [target for target in VULKAN_ON_GPU if target.peer == STOCK_CUDA]

VULKAN_ON_LAVAPIPE = [
    Faster("launch_dependent", STOCK_VULKAN, 3),
    Faster("allocate_free", STOCK_VULKAN, 50),
    Faster("sweep", STOCK_VULKAN, 2),
]

_CUDA_GAINS = {
    "blur": 1.5,
    "pyramid": 1.5,
    "sweep": 1.5,
    "upload": 2.5,
    "download": 1.3,
    "upload_padded": 8,
}
CUDA = [
    *(
        Within(w.name, STOCK_CUDA, 1.05)
        for w in WORKLOADS.values()
        if w.suite == "speed" and STOCK_CUDA in w.contenders and w.name not in _CUDA_GAINS
    ),
    *(Faster(workload, STOCK_CUDA, ratio) for workload, ratio in _CUDA_GAINS.items()),
    Within("new_scalars", STOCK_CUDA, 1.05),
    Within("warm_call", STOCK_CUDA, 1.05),
    Faster("upload_dma", FLOOR_CUDA, 0.9),
    Faster("download_dma", FLOOR_CUDA, 0.9),
]


def speedup(
    results: Results, workload: str, contender: str, peer: str, peer_workload: str = ""
) -> float | None:
    own = results.figure(workload, contender)
    other = results.figure(peer_workload or workload, peer)
    if not own or not other:
        return None
    return own / other if WORKLOADS[workload].is_rate else other / own


def verdicts(results: Results) -> Iterator[Verdict]:
    """One for each target whose workloads and contenders were in the run, at full size."""
    if results.setup["sizes"] != "full":
        return
    vulkan = VULKAN_ON_GPU
    if results.setup["device_type"] == "cpu":
        vulkan = VULKAN_ON_LAVAPIPE if results.setup.get("LP_NUM_THREADS") == "0" else []
    for name in results.contenders:
        base = Contender.named(name).base
        targets = {MAAR_VULKAN: vulkan, MAAR_PTX: PTX, MAAR_CUDA: CUDA}
        if base in targets:
            for target in targets[base]:
                yield from _compare(results, name, target)
            if results.setup["device_type"] != "cpu":
                yield from _serving(results, Contender.named(name))
            yield from _growth(results, name)
            if exits := results.exits.get(name):
                yield Verdict(name, "Exit", "clean", describe_exits(exits), not any(exits))


def describe_exits(exits: list[int]) -> str:
    bad = [status for status in exits if status]
    return f"{describe_exit(bad[0])}, {len(bad)} of {len(exits)}" if bad else "clean"


def _compare(results: Results, name: str, target: Faster) -> Iterator[Verdict]:
    peer_took_part = results.took_part(target.peer_workload or target.workload, target.peer)
    if not (results.took_part(target.workload, name) and peer_took_part):
        return
    title = WORKLOADS[target.workload].title
    ratio = speedup(results, target.workload, name, target.peer, target.peer_workload)
    if ratio:
        yield Verdict(name, title, target.wanted, *target.judge(ratio))
    elif results.failure(target.workload, name):
        yield Verdict(name, title, target.wanted, "failed", False)
    else:
        yield Verdict(name, title, target.wanted, f"{target.peer} failed", None)


def _serving(results: Results, contender: Contender) -> Iterator[Verdict]:
    name = contender.name
    for target in SERVING + (SERVING_ON_VULKAN if contender.api == "vulkan" else []):
        title = WORKLOADS[target.workload].title
        if results.failure(target.workload, name):
            yield Verdict(name, title, target.wanted, "failed", False)
        elif (value := target.measure(results, target.workload, name)) is not None:
            measured = digits(value) + target.unit
            yield Verdict(name, title, target.wanted, measured, value <= target.limit)
    if contender.variant != RELEASED:
        peer = Contender(contender.base, RELEASED).name
        yield from _compare(results, name, Faster("fresh_download", peer, 2))
        for workload in WORKLOADS.values():
            if workload.suite in ("speed", "applications"):
                yield from _compare(results, name, Within(workload.name, peer, 1.05))


def _growth(results: Results, name: str) -> Iterator[Verdict]:
    for request in dict.fromkeys(w.request for w in WORKLOADS.values() if w.suite == "growth"):
        usual, largest = f"{request}_x{GROWTH_SCALES[0]}", f"{request}_x{GROWTH_SCALES[-1]}"
        if not (results.took_part(usual, name) and results.took_part(largest, name)):
            continue
        title = WORKLOADS[largest].title
        flat = f"≤ {FLAT}× the cost at 1% of it"
        if results.failure(usual, name) or results.failure(largest, name):
            yield Verdict(name, title, flat, "failed", False)
            continue
        before, after = results.rounds[usual][name][0], results.rounds[largest][name][0]
        cost = after["value"] / before["value"]
        yield Verdict(name, title, flat, f"{digits(cost)}×", cost <= FLAT)
        if request == "live_buffers":
            pooled, limit = after["peak_pooled_bytes"], 1.25 * after["peak_live_bytes"] + SLAB_BYTES
            wanted = f"≤ {limit / MIB:.0f} MiB pooled"
            yield Verdict(name, title, wanted, f"{pooled / MIB:.0f} MiB", pooled <= limit)
        if request == "queued_launches":
            more = after["host_bytes"] - before["host_bytes"]
            wanted = f"≤ {BOUNDED_BYTES // MIB} MiB more host memory"
            yield Verdict(name, title, wanted, f"{more / MIB:.1f} MiB", more <= BOUNDED_BYTES)
