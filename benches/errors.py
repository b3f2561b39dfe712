"""The one kind of error that the benchmark and the demo show without a traceback."""

import signal


class Problem(Exception):
    """Something that the user can mend. Its text says how."""


def describe_exit(status: int) -> str:
    """Words for a subprocess's return code."""
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    return f"exit status {status}" if status else "clean"
