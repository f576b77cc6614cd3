"""The spawn backend: a new confined interpreter, which gets pickled copies of the variables that the code names."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from jupyter_agent.hidden_inputs.session_variables import NON_SECRET_VARIABLE
from jupyter_agent.kernel.injected import variable_export
from jupyter_agent.kernel.interface import KernelBusyError, NullKernel
from jupyter_agent.kernel.source_bundle import build_named_call_expression
from jupyter_agent.protocol import AgentError
from jupyter_agent.sandbox import InteractiveProcess, ProjectView
from jupyter_agent.sandbox.process import CHANNEL_VARIABLE
from jupyter_agent.scratch_kernel import messages, process_monitor
from jupyter_agent.scratch_kernel.process import (
    ProcessExitError,
    ProcessOptions,
    ScratchKernelError,
    ScratchProcess,
    SourceResult,
    describe_exit,
)
from jupyter_agent.scratch_kernel.request_builder import add_matplotlib_directories, build_start_request
from jupyter_agent.scratch_kernel.spawn.requests import LoadRequest, SpawnRequest
from jupyter_agent.scratch_kernel.variable_transfer import (
    TransferFile,
    find_referenced_names,
    read_cloudpickle_source,
)

_MIN_PYTHON_VERSION = [3, 9]
_MEMORY_POLL_SECONDS = 0.05
_MEMORY_SHARE = 0.8
"""The part of the memory limit that copied variables may take."""
_WSAPROTOCOL_INFOW_SIZE = 628
# Receives the expression that loads and runs the scratch kernel. The project's modules must not shadow its imports.
_BOOTSTRAP_SOURCE = f"""
import sys
sys.path[:] = filter(None, sys.path)
import os, socket
descriptor = int(os.environ["{CHANNEL_VARIABLE}"])
try:
    connection = socket.socket(fileno=descriptor)
except OSError:
    # Wine's Winsock does not recognize an inherited handle as a socket until it has duplicated it.
    import ctypes
    protocol_info = ctypes.create_string_buffer({_WSAPROTOCOL_INFOW_SIZE})
    ctypes.WinDLL("ws2_32").WSADuplicateSocketW(descriptor, os.getpid(), protocol_info)
    connection = socket.fromshare(protocol_info.raw)
size, code = int(sys.argv[1]), b""
while len(code) < size:
    code += connection.recv(size - len(code)) or sys.exit()
