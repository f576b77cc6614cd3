"""The kernel's handle on a suspended fork of itself."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import gc
import os
import pickle
import posix
import signal
import socket
import threading
import warnings
from contextlib import suppress
from typing import Any

from jupyter_agent.checkpoints.injected.channel import (
    BufferLocation,
    RestoredMemory,
    create_socket_pair,
    receive_message,
    send_object,
)
from jupyter_agent.checkpoints.injected.object_graph import list_variables
from jupyter_agent.checkpoints.injected.snapshot_process import (
    LOW_MEMORY_EXIT_CODE,
    RESULT_KEY,
    SnapshotProcess,
    is_readable,
)

DETACH_TIMEOUT_SECONDS = 10
JOB_TIMEOUT_SECONDS = 300
LOW_MEMORY_REASON = "memory was low"


class SnapshotLostError(OSError):
    """The message is a clause that gives the reason."""


class Snapshot:
    def __init__(self, older_pids: list[int], wait_for_detach: bool = True) -> None:
        """Fork the kernel. When memory is low, the fork exits after the processes in `older_pids` have.

        Without `wait_for_detach`, call `require_detached` before any of the user's code runs.
        """
        self.variable_names = list(list_variables())
        self._connection, child_connection = create_socket_pair()
        self._exit_code: int | None = None
        self._has_exited = threading.Event()
        with child_connection:
            self.pid = _fork_process(SnapshotProcess(child_connection, os.getpid(), older_pids))
        _thread.start_new_thread(self._reap_process, ())
        if wait_for_detach:
            self.require_detached()

    def require_detached(self) -> None:
        """Wait until the fork no longer holds the kernel's locks and sockets. Call this once."""
        has_detached = False
        with suppress(ConnectionError):
            has_detached = is_readable(self._connection, DETACH_TIMEOUT_SECONDS) and bool(
                self._connection.recv(64)
            )
        if not has_detached:
            self.close()
            raise SnapshotLostError("the fork could not detach from the kernel's files and shared memory")

    @property
    def is_running(self) -> bool:
        return not self._has_exited.is_set()

    def get_exit_reason(self) -> str:
        self._has_exited.wait(DETACH_TIMEOUT_SECONDS)
        if self._exit_code == LOW_MEMORY_EXIT_CODE:
            return LOW_MEMORY_REASON
        if self._exit_code == -signal.SIGKILL:
            return "its process was killed, as happens when memory runs out"
        return "its process ended unexpectedly"

    def submit_job(
        self, tasks: list[tuple[Any, ...]], is_last_job: bool = False, delay_seconds: float = 0
    ) -> Job:
        """Start `tasks`, each a method name of `TaskRunner` followed by its arguments."""
        connection, reply_connection = create_socket_pair()
        # If the process has ended, the job reports it.
        with reply_connection, suppress(OSError):
            send_object(
                self._connection, b"job", (tasks, is_last_job, delay_seconds), reply_connection.fileno()
            )
        return Job(self, connection)

    def close(self) -> None:
        self._connection.close()
        if self.is_running:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _reap_process(self) -> None:
        with suppress(ChildProcessError):
            self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._has_exited.set()


class Job:
    def __init__(self, snapshot: Snapshot, connection: socket.socket) -> None:
        self.snapshot, self._connection = snapshot, connection
        self._segments: dict[bytes, RestoredMemory] = {}
        self._results: list[Any] | None = None

    def skip_delay(self) -> None:
        # Unlike a message, a shutdown leaves no unread data, which would reset the connection when the fork closes it.
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def wait_for_results(self) -> list[Any]:
        while self._results is None:
            if not is_readable(self._connection, JOB_TIMEOUT_SECONDS):
                raise SnapshotLostError(f"its process did not answer within {JOB_TIMEOUT_SECONDS} s")
            try:
                key, data, _ = receive_message(self._connection)
            except EOFError:
                raise SnapshotLostError(self.snapshot.get_exit_reason()) from None
            if key == RESULT_KEY:
                self._results = pickle.loads(data)
            else:
                self._segments[key] = data
        return self._results

    def get_buffer(self, location: BufferLocation) -> memoryview:
        key, offset, length = location
        return memoryview(self._segments[key])[offset : offset + length]

    def close(self) -> None:
        self._connection.close()


def _fork_process(process: SnapshotProcess) -> int:
    was_gc_enabled = gc.isenabled()
    # No finalizer or signal handler of the user's may run in the fork, so it keeps both disabled.
    # The wrappers in `signal` convert every number to an enum member, which takes a millisecond for each fork.
    previous_signal_mask = _signal.pthread_sigmask(signal.SIG_BLOCK, _signal.valid_signals())
    try:
        gc.disable()
        with warnings.catch_warnings():
            # Python and some libraries warn about a fork in a process with threads.
            warnings.simplefilter("ignore")
            # Not os.fork, which a debugger replaces in order to attach to every child.
            if not (pid := posix.fork()):
                process.serve_jobs()
        return pid
    finally:
        if was_gc_enabled:
            gc.enable()
        _signal.pthread_sigmask(signal.SIG_SETMASK, previous_signal_mask)
