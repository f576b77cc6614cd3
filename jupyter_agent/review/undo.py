"""Undo and redo of a whole proposal: its text, the outputs of the cells that it ran, and the kernel's variables."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from jupyter_agent.checkpoints.client import CheckpointClient, CheckpointError, RestoreReport
from jupyter_agent.draft.applied_changes import list_applied_changes
from jupyter_agent.formatting import format_name_list
from jupyter_agent.journal import proposals
from jupyter_agent.journal.locks import acquire_lock
from jupyter_agent.journal.proposals import ProposalHistory
from jupyter_agent.journal.run_status import (
    get_cell_statuses,
    has_checkpoint,
    has_undoable_run,
    list_overwritten_outputs,
)
from jupyter_agent.protocol import AgentError, NoticeEvent
from jupyter_agent.protocol.events import CheckpointState, OverwrittenOutputs
from jupyter_agent.review.apply import APPLY_LOCK_TIMEOUT_SECONDS, ProposalApplier
from jupyter_agent.review.output_edits import build_output_edits
from jupyter_agent.workspace.project import Project

Message = tuple[str, CheckpointState | None]
"""A text, and the state of the checkpoint that it reports."""


@dataclass
class UndoRunner:
    applier: ProposalApplier
    project: Project
    """Its kernel is the one of the proposal's notebook."""
    proposal_id: str
    checkpoint_count: int | None = None
    """Set by `undo` to the kernel's execution count at the checkpoint, if it restored every variable."""

    async def undo(self) -> ProposalHistory:
        # Not the apply lock, which other decisions would wait for while large variables are restored.
        async with acquire_lock(
            self.applier.journal,
            "undo",
            APPLY_LOCK_TIMEOUT_SECONDS,
            "Another undo is still running. Try again.",
        ):
            await self.applier.conversation_log.flush()
            history = proposals.load_proposal_history(self.applier.journal, self.proposal_id)
            overwritten_outputs = list_overwritten_outputs(history)
            has_run_cells = history.status == "applied" and any(
                status != "not_tried" for status in get_cell_statuses(history.events_since_decision).values()
            )
            has_text, messages = bool(list_applied_changes(history)), []
            if has_checkpoint(history) and history.status == "undone":
                # An earlier undo left variables to restore, and possibly no text.
                with suppress(AgentError):
                    history = await self.applier.undo(self.proposal_id)
            elif has_text or not has_undoable_run(history):
                history = await self.applier.undo(self.proposal_id)
            if has_checkpoint(history):
                messages = await self._restore_variables()
            elif has_run_cells:
                messages = [("Variables were not restored, since the run has no checkpoint.", None)]
            if history.status == "applied" and (
                overwritten_outputs or any(state == "restored" for _, state in messages)
            ):
                history = await self.applier.undo_run(self.proposal_id)
            await self._commit_messages(history, messages)
            if history.status == "undone":
                with suppress(AgentError):
                    await self._restore_outputs(overwritten_outputs)
            return history

    async def redo(self) -> ProposalHistory:
        history = await self.applier.redo(self.proposal_id)
        undo_seq = history.decisions[-2].seq
        if any(
            isinstance(event, NoticeEvent) and event.checkpoint == "restored" and event.seq > undo_seq
            for event in history.subsequent_events
        ):
            text = "Redo does not bring back the variables of the run. Run the code again to compute them."
            await self._commit_messages(history, [(text, None)])
        return history

    async def _restore_variables(self) -> list[Message]:
        retry_hint = f"`%agent undo {self.proposal_id}` or the Undo button tries again."
        try:
            report = await CheckpointClient(self.project.kernel, self.proposal_id).restore_variables()
        except CheckpointError as error:
            return [(f"Restoring the variables failed, possibly in part: {error}. {retry_hint}", "kept")]
        except AgentError as error:
            return [(f"Variables were not restored. {error} {retry_hint}", "kept")]
        if not report.skipped and not report.drop_reason:
            self.checkpoint_count = report.execution_count
        return list(_describe_report(report, retry_hint))

    async def _restore_outputs(self, overwritten_outputs: list[OverwrittenOutputs]) -> None:
        """Restore the outputs of the cells that ran without being edited, unless the user has run them since."""
        self.project.clear_cache()
        if not overwritten_outputs or not (path := self.project.notebook_path):
            return
        if (notebook := await self.project.load_notebook(path)).origin != "live":
            return
        edits, outputs_by_cell = [], {outputs.cell: outputs for outputs in overwritten_outputs}
        notebook = await self.project.complete_notebook(notebook, outputs_by_cell)
        for index, cell in enumerate(notebook.cells):
            if (
                outputs := outputs_by_cell.get(cell.handle)
            ) and cell.execution_count == outputs.execution_count:
                previous_cell = json.loads(self.applier.journal.get_blob(outputs.whole))
                edits += build_output_edits(index, cell, previous_cell)
        if edits:
            sources = {cell.id or "": cell.source for cell in notebook.cells}
            await self.applier.editor.edit_cells(self.project.paths.root / notebook.path, sources, edits)

    async def _commit_messages(self, history: ProposalHistory, messages: list[Message]) -> None:
        shown_texts = {
            event.text for event in history.events_since_decision if isinstance(event, NoticeEvent)
        }
        for text, state in messages:
            if state or text not in shown_texts:
                await self.applier.conversation_log.commit(
                    NoticeEvent(
                        turn=history.proposal_event.turn,
                        proposal=self.proposal_id,
                        level="info" if state == "restored" else "warning",
                        text=text,
                        checkpoint=state,
                    )
                )


def _describe_report(report: RestoreReport, retry_hint: str) -> Iterator[Message]:
    sentences = [
        f"{verb} {', '.join(names)}."
        for verb, names in (
            ("Restored", report.restored + report.restored_state),
            ("Removed", report.removed),
        )
        if names
    ]
    if sentences or not (report.drop_reason or report.skipped):
        yield " ".join(sentences) or "No variable was restored.", "restored"
    if report.drop_reason:
        subject = "Some variables" if sentences else "Variables"
        yield f"{subject} were not restored, since the checkpoint is gone: {report.drop_reason}.", "lost"
    if uncompared := {name: text for name, text in report.uncompared.items() if name not in report.skipped}:
        yield f"Not restored, if the run changed them: {_format_reasons(uncompared)}.", None
    if report.files:
        yield f"Files written during the run are not restored: {format_name_list(report.files)}.", None
    if report.skipped_state:
        yield f"Changed by the run and not restored: {', '.join(report.skipped_state)}.", None
    if report.skipped:
        text = f"Not restored: {_format_reasons(report.skipped)}."
        yield (f"{text} {retry_hint}", "kept") if report.can_retry else (text, None if sentences else "lost")


def _format_reasons(reasons_by_name: dict[str, str]) -> str:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in sorted(reasons_by_name.items()):
        names_by_reason.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items())
