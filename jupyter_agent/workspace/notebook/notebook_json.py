"""Parses an .ipynb file cell by cell. Large outputs stay in the file's bytes, which are held in memory once.

A turn or an approval reads the same file several times, and an edit changes few cells. So the latest result is
cached, and the next parse reuses each cell whose bytes are unchanged.
"""

import codecs
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_agent.workspace.files.text_file import DenyPredicate, read_bytes
from jupyter_agent.workspace.notebook.deferred_outputs import DeferredOutputs, list_output_types
from jupyter_agent.workspace.notebook.json_reader import Fragment, JsonContainer, JsonReader

MAX_NESTING_DEPTH = 200
MIN_DEFERRED_CELL_BYTES = 4096
_CELL_DEPTH = 2
_CONTAINER_TYPES = frozenset([dict, list])


@dataclass(frozen=True, eq=False)
class NotebookJson:
    data: bytes
    content: Any
    """The parsed JSON, with `DeferredOutputs` in large cells."""
    document: JsonContainer | None = None
    cells: JsonContainer | None = None
    cells_span: tuple[int, int] = (0, 0)
    """The byte range of `cells` in `data`."""


_latest = NotebookJson(b"null", None)


def read_notebook_bytes(
    path: Path, display_path: str, max_bytes: int, is_denied: DenyPredicate | None = None
) -> bytes:
    """Like `read_bytes`, but return the cached bytes if the file has that content."""
    return read_bytes(path, display_path, max_bytes, is_denied, likely_content=_latest.data)


def parse_notebook_json(data: bytes) -> NotebookJson:
    """Raise ValueError unless `data` is UTF-8 JSON, and RecursionError if it is nested too deeply."""
    global _latest
    if (result := _latest).data != data:
        result = _latest = _NotebookParser(data, result).parse_document()
    return result


def check_nesting(value: Any, depth: int = 0) -> None:
    """Raise RecursionError if `value`, which is inside `depth` containers, exceeds MAX_NESTING_DEPTH."""
    level_containers = [value] if type(value) in _CONTAINER_TYPES else []
    for _ in range(MAX_NESTING_DEPTH - depth):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level_containers)
        # Most of a large notebook is lists of lines, which `isdisjoint` skips without a Python loop.
        nested_containers = (
            values for values in children if not _CONTAINER_TYPES.isdisjoint(map(type, values))
        )
        level_containers = [
            child for values in nested_containers for child in values if type(child) in _CONTAINER_TYPES
        ]
        if not level_containers:
            return
    raise RecursionError


class _NotebookParser:
    def __init__(self, data: bytes, previous: NotebookJson) -> None:
        self._reader = JsonReader(data, len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8))
        self._content: dict[str, Any] = {}
        self._cells: JsonContainer | None = None
        self._cells_span = (0, 0)
        self._previous_cells: list[tuple[Fragment, Any]] = (
            list(zip(previous.cells.items, previous.content["cells"], strict=True)) if previous.cells else []
        )
        self._previous_indexes = {
            _get_cell_key(*previous_cell): index for index, previous_cell in enumerate(self._previous_cells)
        }
        self._expected_index = 0

    def parse_document(self) -> NotebookJson:
        reader = self._reader
        reader.skip_whitespace()
        if reader.is_at(b"{"):
            document = reader.read_container(self._read_field)
            result = NotebookJson(reader.data, self._content, document, self._cells, self._cells_span)
        else:
            result = NotebookJson(reader.data, reader.read_value())
        reader.skip_whitespace()
        if reader.position < len(reader.data):
            raise ValueError(f"Extra data at byte {reader.position}")
        return result

    def _read_field(self, key: str) -> None:
        reader, start = self._reader, self._reader.position
        if key == "cells" and reader.is_at(b"["):
            raw_cells = self._content[key] = []
            self._cells = reader.read_container(lambda _: raw_cells.append(self._read_cell()))
            self._cells_span = start, reader.position
            return
        self._content[key] = reader.read_value()
        check_nesting(self._content[key], depth=1)
        if key == "cells":  # Of duplicate keys, the last one counts.
            self._cells = None

    def _read_cell(self) -> Any:
        reader, start = self._reader, self._reader.position
        has_candidate = self._expected_index < len(self._previous_cells)
        cell_json, raw_cell = self._previous_cells[self._expected_index] if has_candidate else (b"", None)
        if isinstance(raw_cell, dict) and reader.is_at(cell_json):
            reader.position += len(cell_json)
            self._expected_index += 1
        else:
            check_nesting(raw_cell := reader.read_value(), _CELL_DEPTH)
            cell_key = _get_cell_key(reader.view[start : reader.position], raw_cell)
            self._expected_index = self._previous_indexes.get(cell_key, self._expected_index - 1) + 1
        return _defer_outputs(reader.view[start : reader.position], raw_cell)


def _get_cell_key(cell_json: Fragment, raw_cell: Any) -> tuple[int, str]:
    """A hint for finding the same cell in the previous version. The bytes are still compared."""
    return len(cell_json), repr([raw_cell.get("id"), raw_cell.get("source")]) if isinstance(
        raw_cell, dict
    ) else ""


def _defer_outputs(cell_json: Fragment, raw_cell: Any) -> Any:
    outputs = raw_cell.get("outputs") if isinstance(raw_cell, dict) else None
    if isinstance(outputs, DeferredOutputs) or (
        len(cell_json) >= MIN_DEFERRED_CELL_BYTES
        and isinstance(outputs, list)
        and all(isinstance(output, dict) for output in outputs)
    ):
        return raw_cell | {"outputs": DeferredOutputs(list_output_types(outputs), cell_json)}
    return raw_cell
