"""Start a shell like the user's kernel, and serve the engine's requests with the fork's executor."""

from __future__ import annotations

import gc
import os
import re
import socket
import subprocess
import sys
import types
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NoReturn

from IPython.core import interactiveshell
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from jupyter_agent.scratch_kernel.channel import Channel, RunRequest
from jupyter_agent.scratch_kernel.child.cell_executor import CellExecutor
from jupyter_agent.scratch_kernel.child.resource_audit import ResourceAuditor, SandboxRefusal
from jupyter_agent.scratch_kernel.child.variable_diff import VariableTracker
from jupyter_agent.scratch_kernel.spawn.copy_audit import CopyAuditor
from jupyter_agent.scratch_kernel.spawn.requests import LoadRequest, SpawnRequest
from jupyter_agent.scratch_kernel.spawn.snapshot_tracking import SnapshotWriteTracker
from jupyter_agent.scratch_kernel.spawn.variable_loader import VariableLoader, VariableLoadError


def serve_engine(
    channel_variable: str,
    shell_class: type[InteractiveShell] = InteractiveShell,
    executor_class: type[SpawnExecutor] | None = None,
) -> NoReturn:
    """`channel_variable` is the environment variable that has the socket's descriptor."""
    connection = socket.socket(fileno=int(os.environ.pop(channel_variable)))
    connection.set_inheritable(False)
    channel = Channel(connection)
    try:
        # If memory runs out, the OOM killer should choose this process rather than the kernel.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        shell = shell_class.instance(config=Config(HistoryManager={"enabled": False}))
        request: SpawnRequest = channel.receive_request()
        _imitate_kernel(shell, request)
        executor = (executor_class or SpawnExecutor)(channel, request)
        executor.prepare_kernel()
        executor.serve_requests()
    except BaseException as error:
        channel.abort_process(f"the scratch kernel crashed ({type(error).__name__}: {error})")


def _imitate_kernel(shell: Any, request: SpawnRequest) -> None:
    os.chdir(request["directory"])
    os.environ.update(request["environment"])
    # This interpreter's own entries can include the copy's source roots, which must precede an editable install.
    sys.path[:] = dict.fromkeys([*request["import_paths"], *sys.path])
    sys.argv[:] = [""]
    if request["is_confined"] and request["original_root"] != request["start"]["folders"][0]:
        for module in (interactiveshell, sys.modules[type(shell).__module__]):
            vars(module)["system"] = _run_shell_command
    if not request["is_terminal"]:
        # pandas and other libraries recognize a notebook by this attribute.
        shell.kernel = types.SimpleNamespace()


def _run_shell_command(command: str) -> int:
    """IPython runs `!command` in a pseudo-terminal, which Landlock and Seatbelt do not provide."""
    # In a terminal, `ls` prints columns.
    command = re.sub(r"^\s*ls(?=\s|$)(?!.*[|>])", "ls -C", command)
    with subprocess.Popen(
        command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            sys.stdout.write(line)
    return process.returncode


class SpawnExecutor(CellExecutor):
    def __init__(self, channel: Channel, request: SpawnRequest) -> None:
        start_request = request["start"]
        withheld_variables = set(request["environment_names"]) - set(os.environ)
        auditor = (
            ResourceAuditor(channel, start_request, withheld_variables, [], Path(request["report_path"]))
            if request["original_root"] == start_request["folders"][0]
            else CopyAuditor(channel, request, withheld_variables)
        )
        super().__init__(channel, start_request, auditor, [])
        self._loader = VariableLoader(self._shell.user_ns)
        self._kernel_magics, self._unwatched_paths = request["magics"], request["unwatched_paths"]

    def prepare_kernel(self) -> None:
        manager = self._shell.magics_manager
        for kind, names in self._kernel_magics.items():
            for name in set(names) - {*manager.magics[kind], *getattr(manager, "lazy_magics", ())}:
                reason = f"it uses the magic %{name}, whose extension is loaded only in the kernel"
                manager.magics[kind][name] = lambda *_, reason=reason: self._auditor.refuse_resource(
                    reason, needs_kernel=True
                )
        super().prepare_kernel()

    def _create_variable_tracker(self) -> VariableTracker:
        return VariableTracker(
            self._shell.user_ns,
            set(self._request["referenced_names"]),
            self._loader.unavailable_variables,
            is_fork=False,
        )

    def _create_write_tracker(self) -> SnapshotWriteTracker:
        return SnapshotWriteTracker(self._request["folders"][0], self._unwatched_paths)

    def handle_request(self, request: Any) -> None:
        if "manifest" in request:
            self._load_variables(request)
        else:
            self.run_cell(request)

    def _load_variables(self, request: LoadRequest) -> None:
        failed_name = None
        with self._receive_file(request["path"]) as file, ExitStack() as stack:
            # Unpickling creates no garbage, and collections would take most of its time.
            if gc.isenabled():
                stack.callback(gc.enable)
            gc.disable()
            try:
                self._loader.load_variables(file, request["manifest"], request["cloudpickle_source"])
            except VariableLoadError as error:
                failed_name = error.name
                self._auditor.note_missing_module(error.__cause__)
        # What a module prints when it is imported was shown when the user imported it.
        self._output_capture.take_outputs()
        self._project_files.record_imports()
        if self._variable_tracker:
            self._variable_tracker = self._create_variable_tracker()
        self._channel.send_message(kind="loaded", failed_name=failed_name)

    def _receive_file(self, path: str) -> IO[bytes]:
        if sys.platform == "win32":
            return os.fdopen(os.open(path, os.O_RDONLY | os.O_BINARY | os.O_TEMPORARY), "rb")
        return os.fdopen(socket.recv_fds(self._channel.socket, 1, 1)[1][0], "rb")

    def _run_audited(self, request: RunRequest, outputs: list[dict[str, Any]]) -> None:
        self._auditor.refusal = None
        for name in request["uses"]:
            self._check_variable(name)
        self._loader.import_submodules(request["source"])
        super()._run_audited(request, outputs)

    def _execute_source(self, source: str) -> BaseException | None:
        error = super()._execute_source(source)
        if isinstance(error, (NameError, KeyError)):
            # A function or `eval` used the variable. The refusal is recorded, and the cell's clean-up must go on.
            with suppress(SandboxRefusal):
                self._check_variable(str(error).partition("'")[2].partition("'")[0])
        return error

    def _check_variable(self, name: str) -> None:
        if name not in self._shell.user_ns and (clause := self._loader.unavailable_variables.get(name)):
            self._auditor.refuse_resource(f"it uses {name}, which {clause}", needs_kernel=True)
