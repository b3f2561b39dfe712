"""Figures as text."""

MIB = 1 << 20


def digits(number: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{digits(seconds / size)} {unit}"
    return f"{digits(seconds * 1e6)} µs"


def rate(bytes_per_second: float) -> str:
    return f"{digits(bytes_per_second / 1e9)} GB/s"


def memory(size: float) -> str:
    return f"{size / MIB:,.1f} MiB"
