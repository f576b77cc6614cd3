"""Run cells in the scratch kernel's shell, and report each result."""

from __future__ import annotations

import asyncio
import gc
import io
import os
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from IPython.core.getipython import get_ipython

from jupyter_agent.kernel.injected import inspection
from jupyter_agent.kernel.injected.cell_monitor import CellMonitor, find_missing_program
from jupyter_agent.kernel.injected.module_reload import NOT_RELOADED, reload_modules
from jupyter_agent.scratch_kernel.channel import Channel, RunRequest, StartRequest
from jupyter_agent.scratch_kernel.child.output_capture import ForkOutputCapture
from jupyter_agent.scratch_kernel.child.project_files import ProjectFiles
from jupyter_agent.scratch_kernel.child.resource_audit import ResourceAuditor, SandboxRefusal
from jupyter_agent.scratch_kernel.child.secret_columns import SecretColumnFilter
from jupyter_agent.scratch_kernel.child.variable_diff import VariableTracker
from jupyter_agent.scratch_kernel.child.write_tracking import FileWriteTracker, MappedRegion

_CHEAP_SCAN_SECONDS = 0.005
_SCAN_INTERVAL_FACTOR = 10


class CellExecutor:
    def __init__(
        self, channel: Channel, request: StartRequest, auditor: ResourceAuditor, regions: list[MappedRegion]
    ) -> None:
        self._channel, self._request, self._auditor, self._regions = channel, request, auditor, regions
        self._shell: Any = get_ipython()
        if self._shell is None:
            channel.abort_process("the kernel is not IPython")
        self._output_capture = self._create_output_capture()
        self._assigned_names: set[str] = set()
        self._secret_filter = SecretColumnFilter()
        self._worker_pid = os.getpid()
        self._written_files: list[str] = []
        self._next_scan_time = 0.0
        # `%%bash` keeps an event loop on a thread, which the fork does not have.
        if script_magics := self._shell.magics_manager.registry.get("ScriptMagics"):
            script_magics.event_loop = None
        # The kernel's event loop is still running higher up this stack, on descriptors that were replaced.
        asyncio._set_running_loop(None)
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)

    def prepare_kernel(self) -> None:
        request = self._request
        self._auditor.install_hooks(self._shell)
        for reload_error in reload_modules(request["drafted"])["errors"] if request["drafted"] else ():
            if NOT_RELOADED in reload_error:
                self._channel.abort_process(reload_error)
            print(reload_error, file=sys.stderr)
        # Garbage collection writes to every object that it visits, which would trigger copy-on-write for all.
        # Reloading comes first, since its search for old instances finds no frozen object.
        gc.freeze()
        gc.enable()
        self._variable_tracker = self._create_variable_tracker() if request["is_dry_run"] else None
        self._write_tracker = self._create_write_tracker()
        self._project_files = ProjectFiles(request["folders"][0])

    def _create_output_capture(self) -> Any:
        return ForkOutputCapture(self._shell)

    def _create_variable_tracker(self) -> VariableTracker:
        return VariableTracker(
            self._shell.user_ns, set(self._request["referenced_names"]), self._auditor.secret_names
        )

    def _create_write_tracker(self) -> Any:
        return FileWriteTracker(self._request["folders"][0], self._request["layers"], self._regions)

    def serve_requests(self) -> NoReturn:
        self._channel.send_message(self._output_capture.get_descriptors(), kind="ready")
        while True:
            self.handle_request(self._channel.receive_request())

    def handle_request(self, request: Any) -> None:
        self.run_cell(request)

    def run_cell(self, request: RunRequest) -> None:
        """Run `request`, and send its result."""
        auditor = self._auditor
        if not self._request["is_dry_run"]:
            self._update_files(request["files"])
        self._assigned_names.update(request["defines"])
        if self._variable_tracker:
            self._variable_tracker.snapshot_frames(request["defines"])
        outputs: list[dict[str, Any]] = []
        self._secret_filter.record_columns(self._get_variables(request["uses"]))
        with suppress(SandboxRefusal):  # The auditor has recorded it.
            self._run_audited(request, outputs)
        outputs += self._output_capture.take_outputs()
        if not self._request["is_dry_run"]:  # A dry run's outputs are compared with the notebook's.
            self._secret_filter.record_columns(self._get_variables(request["defines"]))
            self._secret_filter.withhold_values(outputs)
        has_failed = auditor.refusal is not None or any(
            output["output_type"] == "error" for output in outputs
        )
        for _, value in self._get_variables(request["uses"] + request["defines"]):
            with suppress(Exception):
                if inspection.has_type(value, io.IOBase):
                    value.flush()
        if not self._request["is_dry_run"]:
            self._project_files.record_imports()
        if has_failed:
            self._assigned_names.difference_update(request["defines"])
        variables, frames = (
            self._variable_tracker.describe_changes(self._assigned_names)
            if self._variable_tracker and request["reports_variables"]
            else ([], [])
        )
        self._channel.send_message(
            kind="cell",
            status="error" if has_failed else "ok",
            outputs=outputs,
            variables=variables,
            frames=frames,
            files=self._list_written_files(request["reports_variables"]),
            missing=list(auditor.missing_paths.items()),
            refusal=auditor.refusal,
        )
        auditor.missing_paths.clear()

    def _list_written_files(self, must_scan: bool) -> list[str]:
        """Without `must_scan`, the result is used only if a later cell aborts, so a large project is scanned rarely."""
        if must_scan or time.monotonic() >= self._next_scan_time:
            start_cpu_seconds = time.process_time()
            self._written_files = self._write_tracker.list_written_files()
            excess_seconds = time.process_time() - start_cpu_seconds - _CHEAP_SCAN_SECONDS
            self._next_scan_time = time.monotonic() + _SCAN_INTERVAL_FACTOR * excess_seconds
        return self._written_files

    def _update_files(self, files: dict[str, bytes | None]) -> None:
        files = self._project_files.drop_unchanged_files(files)
        if stale_modules := self._project_files.find_stale_modules(files):
            reason = f"the source of the loaded module {stale_modules[0]} has changed"
            self._channel.abort_process(reason, cause="stale_module")
        try:
            self._project_files.write_files(files)
        except (OSError, SandboxRefusal) as error:
            self._channel.abort_process(
                f"a changed file could not be updated ({error})", cause="stale_module"
            )

    def _run_audited(self, request: RunRequest, outputs: list[dict[str, Any]]) -> None:
        """Append to `outputs`, so that they are kept if a check raises SandboxRefusal."""
        shell, auditor, source = self._shell, self._auditor, request["source"]
        auditor.refusal = None
        auditor.check_clients(self._get_variables(request["uses"]))
        auditor.start_cell(source, shell.user_ns)
        monitor = CellMonitor(shell)
        monitor.start()
        error = self._execute_source(source)
        if os.getpid() != self._worker_pid:  # The cell forked, and this copy must not answer requests.
            os._exit(0)
        monitor.stop()
        auditor.end_cell()
        if error is not None:
            auditor.check_error(error)
            auditor.check_source(source)
            self._output_capture.record_exception(error)
        elif monitor.error:
            self._output_capture.add_error(
                monitor.error["ename"], monitor.error["evalue"], monitor.error["traceback"]
            )
        outputs += self._output_capture.take_outputs()
        if missing_program := find_missing_program(outputs):
            outputs.append(missing_program)
        for command, command_output in monitor.commands:
            auditor.check_command(command, command_output)
        # A subprocess, or a script under `%run`, reports what it lacked only as text.
        if (
            monitor.exit_codes
            or (monitor.error and error is None)
            or inspection.get_type_name(error) == "CalledProcessError"
        ):
            texts = [output.get("text", "") for output in outputs]
            auditor.check_text("\n".join([*texts, (monitor.error or {}).get("evalue", "")])[-5000:])

    def _execute_source(self, source: str) -> BaseException | None:
        """Execute `source` as a kernel does, but without storing history."""
        shell, code, transform_exc_info = self._shell, source, None
        try:
            code = shell.transform_cell(source)
        except Exception:
            transform_exc_info = sys.exc_info()
        self._output_capture.is_quiet = False
        with suppress(Exception):
            self._output_capture.is_quiet = shell.displayhook.semicolon_at_end_of_expression(code)
        run_options = {"transformed_cell": code, "preprocessing_exc_tuple": transform_exc_info}
        coroutine = shell.run_cell_async(source, store_history=False, **run_options)
        # A terminal has no running loop, so there `asyncio.run` works in a cell.
        if hasattr(shell, "kernel") or shell.should_run_async(source, **run_options):
            result = self._loop.run_until_complete(coroutine)
        else:
            try:
                result = coroutine.send(None)
            except StopIteration as stop_iteration:
                result = stop_iteration.value
        shell.events.trigger("post_execute")
        shell.events.trigger("post_run_cell", result)
        error: BaseException | None = result.error_before_exec or result.error_in_exec
        return error

    def _get_variables(self, names: list[str]) -> list[tuple[str, Any]]:
        return [(name, self._shell.user_ns[name]) for name in names if name in self._shell.user_ns]
