"""Edits cells in a notebook's JSON text in place, so that version control shows only the edit."""

import codecs
import json
import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.document_interface import CellEdit
from jupyter_agent.workspace.notebook.document import (
    Notebook,
    create_cell,
    generate_cell_id,
    join_text,
    parse_notebook,
)
from jupyter_agent.workspace.notebook.json_reader import (
    Fragment,
    JsonContainer,
    parse_fragment,
    split_container,
)
from jupyter_agent.workspace.notebook.notebook_json import parse_notebook_json

_EMPTY_NOTEBOOK = b'{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'
_VALID_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ESCAPED_NON_ASCII = re.compile(rb"\\u(?<!\\\\u)(?!00[0-7])[0-9a-fA-F]{4}")


def require_editable(notebook: Notebook) -> None:
    major_version = notebook.version[0]
    if major_version < 4:
        raise AgentError(
            f"{notebook.path} is in notebook format {major_version}, which can be read but not edited. To upgrade "
            "it, save it once in JupyterLab, or run `jupyter nbconvert --to notebook --inplace` on it."
        )
    if major_version > 4:
        raise AgentError(
            f"{notebook.path} is in notebook format {major_version}, and only format 4 can be edited. "
            "Make this change by hand."
        )


def apply_cell_edits(data: bytes, edits: list[CellEdit], path: str, *, is_restore: bool = False) -> bytes:
    """Apply `edits` to `data`. With `is_restore`, inserted cells are former cells and are not validated."""
    notebook = parse_notebook(data, path)
    require_editable(notebook)
    if not edits:
        return data
    stored = parse_notebook_json(data if b"{" in data else _EMPTY_NOTEBOOK)
    assert stored.document
    assert stored.cells
    cells = JsonContainer(stored.cells.brackets, list(stored.cells.items), list(stored.cells.gaps))
    style = _JsonStyle.from_document(stored.document, stored.data)
    cell_ids = [cell.id for cell in notebook.cells]
    source_types = {type(cell.raw.get("source")) for cell in notebook.cells}

    for edit in edits:
        for index in (edit.index, edit.to_index):
            if not 0 <= index < len(cell_ids) + (edit.kind == "insert"):
                raise AgentError(
                    f"{path} has {len(cell_ids)} cells, so there is none at position {index + 1}. "
                    "Nothing was written. Ask again to get a fresh proposal."
                )
        if edit.kind == "set_source":
            cells.items[edit.index] = _replace_source(cells.items[edit.index], edit.source, style)
        elif edit.kind == "delete":
            _delete_item(cells, edit.index)
            del cell_ids[edit.index]
        elif edit.kind == "move":
            cells.items.insert(edit.to_index, cells.items.pop(edit.index))
            cell_ids.insert(edit.to_index, cell_ids.pop(edit.index))
        else:
            cell = edit.cell
            if not is_restore:
                cell = _ensure_valid_id(cell, notebook, cell_ids)
                _require_valid_cell(cell, notebook)
            _insert_item(
                cells,
                edit.index,
                style.serialize_value(_match_source_type(cell, source_types), depth=2),
                style,
                depth=2,
            )
            cell_ids.insert(edit.index, cell.get("id"))

    view, (start, end) = memoryview(stored.data), stored.cells_span
    return b"".join([view[:start], *cells.list_fragments(), view[end:]])


@dataclass(frozen=True)
class _JsonStyle:
    """The JSON formatting of the program that saved the file."""

    newline: str
    """Empty in a minified file."""
    indent: str
    comma: str
    colon: str
    data: bytes
    """The whole file."""

    @classmethod
    def from_document(cls, document: JsonContainer, data: bytes) -> "_JsonStyle":
        leading_gap, colon = (gap.decode() for gap in document.gaps[:2])
        if line_match := re.search(r"(\r\n|\n|\r)([ \t]*)\Z", leading_gap):
            return cls(line_match[1], line_match[2], ",", colon, data)
        return cls("", "", ", " if colon.endswith(" ") else ",", colon, data)

    @cached_property
    def ascii_only(self) -> bool:
        return self.data.removeprefix(codecs.BOM_UTF8).isascii() and bool(
            _ESCAPED_NON_ASCII.search(self.data)
        )

    def format_line_start(self, depth: int) -> bytes:
        return (self.newline + self.indent * depth).encode()

    def serialize_value(self, value: Any, depth: int = 0) -> bytes:
        encode_json = partial(
            json.dumps,
            value,
            indent=self.indent if self.newline else None,
            separators=(self.comma, self.colon),
        )
        text, ascii_text = encode_json(ensure_ascii=False), encode_json()
        # `ascii_only` scans the whole file, so it is read only if it matters.
        text = ascii_text if text == ascii_text or self.ascii_only else text
        # A lone surrogate can only be inside a JSON string, where its backslash form is the right escape.
        return text.encode(errors="backslashreplace").replace(b"\n", self.format_line_start(depth))


