"""One snapshot type for live, saved and history notebooks. Parsing is as lenient as JupyterLab's."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from jupyter_agent.protocol import AgentError, Origin
from jupyter_agent.workspace.notebook.deferred_outputs import OMITTED_TYPES_KEY, DeferredOutputs
from jupyter_agent.workspace.notebook.notebook_json import (
    MAX_NESTING_DEPTH,
    NotebookJson,
    check_nesting,
    parse_notebook_json,
)

NEWEST_FORMAT = (4, 5)
MAGIC_PATTERN = re.compile(r"^[ \t]*(?:[\w, ]+=[ \t]*)?[%!]", re.MULTILINE)
AGENT_MAGIC_PATTERN = re.compile(r"^\s*%%?agent\b", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Cell:
    id: str | None
    type: str
    source: str
    execution_count: int | None
    outputs: Sequence[dict[str, Any]]
    """In a large live notebook, only their number and types may be known. See `Project.load_outputs`."""
    raw: dict[str, Any]
    """The cell in nbformat's format, as stored, except that its outputs may be `DeferredOutputs`."""
    handle: str = ""

    def copy_with_handle(self, handle: str) -> "Cell":
        """Return a copy with `handle`. Every read copies every cell, and `dataclasses.replace` is 3 times slower."""
        return Cell(self.id, self.type, self.source, self.execution_count, self.outputs, self.raw, handle)

    def copy_with_results(self, outputs: list[dict[str, Any]], execution_count: int | None) -> "Cell":
        fields: dict[str, Any] = {"outputs": outputs, "execution_count": execution_count}
        return replace(self, raw=self.raw | fields, **fields)

    def to_nbformat(self) -> dict[str, Any]:
        """Return the complete cell as stored."""
        outputs = self.raw.get("outputs")
        return self.raw | {"outputs": list(outputs)} if isinstance(outputs, DeferredOutputs) else self.raw


@dataclass(frozen=True)
class Notebook:
    path: str
    origin: Origin
    language: str
    cells: list[Cell]
    version: tuple[int, int]
    kernel_name: str = ""
    durations: dict[str, float] = field(default_factory=dict)
    """By cell id, the seconds that the last run took, as measured by the browser tab."""
    metadata: dict[str, Any] = field(default_factory=dict)
    paired_paths: list[str] = field(default_factory=list)
    """For a saved notebook: the other files of its Jupytext pair."""
    live_path: str = ""
    """The paired file that the browser has open, if that is not `path`."""
    write_error: str = ""
    """The reason that the files of a saved notebook cannot be written consistently."""

    @property
    def document_path(self) -> str:
        """The path under which the browser knows this notebook."""
        return self.live_path or self.path


def parse_notebook(data: bytes, path: str) -> Notebook:
    try:
        notebook_json = parse_notebook_json(data)
    except RecursionError:
        raise _build_nesting_error(path) from None
    except ValueError as error:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise AgentError(f"{path} is not UTF-8 text, which Jupyter requires. Save it as UTF-8.") from None
        if not text or text.isspace():
            return Notebook(path, "saved", "python", [], NEWEST_FORMAT)
        raise AgentError(f"{path} {_describe_json_error(text, error)}") from None
    return _build_saved_notebook(notebook_json, path)


@lru_cache(maxsize=1)
def _build_saved_notebook(notebook_json: NotebookJson, path: str) -> Notebook:
    return _convert_content(notebook_json.content, path, "saved")


def build_notebook(content: dict[str, Any], path: str, origin: Origin) -> Notebook:
    try:
        check_nesting(content)
    except RecursionError:
        raise _build_nesting_error(path) from None
    return _convert_content(content, path, origin)


def _convert_content(content: dict[str, Any], path: str, origin: Origin) -> Notebook:
    if not isinstance(content, dict):
        raise _build_format_error(path, "it is not a JSON object")
    major_version = _parse_integer(content.get("nbformat")) or 4
    version = (major_version, _parse_integer(content.get("nbformat_minor")) or 0)
    language = _detect_language(content)
    if major_version < 4:
        content = _upgrade_format(content, path)
    if not isinstance(content.get("cells"), list):
        raise _build_format_error(path, "it has no list of cells")
    raw_cells = map(_mark_omitted_outputs, content["cells"]) if origin == "live" else content["cells"]
    cells = [_parse_cell(raw_cell, cell_number, path) for cell_number, raw_cell in enumerate(raw_cells, 1)]
    kernel_name = join_text(get_nested_value(content, "metadata", "kernelspec", "name"))
    durations = content.get("durations", {}) if origin == "live" else {}
    metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
    return Notebook(path, origin, language, cells, version, kernel_name, durations, metadata)


