"""Accesses a notebook's kernel from the server. The kernel's environment need not have this package.

Nothing is sent to a subshell while a cell is running. Every request ends in IPython's `post_execute` event, on which
matplotlib would close the figures that the cell is still drawing.
"""

import asyncio
import contextlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from jupyter_core.utils import ensure_async
from jupyter_server.gateway.managers import GatewayMappingKernelManager

from jupyter_agent.kernel.cell_results import KERNEL_DIED_MESSAGE, build_cell_run, build_lost_run
from jupyter_agent.kernel.connection import EXECUTABLE_EXPRESSION, IDLE_TIMEOUT_SECONDS, KernelConnection
from jupyter_agent.kernel.facts_prefetch import FactsPrefetch
from jupyter_agent.kernel.injected import cell_monitor
from jupyter_agent.kernel.injected.prompt_facts import collect_prompt_facts
from jupyter_agent.kernel.interface import KernelBusyError, KernelUnsupportedError
from jupyter_agent.protocol import AgentError, CellRun
from jupyter_agent.server.tab_registry import TabRegistry

Result = TypeVar("Result")

OUTPUT_MESSAGE_TYPES = ("stream", "display_data", "execute_result", "error")
MAX_MONITOR_STOP_ATTEMPTS = 4
NO_INSPECTION_MESSAGE = "the agent cannot see its variables or try cells in it"


