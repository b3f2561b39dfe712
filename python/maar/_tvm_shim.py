"""Compiles the C++ shim against the headers of the installed TVM.

The build runs this file as a script, `_tvm_shim.py SOURCE LIBRARY`, to ship the shim ready made.
So it imports nothing of Maar's. It exits with status 3 where there is no TVM to build it for.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


def _versions() -> list[str]:
    """Of TVM and its FFI. A source tree that was never installed has none."""
    try:
        return [importlib.metadata.version(name) for name in ("apache-tvm", "apache-tvm-ffi")]
    except importlib.metadata.PackageNotFoundError:
        return ["", ""]


def shipped_build_fits() -> bool:
    """Whether this is one of the releases whose C++ classes are known to share one layout."""
    tvm, ffi = _versions()
    return bool(
        re.fullmatch(r"0\.2[67]\.\d+(\.post\d+)?", tvm)
        and re.fullmatch(r"0\.1\.1[3-6](\.post\d+)?", ffi)
    )


def _include_folders() -> list[Path]:
    folders = []
    for package, header in (("tvm", "tvm/runtime/device_api.h"), ("tvm_ffi", "tvm/ffi/c_api.h")):
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise RuntimeError(f"maar: {package} is not installed")
        home = Path(spec.origin).resolve().parent
        # A wheel holds its headers; a source tree has them beside its `python` folder.
        roots = [r for r in (home, home.parent.parent) if (r / "include" / header).is_file()]
        if not roots:
            raise RuntimeError(f"maar: {home} has no include/{header}, which Maar's shim needs")
        folders += [roots[0] / "include", roots[0] / "3rdparty/dlpack/include"]
    return folders


def compile_shim(source: bytes, library: Path) -> None:
    """Writes the library in one step, so that processes may race to build it."""
    includes = [f"-I{folder}" for folder in _include_folders()]
    compiler = os.environ.get("CXX") or "c++"
    flags = ["-std=c++17", "-O1", "-fPIC", "-shared", "-s", "-fvisibility=hidden"]
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        output = Path(folder, library.name)
        command = [*shlex.split(compiler), *flags, *includes, "-x", "c++", "-", "-o", str(output)]
        try:
            result = subprocess.run(command, input=source, capture_output=True, check=False)
        except OSError as error:
            raise RuntimeError(
                f"maar: this TVM needs a small shim compiled once, and {compiler!r} can't be run "
                f"({error.strerror}). Install a C++17 compiler, or name one in CXX."
            ) from None
        if result.returncode != 0:
            raise RuntimeError(
                f"maar: {compiler!r} could not compile the shim for this TVM:\n"
                + result.stderr.decode(errors="replace")[:4000]
            )
        # The loader ignores what follows a library, and crashes on one that is cut short.
        content = output.read_bytes()
        output.write_bytes(content + hashlib.sha256(content).digest())
        output.replace(library)


def _is_whole(library: Path) -> bool:
    content = library.read_bytes() if library.is_file() else b""
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def cached_shim(source: bytes) -> Path:
    """The shim for this TVM, compiled if the user's cache lacks it or has it damaged."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "maar")
    key = hashlib.sha256(source + os.uname().machine.encode())
    for folder in _include_folders():
        # Not the versions, because a source tree changes under one.
        for header in sorted([*folder.glob("tvm/runtime/*.h"), *folder.glob("tvm/ffi/**/*.h")]):
            key.update(header.read_bytes())
    named = os.path.expanduser(os.environ.get("MAAR_CACHE_DIR", "").strip())
    library = Path(named or cache, "tvm", f"{key.hexdigest()[:16]}.so")
    try:
        if not _is_whole(library):
            compile_shim(source, library)
    except OSError as error:
        raise RuntimeError(
            f"maar: can't keep the shim for this TVM in {library.parent} ({error.strerror}). "
            "Name a writable folder in MAAR_CACHE_DIR."
        ) from None
    return library


if __name__ == "__main__":
    if not shipped_build_fits():
        sys.exit(3)
    compile_shim(Path(sys.argv[1]).read_bytes(), Path(sys.argv[2]))
