"""A verification that the user requested. It is journaled as a turn with no model, so every host can display it."""

import asyncio
import secrets
import time
from typing import Literal

from jupyter_agent.journal.conversation_log import ConversationLog
from jupyter_agent.protocol import (
    VERIFY_WORKFLOW,
    AgentError,
    Event,
    NoticeEvent,
    Progress,
    PromptEvent,
    TurnEndEvent,
    VerificationEvent,
    VerifyCommand,
)
from jupyter_agent.tools.base import ToolContext


async def run_verification_turn(
    command: VerifyCommand, conversation_log: ConversationLog, tool_context: ToolContext
) -> None:
    """The caller holds the conversation's lock. An unreadable notebook raises AgentError, and starts no turn."""
    from jupyter_agent.checks.verification import verify_notebook

    turn_id, start_time, project = secrets.token_hex(4), time.perf_counter(), tool_context.project
    notebook = await project.load_notebook(project.resolve_notebook_path(command.notebook))

    def add_event(event: Event) -> None:
        conversation_log.add_event(event.model_copy(update={"turn": turn_id}))

    def report_progress(progress: Progress) -> None:
        conversation_log.report_progress(progress.model_copy(update={"turn": turn_id}))

    add_event(
        PromptEvent(
            text=f"Verify {notebook.path}", model="", workflow=VERIFY_WORKFLOW, origin=notebook.origin
        )
    )
    reason: Literal["done", "stopped", "error"] = "error"
    try:
        verification = await verify_notebook(tool_context.checks, notebook.path, report_progress)
        add_event(VerificationEvent(verification=verification))
        reason = "done"
    except asyncio.CancelledError:
        reason = "stopped"
    except AgentError as error:
        add_event(NoticeEvent(level="error", text=str(error)))
    finally:
        add_event(TurnEndEvent(reason=reason, seconds=round(time.perf_counter() - start_time, 3)))
        await asyncio.shield(conversation_log.flush())