def _find_value_index(container: JsonContainer, key: str) -> int | None:
    """Return the index of the value for `key`. For a duplicate key, JSON parsers use the last."""
    key_indexes = reversed(range(0, len(container.items), 2))
    return next((index + 1 for index in key_indexes if parse_fragment(container.items[index]) == key), None)


def _insert_item(array: JsonContainer, index: int, item: bytes, style: _JsonStyle, depth: int) -> None:
    if not array.items:
        array.gaps = [style.format_line_start(depth), style.format_line_start(depth - 1)]
    else:
        separator = array.gaps[1] if len(array.items) > 1 else style.comma.encode() + array.gaps[0]
        array.gaps.insert(min(index + 1, len(array.items)), separator)
    array.items.insert(index, item)


def _delete_item(array: JsonContainer, index: int) -> None:
    """The exact inverse of `_insert_item`."""
    del array.items[index]
    if array.items:
        del array.gaps[min(index + 1, len(array.items))]
    else:
        array.gaps = [b""]


def _replace_source(cell_json: Fragment, source: str, style: _JsonStyle) -> Fragment:
    cell = split_container(cell_json)
    source_index = _find_value_index(cell, "source")
    if source_index is None:
        separator = style.comma.encode() + style.format_line_start(3) if cell.items else b""
        cell.gaps[-1:-1] = [separator, style.colon.encode()]
        cell.items += [b'"source"', b"[]"]
        source_index = -1
    old_source = parse_fragment(cell.items[source_index])
    if join_text(old_source) == source:
        return cell_json
    if isinstance(old_source, list):
        cell.items[source_index] = _replace_lines(split_container(cell.items[source_index]), source, style)
    else:
        cell.items[source_index] = style.serialize_value(source)
    return cell.to_bytes()


def _replace_lines(array: JsonContainer, source: str, style: _JsonStyle) -> bytes:
    # Serializers differ in what they escape, so an unchanged line keeps its original JSON text.
    json_by_line = {join_text(parse_fragment(item)): item for item in array.items}
    lines = source.splitlines(keepends=True)
    if array.items[-1:] == [b'""'] and source[-1:] in ("", "\n"):
        lines.append("")  # Colab's way to store an empty last line.
    while len(array.items) > len(lines):
        _delete_item(array, len(array.items) - 1)
    while len(array.items) < len(lines):
        _insert_item(array, len(array.items), b"", style, depth=4)
    array.items = [json_by_line.get(line) or style.serialize_value(line) for line in lines]
    return array.to_bytes()


def _match_source_type(cell: dict[str, Any], source_types: set[type]) -> dict[str, Any]:
    """Return `cell` with its source as a string or a list of lines, whichever is in `source_types`."""
    if "source" not in cell or type(cell["source"]) in source_types:
        return cell
    source = join_text(cell["source"])
    return cell | {"source": source if str in source_types else source.splitlines(keepends=True)}


def _ensure_valid_id(
    cell: dict[str, Any], notebook: Notebook, existing_ids: list[str | None]
) -> dict[str, Any]:
    if notebook.version < (4, 5):
        return _omit_id(cell)
    if isinstance(cell.get("id"), str) and _VALID_ID.fullmatch(cell["id"]) and cell["id"] not in existing_ids:
        return cell
    return dict(sorted((cell | {"id": generate_cell_id()}).items()))


def _omit_id(cell: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in cell.items() if key != "id"}


def _require_valid_cell(cell: dict[str, Any], notebook: Notebook) -> None:
    """Validate an inserted `cell`. A plain new cell is always valid, which avoids nbformat's slow import."""
    cell_type = cell.get("cell_type")
    if cell_type in ("code", "markdown", "raw") and _omit_id(cell) == create_cell(
        cell_type, join_text(cell.get("source")), with_id=False
    ):
        return
    from nbformat.validator import iter_validate

    major, minor = notebook.version
    single_cell_notebook = {"cells": [cell], "metadata": {}, "nbformat": major, "nbformat_minor": minor}
    for error in iter_validate(single_cell_notebook):
        # nbformat's own message quotes the cell, including its outputs.
        location = ".".join(map(str, list(error.absolute_path)[2:])) or "its fields"
        raise AgentError(
            f"The new cell would make {notebook.path} invalid in format {major}.{minor} ({location}). "
            "Nothing was written. Insert a plain code, markdown or raw cell."
        )
