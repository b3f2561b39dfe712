"""Loads the extension, which lies beside libmaar.so and calls it."""

import importlib.machinery
import importlib.util
import sys

from maar._library import Error, folder, library

library()
_path = str(folder() / "libmaar_python.so")
_loader = importlib.machinery.ExtensionFileLoader(__name__, _path)
try:
    _module = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(__name__, _loader, origin=_path)
    )
    _loader.exec_module(_module)
except ImportError as error:
    raise Error(f"can't load Maar's extension: {error}. Reinstall Maar.") from None
sys.modules[__name__] = _module
