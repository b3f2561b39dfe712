"""Finds libmaar.so, loads it on first use, and calls it."""

import ctypes
import functools
import os
import warnings
from pathlib import Path

_ERROR_CAPACITY = 2048


class Error(RuntimeError):
    """A call to Maar failed. The message names the cause."""

    __module__ = "maar"


def folder() -> Path:
    """The folder of the command, the library and the plugins."""
    named = os.path.expanduser(os.environ.get("MAAR_LIBRARY_DIR", "").strip())
    return Path(named or Path(__file__).with_name("lib")).absolute()


@functools.cache
def library() -> ctypes.CDLL:
    # A process has one host, so a copy that was preloaded or linked comes before our own.
    process = ctypes.CDLL(None)
    if hasattr(process, "maar_stats"):
        return process
    try:
        return ctypes.CDLL(str(folder() / "libmaar.so"), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise Error(
            f"can't load Maar's library: {error}. Reinstall Maar, or in a checkout run "
            "`cargo build` and set MAAR_LIBRARY_DIR=target/debug."
        ) from None


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a status and takes a last `MaarError *`."""
    message = ctypes.create_string_buffer(_ERROR_CAPACITY)
    if getattr(library(), name)(*arguments, message) != 0:
        raise Error(message.value.decode(errors="replace"))


def call_for_text(name: str, *arguments: object) -> bytes:
    """As `call`, for a function that hands over a string."""
    text = ctypes.c_char_p()
    call(name, *arguments, ctypes.byref(text))
    try:
        return text.value or b""
    finally:
        library().maar_free_text(text)


def c_string(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a null character")
    return encoded


def is_on(variable: str) -> bool:
    """Reads a variable as the library reads its flags."""
    text = os.environ.get(variable, "").strip()
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off", ""):
        warnings.warn(f"maar: {variable} is {text!r}; use 1 or 0", stacklevel=2)
    return text.lower() in ("1", "true", "yes", "on")
