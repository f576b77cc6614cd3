"""Finds the recorded answer that Run All displays in place of a new request."""

import asyncio

from jupyter_agent.agent.turn_setup import compute_fingerprint
from jupyter_agent.draft.applied_changes import list_applied_changes
from jupyter_agent.draft.change_content import invert_changes
from jupyter_agent.journal import proposals
from jupyter_agent.journal.conversation_log import ConversationLog
from jupyter_agent.journal.store import Journal
from jupyter_agent.journal.turn_chains import add_follow_up_turns, is_answer_complete, list_turn_chain
from jupyter_agent.protocol import AskCommand, PromptEvent
from jupyter_agent.workspace.notebook.document import Cell, Notebook
from jupyter_agent.workspace.project import Project


async def list_recorded_turns(
    command: AskCommand, conversation_log: ConversationLog, project: Project
) -> list[str]:
    """Return the turn ids of the completed answer with the same prompt, cell and preceding cells, if any.

    Changes that were approved since do not count: they would make the model propose the same cells again.
    """
    turns = conversation_log.turns
    for turn_id, (prompt_event, *_) in reversed(turns.items()):
        if isinstance(prompt_event, PromptEvent) and prompt_event.cell_id == command.cell_id:
            turn_ids = list_turn_chain(turns, turn_id)
            break
    else:
        return []
    if not is_answer_complete(turns[turn_ids[-1]]):
        return []
    notebook = await project.load_notebook(project.resolve_notebook_path(None))
    if compute_fingerprint(command, notebook.cells) != prompt_event.fingerprint:
        original_cells = await asyncio.to_thread(
            _revert_later_approvals, notebook, prompt_event, conversation_log.journal, project
        )
        if compute_fingerprint(command, original_cells) != prompt_event.fingerprint:
            return []
    return add_follow_up_turns(conversation_log.events, turn_ids)


def _revert_later_approvals(
    notebook: Notebook, prompt_event: PromptEvent, journal: Journal, project: Project
) -> list[Cell]:
    from jupyter_agent.review.apply_plan import ApplyPlan

    cells = notebook.cells
    for history in proposals.iterate_applied_since(journal, prompt_event.time):
        changes = [change for change in list_applied_changes(history) if change.path == notebook.path]
        plan = ApplyPlan(project, journal, history.proposal.id, is_approval=False)
        cells = plan.preview_cells(invert_changes(changes), cells)
    return cells
