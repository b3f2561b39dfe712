"""What is measured, and who takes part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

STOCK_VULKAN, STOCK_CUDA = "stock-vulkan", "stock-cuda"
FLOOR_VULKAN, FLOOR_CUDA = "floor-vulkan", "floor-cuda"
MAAR_VULKAN, MAAR_CUDA = "maar-vulkan", "maar-cuda"
# Halide's cuda target, on Vulkan.
MAAR_PTX = "maar-ptx"
# The program of maar-vulkan on the null plugin: the calling thread's own time.
FLOOR_NULL = "floor-null"
_MAARS = (MAAR_VULKAN, MAAR_PTX, MAAR_CUDA)
CONTENDERS = (STOCK_VULKAN, STOCK_CUDA, FLOOR_VULKAN, FLOOR_CUDA, FLOOR_NULL, *_MAARS)
SUITES = ("speed", "serving", "applications", "jit", "growth")
# At full size, these take a software device minutes.
SMALL_ON_CPU = ("serving", "applications", "jit")
GROWTH_SCALES = (1, 10, 100)
# The variant that stands for the first release.
RELEASED = "released"


@dataclass(frozen=True)
class Contender:
    """One of CONTENDERS, perhaps under an environment of its own."""

    base: str
    variant: str = ""
    environment: dict[str, str] = field(default_factory=dict, compare=False)

    @staticmethod
    def named(name: str) -> "Contender":
        base, _, variant = name.partition("+")
        return Contender(base, variant)

    @property
    def name(self) -> str:
        return f"{self.base}+{self.variant}" if self.variant else self.base

    @property
    def runtime(self) -> str:
        return self.base.split("-")[0]

    @property
    def built_as(self) -> "Contender":
        return Contender(MAAR_VULKAN if self.base == FLOOR_NULL else self.base)

    @property
    def api(self) -> str:
        return "vulkan" if self.base == MAAR_PTX else self.target

    @property
    def target(self) -> str:
        """What Halide compiles for."""
        return "cuda" if self.base == MAAR_PTX else self.base.split("-")[1]


@dataclass(frozen=True)
class Workload:
    suite: str
    # What its worker calls it, and the numbers that the worker takes at full and at small size.
    request: str
    sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]
    title: str
    contenders: tuple[str, ...] = (STOCK_VULKAN, STOCK_CUDA, *_MAARS)
    # The figure is bytes a second, not seconds.
    is_rate: bool = False
    suffix: str = ""
    # It gets a process of its own, in which no compiled kernel comes from a cache.
    is_cold: bool = False
    # A fast path that is turned off, which makes it a peer of the workload with that path.
    disables: str = ""

    @property
    def name(self) -> str:
        return self.request + self.suffix


_WITH_FLOOR = (STOCK_VULKAN, STOCK_CUDA, FLOOR_VULKAN, *_MAARS)
_DMA = (FLOOR_VULKAN, FLOOR_CUDA, MAAR_VULKAN, MAAR_CUDA)
_FRAME, _LARGE, _SMALL = (1920, 1080), (8192, 4096), (256, 128)

_SPEED = [
    # First, because it needs a process that has done nothing yet.
    Workload("speed", "cold_start", (), (), "Cold start to first result"),
    Workload("speed", "launch_dependent", (1000,), (20,), "Launch, dependent", _WITH_FLOOR),
    Workload("speed", "launch_independent", (1000,), (20,), "Launch, independent", _WITH_FLOOR),
    Workload("speed", "launch_sync", (1,), (1,), "Launch and sync", _WITH_FLOOR),
    Workload("speed", "launch_threads", (8, 200), (8, 5), "Launch, 8 threads at once"),
    Workload("speed", "round_trip", (), (), "4 KiB up, launch, down"),
    Workload("speed", "allocate_free", (), (), "Allocate and free 1 MiB"),
    Workload("speed", "blur", _FRAME, _SMALL, "Blur 1080p, host to host"),
    Workload("speed", "pyramid", _FRAME, _SMALL, "Pyramid, 14 kernels, 1080p"),
    Workload("speed", "sweep", (1024, 1000), (128, 20), "Sweep, 1,000 launches", _WITH_FLOOR),
    Workload("speed", "upload", _LARGE, _SMALL, "Upload 128 MiB", is_rate=True),
    Workload("speed", "download", _LARGE, _SMALL, "Download 128 MiB", is_rate=True),
    Workload("speed", "upload_dma", _LARGE, _SMALL, "Upload, DMA memory", _DMA, is_rate=True),
    Workload("speed", "download_dma", _LARGE, _SMALL, "Download, DMA memory", _DMA, is_rate=True),
    Workload("speed", "upload_padded", _FRAME, _SMALL, "Upload 1,080 padded rows"),
]

_SERVERS = (STOCK_CUDA, *_MAARS)
_FIRST_CALL = Workload(
    "serving", "first_call", _SMALL, (32, 32), "First call, 32 kernels", _SERVERS, is_cold=True
)
_SERVING = [
    _FIRST_CALL,
    replace(
        _FIRST_CALL,
        title="First call, compiled one by one",
        contenders=(MAAR_VULKAN, MAAR_PTX),
        suffix="_serial",
        disables="parallel_compile",
    ),
    # Its intermediates lie on both sides of 8 MiB, from which a buffer has a slab of its own.
    Workload("serving", "warm_call", (1536, 1280), (32, 32), "Warm call, 32 stages", _SERVERS),
    Workload("serving", "new_scalars", (1000,), (20,), "Launch, new scalars", _SERVERS),
    # The sizes are the width, the height and the number of calls.
    *(
        Workload("serving", request, sizes, (128, 16, 3), title, (*_SERVERS, FLOOR_NULL))
        for request, sizes, title in [
            ("independent_sweeps", (1024, 1000, 8), "8 independent sweeps"),
            ("independent_pyramids", (256, 256, 64), "64 independent pyramids"),
        ]
    ),
    # The sizes are the width, the height and the kernel's steps.
    *(
        Workload("serving", request, (3840, 2160, 300), (64, 32, 2), title, _SERVERS)
        for request, title in [
            ("frame_kernel", "4K frame: its kernel"),
            ("frame_upload", "4K frame: its upload"),
            ("frame_download", "4K frame: its download"),
            ("frames_in_turn", "4K frames, one at a time"),
            ("frames_in_pairs", "4K frames, two in flight"),
            ("frames_on_threads", "4K frames, four threads"),
            ("beside_bulk", "Round trip beside bulk work"),
        ]
    ),
    Workload(
        "serving",
        "fresh_download",
        _LARGE,
        _SMALL,
        "Download, fresh memory",
        _SERVERS,
        is_rate=True,
    ),
]

# The sizes are the width, the height and the number of calls.
_APPLICATIONS = [
    Workload("applications", "local_laplacian", (*_FRAME, 1), (*_SMALL, 1), "Local Laplacian"),
    Workload("applications", "bilateral_grid", (*_FRAME, 1), (*_SMALL, 1), "Bilateral grid"),
    Workload("applications", "matrix_product", (2048, 2048, 1), (128, 128, 1), "Matrix product"),
    Workload("applications", "stencil_solver", (1024, 1024, 100), (256, 256, 3), "Stencil solver"),
]

# Halide's vulkan target can't compile these.
_ON_PTX = (STOCK_CUDA, MAAR_PTX, MAAR_CUDA)
_CUDA_APPLICATIONS = [
    Workload("applications", request, (*_FRAME, 1), (*_SMALL, 1), title, _ON_PTX)
    for request, title in [
        ("equalize", "Equalize, atomics"),
        ("row_smoothing", "Row smoothing, lanes"),
        ("corners", "Corners, mixed shared"),
    ]
]

_JIT = [
    replace(workload, suite="jit", suffix="_jit", title=f"{workload.title}, Python JIT")
    for workload in _APPLICATIONS
]

_GROWTH = [
    Workload(
        "growth",
        request,
        (usual * scale,),
        (3,),
        f"{usual * scale:,} {things}",
        (MAAR_VULKAN,),
        suffix=f"_x{scale}",
    )
    for request, usual, things in [
        ("live_buffers", 1000, "live buffers"),
        ("programs", 20, "programs"),
        ("queued_launches", 10_000, "launches between syncs"),
    ]
    for scale in GROWTH_SCALES
]

WORKLOADS = {
    workload.name: workload
    for workload in _SPEED + _SERVING + _APPLICATIONS + _CUDA_APPLICATIONS + _JIT + _GROWTH
}


@dataclass(frozen=True)
class Entry:
    """A contender's part in one suite."""

    suite: str
    contender: Contender
    workloads: Sequence[Workload]

    @property
    def program(self) -> str | None:
        """The file name of its compiled worker. The JIT's worker is a script."""
        return None if self.suite == "jit" else f"{self.suite}-{self.contender.built_as.base}"


def entries_of(workloads: Sequence[Workload], contenders: Sequence[Contender]) -> Iterator[Entry]:
    for suite in SUITES:
        for contender in contenders:
            # The first release ran no PTX on Vulkan, and `maar run` loads the library beside it.
            if contender.variant == RELEASED and (contender.base == MAAR_PTX or suite == "jit"):
                continue
            own = [w for w in workloads if w.suite == suite and contender.base in w.contenders]
            own = [w for w in own if not (w.disables and contender.variant)]
            if own:
                yield Entry(suite, contender, own)
