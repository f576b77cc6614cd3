"""A notebook on disk: one .ipynb file, one text file, or the files of a Jupytext pair."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.files.path_policy import PathPolicy
from jupyter_agent.workspace.files.text_file import is_notebook
from jupyter_agent.workspace.notebook.document import Notebook, parse_notebook
from jupyter_agent.workspace.notebook.jupytext_detection import TEXT_NOTEBOOK_SUFFIXES
from jupyter_agent.workspace.notebook.notebook_json import read_notebook_bytes
from jupyter_agent.workspace.notebook.pairing import Pairing, find_pairing
from jupyter_agent.workspace.notebook.text_notebook import (
    JupytextMissingError,
    TextNotebook,
    convert_node,
    list_cell_contents,
    translate_jupytext_errors,
)


class PairConflictError(AgentError):
    """Two files of a pair have different cells, and Jupytext would not read the newer one."""


@dataclass(frozen=True)
class NotebookFile:
    path: str
    data: bytes
    mtime_ns: int
    text: TextNotebook | None = None
    """None for an .ipynb file."""

    def parse_data(self, data: bytes | None = None) -> Notebook:
        """Parse `data` (default: the current content) in this file's format."""
        if self.text:
            return (self.text if data is None else self.text.with_data(data)).notebook
        return parse_notebook(self.data if data is None else data, self.path)


@dataclass(frozen=True)
class SavedNotebook:
    notebook: Notebook
    files: list[NotebookFile]
    """In write order. Jupytext refuses to open a pair whose .ipynb file is newer, so that file is first."""
    outdated_paths: list[str] = field(default_factory=list)
    """The files whose cells differ from those of a newer text file. An edit leaves them as they are."""
    has_conflict: bool = False

    def get_text_notebook(self, path: str) -> TextNotebook | None:
        return next((file.text for file in self.files if file.path == path), None)


def read_saved_notebook(paths: PathPolicy, notebook_path: str) -> SavedNotebook:
    """Read `notebook_path` and its paired files. If only a paired file is unusable, it has `write_error`."""
    path = paths.resolve_readable_path(notebook_path)
    pairing, write_error = Pairing(), ""
    data = _read_data(paths, path, notebook_path)
    metadata = parse_notebook(data, notebook_path).metadata if is_notebook(notebook_path) else None
    try:
        pairing = find_pairing(path, paths.root, metadata)
    except AgentError as error:
        write_error = str(error)
    own_file = _build_file(pairing, path, notebook_path, data)
    paired_paths = [
        paths.get_relative_path(paired_path.resolve())
        for paired_path in pairing.format_names
        if paired_path != path
    ]
    notebook = replace(own_file.parse_data(), paired_paths=paired_paths, write_error=write_error)
    if not paired_paths:
        return SavedNotebook(notebook, [own_file])
    try:
        files = [own_file]
        for paired_path in pairing.format_names.keys() - {path}:
            real_path = paths.resolve_readable_path(paths.get_relative_path(paired_path))
            name = paths.get_relative_path(real_path)
            files.append(_build_file(pairing, paired_path, name, _read_data(paths, real_path, name)))
        return _combine_files(
            notebook, sorted(files, key=lambda file: (bool(file.text), file.mtime_ns, file.path))
        )
    except AgentError as error:
        write_error = f"{notebook_path} is paired by Jupytext. {error}"
        return SavedNotebook(
            replace(notebook, write_error=write_error),
            [own_file],
            has_conflict=isinstance(error, PairConflictError),
        )


def require_consistent_pair(paths: PathPolicy, relative_path: str) -> None:
    """Raise if a write to the text file `relative_path` could make Jupytext discard newer cells in a paired file."""
    path = paths.root / relative_path
    if path.suffix not in TEXT_NOTEBOOK_SUFFIXES or not path.is_file():
        return
    try:
        if len(find_pairing(path, paths.root).format_names) < 2:
            return
        saved = read_saved_notebook(paths, relative_path)
    except JupytextMissingError:
        raise
    except AgentError:
        return  # The file tools can repair a file that Jupytext cannot read.
    if saved.has_conflict:
        raise AgentError(saved.notebook.write_error)


