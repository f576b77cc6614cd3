"""The cell edits with which Undo restores outputs."""

from typing import Any

from jupyter_agent.journal.store import Journal
from jupyter_agent.protocol import Change
from jupyter_agent.workspace.document_interface import CellEdit
from jupyter_agent.workspace.files.text_file import is_notebook
from jupyter_agent.workspace.notebook.document import Cell, is_agent_cell, join_text, parse_notebook


def build_output_edits(index: int, cell: Cell, previous_cell: dict[str, Any]) -> list[CellEdit]:
    """Return the edits that give `cell` the outputs and the execution count of `previous_cell`, if it has its source.

    The cell is replaced, since JupyterLab would trust outputs that are assigned to a cell which has run.
    """
    fields = {key: previous_cell[key] for key in ("outputs", "execution_count") if key in previous_cell}
    raw_cell = cell.to_nbformat()
    if (
        cell.source != join_text(previous_cell.get("source"))
        # The cell is running, or the user has cleared its outputs.
        or cell.execution_count is None
        or is_agent_cell(cell)
        or all(raw_cell.get(key) == value for key, value in fields.items())
    ):
        return []
    raw_cell = raw_cell | fields | {"source": previous_cell["source"]}
    return [CellEdit(kind="delete", index=index), CellEdit(kind="insert", index=index, cell=raw_cell)]


def build_snapshot_output_edits(journal: Journal, changes: list[Change], cells: list[Cell]) -> list[CellEdit]:
    """Return the edits that give the reverted `cells` their outputs in the snapshot of a closed notebook."""
    snapshot = next((change for change in changes if not change.cell and is_notebook(change.path)), None)
    edited_handles = {change.cell for change in changes if change.kind == "edit_cell" and not change.whole}
    if not (snapshot and snapshot.after and edited_handles):
        return []
    previous_cells = parse_notebook(journal.get_blob(snapshot.after), snapshot.path).cells
    edits = []
    for index, cell in enumerate(cells):
        if cell.handle in edited_handles:
            matches = [item for item in previous_cells if item.source == cell.source]
            # A notebook in an old format gets its cell ids only when an editor opens it.
            matches = [item for item in matches if item.id == cell.id] or matches
            edits += build_output_edits(index, cell, matches[0].to_nbformat()) if len(matches) == 1 else []
    return edits
