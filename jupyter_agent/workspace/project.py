"""The current project: files and notebooks from the browser if they are open there, and otherwise from disk."""

import asyncio
import sys
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from jupyter_agent.config import Settings
from jupyter_agent.kernel.interface import Kernel
from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.document_interface import LiveDocuments
from jupyter_agent.workspace.files.path_policy import PathPolicy
from jupyter_agent.workspace.files.text_file import decode_file, is_notebook
from jupyter_agent.workspace.notebook import cell_handles
from jupyter_agent.workspace.notebook.deferred_outputs import are_omitted, list_output_types
from jupyter_agent.workspace.notebook.document import (
    MAGIC_PATTERN,
    Cell,
    Notebook,
    build_notebook,
    parse_notebook,
)
from jupyter_agent.workspace.notebook.history_merge import merge_history
from jupyter_agent.workspace.notebook.jupytext_detection import TEXT_NOTEBOOK_SUFFIXES
from jupyter_agent.workspace.notebook.notebook_json import read_notebook_bytes
from jupyter_agent.workspace.notebook.pairing import find_pairing, is_text_notebook, preload_jupytext
from jupyter_agent.workspace.notebook.saved_notebook import read_saved_notebook
from jupyter_agent.workspace.redaction.python_secrets import list_secret_cells
from jupyter_agent.workspace.redaction.redactor import Redactor

Value = TypeVar("Value")

DATA_FILE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".dat", ".log", ".geojson")
HISTORY_PATH = "(history)"
"""The placeholder path for a kernel that has no notebook file."""
# The tool calls of one reply share one browser request. No model responds within this time.
CACHE_TTL_SECONDS = 0.2
FIRST_BATCH_SIZE = 50
OUTDATED_OUTPUTS = [{"output_type": "stream", "name": "stdout", "text": "(out of date: run it again to see)"}]

_preloaded_notebooks: set[tuple[Path, bool]] = set()
"""Each path that `preload_jupytext` has seen, and whether its metadata named Jupytext. A search takes milliseconds."""


class HandleStore(Protocol):
    def load_state(self, notebook: str) -> dict[str, Any] | None: ...

    def save_state(self, notebook: str, state: dict[str, Any]) -> None: ...

    def get_outdated_hashes(self) -> list[str]:
        """Return the execution hash of each cell that had outputs when it was edited or run outside the notebook."""

    def add_outdated_hashes(self, marks: list[str]) -> None: ...


