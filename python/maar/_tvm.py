"""Makes Maar TVM's runtime, in a program that asked for it."""

from __future__ import annotations

import ctypes
import functools
import os

from maar._imports import Watcher
from maar._library import Error, folder, is_on, library

# Set by `maar run` and `install`. TVM's RPC server and tuning workers inherit it.
_ASKED = "MAAR_TVM"


def install() -> None:
    """Serves TVM from now on, or from the moment that it is imported."""
    os.environ[_ASKED] = "1"
    _WATCHER.start()


def autoload() -> None:
    """The entry point that every `import tvm` calls."""
    if is_on(_ASKED):
        _attach()


def _attach() -> None:
    _WATCHER.stop()
    import tvm

    tvm.register_global_func("maar.loaded_by_python", lambda: None, override=True)
    tvm.register_global_func("maar.compile_ptx", _compile_ptx, override=True)
    register = _shim().maar_tvm_register
    register.restype = ctypes.c_char_p
    if failure := register():
        raise Error(failure.decode(errors="replace"))

    def has(name: str) -> bool:
        return tvm.get_global_func(name, allow_missing=True) is not None

    # Only TVM's compiler has the first.
    if has("target.Build") and not has("target.build.vulkan"):
        from maar import _tvm_build

        _tvm_build.register()


def _compile_ptx(source: str) -> bytes:
    """TVM's own callback makes machine code, which the CUDA plugin doesn't take."""
    from tvm.support import nvcc

    compiler = os.environ.get("TVM_CUDA_COMPILE_MODE", "nvrtc").lower()
    return bytes(nvcc.compile_cuda(source, target_format="ptx", compiler=compiler))


@functools.cache
def _shim() -> ctypes.CDLL:
    from maar import _tvm_shim

    source = library().maar_private_tvm_shim_source
    source.restype = ctypes.c_char_p
    shipped = folder() / "libmaar_tvm.so"
    if shipped.exists() and _tvm_shim.shipped_build_fits():
        return ctypes.CDLL(str(shipped))
    try:
        return ctypes.CDLL(str(_tvm_shim.cached_shim(source())))
    except RuntimeError as error:
        raise Error(*error.args) from None


# It serves where TVM's entry points are off, or don't list Maar.
_WATCHER = Watcher("tvm", _attach)
