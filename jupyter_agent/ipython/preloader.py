"""Runs the first prompt's imports in the background. `%load_ext` imports this, so it imports no engine.

A step and the user's code never run at the same time: two threads that import one package can see each other's
partially initialized modules, and a fork would inherit an import lock that nothing releases. An import cannot be
paused or aborted safely, so a cell or a fork that arrives during a step waits for the end of that step.
"""

import asyncio
import atexit
import gc
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

IDLE_DELAY_SECONDS = 0.05
"""The idle time before the first step after a cell. The cells of Run All follow each other sooner."""

Step = Callable[[], object]


class Preloader:
    """Runs `steps` on a thread while `shell` is idle. No thread exists while a cell runs."""

    def __init__(self, shell: InteractiveShell, steps: Iterator[Step]) -> None:
        self._shell, self._steps = shell, steps
        # The cells that are loading the extension have already sent their pre_execute event.
        self._cell_depth = sum(
            frame.f_code.co_name == "run_cell_async" for frame, _ in traceback.walk_stack(None)
        )
        self._thread: threading.Thread | None = None
        self._pause_request = threading.Event()
        self._lock = threading.RLock()
        self._is_startup_complete = False
        self.is_finished = False
        self._hooks: dict[str, Callable[..., None]] = {
            "pre_execute": self._handle_pre_execute,
            "post_execute": self._handle_post_execute,
            "post_run_cell": self._handle_post_run_cell,
        }

    def register_hooks(self) -> None:
        for event_name, hook in self._hooks.items():
            self._shell.events.register(event_name, hook)
        atexit.register(self.cancel_steps)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._pause_steps, after_in_child=self._handle_fork_in_child)

    def cancel_steps(self) -> None:
        """Wait for the current step, and run no further one."""
        self.is_finished = True
        self._pause_steps()

    def close(self) -> None:
        self.cancel_steps()
        atexit.unregister(self.cancel_steps)
        for event_name, hook in self._hooks.items():
            self._shell.events.unregister(event_name, hook)

    def _handle_pre_execute(self) -> None:
        self._cell_depth += 1
        self._pause_steps()

    def _handle_post_execute(self) -> None:
        # An empty cell sends post_execute without pre_execute.
        self._cell_depth = max(self._cell_depth - 1, 0)
        # A kernel's event loop continues only after the other hooks, which may draw figures or import modules.
        with suppress(RuntimeError):
            asyncio.get_running_loop().call_soon(self._resume_steps)

    def _handle_post_run_cell(self, result: ExecutionResult | None) -> None:
        # IPython's startup files store no history, and some of them run without any event.
        self._is_startup_complete |= bool(result and result.info and result.info.store_history)
        if not hasattr(self._shell, "kernel"):
            self._resume_steps()

    def _handle_fork_in_child(self) -> None:
        self.is_finished, self._thread, self._lock = True, None, threading.RLock()

    def _pause_steps(self) -> None:
        with self._lock:
            self._pause_request.set()
            thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()

    def _resume_steps(self) -> None:
        with self._lock:
            if self.is_finished or self._cell_depth or not self._is_startup_complete:
                return
            if not (self._thread and self._thread.is_alive()):
                self._pause_request.clear()
                self._thread = threading.Thread(
                    target=self._run_steps, name="jupyter-agent-preload", daemon=True
                )
                self._thread.start()

    def _run_steps(self) -> None:
        if self._pause_request.wait(IDLE_DELAY_SECONDS):
            return
        # Imported objects are not garbage, and a collection would traverse all the user's objects.
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            with warnings.catch_warnings(action="ignore"):
                self.is_finished |= _has_shadowing_module()
                while not self.is_finished and not self._pause_request.is_set():
                    next(self._steps)()
        except Exception:
            # StopIteration follows the last step. After any other error, the first magic repeats and reports it.
            self.is_finished = True
        finally:
            if was_gc_enabled:
                gc.enable()


def _has_shadowing_module() -> bool:
    """Whether an import could run a file in the working directory, such as `openai.py`, instead of a package."""
    directory = os.getcwd()  # noqa: PTH109
    other_paths = [path for path in sys.path if os.path.realpath(path) != directory]
    for name in {entry.removesuffix(".py") for entry in os.listdir(directory)} - sys.modules.keys():  # noqa: PTH208
        local_spec = PathFinder.find_spec(name, [directory]) if name.isidentifier() else None
        if local_spec and local_spec.has_location and PathFinder.find_spec(name, other_paths):
            return True
    return False
