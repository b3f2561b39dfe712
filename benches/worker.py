"""A process that measures workloads on request.

A worker prints `@ready`, and then answers each line of its input, `WORKLOAD SIZE...`, with
`@figures NAME=NUMBER...` or `@failed REASON`. It exits when its input ends. BENCH_BUDGET gives the
seconds to spend on a measurement, and BENCH_SPAWNED_AT the monotonic time of the worker's start.
BENCH_KERNELS_RUN=0 says that the device runs no kernel.
"""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .errors import describe_exit

Figures = dict[str, float]

# Long enough for a driver to compile 2,000 programs.
PATIENCE_SECONDS = 300
# Stock Halide's announcement of HL_VK_ALLOC_CONFIG.
CHATTER = "Vulkan: Configuring allocator"


class Failure(Exception):
    """A workload gave a wrong result or an error, or its worker died."""


class Worker:
    def __init__(
        self, name: str, command: Sequence[str | Path], environment: Mapping[str, str]
    ) -> None:
        self._name = name
        self._last_words = ""
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._ready = False
        self._process = subprocess.Popen(
            command,
            env={**os.environ, **environment, "BENCH_SPAWNED_AT": str(time.monotonic())},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        if not self._ready:
            self._next_answer()
            self._ready = True

    def ask(self, request: str) -> Figures:
        assert self._process.stdin
        self.wait_until_ready()
        self._last_words = ""
        with contextlib.suppress(BrokenPipeError):  # The missing answer tells why.
            os.write(self._process.stdin.fileno(), f"{request}\n".encode())
        kind, _, text = self._next_answer().partition(" ")
        if kind != "@figures":
            raise Failure(text)
        return {key: float(value) for key, value in (pair.split("=") for pair in text.split())}

    def finish(self) -> int:
        """Lets the worker exit, and gives its return code."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            return self._process.wait(30)
        except subprocess.TimeoutExpired:
            return self._kill()

    def _next_answer(self) -> str:
        try:
            answer = self._answers.get(timeout=PATIENCE_SECONDS)
        except queue.Empty:
            self._kill()
            raise Failure(f"no answer in {PATIENCE_SECONDS} s") from None
        if answer is None:
            self._answers.put(None)
            ending = describe_exit(self.finish())
            raise Failure(f"{ending}: {self._last_words}" if self._last_words else ending)
        return answer

    def _kill(self) -> int:
        # `maar run` can pass SIGTERM on to its child, but not SIGKILL.
        self._process.terminate()
        try:
            return self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout
        shown = 0
        with self._process.stdout as output:
            for line in filter(None, map(str.strip, output)):
                if line.startswith("@"):
                    self._answers.put(line)
                elif not line.startswith(CHATTER):
                    self._last_words = line
                    if (shown := shown + 1) <= 20:
                        print(f"{self._name}: {line}", file=sys.stderr)
        self._answers.put(None)
