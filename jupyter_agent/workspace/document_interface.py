"""Interfaces to the documents that a browser has open, including unsaved changes. Paths are absolute."""

from pathlib import Path
from typing import Any, Literal, Protocol

from jupyter_agent.protocol import CellRun, FrozenModel


class CellEdit(FrozenModel):
    """One step of an edit. `index` refers to the cell list after the preceding steps."""

    kind: Literal["set_source", "insert", "delete", "move"]
    index: int
    source: str = ""
    cell: dict[str, Any] = {}
    """For an insert: the complete cell in nbformat's format."""
    to_index: int = 0
    """For a move: the index of the cell after this step."""


class LiveDocuments(Protocol):
    """The read-only interface for tools. None always means that no reachable browser has the document open."""

    async def notebook(self, path: Path) -> dict[str, Any] | None:
        """Return the notebook in nbformat's format, with an id on every cell.

        In a large notebook, a cell may have OMITTED_TYPES_KEY in place of its outputs.
        """

    async def load_cells(self, path: Path, cell_ids: list[str]) -> list[dict[str, Any]] | None:
        """Return those of the cells that still exist, with their outputs."""

    async def unsaved_files(self) -> dict[Path, str]:
        """The text of every file editor that has unsaved changes."""

    async def is_open(self, path: Path) -> bool:
        """Whether any front end, including an unreachable one, may have the notebook at `path` open."""


class LiveEditor(LiveDocuments, Protocol):
    """The write interface, which only `review` receives. A write that cannot apply exactly raises AgentError."""

    async def edit_cells(self, path: Path, expected: dict[str, str], edits: list[CellEdit]) -> None:
        """Make all the edits or none. `expected` maps every cell's id to its source, in document order."""

    async def edit_unsaved_file(self, path: Path, expected: str, text: str) -> None:
        """Change the text in an editor that has unsaved changes, and leave it unsaved."""

    async def save_files(self, paths: list[Path]) -> None:
        """Save the editors that `unsaved_files` reports for `paths`, or raise AgentError.

        A path with no unsaved changes is skipped.
        """

    async def files_changed(self, paths: list[Path]) -> None:
        """Report that `paths` were written on disk, so that their editors reload without losing unsaved edits."""

    async def run_cells(self, path: Path, cell_ids: list[str]) -> list[CellRun] | None:
        """Run cells in the notebook, up to the first error. Each `CellRun.cell` is the cell's id."""
