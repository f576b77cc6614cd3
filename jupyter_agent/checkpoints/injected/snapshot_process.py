"""The main loop of a suspended fork. It waits for jobs, and exits when the kernel ends or memory is low."""

from __future__ import annotations

import ctypes
import os
import pickle
import posix
import select
import signal
import socket
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from jupyter_agent.checkpoints.injected.channel import create_socket_pair, receive_message, send_object
from jupyter_agent.checkpoints.injected.tasks import TaskFailure, TaskRunner
from jupyter_agent.kernel.injected.free_memory import iterate_cgroup_free_bytes, read_proc_file
from jupyter_agent.scratch_kernel.child.isolation import invalidate_descriptors, make_mappings_private

MIN_FREE_BYTES = 300_000_000
"""Kept free, since in a container the OOM killer may kill every process."""
MIN_POLL_INTERVAL_SECONDS, MAX_POLL_INTERVAL_SECONDS = 0.1, 2.0
ALLOCATED_BYTES_PER_SECOND = 3_000_000_000
"""An idle fork sleeps for as long as a run would need to allocate the spare memory at this rate."""
DEADLOCK_TIMEOUT_SECONDS = 1
"""For a worker that uses no CPU, as when it waits for a thread pool that exists only in the kernel."""
TASK_TIMEOUT_SECONDS = 120
LOW_MEMORY_EXIT_CODE = 75
RESULT_KEY = b"result"
_PR_SET_PDEATHSIG = 1


def is_readable(connection: socket.socket, timeout_seconds: float) -> bool:
    poller = select.poll()  # `select.select` rejects descriptors above 1023.
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(timeout_seconds * 1000))


def get_spare_bytes() -> int:
    """Return the free memory above `MIN_FREE_BYTES`. A negative number means that memory is low."""
    fields = read_proc_file(Path("/proc/meminfo")).split()
    has_field = "MemAvailable:" in fields
    system_bytes = int(fields[fields.index("MemAvailable:") + 1]) * 1024 if has_field else sys.maxsize
    return min([system_bytes, *iterate_cgroup_free_bytes()]) - MIN_FREE_BYTES


class SnapshotProcess:
    def __init__(self, connection: socket.socket, kernel_pid: int, older_pids: list[int]) -> None:
        self._connection, self._kernel_pid, self._older_pids = connection, kernel_pid, older_pids

    def serve_jobs(self) -> NoReturn:
        """Never returns: the frames above belong to the kernel."""
        try:
            self._detach_from_kernel()
            is_last_job = False
            while not is_last_job:
                while not self._poll_connection(self._connection, MAX_POLL_INTERVAL_SECONDS):
                    pass
                _, request, [reply_fd] = receive_message(self._connection)
                tasks, is_last_job, delay_seconds = pickle.loads(request)
                with socket.socket(fileno=reply_fd) as reply_connection, suppress(ConnectionError):
                    reply_connection.settimeout(None)
                    self._wait_for_start(reply_connection, delay_seconds)
                    results: list[Any] = []
                    while len(results) < len(tasks):
                        results += self._run_worker(tasks[len(results) :], reply_connection)
                    send_object(reply_connection, RESULT_KEY, results)
        finally:
            os._exit(0)

    def _detach_from_kernel(self) -> None:
        os.setsid()
        sys.settrace(None)
        sys.setprofile(None)
        signal.set_wakeup_fd(-1)
        for signal_number in (signal.SIGTERM, signal.SIGCHLD):
            signal.signal(signal_number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        # The kernel's streams would wait for its I/O thread.
        sys.stdout = sys.stderr = None
        warnings.simplefilter("ignore")
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        make_mappings_private()
        invalidate_descriptors({self._connection.fileno()})
        self._connection.send(b"detached")

    def _poll_connection(self, connection: socket.socket, max_timeout_seconds: float) -> bool:
        # Another child of the kernel may have inherited its socket, so end of file is not a reliable signal.
        if os.getppid() != self._kernel_pid:
            os._exit(0)
        if (spare_bytes := get_spare_bytes()) < 0 and not any(
            map(self._is_running_sibling, self._older_pids)
        ):
            os._exit(LOW_MEMORY_EXIT_CODE)
        timeout_seconds = max(MIN_POLL_INTERVAL_SECONDS, spare_bytes / ALLOCATED_BYTES_PER_SECOND)
        return is_readable(connection, min(timeout_seconds, max_timeout_seconds))

    def _wait_for_start(self, reply_connection: socket.socket, delay_seconds: float) -> None:
        """Return after `delay_seconds`, or once `Job.skip_delay` has been called."""
        deadline = time.monotonic() + delay_seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            if self._poll_connection(reply_connection, remaining_seconds):
                return

    def _is_running_sibling(self, pid: int) -> bool:
        fields = _read_process_stat(pid)
        return bool(fields) and fields[0] != "Z" and int(fields[1]) == self._kernel_pid

    def _run_worker(self, tasks: list[Any], reply_connection: socket.socket) -> list[Any]:
        """Return the results of `tasks`, up to and including the first one that hangs or crashes."""
        connection, worker_connection = create_socket_pair()
        if not (pid := posix.fork()):
            try:
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
                runner = TaskRunner(reply_connection)
                for task in tasks:
                    send_object(worker_connection, RESULT_KEY, runner.run_task(*task))
            finally:
                os._exit(0)
        worker_connection.close()
        results: list[Any] = []
        try:
            while len(results) < len(tasks):
                self._wait_for_result(connection, pid)
                results.append(pickle.loads(receive_message(connection)[1]))
        except TimeoutError:
            results.append(TaskFailure("pickling timed out"))
        except EOFError:
            results.append(TaskFailure("pickling crashed"))
        finally:
            connection.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        return results

    def _wait_for_result(self, connection: socket.socket, pid: int) -> None:
        start_time = last_active_time = time.monotonic()
        previous_cpu_ticks: list[str] = []
        while not self._poll_connection(connection, MIN_POLL_INTERVAL_SECONDS):
            fields, current_time = _read_process_stat(pid), time.monotonic()
            if fields[:1] != ["S"] or fields[11:13] != previous_cpu_ticks:
                last_active_time, previous_cpu_ticks = current_time, fields[11:13]
            if (
                current_time - last_active_time > DEADLOCK_TIMEOUT_SECONDS
                or current_time - start_time > TASK_TIMEOUT_SECONDS
            ):
                raise TimeoutError


def _read_process_stat(pid: int) -> list[str]:
    """Return the fields after the command name: the state, the parent's id, and so on."""
    return read_proc_file(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
