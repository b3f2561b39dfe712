"""Runs code once the program has imported a module."""

from __future__ import annotations

import importlib.util
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType


class Watcher:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self.name, self.action, self.searching = name, action, False

    def start(self) -> None:
        """Acts at once if the module is there."""
        if self.name in sys.modules:
            self.stop()
            self.action()
        elif self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            try:
                if self in sys.meta_path and module.__name__ == name:
                    self.start()
            except Exception as error:
                # As TVM does for an entry point: the module's other devices still work.
                warnings.warn(str(error), stacklevel=2)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