class RemoteKernel:
    def __init__(self, tabs: TabRegistry, notebook: Path | None) -> None:
        self.tabs, self.notebook = tabs, notebook
        self._queried_kernel_id: str | None = None
        self._interpreter = sys.executable
        self._connection: KernelConnection | None = None
        self._prefetch: FactsPrefetch | None = None

    def close(self) -> None:
        if self._prefetch:
            self._prefetch.discard_facts()
        if self._connection:
            self._connection.close()
        self._connection = None

    async def get_interpreter(self) -> str:
        with contextlib.suppress(AgentError):
            manager = await self._get_kernel_manager()
            if manager.kernel_id != self._queried_kernel_id:
                # The launch command may be a wrapper, in which case only the kernel can report the real interpreter.
                if Path(command := manager.format_kernel_cmd()[0]).name.startswith("python"):
                    self._interpreter = shutil.which(command) or self._interpreter
                self._interpreter = await self.query_executable(timeout_seconds=0.5)
                self._queried_kernel_id = manager.kernel_id
        return self._interpreter

    async def is_reachable(self) -> bool:
        try:
            await self._get_kernel_manager()
        except AgentError:
            return False
        return True

    async def query_executable(self, timeout_seconds: float = IDLE_TIMEOUT_SECONDS) -> str:
        """Return the kernel's `sys.executable`. Unlike the interpreter lookup, this has no fallback."""
        return await (await self._get_connection()).evaluate_expression(
            EXECUTABLE_EXPRESSION, timeout_seconds
        )

    async def call_on_main_thread(self, function: Callable[..., Result], *arguments: Any) -> Result:
        connection = await self._get_connection()
        if prefetch := self._prefetch:
            facts = prefetch.get_facts(connection, arguments) if function is collect_prompt_facts else None
            prefetch.discard_facts()
            if facts:
                return cast("Result", facts)
        return await connection.call_function(function, arguments)

    call_read_only = call_on_main_thread

    async def prefetch_facts(self, *arguments: Any) -> None:
        """Start `collect_prompt_facts(*arguments)` for the next prompt, unless the kernel is busy or unchanged."""
        with contextlib.suppress(AgentError):
            connection = await self._get_connection()
            if connection.is_idle() and not (self._prefetch and self._prefetch.is_current()):
                self._prefetch = FactsPrefetch(connection, arguments)

    async def get_history(self) -> list[dict[str, Any]]:
        return []

    async def run(self, sources: dict[str, str]) -> list[CellRun]:
        manager = await self._get_kernel_manager()
        runs: list[CellRun] = []
        # A separate connection, since one that was always subscribed to outputs would accumulate them.
        with contextlib.closing(KernelConnection(manager)) as connection:
            await connection.require_idle()
            connection.client.start_channels(stdin=False, hb=False, control=False)
            await connection.await_while_alive(connection.wait_for_subscription())
            for cell_id, source in sources.items():
                if runs and runs[-1].status != "ok":
                    runs.append(CellRun(cell=cell_id, status="not_tried"))
                    continue
                runs.append(await self._run_cell(connection, cell_id, source))
        return runs

    def has_restarted(self) -> bool:
        """Whether the process that the latest request went to has been replaced or shut down."""
        return self._connection is not None and not self._connection.is_connected_to(self._connection.manager)

    async def stop_cell_monitor(self) -> dict[str, Any] | None:
        """Stop the cell monitor. It removes itself when its cell ends, so an unresponsive kernel is skipped."""
        for _ in range(0 if self.has_restarted() else MAX_MONITOR_STOP_ATTEMPTS):
            try:
                return await self.call_on_main_thread(cell_monitor.stop_monitor)
            except KernelBusyError:
                continue
            except AgentError:
                break
        return None

    async def _run_cell(self, connection: KernelConnection, cell_id: str, source: str) -> CellRun:
        await self.call_on_main_thread(cell_monitor.start_monitor, None, source)
        outputs: list[dict[str, Any]] = []

        def collect_output(message: dict[str, Any]) -> None:
            if message["msg_type"] in OUTPUT_MESSAGE_TYPES:
                outputs.append(_convert_output(message))

        execution = connection.client.execute_interactive(
            source, allow_stdin=False, output_hook=collect_output
        )
        request = asyncio.ensure_future(connection.await_while_alive(execution))
        try:
            try:
                reply = await asyncio.shield(request)
            except asyncio.CancelledError:
                await self.tabs.run_on_server_loop(ensure_async(connection.manager.interrupt_kernel()))
                reply = await request
        except AgentError:
            return build_lost_run(cell_id, KERNEL_DIED_MESSAGE, outputs)
        finally:
            request.cancel()
        if reply["content"]["status"] == "aborted":
            await self.stop_cell_monitor()
            return CellRun(cell=cell_id, status="not_tried")
        return build_cell_run(
            cell_id, outputs, await self.stop_cell_monitor(), reply["content"]["status"] == "ok"
        )

    async def list_limitations(self) -> list[str]:
        """Return the permanent limitations of this kernel, as warnings for the panel."""
        try:
            await self._get_kernel_manager()
        except KernelUnsupportedError as error:
            return [str(error)] if self.notebook else []
        except AgentError:
            pass
        return []

    async def _get_kernel_manager(self) -> Any:
        multi_kernel_manager = self.tabs.app.kernel_manager
        if isinstance(multi_kernel_manager, GatewayMappingKernelManager):
            raise KernelUnsupportedError(
                f"The kernel is on another machine, so {NO_INSPECTION_MESSAGE}. Files and tests are this server's."
            )
        kernel_ids = [
            kernel_id for kernel_id, path in await self.tabs.list_kernels() if path == self.notebook
        ]
        if not kernel_ids or kernel_ids[0] not in multi_kernel_manager:
            raise AgentError("No kernel is running for this document. Start one and try again.")
        manager: Any = multi_kernel_manager.get_kernel(kernel_ids[0])
        if (language := manager.kernel_spec.language).lower() != "python":
            raise KernelUnsupportedError(f"The kernel runs {language}, so {NO_INSPECTION_MESSAGE}.")
        return manager

    async def _get_connection(self) -> KernelConnection:
        manager = await self._get_kernel_manager()
        if not self._connection or not self._connection.is_connected_to(manager):
            self.close()
            self._connection = KernelConnection(manager)
        return self._connection


def _convert_output(message: dict[str, Any]) -> dict[str, Any]:
    content = {key: value for key, value in message["content"].items() if key != "transient"}
    return {"output_type": message["msg_type"], **content}
