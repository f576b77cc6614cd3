"""The host's side of one command run: the pipes, the timeout and the output."""

import contextlib
import marshal
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any

from jupyter_agent.protocol import AgentError
from jupyter_agent.sandbox.jail import file_changes, report_file
from jupyter_agent.sandbox.launch_spec import LaunchSpec
from jupyter_agent.sandbox.policy import Limit, Outcome, Policy, ProjectView

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
_BOOTSTRAP_CODE = "import sys; sys.path.append(sys.argv[1]); from jail.supervisor import main; main()"
SUPERVISOR_COMMAND = [os.path.realpath(sys.executable), "-I", "-S", "-c", _BOOTSTRAP_CODE]
CHANNEL_VARIABLE = "_JUPYTER_AGENT_CHANNEL"
"""The environment variable with the descriptor (on Windows, the handle) of an interactive process's socket."""
_KILLED_EXIT_CODE = 128 + 9
SupervisorReport = tuple[int, Limit | None, dict[str, bytes | None], list[str], bytes]
"""The exit code, the exceeded limit, the changed files, the omitted paths, and the tracer's report."""


class JobCancelledError(Exception):
    """The caller no longer awaits the outcome."""


class SandboxFailureError(AgentError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The sandbox failed ({cause}). `%agent set sandbox NAME` selects another backend.")
        self.cause = cause


class Job:
    """Runs on a thread, since not every event loop that Jupyter uses can start a process."""

    def __init__(self, policy: Policy, channel: socket.socket | None = None) -> None:
        """The command inherits `channel`."""
        self._policy, self._channel = policy, channel
        self.view_future: Future[ProjectView] = Future()
        """Resolved just before the command starts."""
        self.outcome_future: Future[Outcome] = Future()
        """Resolved once the command's processes have exited, which is before a copy of the project is removed."""
        self._start_time = time.monotonic()
        self._finished_event = threading.Event()
        self.has_exited_cleanly = False
        """Whether the supervisor has reported that all the command's processes have exited, within the limits."""
        self._is_stopped = False
        self._limit: Limit | None = None
        self._head, self._tail, self._output_byte_count = bytearray(), bytearray(), 0

    def stop(self) -> None:
        self._is_stopped = True
        self._finished_event.set()

    def raise_if_stopped(self) -> None:
        if self._is_stopped:
            raise JobCancelledError

    def run(
        self,
        spec: LaunchSpec,
        path_map: Mapping[str, str],
        scratch_directory: Path | None = None,
        wrapper: Sequence[str] = (),
        jail_import_path: str = str(PACKAGE_DIRECTORY),
    ) -> Outcome:
        """`path_map` and `scratch_directory` are as in `ProjectView`."""
        self.raise_if_stopped()
        if self._channel:
            environment = spec["environment"] | {CHANNEL_VARIABLE: str(self._channel.fileno())}
            spec = spec | LaunchSpec(environment=environment, is_interactive=True)
        self.view_future.set_result(
            ProjectView(
                Path(spec["directory"]),
                spec["unwatched"],
                path_map,
                spec.get("report_path", ""),
                scratch_directory,
            )
        )
        exit_code, exceeded_limit, changed_files, omitted_paths, trace = (
            self._run_unsupervised(spec)
            if os.name == "nt"
            else self._run_supervised(spec, [*wrapper, *SUPERVISOR_COMMAND, jail_import_path])
        )
        dropped_bytes = self._output_byte_count - len(self._head) - len(self._tail)
        truncation_marker = (
            f"\n[... {dropped_bytes:,} bytes left out ...]\n".encode() if dropped_bytes else b""
        )
        output = (self._head + truncation_marker + self._tail).decode(errors="replace")
        output = output.replace(os.linesep, "\n")
        elapsed_seconds = time.monotonic() - self._start_time
        outcome = Outcome(
            exit_code,
            output,
            self._limit or exceeded_limit,
            changed_files,
            elapsed_seconds,
            omitted_paths,
            trace,
            path_map,
            in_copy=scratch_directory is not None,
        )
        self.outcome_future.set_result(outcome)
        self.raise_if_stopped()
        return outcome

    def _build_inheritance_options(self) -> dict[str, Any]:
        """Return the arguments for `subprocess.Popen` that pass the channel to the command."""
        if not self._channel:
            return {}
        if sys.platform == "win32":
            self._channel.set_inheritable(True)
            attributes = {"handle_list": [self._channel.fileno()]}
            return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList=attributes)}
        return {"pass_fds": [self._channel.fileno()]}

    def _run_supervised(self, spec: LaunchSpec, command: list[str]) -> SupervisorReport:
        pipe = subprocess.PIPE
        # The command could read the supervisor's environment. A new session keeps the kernel's interrupts, which go
        # to the whole process group, from killing the supervisor before it has cleaned up.
        environment = {
            name: value for name, value in spec["environment"].items() if name == "LD_LIBRARY_PATH"
        }
        with subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
            cwd="/",
            start_new_session=True,
            **self._build_inheritance_options(),
        ) as process:
            assert process.stdin
            assert process.stdout
            assert process.stderr
            stderr_chunks: list[bytes] = []
            reader_threads = [
                _start_thread(self._read_report, process.stderr, stderr_chunks),
                _start_thread(self._read_output, process.stdout),
            ]
            message = marshal.dumps(spec)  # type: ignore[arg-type]
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(len(message).to_bytes(8) + message)
                process.stdin.flush()
                self._wait_for_exit()
                # Closing is not enough, since a fork of the kernel may hold this pipe too.
                process.stdin.write(b"stop")
            reader_threads[0].join(5)
            if reader_threads[0].is_alive():
                process.kill()
            for reader in reader_threads:
                reader.join(1)
        error_output, _, report = b"".join(stderr_chunks).partition(b"\0")
        if report and not error_output:
            supervisor_report: SupervisorReport = marshal.loads(report)
            self.has_exited_cleanly = not (self._limit or supervisor_report[1])
            return supervisor_report
        if self._limit or self._is_stopped:
            return _KILLED_EXIT_CODE, None, {}, [], b""
        lines = error_output.decode(errors="replace").strip().splitlines() or ["its supervisor was killed"]
        raise SandboxFailureError(lines[-1])

    def _run_unsupervised(self, spec: LaunchSpec) -> SupervisorReport:
        """Windows has no fork, and so no supervisor."""
        from jupyter_agent.sandbox.windows_process import start_process_tree

        root = spec["directory"]
        initial_snapshot = file_changes.take_snapshot(root, spec["unwatched"]) if spec["collect"] else {}
        report_fd = (
            report_file.create_report(spec["report_path"], spec["tracer_files"])
            if "report_path" in spec
            else None
        )
        try:
            with start_process_tree(
                spec["argv"],
                root,
                spec["environment"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                **self._build_inheritance_options(),
            ) as process:
                reader = _start_thread(self._read_output, process.stdout)

                def notify_exit() -> None:
                    process.wait()
                    self._finished_event.set()

                _start_thread(notify_exit)
                self._wait_for_exit()
                has_exited = process.poll() is not None
        finally:
            trace = b"" if report_fd is None else report_file.read_report(report_fd)
        reader.join(5)
        if not has_exited:
            return _KILLED_EXIT_CODE, None, {}, [], trace
        collected_changes = (
            file_changes.collect_changes(initial_snapshot, root, spec["unwatched"])
            if spec["collect"]
            else ({}, [])
        )
        return process.returncode, None, *collected_changes, trace

    def _wait_for_exit(self) -> None:
        if not self._finished_event.wait(min(self._policy.timeout, threading.TIMEOUT_MAX)):
            self._limit = "time"

    def _read_report(self, stream: IO[bytes], chunks: list[bytes]) -> None:
        while chunk := os.read(stream.fileno(), 1 << 16):
            chunks.append(chunk)
        self._finished_event.set()

    def _read_output(self, stream: IO[bytes]) -> None:
        half_limit_bytes = self._policy.max_output // 2
        while chunk := os.read(stream.fileno(), 1 << 16):
            self._output_byte_count += len(chunk)
            remaining_bytes = half_limit_bytes - len(self._head)
            self._head += chunk[:remaining_bytes]
            self._tail += chunk[remaining_bytes:]
            del self._tail[: max(0, len(self._tail) - half_limit_bytes)]
            if self._output_byte_count > self._policy.output_hard_limit:
                self._limit = "output"
                self._finished_event.set()


def _start_thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