def require_unpaired_if_new(paths: PathPolicy, relative_path: str) -> None:
    """Raise if `relative_path` does not exist, and Jupytext would read an existing notebook's cells from it."""
    path = paths.root / relative_path
    if path.suffix not in TEXT_NOTEBOOK_SUFFIXES or path.is_file():
        return
    try:
        paired_path = next(iter(find_pairing(path, paths.root).format_names), None)
    except JupytextMissingError:
        raise
    except AgentError:
        return  # A broken configuration pairs nothing.
    if paired_path:
        raise AgentError(
            f"Jupytext pairs {relative_path} with {paths.get_relative_path(paired_path)}, so a new file there would "
            "replace the cells of that notebook. Nothing was written. Choose another name."
        )


def _read_data(paths: PathPolicy, path: Path, name: str) -> bytes:
    max_bytes = paths.settings.max_notebook_size if is_notebook(name) else paths.settings.max_file_size
    return read_notebook_bytes(path, name, max_bytes, paths.is_denied)


def _build_file(pairing: Pairing, path: Path, name: str, data: bytes) -> NotebookFile:
    text = None if is_notebook(name) else pairing.load_text_notebook(path, name, data)
    try:
        return NotebookFile(name, data, path.stat().st_mtime_ns, text)
    except OSError as error:
        raise AgentError(f"{name} cannot be read: {error.strerror}. Try again.") from error


def _combine_files(notebook: Notebook, files: list[NotebookFile]) -> SavedNotebook:
    """As in Jupytext, the newest text file has the sources, and the .ipynb file has the outputs."""
    source_file, output_file = files[-1], None if files[0].text else files[0]
    source_contents = list_cell_contents(source_file.parse_data().cells)
    outdated_files = [
        file for file in files if list_cell_contents(file.parse_data().cells) != source_contents
    ]
    for file in outdated_files:
        is_preferred = file.mtime_ns > source_file.mtime_ns or (file.text and file.path == notebook.path)
        if not source_file.text or (is_preferred and not _is_stored_as(file, source_file.text)):
            raise PairConflictError(
                f"{file.path} and {source_file.path} have different cells, and an edit would lose one version. "
                f"Nothing was written. Compare them with `jupytext --diff {file.path} {source_file.path}`, and "
                "keep the newer one with `jupytext --sync`."
            )
    if output_file in outdated_files and output_file and source_file.text:
        combined_notebook = _add_outputs(source_file.text, output_file.parse_data())
    else:
        combined_notebook = (output_file or source_file).parse_data()
    return SavedNotebook(
        replace(combined_notebook, path=notebook.path, paired_paths=notebook.paired_paths),
        files,
        [file.path for file in outdated_files],
    )


def _is_stored_as(file: NotebookFile, text: TextNotebook) -> bool:
    """Whether the cells of `file` differ from those of `text` only because the text format cannot represent them."""
    converted = text.rewrite_cells(file.parse_data().cells)
    return list_cell_contents(converted.notebook.cells) == list_cell_contents(text.notebook.cells)


def _add_outputs(text: TextNotebook, output_notebook: Notebook) -> Notebook:
    with translate_jupytext_errors(text.path):
        import nbformat
        from jupytext.combine import combine_inputs_with_outputs

        content: dict[str, Any] = {
            "cells": [
                {"metadata": {}} | cell.to_nbformat() | {"source": cell.source}
                for cell in output_notebook.cells
            ],
            "metadata": output_notebook.metadata,
            "nbformat": 4,
            "nbformat_minor": output_notebook.version[1],
        }
        return convert_node(
            combine_inputs_with_outputs(deepcopy(text.node), nbformat.from_dict(content)), text.path
        )
