"""The live documents of every Jupyter server that this user is running."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_runtime_dir

from jupyter_agent.documents.offline import OfflineDocuments
from jupyter_agent.documents.relay_client import RelayClient
from jupyter_agent.documents.server_discovery import (
    KernelSession,
    iterate_server_notebooks,
    iterate_server_sessions,
)
from jupyter_agent.protocol import AgentError, CellRun
from jupyter_agent.workspace.document_interface import CellEdit

# A server imports the engine on its first request, which can be slow.
HANDSHAKE_TIMEOUT_SECONDS = 15


class MultiServerDocuments(OfflineDocuments):
    """The open documents of every JupyterLab that this user runs with the server extension."""

    def __init__(self) -> None:
        self._relay_cache: dict[str, RelayClient | None] = {}

    async def notebook(self, path: Path) -> dict[str, Any] | None:
        for relay in (await self._discover_relays()).values():
            if content := await relay.notebook(path):
                return content
        return None

    async def load_cells(self, path: Path, cell_ids: list[str]) -> list[dict[str, Any]] | None:
        for relay in (await self._discover_relays()).values():
            if (cells := await relay.load_cells(path, cell_ids)) is not None:
                return cells
        return None

    async def unsaved_files(self) -> dict[Path, str]:
        unsaved_texts: dict[Path, str] = {}
        for relay in (await self._discover_relays()).values():
            unsaved_texts = await relay.unsaved_files() | unsaved_texts
        return unsaved_texts

    async def is_open(self, path: Path) -> bool:
        """Called before a saved file is written. Raise if `path` is open, since no user is present to paste a cell."""
        relays = await self._discover_relays()
        if any([await relay.is_open(path) for relay in relays.values()]) or await asyncio.to_thread(
            _is_open_elsewhere, path, set(relays)
        ):
            raise AgentError(
                f"{path.name} is open where it cannot be reached, so nothing was written or decided. "
                "Decide there, open it in JupyterLab, or shut its kernel down."
            )
        return False

    async def edit_cells(self, path: Path, expected: dict[str, str], edits: list[CellEdit]) -> None:
        await (await self._find_document_owner(path)).edit_cells(path, expected, edits)

    async def edit_unsaved_file(self, path: Path, expected: str, text: str) -> None:
        for relay in (await self._discover_relays()).values():
            if path in await relay.unsaved_files():
                return await relay.edit_unsaved_file(path, expected, text)
        await super().edit_unsaved_file(path, expected, text)

    async def save_files(self, paths: list[Path]) -> None:
        for relay in (await self._discover_relays()).values() if paths else ():
            if unsaved_paths := (await relay.unsaved_files()).keys() & set(paths):
                await relay.save_files(sorted(unsaved_paths))
                # `unsaved_files` reports the first server's text, which a later one must not overwrite.
                paths = [path for path in paths if path not in unsaved_paths]

    async def files_changed(self, paths: list[Path]) -> None:
        for relay in (await self._discover_relays()).values() if paths else ():
            await relay.files_changed(paths)

    async def run_cells(self, path: Path, cell_ids: list[str]) -> list[CellRun] | None:
        return await (await self._find_document_owner(path)).run_cells(path, cell_ids)

    async def kernel_secrets(self, root: Path) -> list[str]:
        return [
            secret
            for relay in (await self._discover_relays()).values()
            for secret in await relay.kernel_secrets(root)
        ]

    async def find_kernel_session(self, notebook: Path) -> KernelSession | None:
        """The relay also answers under password authentication, and the sessions API also without the extension."""
        sessions, queried_pids = [], set()
        for pid, relay in (await self._discover_relays()).items():
            with suppress(AgentError):
                sessions += await relay.list_kernel_sessions()
                queried_pids.add(pid)
        for pid in sorted(_list_server_pids() - queried_pids):
            for server_sessions in await asyncio.to_thread(list, iterate_server_sessions(notebook, pid)):
                sessions += server_sessions or []
        return next((session for session in sessions if session.path == notebook), None)

    async def _find_document_owner(self, path: Path) -> RelayClient | OfflineDocuments:
        for relay in (await self._discover_relays()).values():
            if await relay.notebook(path):
                return relay
        return OfflineDocuments()

    async def _discover_relays(self) -> dict[str, RelayClient]:
        """Return the relays by server PID. Servers can start and stop at any time, so each call scans again."""
        relays = {}
        for connection_path in sorted(Path(jupyter_runtime_dir()).glob("jupyter-agent-relay-*.json")):
            import psutil

            pid = connection_path.stem.rpartition("-")[2]
            if pid.isdigit() and psutil.pid_exists(int(pid)):
                if pid not in self._relay_cache:
                    self._relay_cache[pid] = await _verify_relay(RelayClient.discover_relay(connection_path))
                if relay := self._relay_cache[pid]:
                    relays[pid] = relay
        return relays


async def _verify_relay(relay: RelayClient | None) -> RelayClient | None:
    with suppress(AgentError, TimeoutError):
        if relay:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
                await relay.get_user()
        return relay
    return None


def _list_server_pids() -> set[str]:
    return {path.stem.partition("-")[2] for path in Path(jupyter_runtime_dir()).glob("jpserver-*.json")}


def _is_open_elsewhere(path: Path, queried_pids: set[str]) -> bool:
    """Whether `path` is open in a server without the extension, or in the front end that started this process."""
    own_notebook = getattr(
        sys.modules.get("__main__"), "__vsc_ipynb_file__", os.environ.get("JPY_SESSION_NAME")
    )
    if (
        own_notebook
        and os.environ.get("JPY_PARENT_PID") not in queried_pids
        and Path(own_notebook).resolve() == path
    ):
        return True
    # A server that does not respond may have the notebook open.
    return any(
        notebook_paths is None or path in notebook_paths.values()
        for pid in _list_server_pids() - queried_pids
        for notebook_paths in iterate_server_notebooks(path, pid)
    )
