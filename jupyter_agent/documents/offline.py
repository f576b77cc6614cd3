"""Fallback implementations for a host that cannot reach a browser or a kernel."""

import asyncio
from pathlib import Path
from typing import Any

from jupyter_agent.documents.server_discovery import iterate_server_notebooks
from jupyter_agent.protocol import AgentError, CellRun
from jupyter_agent.workspace.document_interface import CellEdit


class OfflineDocuments:
    async def notebook(self, path: Path) -> dict[str, Any] | None:
        return None

    async def load_cells(self, path: Path, cell_ids: list[str]) -> list[dict[str, Any]] | None:
        return None

    async def unsaved_files(self) -> dict[Path, str]:
        return {}

    async def is_open(self, path: Path) -> bool:
        def query_servers() -> bool:
            # A server that does not respond may have the notebook open.
            return any(
                notebook_paths is None or path in notebook_paths.values()
                for notebook_paths in iterate_server_notebooks(path)
            )

        return await asyncio.to_thread(query_servers)

    async def edit_cells(self, path: Path, expected: dict[str, str], edits: list[CellEdit]) -> None:
        raise AgentError(f"No browser has {path.name} open. Nothing was written.")

    async def edit_unsaved_file(self, path: Path, expected: str, text: str) -> None:
        raise AgentError(f"No browser has {path.name} open. Nothing was written.")

    async def save_files(self, paths: list[Path]) -> None:
        return None

    async def files_changed(self, paths: list[Path]) -> None:
        return None

    async def run_cells(self, path: Path, cell_ids: list[str]) -> list[CellRun] | None:
        return None