@dataclass
class Project:
    paths: PathPolicy
    settings: Settings
    redact: Redactor
    documents: LiveDocuments
    kernel: Kernel
    handle_store: HandleStore
    notebook_path: str | None
    """The conversation's notebook."""
    is_local: bool = True
    """False if the files are not on this disk, so that only live cells are accessible."""
    requires_notebook_markers: bool = True
    """False if any script may be read as a notebook: an approved change can remove the last cell marker."""
    _cache: dict[str, tuple[float, "asyncio.Future[Any]"]] = field(default_factory=dict)

    @cached_property
    def shareable_paths(self) -> PathPolicy:
        """The path policy for files whose content may be sent to the model."""
        if self.settings.share_data:
            return self.paths
        deny_patterns = [*self.settings.project_deny, *(f"*{suffix}" for suffix in DATA_FILE_SUFFIXES)]
        return PathPolicy(self.paths.root, self.settings.model_copy(update={"project_deny": deny_patterns}))

    async def can_take_checkpoint(self) -> bool:
        """Return whether approved code in `kernel` is preceded by a checkpoint of its variables."""
        return self.settings.checkpoints > 0 and sys.platform == "linux" and await self.kernel.is_reachable()

    def clear_cache(self) -> None:
        """Make the next read bypass the cache."""
        self._cache.clear()

    async def get_unsaved_files(self) -> dict[str, bytes]:
        """Return the bytes that each editor with unsaved changes would write, by relative path."""
        return await self._fetch_cached("", self._fetch_unsaved_files)

    async def read_file(self, relative_path: str) -> bytes | None:
        unsaved_files = await self.get_unsaved_files()
        return (
            unsaved_files[relative_path]
            if relative_path in unsaved_files
            else self.read_disk_file(relative_path, self.settings.max_file_size)
        )

    def read_disk_file(self, relative_path: str, max_bytes: int) -> bytes | None:
        path = self.paths.resolve_readable_path(relative_path)
        return read_notebook_bytes(path, relative_path, max_bytes) if path.exists() else None

    def resolve_notebook_path(self, requested_path: str | None) -> str:
        if requested_path and requested_path != self.notebook_path:
            if not is_notebook(requested_path) and not requested_path.endswith(TEXT_NOTEBOOK_SUFFIXES):
                raise _build_not_notebook_error(requested_path)
            return self._select_pair_path(
                self.paths.get_relative_path(self.paths.resolve_readable_path(requested_path))
            )
        if not self.notebook_path:
            raise AgentError("No notebook is open. Name one with `notebook`.")
        return self.notebook_path

    def _select_pair_path(self, path: str) -> str:
        """Return the same path for every file of a pair, so that its cells have one set of handles."""
        if is_notebook(path) and not (self.notebook_path or "").endswith(TEXT_NOTEBOOK_SUFFIXES):
            return path
        paths = [path, *(name for name in self.list_paired_paths(path) if not self.paths.is_denied(name))]
        return min(paths, key=lambda name: (name != self.notebook_path, not is_notebook(name), name))

    def list_paired_paths(self, notebook_path: str, notebook: Notebook | None = None) -> list[str]:
        """Return the other files of the Jupytext pair. Pass `notebook` if it is loaded, which avoids a second read."""
        if notebook and notebook.origin != "live":
            return notebook.paired_paths
        with suppress(AgentError):
            path = self.paths.resolve_readable_path(notebook_path)
            if not notebook and is_notebook(notebook_path):
                data = read_notebook_bytes(path, notebook_path, self.settings.max_notebook_size)
                notebook = parse_notebook(data, notebook_path)
            pairing = find_pairing(path, self.paths.root, notebook and notebook.metadata)
            return [
                self.paths.get_relative_path(other.resolve())
                for other in pairing.format_names
                if other != path
            ]
        return []

    async def is_notebook_open(self, paths: list[str]) -> bool:
        """Whether any front end, including an unreachable one, may have one of `paths` open as a notebook."""
        return any([await self.documents.is_open(self.paths.root / path) for path in paths])

    async def load_notebook(self, notebook_path: str) -> Notebook:
        """Call `load_outputs` before reading outputs, except those of a cell with an error or a magic."""
        notebook = await self._fetch_cached(notebook_path, lambda: self._fetch_notebook(notebook_path))
        # A saved output can contain a cell's password after the kernel that held it has exited.
        self.redact.add_cells([cell for cell in notebook.cells if cell.type == "code"])
        return notebook

    async def load_outputs(self, notebook: Notebook, cells: Sequence[Cell]) -> list[Cell]:
        """Return `cells` of `notebook`, with the outputs that the browser omitted."""
        if not (cell_ids := [cell.id or "" for cell in cells if are_omitted(cell.outputs)]):
            return list(cells)
        path = self.paths.resolve_readable_path(notebook.document_path)
        if (raw_cells := await self.documents.load_cells(path, cell_ids)) is None:
            raise AgentError(f"{notebook.path} was closed while its outputs were read. Try again.")
        live_cells = {
            cell.id: cell for cell in build_notebook({"cells": raw_cells}, notebook.path, "live").cells
        }
        return [
            _add_results(cell, live_cells.get(cell.id)) if are_omitted(cell.outputs) else cell
            for cell in cells
        ]

    async def complete_notebook(self, notebook: Notebook, handles: Collection[str | None]) -> Notebook:
        """Return `notebook` with `load_outputs` applied to the cells with `handles`."""
        cells = await self.load_outputs(notebook, [cell for cell in notebook.cells if cell.handle in handles])
        cells_by_handle = {cell.handle: cell for cell in cells}
        return replace(notebook, cells=[cells_by_handle.get(cell.handle, cell) for cell in notebook.cells])

    async def iterate_with_outputs(self, notebook: Notebook, cells: Sequence[Cell]) -> AsyncIterator[Cell]:
        """Like `load_outputs`, but in growing batches, for a caller that may stop early."""
        cells, batch_size = list(cells), FIRST_BATCH_SIZE
        for index, cell in enumerate(cells):
            if are_omitted(cell.outputs):
                batch, batch_size = slice(index, index + batch_size), 2 * batch_size
                cells[batch] = await self.load_outputs(notebook, cells[batch])
            yield cells[index]

    async def load_document(self, notebook_path: str) -> Notebook:
        """Return the cells and outputs that the live or saved document holds, with nothing from the kernel's history.

        The history lacks displays and images, and includes code that is in no cell.
        """
        notebook = await self.load_notebook(notebook_path)
        raw_cells = [cell.raw for cell in await self.load_outputs(notebook, notebook.cells)]
        if notebook.origin == "saved":
            del raw_cells[len((await asyncio.to_thread(self._read_saved_notebook, notebook_path)).cells) :]
        stored_cells = build_notebook({"cells": raw_cells}, notebook_path, notebook.origin).cells
        cells = [
            stored_cell.copy_with_handle(cell.handle)
            for stored_cell, cell in zip(stored_cells, notebook.cells, strict=False)
        ]
        return replace(notebook, cells=cells)

    async def prefetch_notebook(self) -> None:
        """Load the conversation's notebook. Errors are suppressed, since a later read raises them again."""
        with suppress(AgentError):
            await self.load_notebook(self.resolve_notebook_path(None))

    def reserve_handle(self, notebook_path: str) -> str:
        handle, state = cell_handles.reserve_handle(self.handle_store.load_state(notebook_path) or {})
        self.handle_store.save_state(notebook_path, state)
        return handle

    async def _fetch_cached(self, key: str, fetch: Callable[[], Awaitable[Value]]) -> Value:
        cache_timestamp, task = self._cache.get(key, (0.0, None))
        if not task or (task.done() and time.monotonic() - cache_timestamp > CACHE_TTL_SECONDS):
            task = asyncio.ensure_future(fetch())
            self._cache[key] = time.monotonic(), task
        if not task.done():
            await asyncio.shield(task)
            self._cache[key] = time.monotonic(), task
        value: Value = task.result()
        return value

    async def _fetch_unsaved_files(self) -> dict[str, bytes]:
        unsaved_files = {}
        for path, text in (await self.documents.unsaved_files()).items():
            # Editors on denied files, or on files outside the project, are skipped.
            with suppress(AgentError):
                relative_path = self.paths.get_relative_path(self.paths.resolve_readable_path(str(path)))
                unsaved_files[relative_path] = decode_file(
                    self.read_disk_file(relative_path, self.settings.max_file_size) or b"", relative_path
                ).encode(text)
        return unsaved_files

    async def _fetch_notebook(self, notebook_path: str) -> Notebook:
        if notebook_path == HISTORY_PATH:
            notebook = await self._fetch_history()
        elif content := await self.documents.notebook(self.paths.resolve_readable_path(notebook_path)):
            notebook = build_notebook(content, notebook_path, "live")
            preload_key = self.paths.root / notebook_path, "jupytext" in str(notebook.metadata)
            if "jupytext" not in sys.modules and preload_key not in _preloaded_notebooks:
                await asyncio.to_thread(preload_jupytext, self.paths.root / notebook_path, notebook.metadata)
                _preloaded_notebooks.add(preload_key)
        elif not self.is_local:
            raise AgentError(
                f"{notebook_path} is not on this disk. Open it in JupyterLab so that its cells can be read."
            )
        else:
            notebook = await asyncio.to_thread(self._read_saved_notebook, notebook_path)
            if live_notebook := await self._fetch_live_pair(notebook):
                notebook = live_notebook
            elif notebook_path == self.notebook_path and (history := (await self._fetch_history()).cells):
                notebook = merge_history(notebook, history)
        previous_state = self.handle_store.load_state(notebook_path)
        notebook, state = cell_handles.assign_handles(notebook, previous_state)
        if state != previous_state:
            self.handle_store.save_state(notebook_path, state)
        outdated_hashes = set(self.handle_store.get_outdated_hashes())
        if notebook.origin == "live":
            notebook = await self.complete_notebook(notebook, _find_analyzed_cells(notebook, outdated_hashes))
        return _hide_outdated_outputs(notebook, outdated_hashes)

    async def _fetch_history(self) -> Notebook:
        content = {
            "cells": await self.kernel.get_history(),
            "metadata": {},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        return build_notebook(content, HISTORY_PATH, "history")

    async def _fetch_live_pair(self, notebook: Notebook) -> Notebook | None:
        for paired_path in notebook.paired_paths:
            if not self.paths.is_denied(paired_path) and (
                content := await self.documents.notebook(self.paths.root / paired_path)
            ):
                return replace(build_notebook(content, notebook.path, "live"), live_path=paired_path)
        return None

    def _read_saved_notebook(self, notebook_path: str) -> Notebook:
        if (
            self.requires_notebook_markers
            and notebook_path != self.notebook_path
            and not is_notebook(notebook_path)
            and not is_text_notebook(self.paths.resolve_readable_path(notebook_path))
        ):
            raise _build_not_notebook_error(notebook_path)
        return read_saved_notebook(self.paths, notebook_path).notebook


def _build_not_notebook_error(path: str) -> AgentError:
    return AgentError(f"{path} is not a notebook. Use the file tools for it.")


def compute_execution_hash(cell: Cell) -> str:
    """Return a hash that changes when `cell` is edited or runs again."""
    output_fields = [
        (output.get("output_type"), output.get("evalue"), "".join(output.get("text", "")))
        for output in cell.outputs
    ]
    return f"{_compute_execution_key(cell)} {_compute_crc(repr(output_fields))}"


def _compute_execution_key(cell: Cell) -> str:
    return f"{_compute_crc(cell.source)} {cell.execution_count}"


def _compute_crc(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace"))


def _add_results(cell: Cell, live_cell: Cell | None) -> Cell:
    # The outputs of a source that `redact` has not analyzed could contain that source's secrets.
    if not live_cell or (
        live_cell.source != cell.source and live_cell.execution_count != cell.execution_count
    ):
        return cell.copy_with_results([], None)
    return cell.copy_with_results(list(live_cell.outputs), live_cell.execution_count)


def _find_analyzed_cells(notebook: Notebook, outdated_hashes: set[str]) -> set[str]:
    """Return the handles of the omitted outputs that can hold a failure, a timing or a secret, or can be outdated."""
    if not (omitted_cells := [cell for cell in notebook.cells if are_omitted(cell.outputs)]):
        return set()
    cells = [
        *(
            cell
            for cell in omitted_cells
            if "error" in list_output_types(cell.outputs) or MAGIC_PATTERN.search(cell.source)
        ),
        *list_secret_cells([cell for cell in notebook.cells if cell.type == "code"]),
        *_list_outdated_candidates(omitted_cells, outdated_hashes),
    ]
    return {cell.handle for cell in cells}


def _list_outdated_candidates(cells: list[Cell], outdated_hashes: set[str]) -> list[Cell]:
    """A full hash reads all of a cell's outputs, so it is computed only if the execution key matches."""
    execution_keys = {execution_hash.rpartition(" ")[0] for execution_hash in outdated_hashes}
    return [cell for cell in cells if execution_keys and _compute_execution_key(cell) in execution_keys]


def _hide_outdated_outputs(notebook: Notebook, outdated_hashes: set[str]) -> Notebook:
    outdated_handles = {
        cell.handle
        for cell in _list_outdated_candidates(notebook.cells, outdated_hashes)
        if cell.outputs and compute_execution_hash(cell) in outdated_hashes
    }
    cells = [
        replace(cell, outputs=OUTDATED_OUTPUTS) if cell.handle in outdated_handles else cell
        for cell in notebook.cells
    ]
    return replace(notebook, cells=cells)