os.environ["{CHANNEL_VARIABLE}"] = str(connection.detach())
eval(code)
"""


class SpawnProcess(ScratchProcess):
    """For `run_code` without a reachable kernel, the process starts with no variables."""

    backend_name = "spawn"
    entry_point = ("jupyter_agent.scratch_kernel.spawn.main", "serve_engine")
    """The module and the function that the new interpreter calls."""

    def __init__(self, options: ProcessOptions) -> None:
        super().__init__(options)
        self._process: InteractiveProcess | None = None
        self._start_task: asyncio.Task[None] | None = None
        self._view: ProjectView | None = None
        self._root = options.policy.root.resolve()
        self._pending_names: dict[str, None] = {}
        """The kernel's variables that have not been requested yet, in order."""
        self._unscanned_sources = options.dry_run_sources
        """A dry run's variables are all transferred before its first cell."""
        self._exported_names: list[str] = []
        self._known_keys: list[str] = []
        self._remaining_memory = int(options.policy.memory * _MEMORY_SHARE)
        self._is_ready = False

    async def start(self) -> None:
        if process_monitor.get_free_memory() < process_monitor.MIN_FREE_BYTES:
            raise ScratchKernelError(process_monitor.LOW_MEMORY_REASON)
        kernel_description = await self._describe_kernel()
        policy = self.options.policy
        policy = replace(
            add_matplotlib_directories(policy),
            interpreter=kernel_description["executable"],
            trace=True,
            read_original=True,
        )
        code = build_named_call_expression(*self.entry_point, [CHANNEL_VARIABLE]).encode()
        argv = [policy.interpreter, "-c", _BOOTSTRAP_SOURCE, str(len(code))]
        self._process = self.options.sandbox.start(argv, policy)
        self.connection = self._process.channel
        self._pending_names = dict.fromkeys(kernel_description["names"])
        if self._pending_names:
            self._pending_names[variable_export.SETTINGS_NAME] = None
        # Not awaited here, so that the kernel pickles the first variables while the interpreter starts.
        self._start_task = asyncio.create_task(self._start_interpreter(code, kernel_description))

    async def run_source(self, source: str, files: Mapping[str, bytes | None] | None = None) -> SourceResult:
        names = find_referenced_names([*self._unscanned_sources, source], self._pending_names)
        if variable_export.SETTINGS_NAME in self._pending_names:
            names.append(variable_export.SETTINGS_NAME)
        if names and files:
            # Loading a variable can import a module, which must be the current version.
            await self._wait_until_ready()
            await super().run_source("", files)
            files = None
        await self._transfer_variables(names)
        self._unscanned_sources = ()
        await self._wait_until_ready()
        return await super().run_source(source, files)

    async def end_process(self) -> None:
        try:
            if self._start_task:
                self._start_task.cancel()
                await asyncio.gather(self._start_task, return_exceptions=True)
        finally:
            if self._process:
                await self._process.stop()

    def has_exited(self) -> bool:
        return self._process is None or not self._process.is_running

    async def _wait_until_ready(self) -> None:
        assert self._start_task
        await self._start_task

    async def wait_for_abort(self) -> ScratchKernelError:
        while True:
            await asyncio.sleep(_MEMORY_POLL_SECONDS)
            if process_monitor.get_free_memory() < process_monitor.MIN_FREE_BYTES:
                return ScratchKernelError(process_monitor.LOW_MEMORY_REASON)

    async def describe_disconnect(self) -> ScratchKernelError:
        assert self._process
        outcome = await self._process.wait()
        if not self._is_ready and not outcome.limit and (lines := outcome.output.strip().splitlines()):
            return ScratchKernelError(f"the scratch kernel did not start ({lines[-1][:300]})")
        error_type = ScratchKernelError if outcome.limit else ProcessExitError
        return error_type(describe_exit(outcome.exit_code, outcome.limit))

    def translate_missing_path(self, path: str) -> str:
        assert self._view
        for directory, host_directory in self._view.path_map.items():
            if Path(path).is_relative_to(directory):
                return str(host_directory / Path(path).relative_to(directory))
        scratch_directory = self._view.scratch_directory
        return "" if scratch_directory and Path(path).is_relative_to(scratch_directory) else path

    async def _describe_kernel(self) -> dict[str, Any]:
        """Return the result of `describe_kernel`, or its equivalent for a process with no variables."""
        options = self.options
        if not options.empty_start_directory:
            try:
                description = await options.kernel.call_on_main_thread(
                    variable_export.describe_kernel, NON_SECRET_VARIABLE.pattern
                )
            except AgentError as error:
                # A dry run without the variables would report errors that the real run does not have.
                if isinstance(error, KernelBusyError) or options.dry_run_sources:
                    raise
                cause = "" if isinstance(options.kernel, NullKernel) else f" {error}"
                self.notes.append(
                    f"There is no kernel, so the scratch kernel started with no variables.{cause}"
                )
            else:
                _check_kernel(description, [self._root, *options.policy.read_roots])
                return description
        return {
            "executable": options.policy.interpreter,
            "directory": str(options.empty_start_directory or options.fallback_directory or self._root),
            "import_paths": [""],
            "environment_names": list(os.environ),
            "environment": {
                name: value for name, value in os.environ.items() if NON_SECRET_VARIABLE.fullmatch(name)
            },
            "is_terminal": False,
            "magics": {},
            "names": [],
        }

    async def _start_interpreter(self, code: bytes, kernel_description: dict[str, Any]) -> None:
        assert self._process
        self._view = view = await self._process.get_view()
        with suppress(ConnectionError):  # The next exchange reports why the process has exited.
            await asyncio.get_running_loop().sock_sendall(self._process.channel, code)
        request = await asyncio.to_thread(self._build_request, view, kernel_description)
        await self.exchange_messages(request, messages.ReadyMessage)
        self._is_ready = True

    def _build_request(self, view: ProjectView, kernel_description: dict[str, Any]) -> SpawnRequest:
        def translate_path(path: str) -> str:
            real_path = Path(os.path.realpath(path))
            if not Path(path).is_absolute() or not real_path.is_relative_to(self._root):
                return path
            view_path = view.root / real_path.relative_to(self._root)
            # A Python environment in the project is not copied.
            is_environment = "site-packages" in real_path.parts or not view_path.exists()
            return path if is_environment and real_path.exists() else str(view_path)

        def translate_paths(paths: list[str]) -> list[str]:
            return [str(view.root / Path(path).relative_to(self._root)) for path in paths if is_inside(path)]

        def is_inside(path: str) -> bool:
            return Path(path).is_relative_to(self._root)

        start_request = build_start_request(self.options.policy, self.options.dry_run_sources)
        start_request["folders"][0] = str(view.root)
        start_request["blanks"] += translate_paths(start_request["blanks"])
        start_request["denied"] += translate_paths(start_request["denied"])
        start_request["drafted"] = []  # No module of the project is loaded yet.
        return SpawnRequest(
            start=start_request,
            directory=translate_path(kernel_description["directory"]),
            import_paths=[translate_path(path) for path in kernel_description["import_paths"]],
            environment=kernel_description["environment"],
            environment_names=kernel_description["environment_names"],
            magics=kernel_description["magics"],
            is_terminal=kernel_description["is_terminal"],
            is_confined=self.options.sandbox.confined,
            original_root=str(self._root),
            unwatched_paths=list(view.unwatched_paths),
            report_path=view.report_path,
            kernel_argv=kernel_description.get("kernel_argv", []),
        )

    async def _transfer_variables(self, names: list[str]) -> None:
        while names:
            with closing(TransferFile()) as transfer_file:
                manifest = await self._export_variables(names, transfer_file)
                transfer_file.seal()
                await self._wait_until_ready()
                request = LoadRequest(
                    manifest=manifest, path=transfer_file.path, cloudpickle_source=read_cloudpickle_source()
                )
                reply = await self.exchange_messages(
                    request, messages.LoadedMessage, transfer_file.send_descriptor
                )
            self._remaining_memory -= manifest["buffer_offset"] + manifest["buffer_size"]
            # A requested name is in neither list if a widget's callback has deleted it.
            loaded_names = {variable["name"] for variable in manifest["variables"]}
            for name in {*names, *manifest["failures"]} - loaded_names:
                del self._pending_names[name]
            names = []
            for index, variable in enumerate(manifest["variables"]):
                del self._pending_names[variable["name"]]
                if variable["name"] == reply.failed_name:
                    names = [later_variable["name"] for later_variable in manifest["variables"][index + 1 :]]
                    break
                self._exported_names.append(variable["name"])
                self._known_keys += variable["keys"]

    async def _export_variables(self, names: list[str], transfer_file: TransferFile) -> dict[str, Any]:
        free_bytes = process_monitor.get_free_memory() - process_monitor.MIN_FREE_BYTES
        request = {
            "names": names,
            "available_names": list(self._pending_names),
            "exported_names": self._exported_names,
            "known_keys": self._known_keys,
            "max_bytes": max(0, min(self._remaining_memory, free_bytes)),
            "path": transfer_file.path,
            "file_id": transfer_file.file_id,
        }
        manifest = await self.options.kernel.call_on_main_thread(
            variable_export.export_variables, request, read_cloudpickle_source()
        )
        if "refusal" in manifest:
            raise ScratchKernelError(manifest["refusal"], needs_kernel=True)
        return manifest


def _check_kernel(description: dict[str, Any], visible_directories: Sequence[Path]) -> None:
    if description["version"] < _MIN_PYTHON_VERSION:
        version = ".".join(map(str, description["version"]))
        raise ScratchKernelError(
            f"the kernel runs Python {version}, and a scratch kernel needs 3.9 or later", needs_kernel=True
        )
    directory = Path(description["directory"])
    if not any(directory.is_relative_to(visible.resolve()) for visible in visible_directories):
        raise ScratchKernelError(
            f"the kernel works in {directory}, which is outside the project; use %cd to return"
        )
