"""The `maar` command: becomes the binary that lies beside the libraries."""

import os
import signal
import sys
from pathlib import Path

from maar._library import folder


def _original_environment() -> dict[bytes, bytes]:
    """Python may have set LC_CTYPE since it started, and `maar run` must not pass that on."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    pairs = (entry.partition(b"=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def main() -> None:
    # Python ignores these, and an ignored signal stays so across exec.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    binary = folder() / "maar"
    try:
        os.execve(binary, ["maar", *sys.argv[1:]], _original_environment())
    except OSError as error:
        print(f"maar: can't run {binary}: {error.strerror}. Reinstall Maar.", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
