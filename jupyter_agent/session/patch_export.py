"""Export a proposal as a patch for `git apply`."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from jupyter_agent.documents.offline import OfflineDocuments
from jupyter_agent.draft.change_content import (
    invert_changes,
    load_change_bytes,
    load_change_text,
    select_changes,
)
from jupyter_agent.draft.diff import format_unified_diff
from jupyter_agent.draft.proposal import add_python_sources
from jupyter_agent.journal.proposals import ProposalHistory
from jupyter_agent.kernel.interface import NullKernel
from jupyter_agent.protocol import AgentError, Change
from jupyter_agent.session.session import Session
from jupyter_agent.workspace.files.text_file import decode_file, is_notebook
from jupyter_agent.workspace.project import HISTORY_PATH, HandleStore, Project
from jupyter_agent.workspace.redaction.redactor import PLACEHOLDER, Redactor

TEST_PATH_PATTERN = re.compile(r"(?:^|/)(?:tests?/|test_[^/]*\.py$|conftest\.py$)|_test\.py$")


async def export_patch(session: Session, proposal_id: str, hunks: list[int] | None = None) -> bytes:
    """Return the patch of what was written if the proposal was approved, else of `hunks` (default: the stored
    selection).
    """
    history = session.queries.get_proposal_history(proposal_id)
    if history.status == "replaced" or hunks is not None:
        history.require_status("open")
    project = (await session.queries.create_proposal_context(history)).project
    changes = await _build_file_changes(session, history, project, hunks)
    if not changes:
        raise AgentError(f"{proposal_id} changes no file, so it has no patch.")
    # The stored patch was redacted by the proposing process, which may have known secrets that only a kernel holds.
    placeholders = set(PLACEHOLDER.findall(history.proposal_event.patch))
    for change in history.proposal.changes:
        add_python_sources(project.redact, session.state.journal, change)
    file_patches, path_prefix = [], _get_repository_prefix(session.state.root)
    for change in changes:
        old_content, new_content = load_change_bytes(session.state.journal, change)
        # Latin-1 round-trips arbitrary bytes through text.
        path = os.fsencode(path_prefix + change.path).decode("latin-1")
        decoded_texts = (
            None if data is None else data.decode("latin-1") for data in (old_content, new_content)
        )
        file_patches.append(file_patch := format_unified_diff(path, *decoded_texts).encode("latin-1"))
        codec = decode_file(old_content or b"", change.path).codec
        for text in filter(None, load_change_text(session.state.journal, change)):
            placeholders -= set(PLACEHOLDER.findall(text))
            for placeholder, secret_value in _find_secrets(text, change.path, project.redact):
                if project.redact.is_example_value(
                    secret_value, in_test_file=bool(TEST_PATH_PATTERN.search(change.path))
                ):
                    placeholders.discard(placeholder)
                elif any(
                    secret.encode(codec, "replace") in file_patch
                    for secret in _iterate_serialized_lines(secret_value, change.path)
                ):
                    raise _build_secret_error(proposal_id, change.path)
    if placeholders:
        raise _build_secret_error(proposal_id, "what it changes")
    return b"".join(file_patches)


async def _build_file_changes(
    session: Session, history: ProposalHistory, project: Project, hunks: list[int] | None
) -> list[Change]:
    approval = next((decision for decision in history.decisions if decision.decision == "approved"), None)
    if approval and approval.handed_over:
        raise AgentError(
            f"{approval.handed_over[0]} was left for you to paste, so it has no patch. Use git diff."
        )
    changes = approval.written if approval else history.proposal.changes
    if history.status == "open":
        changes = select_changes(session.state.journal, changes, history.resolve_selection(hunks))
    file_changes = [change for change in changes if not change.cell]
    cell_changes = [
        change
        for change in changes
        if change.cell and change.path not in {file_change.document_path for file_change in file_changes}
    ]
    if any(change.path == HISTORY_PATH for change in cell_changes):
        raise AgentError(f"{history.proposal.id} changes cells that are in no file, so it has no patch.")
    from jupyter_agent.review.apply_plan import ApplyPlan

    saved_project = replace(
        project,
        documents=_ClosedDocuments(),
        kernel=NullKernel(),
        handle_store=_ReadOnlyHandleStore(project.handle_store),
        _cache={},
    )
    is_applied = history.status == "applied"
    plan = ApplyPlan(saved_project, session.state.journal, history.proposal.id, is_approval=True)
    mismatch_error = AgentError(
        f"The saved notebook does not contain the cells that {history.proposal.id} changes as they should be. "
        "Save it, and try again."
    )
    try:
        await plan.add_changes(invert_changes(cell_changes) if is_applied else cell_changes)
    except AgentError as error:
        raise mismatch_error from error
    # A proposed move has no effect if the cells that it passes are deleted.
    expected_targets = {change.unique_target for change in cell_changes if approval or not change.is_move}
    if not expected_targets <= {change.unique_target for change in plan.written_changes}:
        raise mismatch_error
    notebook_changes = [change for change in plan.written_changes if not change.cell]
    return [*file_changes, *(invert_changes(notebook_changes) if is_applied else notebook_changes)]


def _get_repository_prefix(root: Path) -> str:
    """git resolves paths from the repository root, and silently skips those outside the current directory."""
    repository_root = next(
        (directory for directory in (root, *root.parents) if (directory / ".git").exists()), root
    )
    return "".join(f"{part}/" for part in root.relative_to(repository_root).parts)


def _find_secrets(text: str, path: str, redact: Redactor) -> Iterator[tuple[str, str]]:
    """The marker and the value of each secret in the file."""
    for fragment in _iterate_strings(json.loads(text)) if is_notebook(path) else [text]:
        for placeholder in set(PLACEHOLDER.findall(redact(fragment))) - set(PLACEHOLDER.findall(fragment)):
            yield placeholder, redact.restore_secrets(placeholder, fragment)


def _iterate_serialized_lines(value: str, path: str) -> Iterator[str]:
    """Each line of `value`, as the file at `path` spells it."""
    for line in filter(str.strip, value.splitlines()):
        yield line
        if is_notebook(path):
            yield from (json.dumps(line, ensure_ascii=ensure_ascii)[1:-1] for ensure_ascii in (True, False))


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from () if key.startswith("image/") else _iterate_strings(item)
    elif isinstance(value, list):
        is_line_list = all(isinstance(item, str) for item in value)
        for item in ["".join(value)] if is_line_list else value:
            yield from _iterate_strings(item)


def _build_secret_error(proposal_id: str, location: str) -> AgentError:
    return AgentError(
        f"The patch would contain a secret from {location}, and redacted it would not apply. "
        f"Approve {proposal_id} instead, or move the secret out of the file and ask again."
    )


class _ClosedDocuments(OfflineDocuments):
    """Reports every document as closed, because a patch applies to the saved file."""

    async def is_open(self, path: Path) -> bool:
        return False


class _ReadOnlyHandleStore:
    """A handle store that ignores updates from the saved file, since a browser may hold newer cells."""

    def __init__(self, handles: HandleStore) -> None:
        self._handles = handles

    def load_state(self, notebook: str) -> dict[str, Any] | None:
        return self._handles.load_state(notebook)

    def get_outdated_hashes(self) -> list[str]:
        return []

    def save_state(self, notebook: str, state: dict[str, Any]) -> None:
        return None

    def add_outdated_hashes(self, marks: list[str]) -> None:
        return None
