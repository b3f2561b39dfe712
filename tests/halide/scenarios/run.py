"""Runs scenarios in one process, since Halide's JIT is slow to start: run.py REPORT MODULE...

A scenario is a public function of a module here. It must launch a kernel on Maar and leave no
buffer behind. The report maps each one's name to its traceback, or to null.
"""

import gc
import importlib
import inspect
import json
import sys
import time
import traceback
from pathlib import Path

from support import counting

report = {}
for module_name, _, only in (word.partition(":") for word in sys.argv[2:]):
    module = importlib.import_module(module_name)
    for name, scenario in inspect.getmembers(module, inspect.isfunction):
        if scenario.__module__ != module_name or name[0] == "_" or only not in name:
            continue
        # What the validation layer prints then follows the name of its cause.
        print(name, end=" ", flush=True)
        start, report[name] = time.monotonic(), None
        try:
            with counting() as counted:
                scenario()
                gc.collect()
            assert counted["dispatches"] > 0, "no kernel ran on Maar"
            assert counted["live_buffers"] <= 0, "buffers were left behind"
        except Exception:
            report[name] = traceback.format_exc()
        print(f"{time.monotonic() - start:.1f} s", report[name] or "", flush=True)
        gc.collect()
Path(sys.argv[1]).write_text(json.dumps(report))
