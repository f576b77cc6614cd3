"""Merge changes with the current project state. Nothing is written here, so a conflict leaves the project unchanged."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from jupyter_agent.draft.applied_changes import is_conflict_source
from jupyter_agent.draft.cell_order import TOP_ANCHOR, find_recorded_indexes, list_neighborhood, move_handle
from jupyter_agent.draft.change_content import (
    load_change_bytes,
    load_change_text,
    merge_file_bytes,
    merge_text,
    store_blob,
)
from jupyter_agent.draft.diff import MergeConflictError
from jupyter_agent.draft.draft import decode_as_original, get_cell_type
from jupyter_agent.draft.notebook_text import edit_text_file
from jupyter_agent.draft.proposal import find_anchor, list_anchors
from jupyter_agent.journal import proposals
from jupyter_agent.journal.store import Journal
from jupyter_agent.protocol import AgentError, Change
from jupyter_agent.review.file_transaction import FileWrite, get_file_mode
from jupyter_agent.review.output_edits import build_output_edits, build_snapshot_output_edits
from jupyter_agent.workspace.document_interface import CellEdit
from jupyter_agent.workspace.files.text_file import is_notebook
from jupyter_agent.workspace.notebook import cell_handles
from jupyter_agent.workspace.notebook.deferred_outputs import are_omitted
from jupyter_agent.workspace.notebook.document import (
    Cell,
    Notebook,
    build_notebook,
    create_cell,
    is_agent_cell,
)
from jupyter_agent.workspace.notebook.json_editor import apply_cell_edits
from jupyter_agent.workspace.notebook.saved_notebook import (
    read_saved_notebook,
    require_consistent_pair,
    require_unpaired_if_new,
)
from jupyter_agent.workspace.notebook_lookup import is_open_as_notebook
from jupyter_agent.workspace.project import HISTORY_PATH, Project, compute_execution_hash


def _find_snapshot(file_digest: str, changes: list[Change]) -> str | None:
    """Return the digest of the complete old file for undo, which is exact even where an edit would choose a format."""
    return next(
        (change.after for change in changes if not change.cell and change.before == file_digest), None
    )


@dataclass
class ApplyPlan:
    project: Project
    journal: Journal
    proposal_id: str
    is_approval: bool
    written_changes: list[Change] = field(default_factory=list)
    file_writes: list[FileWrite] = field(default_factory=list)
    editor_updates: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By file path, the editor's current text and its new text."""
    notebook_updates: dict[str, tuple[Notebook, Notebook, list[CellEdit]]] = field(default_factory=dict)
    """By notebook path, the current notebook, the new notebook, and the edits that produce it."""
    handle_states: dict[str, dict[str, Any]] = field(default_factory=dict)
    outdated_hashes: list[str] = field(default_factory=list)
    removable_directories: list[str] = field(default_factory=list)
    """The directories to remove if this plan leaves them empty."""
    manual_edit_targets: list[str] = field(default_factory=list)

    async def add_changes(self, changes: Sequence[Change]) -> None:
        self.project.clear_cache()
        changes_by_notebook: dict[str, list[Change]] = {change.path: [] for change in changes if change.cell}
        unsaved_files = await self.project.get_unsaved_files()
        for change in changes:
            if change.document_path in changes_by_notebook:
                changes_by_notebook[change.document_path].append(change)
            elif await is_open_as_notebook(self.project, change.path):
                raise AgentError(
                    f"{change.path} is open as a notebook now, which would overwrite a change to its file. "
                    "Nothing was written. Close the notebook and shut down its kernel, and try again."
                )
            else:
                await asyncio.to_thread(self._add_file, change, unsaved_files.get(change.path))
        for path, notebook_changes in changes_by_notebook.items():
            await self._add_notebook(path, notebook_changes, unsaved_files)
        write_counts = Counter(write.relative_path for write in self.file_writes)
        if duplicate_path := next((path for path, count in write_counts.items() if count > 1), None):
            raise AgentError(
                f"{duplicate_path} is changed both directly and through its paired notebook, so one change would be "
                "lost. Nothing was written. Deselect one of them, or ask again."
            )

    def preview_cells(self, changes: Sequence[Change], cells: list[Cell]) -> list[Cell]:
        """Return `cells` after the cell changes in `changes` that have no conflict. Outputs may be missing."""
        cells = [
            cell.copy_with_results([], cell.execution_count) if are_omitted(cell.outputs) else cell
            for cell in cells
        ]
        for change in changes:
            with suppress(AgentError):
                self._change_cell(change, cells)
        return cells

    def _add_file(self, change: Change, unsaved_content: bytes | None) -> None:
        relative_path = self._require_writable(change.path)
        current_content = (
            self.project.read_disk_file(relative_path, self.project.settings.max_notebook_size)
            if unsaved_content is None
            else unsaved_content
        )
        try:
            merged_content = merge_file_bytes(
                *load_change_bytes(self.journal, change), current_content, relative_path
            )
        except MergeConflictError as conflict:
            raise self._build_conflict_error(change, conflict, current_content is not None) from conflict
        if merged_content == current_content:
            return
        if merged_content is not None:
            require_consistent_pair(self.project.paths, relative_path)
            if self.is_approval:  # Undo may restore a deleted file of a pair.
                require_unpaired_if_new(self.project.paths, relative_path)
        mode = (
            get_file_mode(self.project.paths.root / relative_path) if merged_content is None else change.mode
        )
        written_change = self._record_change(change, current_content, merged_content, mode=mode)
        if unsaved_content is None:
            self.file_writes.append(FileWrite(written_change, current_content, merged_content))
        elif merged_content is None:
            raise AgentError(
                f"{relative_path} has unsaved changes in an editor. Nothing was written. Save or close it first."
            )
        else:
            self.editor_updates[relative_path] = (
                decode_as_original(unsaved_content, unsaved_content, relative_path),
                decode_as_original(unsaved_content, merged_content, relative_path),
            )

    async def _add_notebook(self, path: str, changes: list[Change], unsaved_files: dict[str, bytes]) -> None:
        project = self.project
        notebook = await project.load_notebook(path if path == HISTORY_PATH else self._require_writable(path))
        if notebook.origin != "live" and (
            path == HISTORY_PATH or await project.is_notebook_open([path, *notebook.paired_paths])
        ):
            if not self.is_approval:
                raise AgentError(
                    f"{path} is open where it cannot be reached. Nothing was written. "
                    "Shut down its kernel, or open it in JupyterLab."
                )
            self.manual_edit_targets += dict.fromkeys(change.target for change in changes)
        elif notebook.origin != "live" and (
            unsaved_path := next(
                (name for name in (path, *notebook.paired_paths) if name in unsaved_files), None
            )
        ):
            raise AgentError(
                f"{unsaved_path} has unsaved changes in an editor. Nothing was written. Save or close it first."
            )
        else:
            notebook = await project.complete_notebook(notebook, {change.cell for change in changes})
            await asyncio.to_thread(self._edit_notebook, notebook, changes)

    def _edit_notebook(self, notebook: Notebook, changes: list[Change]) -> None:
        path, cells = notebook.path, list(notebook.cells)
        is_live = notebook.origin == "live"
        edits = [edit for change in changes for edit in self._change_cell(change, cells, is_live)]
        if not edits:
            return
        edits += self._remove_placeholder_cell(notebook, cells)
        updated_notebook = replace(notebook, cells=cells)
        if is_live:
            edits += build_snapshot_output_edits(self.journal, changes, cells)
            self.notebook_updates[path] = notebook, updated_notebook, edits
        else:
            stored_notebook = self._write_notebook_files(notebook, cells, edits, changes)
            cell_pairs = zip(stored_notebook.cells, cells, strict=True)
            updated_notebook = replace(
                stored_notebook,
                cells=[cell.copy_with_handle(planned_cell.handle) for cell, planned_cell in cell_pairs],
            )
        self.handle_states[path] = cell_handles.adopt_handles(
            updated_notebook, self.project.handle_store.load_state(path)
        )

    def _write_notebook_files(
        self, notebook: Notebook, cells: list[Cell], edits: list[CellEdit], changes: list[Change]
    ) -> Notebook:
        """Plan the write of each file that stores `notebook`. Return the notebook as it will be read from them."""
        path, saved = notebook.path, read_saved_notebook(self.project.paths, notebook.path)
        if saved.notebook.write_error:
            raise AgentError(saved.notebook.write_error)
        if [cell.source for cell in saved.notebook.cells] != [cell.source for cell in notebook.cells]:
            raise AgentError(f"{path} changed just now. Nothing was written. Try again.")
        listed_paths = {path, *(name for change in changes for name in change.paired_paths)}
        stored_notebooks = []
        for file in saved.files:
            if self.is_approval and file.path not in listed_paths:
                raise AgentError(
                    f"{path} was paired with {file.path} after this was proposed, so the diff does not name that "
                    "file. Nothing was written. Ask again to get a fresh proposal."
                )
            # Versions of a notebook share chunks, so this also restores any damaged chunk of the snapshot.
            old_digest, is_outdated = self.journal.put_blob(file.data), file.path in saved.outdated_paths
            if snapshot_digest := _find_snapshot(old_digest, changes):
                new_content = self.journal.get_blob(snapshot_digest)
            elif is_outdated:
                continue
            elif file.text:
                new_content = edit_text_file(file.text, notebook.cells, cells)
            else:
                edits = [*edits, *build_snapshot_output_edits(self.journal, changes, cells)]
                new_content = apply_cell_edits(file.data, edits, file.path, is_restore=not self.is_approval)
            change = Change(
                kind="edit",
                path=self._require_writable(file.path),
                before=old_digest,
                after=snapshot_digest or self.journal.put_blob(new_content),
                notebook=None if is_notebook(path) and not notebook.paired_paths else path,
            )
            self.written_changes.append(change)
            self.file_writes.append(FileWrite(change, file.data, new_content))
            if not is_outdated:
                stored_notebooks.append(file.parse_data(new_content))
        if saved.files[-1].text:
            self._record_stored_sources(path, cells, stored_notebooks[0].cells)
        return stored_notebooks[0]

    def _record_stored_sources(self, path: str, cells: list[Cell], stored_cells: list[Cell]) -> None:
        """A text format drops the blank lines around a cell, and undo has to find the source that it keeps."""
        sources = {
            cell.handle: stored_cell.source
            for cell, stored_cell in zip(cells, stored_cells, strict=True)
            if cell.source != stored_cell.source
        }
        for index, change in enumerate(self.written_changes):
            if change.path == path and change.cell in sources and not change.is_move:
                digest = store_blob(self.journal, sources[change.cell])
                self.written_changes[index] = change.model_copy(update={"after": digest})

    def _remove_placeholder_cell(self, notebook: Notebook, cells: list[Cell]) -> list[CellEdit]:
        """Let new cells replace the blank cell of an empty notebook. `cells` already has the approved changes.

        This is decided at approval, so that a cell in which the user has typed meanwhile is kept.
        """
        is_empty = all(
            is_agent_cell(cell) or not (cell.source.strip() or cell.outputs) for cell in notebook.cells
        )
        if not (self.is_approval and is_empty and len(cells) > len(notebook.cells) > 0):
            return []
        last_cell = notebook.cells[-1]
        if last_cell.source.strip() or not any(cell is last_cell for cell in cells):
            return []
        change = Change(
            kind="delete_cell",
            path=notebook.path,
            cell=last_cell.handle,
            cell_type=get_cell_type(last_cell),
            before=store_blob(self.journal, last_cell.source),
            after=None,
        )
        return self._edit_cell(change, cells)

    def _change_cell(self, change: Change, cells: list[Cell], is_live: bool = False) -> list[CellEdit]:
        if not change.cell:
            return []
        return self._move_cell(change, cells) if change.is_move else self._edit_cell(change, cells, is_live)

    def _move_cell(self, change: Change, cells: list[Cell]) -> list[CellEdit]:
        handle, handles = change.cell or "", [cell.handle for cell in cells]
        if handle not in handles:
            raise self._build_conflict_error(change, MergeConflictError(0, 0, 0), exists=False)
        index = handles.index(handle)
        if change.order_after:
            target_indexes = find_recorded_indexes(handles, handle, change.order_after)
            if index in target_indexes:
                return []
            if index not in find_recorded_indexes(handles, handle, change.order_before):
                raise AgentError(
                    f"{change.target} was moved since then. Nothing was written. "
                    "Revert that move first, or move it manually."
                )
            to_index = target_indexes.start
        elif (anchor := find_anchor(change, handles)) is None:
            raise AgentError(
                f"Cannot move {change.target}: the cells above its new position were deleted after this was "
                "proposed. Nothing was written. Ask again to get a fresh proposal."
            )
        elif (to_index := move_handle(handles, handle, anchor).index(handle)) == index:
            return []
        cells.insert(to_index, cell := cells.pop(index))
        self._record_change(
            change,
            cell.source,
            cell.source,
            order_before=list_neighborhood(handles, handle),
            order_after=list_neighborhood([cell.handle for cell in cells], handle),
        )
        return [CellEdit(kind="move", index=index, to_index=to_index)]

    def _edit_cell(self, change: Change, cells: list[Cell], is_live: bool = False) -> list[CellEdit]:
        cell_handles = [cell.handle for cell in cells]
        index = cell_handles.index(change.cell) if change.cell in cell_handles else None
        current_source = None if index is None else cells[index].source
        try:
            source = merge_text(*load_change_text(self.journal, change), current_source)
        except MergeConflictError as conflict:
            raise self._build_conflict_error(change, conflict, current_source is not None) from conflict
        if source == current_source:
            return []
        if index is None:
            anchor = find_anchor(change, cell_handles)
            index = (
                len(cells)
                if anchor is None
                else 0
                if anchor == TOP_ANCHOR
                else cell_handles.index(anchor) + 1
            )
            raw_cell = create_cell(change.cell_type, source or "", False) | {
                "id": f"{self.proposal_id}-{change.cell}"
            }
            raw_cell = json.loads(self.journal.get_blob(change.whole)) if change.whole else raw_cell
            [cell] = build_notebook(
                {"cells": [raw_cell], "nbformat": 4, "nbformat_minor": 5}, change.path, "saved"
            ).cells
            cells.insert(index, cell.copy_with_handle(change.cell or ""))
            self._record_change(change, None, source)
            return [CellEdit(kind="insert", index=index, cell=raw_cell)]
        if source is None:
            cell_digest = store_blob(self.journal, json.dumps(cells.pop(index).to_nbformat()))
            self._record_change(
                change, current_source, None, whole=cell_digest, anchors=list_anchors(cell_handles, index)
            )
            return [CellEdit(kind="delete", index=index)]
        # The snapshot of a closed notebook already has the cell's outputs.
        cell_digest = store_blob(self.journal, json.dumps(cells[index].to_nbformat())) if is_live else None
        self._record_change(change, current_source, source, whole=cell_digest)
        cells[index] = replace(cells[index], source=source)
        if change.whole and (
            output_edits := build_output_edits(
                index, cells[index], json.loads(self.journal.get_blob(change.whole))
            )
        ):
            return output_edits
        if outputs := cells[index].raw.get("outputs"):
            self.outdated_hashes.append(compute_execution_hash(replace(cells[index], outputs=outputs)))
        return [CellEdit(kind="set_source", index=index, source=source)]

    def _record_change(
        self, change: Change, before: bytes | str | None, after: bytes | str | None, **fields: Any
    ) -> Change:
        blob_digests = {"before": store_blob(self.journal, before), "after": store_blob(self.journal, after)}
        self.written_changes.append(change.model_copy(update=blob_digests | fields | {"hunks": []}))
        return self.written_changes[-1]

    def _require_writable(self, relative_path: str) -> str:
        if (
            resolved_path := self.project.paths.get_relative_path(
                self.project.paths.resolve_writable_path(relative_path)
            )
        ) != relative_path:
            raise AgentError(
                f"{relative_path} has become a link to {resolved_path}. "
                "Nothing was written. Ask again to get a fresh proposal."
            )
        return relative_path

    def _find_conflicting_proposal(self, change: Change) -> str | None:
        """Return the id of a later proposal that made `change` inapplicable."""
        history = proposals.load_proposal_history(self.journal, self.proposal_id)
        last_event = history.decisions[-1] if history.decisions else history.proposal_event
        return next(
            (
                later_history.proposal.id
                for later_history in proposals.iterate_applied_since(self.journal, last_event.time)
                if later_history.proposal.id != self.proposal_id
                and is_conflict_source(later_history, change, self.journal)
            ),
            None,
        )

    def _build_conflict_error(self, change: Change, conflict: MergeConflictError, exists: bool) -> AgentError:
        time_phrase = "after this was proposed" if self.is_approval else "since then"
        if other_id := self._find_conflicting_proposal(change):
            alternative = "ask again to get a fresh proposal" if self.is_approval else "change it manually"
            return AgentError(
                f"{change.target} changed {time_phrase}: proposal {other_id} conflicts with this change. "
                f"Nothing was written. Undo {other_id} first, or {alternative}."
            )
        if not exists or change.before is None:
            description = f"was {'created' if exists else 'deleted'} {time_phrase}"
        elif not conflict.line:
            description = f"changed {time_phrase}, and deleting it would lose your edit"
        else:
            hunk = next(
                (
                    candidate
                    for candidate in change.hunks
                    if candidate.old_start <= conflict.start <= candidate.old_end
                ),
                None,
            )
            hunk_label = f"hunk {hunk.number}" if hunk else "this change"
            description = (
                f"changed {time_phrase}: your edit at line {conflict.line} "
                f"moved or changed the text around {hunk_label}"
                if conflict.in_context
                else f"changed {time_phrase}, and {hunk_label} overlaps your edit at line {conflict.line}"
            )
        advice = (
            "Ask again to get a fresh proposal"
            if self.is_approval
            else "Revert your edit first, or change it manually"
        )
        return AgentError(f"{change.target} {description}. Nothing was written. {advice}.")
