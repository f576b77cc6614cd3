"""Monitor the forked kernel from outside, for deadlock and for low system memory."""

import asyncio
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from jupyter_agent.kernel.injected.free_memory import iterate_cgroup_free_bytes, read_proc_file

if TYPE_CHECKING:
    import psutil

MIN_FREE_BYTES = 250_000_000
"""Kept free, since in a container the OOM killer may kill every process."""
LOW_MEMORY_REASON = (
    f"less than {MIN_FREE_BYTES // 10**6} MB of memory is free; delete large variables or close other kernels"
)
DEADLOCK_REASON = (
    "it waits for workers that stay with the kernel, as polars or a pool does once it has been used"
)
_POLL_INTERVAL_SECONDS = 0.05
_FUTEX_SYSCALL_NUMBERS = {"x86_64": "202", "aarch64": "98"}
_EPOLL_SYSCALL_NUMBERS = {"x86_64": ("232", "281"), "aarch64": ("22",)}


async def wait_for_abort_reason(fork_process: "psutil.Process") -> str:
    """Return the reason once `fork_process` must be terminated."""
    last_busy_time = last_timed_wait_time = time.monotonic()
    previous_cpu_seconds = 0.0
    while True:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        if get_free_memory() < MIN_FREE_BYTES:
            return LOW_MEMORY_REASON
        current_time, (wait_kinds, cpu_seconds) = time.monotonic(), _get_lock_waits(fork_process)
        if "endless" not in wait_kinds or cpu_seconds - previous_cpu_seconds > 0.05:
            last_busy_time, previous_cpu_seconds = current_time, cpu_seconds
        if "timed" in wait_kinds:
            last_timed_wait_time = current_time
        # A thread that waits with a timeout may still wake the others, or may only be a progress bar's monitor.
        if (
            current_time - max(last_busy_time, last_timed_wait_time) > 0.4
            or current_time - last_busy_time > 3
        ):
            return DEADLOCK_REASON


def get_free_memory() -> int:
    import psutil

    return min([psutil.virtual_memory().available, *iterate_cgroup_free_bytes()])


def _get_lock_waits(fork_process: "psutil.Process") -> tuple[set[str], float]:
    """Return the kinds of wait (endless or timed) if all the cells' threads wait on locks, and their CPU time."""
    import psutil

    wait_kinds, cpu_seconds = set(), 0.0
    try:
        # The first is the supervisor.
        for process in fork_process.children(recursive=True)[1:]:
            cpu_seconds += sum(process.cpu_times()[:2])
            for task_directory in Path(f"/proc/{process.pid}/task").iterdir():
                syscall_fields = read_proc_file(task_directory / "syscall").split()
                # An idle event loop, such as the one in polars, waits in epoll with a timeout of -1.
                is_polling = "".join(syscall_fields[:1]) in _EPOLL_SYSCALL_NUMBERS[os.uname().machine]
                if is_polling and syscall_fields[4].endswith("ffffffff"):
                    wait_kinds.add("endless")
                    continue
                if syscall_fields[:1] != [_FUTEX_SYSCALL_NUMBERS[os.uname().machine]]:
                    return set(), cpu_seconds
                wait_kinds.add("endless" if syscall_fields[4] == "0x0" else "timed")
    except (psutil.Error, OSError):
        return set(), cpu_seconds
    return wait_kinds, cpu_seconds
