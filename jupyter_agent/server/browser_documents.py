"""Access to the documents that are open in browser tabs. Any thread may call these methods."""

import asyncio
import contextlib
import json
import os
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from jupyter_core.utils import ensure_async

from jupyter_agent.documents.server_discovery import KernelSession, parse_sessions
from jupyter_agent.kernel.injected import inspection
from jupyter_agent.protocol import AgentError, CellRun, FrozenModel
from jupyter_agent.protocol.documents import (
    CatchUpParams,
    DocumentParams,
    EditUnsavedParams,
    IsRunAllParams,
    SnapshotParams,
)
from jupyter_agent.server.live_cells import run_live_cells
from jupyter_agent.server.remote_kernel import RemoteKernel
from jupyter_agent.server.tab_registry import BrowserTab, TabRegistry
from jupyter_agent.session import event_loop
from jupyter_agent.workspace.document_interface import CellEdit

TAB_TIMEOUT_SECONDS = 30
KERNEL_TIMEOUT_SECONDS = 3

prompt_snapshots: ContextVar[dict[tuple[BrowserTab, Path], dict[str, Any] | None]] = ContextVar("snapshots")
"""The notebook snapshot that was sent with a prompt. Only that command's first read uses it."""


class EditCellsParams(DocumentParams):
    """Defined here because the `protocol` package cannot import `CellEdit`."""

    expected: list[tuple[str, str]]
    """Pairs of cell id and source. JavaScript would reorder an object's keys that look like numbers."""
    edits: list[CellEdit]