def is_agent_cell(cell: Cell) -> bool:
    return cell.type == "code" and "%agent" in cell.source and bool(AGENT_MAGIC_PATTERN.search(cell.source))


def create_cell(type: str, source: str, with_id: bool) -> dict[str, Any]:
    cell: dict[str, Any] = {"cell_type": type, "metadata": {}, "source": source}
    if type == "code":
        cell |= {"execution_count": None, "outputs": []}
    if with_id:
        cell["id"] = generate_cell_id()
    return dict(sorted(cell.items()))  # Jupyter saves the keys in sorted order.


def generate_cell_id() -> str:
    return str(uuid.uuid4())


def join_text(value: Any) -> str:
    """Return `value`, which nbformat stores as a string or a list of lines, as one string."""
    if isinstance(value, list):
        return "".join(map(str, value))
    return "" if value is None else str(value)


def get_nested_value(content: Any, *keys: str) -> Any:
    """Return the value at `keys`, or None if a key is missing or a parent is not a dictionary."""
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def _mark_omitted_outputs(raw_cell: Any) -> Any:
    if not isinstance(raw_cell, dict) or OMITTED_TYPES_KEY not in raw_cell:
        return raw_cell
    fields = dict(raw_cell)
    fields["outputs"] = DeferredOutputs(fields.pop(OMITTED_TYPES_KEY))
    return fields


def _parse_cell(raw_cell: Any, cell_number: int, path: str) -> Cell:
    if not isinstance(raw_cell, dict):
        raise _build_format_error(path, f"its cell number {cell_number} is not a JSON object")
    cell_id, outputs = raw_cell.get("id"), raw_cell.get("outputs")
    if type(outputs) is not DeferredOutputs:
        outputs = [item for item in outputs if isinstance(item, dict)] if isinstance(outputs, list) else []
    return Cell(
        id=cell_id if isinstance(cell_id, str) and cell_id else None,
        type=join_text(raw_cell.get("cell_type")) or "raw",
        source=join_text(raw_cell.get("source")),
        execution_count=_parse_integer(raw_cell.get("execution_count")),
        outputs=outputs,
        raw=raw_cell,
    )


def _parse_integer(value: Any) -> int | None:
    """Accept integral floats, because JavaScript does not distinguish 3.0 from 3."""
    return int(value) if type(value) is int or (type(value) is float and value.is_integer()) else None


def _detect_language(content: dict[str, Any]) -> str:
    metadata = content.get("metadata")
    declared_language = (
        get_nested_value(metadata, "kernelspec", "language")
        or get_nested_value(metadata, "language_info", "name")
        or get_nested_value(metadata, "language")
        or ("r" if get_nested_value(metadata, "kernelspec", "name") == "ir" else "python")
    )
    language = join_text(declared_language).lower()
    return "python" if re.fullmatch(r"i?python[\d. ]*", language) else language


def _upgrade_format(content: dict[str, Any], path: str) -> dict[str, Any]:
    import nbformat

    try:
        legacy_notebook = nbformat.versions[content["nbformat"]].to_notebook_json(content)
        upgraded_notebook: dict[str, Any] = nbformat.convert(legacy_notebook, 4)
    except Exception as error:  # The converters do not validate, so a corrupt file can raise anything.
        raise _build_format_error(path, f"converting it from format {content['nbformat']} failed") from error
    for cell in upgraded_notebook["cells"]:
        cell.pop("id", None)  # The converter generates a new id on every read.
    return upgraded_notebook


def _describe_json_error(text: str, error: ValueError) -> str:
    if text.startswith("version https://git-lfs"):
        return "is a Git LFS pointer, not the notebook itself. Run `git lfs pull` to fetch it."
    if (marker_index := ("\n" + text).find("\n<<<<<<<")) >= 0:
        line_number = text.count("\n", 0, marker_index) + 1
        return f"has merge conflict markers at line {line_number}. Resolve the conflict first."
    if re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
        return "is a web page, not a notebook. Download the raw file instead."
    try:
        json.loads(text)
    except ValueError as document_error:
        error = document_error  # Its line number counts from the start of the file.
    except RecursionError:
        pass
    return f"is not valid JSON ({error}). Repair it, or restore it from a checkpoint or version control."


def _build_nesting_error(path: str) -> AgentError:
    return AgentError(
        f"{path} nests JSON more than {MAX_NESTING_DEPTH} levels deep. Clear the output or metadata that does so."
    )


def _build_format_error(path: str, reason: str) -> AgentError:
    return AgentError(f"{path} is not a readable notebook: {reason}. Check that it opens in JupyterLab.")
