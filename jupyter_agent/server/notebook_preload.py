"""Transfers and analyzes a notebook's sources while the user types its first prompt."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from jupyter_agent.protocol import AgentError
from jupyter_agent.server.browser_documents import BrowserDocuments
from jupyter_agent.workspace.notebook.document import build_notebook
from jupyter_agent.workspace.notebook.name_problems import find_name_problems
from jupyter_agent.workspace.redaction.redactor import Redactor


async def preload_notebook(documents: BrowserDocuments, path: Path) -> None:
    """Fill the caches of cells and of their analyses. Errors are suppressed, since the prompt raises them again."""
    document_tab = documents.tabs.find_document_tab(path)
    if not document_tab or document_tab[1] in document_tab[0].cached_cells:
        return
    with suppress(AgentError):
        if content := await documents.notebook(path):
            await asyncio.to_thread(_analyze_sources, content, path.name)


def _analyze_sources(content: dict[str, Any], name: str) -> None:
    notebook = build_notebook(content, name, "live")
    code_cells = [replace(cell, outputs=[]) for cell in notebook.cells if cell.type == "code"]
    Redactor().add_cells(code_cells)
    if notebook.language == "python":
        find_name_problems(code_cells)