class BrowserDocuments:
    def __init__(self, tabs: TabRegistry) -> None:
        self.tabs = tabs

    async def notebook(self, path: Path) -> dict[str, Any] | None:
        """The tab lists every cell's revision each time, and sends only the cells that are not cached."""
        if not (document_tab := self.tabs.find_document_tab(path)):
            return None
        tab, document_name = document_tab
        cached_cells = tab.cached_cells.get(document_name, {})
        content = prompt_snapshots.get({}).pop((tab, path), None)
        if not content or not all(
            payload or revision in cached_cells for revision, *payload in content["cells"]
        ):
            content = await self._send_request(
                tab, "notebook", SnapshotParams(name=document_name, cached_revisions=[*cached_cells])
            )
        if not content:
            return None
        cells = {
            revision: payload[0] if payload else cached_cells[revision]
            for revision, *payload in content["cells"]
        }
        tab.cached_cells = tab.cached_cells | {document_name: cells}
        return {**content, "cells": [*cells.values()]}

    async def load_cells(self, path: Path, cell_ids: list[str]) -> list[dict[str, Any]] | None:
        if not (document_tab := self.tabs.find_document_tab(path)):
            return None
        tab, document_name = document_tab
        params = SnapshotParams(name=document_name, cached_revisions=[], cell_ids=cell_ids)
        if not (content := await self._send_request(tab, "notebook", params)):
            return None
        cells = dict(content["cells"])
        tab.cached_cells = tab.cached_cells | {document_name: tab.cached_cells.get(document_name, {}) | cells}
        return [*cells.values()]

    async def unsaved_files(self) -> dict[Path, str]:
        editors = {
            path: (tab, document_name)
            for tab in reversed(self.tabs.list_by_priority())
            for path, document_name in tab.documents.items()
            if document_name in tab.unsaved_names
        }
        texts = await asyncio.gather(
            *(
                self._send_request(tab, "unsavedText", DocumentParams(name=name))
                for tab, name in editors.values()
            )
        )
        return {path: text for path, text in zip(editors, texts, strict=True) if text is not None}

    async def is_open(self, path: Path) -> bool:
        if self.tabs.connected and path.suffix != ".ipynb":
            # A text editor reloads its file, so only a notebook view counts.
            return await self.notebook(path) is not None
        if self.tabs.connected:
            return self.tabs.find_document_tab(path) is not None
        return any(notebook == path.resolve() for _, notebook in await self.tabs.list_kernels())

    async def edit_cells(self, path: Path, expected: dict[str, str], edits: list[CellEdit]) -> None:
        tab, document_name = _require_document_tab(self.tabs.find_document_tab(path), path)
        await self._send_edit(
            tab, "editCells", EditCellsParams(name=document_name, expected=[*expected.items()], edits=edits)
        )

    async def edit_unsaved_file(self, path: Path, expected: str, text: str) -> None:
        tab, document_name = _require_document_tab(self._find_unsaved_editor(path), path)
        await self._send_edit(
            tab, "editUnsaved", EditUnsavedParams(name=document_name, expected=expected, text=text)
        )

    async def save_files(self, paths: list[Path]) -> None:
        for path in paths:
            if editor := self._find_unsaved_editor(path):
                await self._send_edit(editor[0], "saveFile", DocumentParams(name=editor[1]))

    async def files_changed(self, paths: list[Path]) -> None:
        changed_paths = {path.resolve() for path in paths}
        catch_up_requests = []
        for tab in self.tabs.connected if changed_paths else []:
            if names := [name for path, name in tab.documents.items() if path in changed_paths]:
                catch_up_requests.append(self._send_request(tab, "catchUp", CatchUpParams(names=names)))
            else:
                # This tab only needs to refresh its file browser, and may be suspended, so no reply is awaited.
                tab.send_text(
                    json.dumps({"method": "catchUp", "params": CatchUpParams(names=[]).model_dump()})
                )
        # The files are already written. An editor that stays stale warns before it overwrites them.
        await asyncio.gather(*catch_up_requests, return_exceptions=True)

    async def run_cells(self, path: Path, cell_ids: list[str]) -> list[CellRun] | None:
        if not (document_tab := self.tabs.find_document_tab(path)):
            return None
        tab, document_name = document_tab
        return await run_live_cells(
            self.tabs, path, document_name, cell_ids, partial(self._send_request, tab)
        )

    async def run_cells_if_idle(self, path: Path, cell_ids: list[str]) -> list[CellRun] | None:
        document_tab = self.tabs.find_document_tab(path)
        is_idle = document_tab and await self._send_request(
            document_tab[0], "isIdle", DocumentParams(name=document_tab[1])
        )
        return await self.run_cells(path, cell_ids) if is_idle else None

    async def notebook_path(self, kernel: str) -> Path | None:
        # A console that shares the kernel has a session too.
        paths = (path for kernel_id, path in await self.tabs.list_kernels() if kernel_id == kernel)
        return next(
            (path for path in paths if path.suffix == ".ipynb" or self.tabs.find_document_tab(path)), None
        )

    async def kernel_sessions(self) -> list[KernelSession]:
        sessions = await self.tabs.run_on_server_loop(
            ensure_async(self.tabs.app.session_manager.list_sessions())
        )
        return parse_sessions(sessions, self.tabs.root, os.getpid())

    async def kernel_secrets(self, root: Path) -> list[str]:
        """Return the secret values in this project's idle kernels, so that a script redacts outputs as the panel
        does.
        """

        async def query_kernel(notebook: Path) -> list[str]:
            with contextlib.closing(RemoteKernel(self.tabs, notebook)) as kernel:
                with contextlib.suppress(AgentError, TimeoutError):
                    async with asyncio.timeout(KERNEL_TIMEOUT_SECONDS):
                        return await kernel.call_read_only(inspection.collect_secret_values)
                return []

        async def query_all_kernels() -> list[list[str]]:
            notebooks = {path for _, path in await self.tabs.list_kernels() if path.is_relative_to(root)}
            return await asyncio.gather(*map(query_kernel, notebooks))

        return [
            secret
            for secrets in await asyncio.wrap_future(event_loop.submit_coroutine(query_all_kernels()))
            for secret in secrets
        ]

    async def user(self) -> str | None:
        return next((tab.user for tab in self.tabs.connected), None)

    async def is_run_all(self, kernel: str, cell_id: str) -> bool:
        path = await self.notebook_path(kernel)
        document_tab = path and self.tabs.find_document_tab(path)
        return bool(
            document_tab
            and await self._send_request(
                document_tab[0], "isRunAll", IsRunAllParams(name=document_tab[1], id=cell_id)
            )
        )

    def _find_unsaved_editor(self, path: Path) -> tuple[BrowserTab, str] | None:
        tab_name_pairs = (
            (tab, tab.documents.get(path.resolve(), "")) for tab in self.tabs.list_by_priority()
        )
        return next(((tab, name) for tab, name in tab_name_pairs if name in tab.unsaved_names), None)

    async def _send_edit(self, tab: BrowserTab, method: str, params: DocumentParams) -> None:
        # No timeout: a suspended tab would apply the edit when it resumed, after the failure had been reported.
        await self._send_request(tab, method, params, timeout_seconds=None, require_response=True)

    async def _send_request(
        self,
        tab: BrowserTab,
        method: str,
        params: FrozenModel,
        timeout_seconds: float | None = TAB_TIMEOUT_SECONDS,
        require_response: bool = False,
    ) -> Any:
        fields = params.model_dump()
        try:
            async with asyncio.timeout(timeout_seconds):
                reply = await self.tabs.run_on_server_loop(tab.call_method(method, fields))
        except TimeoutError:
            raise AgentError("A JupyterLab tab did not respond. Focus or close the tab.") from None
        if "error" in reply:
            raise AgentError(reply["error"])
        if require_response and "lost" in reply:
            raise AgentError(
                f"The tab with {fields['name']} disconnected before it responded. Check the document first."
            )
        return reply.get("result")


def _require_document_tab(document_tab: tuple[BrowserTab, str] | None, path: Path) -> tuple[BrowserTab, str]:
    if not document_tab:
        raise AgentError(f"{path.name} was saved or closed a moment ago, and was not changed. Try again.")
    return document_tab
