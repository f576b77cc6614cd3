"""Whether code can run in the kernel without a request, and so without a status message.

This file is sent to the kernel as source, so it stands alone and keeps to Python 3.8.
"""

from __future__ import annotations

import asyncio
import signal
import sys
import threading
from typing import Any

KERNEL_PACKAGES = ("ipykernel", "IPython")
KERNEL_DESCRIPTOR_COUNT = 2
"""The event loop watches its own wakeup socket, and the socket for shell requests."""


def has_background_work() -> bool:
    """Look for threads, tasks, callbacks and GUI event loops. Call it in a request, on the kernel's event loop."""
    threads = threading.enumerate()
    loop: Any = asyncio.get_running_loop()
    tasks: set[Any] = asyncio.all_tasks() - {asyncio.current_task()}
    return bool(
        len(sys._current_frames()) > len(threads)
        or not all(map(_is_kernel_thread, threads))
        or not all(_is_kernel_module(task.get_coro().cr_frame.f_globals["__name__"]) for task in tasks)
        or not all(timer.cancelled() for timer in loop._scheduled)
        or len(loop._selector.get_map()) > KERNEL_DESCRIPTOR_COUNT
        or any(map(_has_signal_handler, signal.valid_signals()))
        or sys.modules["IPython"].get_ipython().kernel.eventloop
    )


def _has_signal_handler(signal_number: int) -> bool:
    handler = signal.getsignal(signal_number)
    return callable(handler) and handler is not signal.default_int_handler


def _is_kernel_thread(thread: threading.Thread) -> bool:
    owner = vars(thread).get("_target") or type(thread)
    # A subshell may be in the middle of a request that started earlier.
    is_subshell = type(thread).__name__ == "SubshellThread"
    return thread is threading.main_thread() or (_is_kernel_module(owner.__module__) and not is_subshell)


def _is_kernel_module(module_name: str) -> bool:
    return module_name.partition(".")[0] in KERNEL_PACKAGES
