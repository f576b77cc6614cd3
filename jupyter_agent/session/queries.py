"""The read-only queries that a host can make on a session."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from jupyter_agent import model
from jupyter_agent.agent.workflows import WORKFLOWS
from jupyter_agent.card import transcript
from jupyter_agent.card.code_request import build_execution_grant
from jupyter_agent.config import load_settings
from jupyter_agent.draft.change_content import load_change_text
from jupyter_agent.journal import audit, conversations, prompt_queue, proposals
from jupyter_agent.journal.event_redaction import Redact
from jupyter_agent.journal.proposals import ProposalHistory
from jupyter_agent.kernel.injected import inspection
from jupyter_agent.protocol import (
    AgentError,
    AskCommand,
    Attachment,
    Card,
    ConversationView,
    Event,
    PromptEvent,
    Proposal,
    Question,
    Status,
    TurnView,
)
from jupyter_agent.review.decision_paths import build_decision_project
from jupyter_agent.review.run_log import recover_runs
from jupyter_agent.session.recorded_answer import list_recorded_turns
from jupyter_agent.session.state import SessionState
from jupyter_agent.tools import catalog
from jupyter_agent.tools.base import Tool, ToolContext
from jupyter_agent.workspace.files.path_policy import PathPolicy
from jupyter_agent.workspace.project import HISTORY_PATH
from jupyter_agent.workspace.search import file_listing

if TYPE_CHECKING:
    from jupyter_agent.protocol.panel import WorkflowSuggestion

MAX_SKILL_DETAIL_CHARACTERS = 80
MAX_COMPLETIONS = 20
MAX_SCANNED_FILES = 20_000


class SessionQueries:
    def __init__(self, state: SessionState) -> None:
        self._state = state

    def list_events(self, after_seq: int = 0) -> list[Event]:
        """Return the stored events of this conversation whose `seq` is greater than `after_seq`."""
        self._state.sync_identity(self._state.user)
        return audit.list_conversation_events(
            self._state.journal, self._state.get_conversation_log().conversation_id, after_seq
        )

    @property
    def journal_warnings(self) -> list[str]:
        """The warnings that no host has shown yet. A caller removes those that it shows."""
        return self._state.journal.warnings

    def get_last_seq(self) -> int:
        return self._state.journal.get_last_seq()

    def list_log_seqs(self, whole_project: bool = False) -> list[int]:
        """Return the `seq` of each event of this notebook, or of every notebook with `whole_project`."""
        if whole_project:
            return audit.list_project_seqs(self._state.journal)
        return audit.list_notebook_seqs(self._state.journal, self._state.notebook)

    def read_events(self, seqs: list[int]) -> Iterator[Event]:
        return audit.read_events(self._state.journal, seqs)

    def export_events(self) -> Iterator[str]:
        """Yield each event of the project as a line of JSON."""
        return audit.export_events(self._state.journal)

    async def build_log_redactor(self) -> Redact:
        """An event was redacted when it was recorded, but a value may have become known as a secret since."""
        conversation_log = self._state.get_conversation_log()
        return (await self._state.create_tool_context(conversation_log, load_secrets=True)).project.redact

    async def get_question(self) -> Question | None:
        """Return the open question about the notebook's identity, after checking for moves."""
        await self._state.refresh_identity(self._state.user)
        return self._state.get_question()

    def list_turn_ids(self) -> list[str]:
        """Return the turn ids of the current conversation, oldest first."""
        return list(self._state.get_conversation_log().turns)

    def get_proposal_history(self, proposal_id: str) -> ProposalHistory:
        return proposals.load_proposal_history(self._state.journal, proposal_id)

    def list_open_histories(self) -> list[ProposalHistory]:
        return proposals.list_open_proposals(self._state.journal)

    async def create_proposal_context(self, history: ProposalHistory) -> ToolContext:
        """Return a tool context for the conversation in which the proposal of `history` was created."""
        conversation_log = self._state.get_conversation_log(history.proposal_event.conversation)
        return await self._state.create_tool_context(conversation_log)

    def get_last_end_reason(self) -> str | None:
        return next(
            (
                event.reason
                for event in reversed(self._state.get_conversation_log().events)
                if event.type == "end"
            ),
            None,
        )

    def get_turn_view(self, turn_id: str) -> TurnView | None:
        for conversation_log in self._state.conversation_logs.values():
            if turn_id in conversation_log.turns:
                events = conversation_log.turns[turn_id]
                has_outside_directories = any(map(transcript.list_unreadable_directories, events))
                read_roots = self._load_read_roots() if has_outside_directories else []
                return transcript.build_turn_view(
                    events,
                    conversation_log.partial_replies.get(turn_id, ""),
                    read_roots,
                    self._state.notebook not in (None, HISTORY_PATH),
                )
        return None

    def _load_read_roots(self) -> list[Path]:
        with suppress(AgentError):
            return PathPolicy(self._state.root, load_settings(self._state.root)).read_roots
        return []

    def format_turn_trace(self, turn_id: str) -> str:
        return audit.format_trace(audit.list_turn_events(self._state.journal, turn_id), verbose=True)

    def list_conversations(self) -> list[ConversationView]:
        self._state.sync_identity(self._state.user)
        return conversations.list_conversation_views(self._state.journal, self._state.notebook)

    def list_open_proposals(self) -> list[Proposal]:
        self._state.sync_identity(self._state.user)
        return [history.proposal for history in proposals.list_open_proposals(self._state.journal)]

    def list_applied_ids(self) -> list[str]:
        self._state.sync_identity(self._state.user)
        return proposals.list_decided_ids(self._state.journal, "applied", "undone")

    async def get_card(self, proposal_id: str) -> Card:
        from jupyter_agent.card.builder import build_card

        await self._state.refresh_identity(self._state.user)
        conversation_log = self._state.get_conversation_log(
            proposals.load_proposal_history(self._state.journal, proposal_id).proposal_event.conversation
        )
        recover_runs(self._state.journal)
        await conversation_log.wait_for_writes()
        tool_context = await self._state.create_tool_context(conversation_log)
        history = proposals.load_proposal_history(self._state.journal, proposal_id)
        return await build_card(
            history, self._state.journal, tool_context, build_decision_project(tool_context.project)
        )

    def get_change_text(self, proposal_id: str, target: str) -> tuple[str, str]:
        for change in proposals.load_proposal_history(self._state.journal, proposal_id).proposal.changes:
            if change.target == target:
                old_text, new_text = load_change_text(self._state.journal, change)
                return old_text or "", new_text or ""
        raise AgentError(f"{proposal_id} does not change {target}.")

    async def list_recorded_turns(self, command: AskCommand) -> list[str]:
        await self._state.refresh_identity(self._state.user)
        conversation_log = self._state.get_conversation_log()
        with suppress(AgentError):
            project = (await self._state.create_tool_context(conversation_log)).project
            return await list_recorded_turns(command, conversation_log, project)
        return []

    async def list_tools(self) -> list[Tool]:
        return await catalog.list_available_tools(
            await self._state.create_tool_context(self._state.get_conversation_log(), load_secrets=True)
        )

    async def get_status(self) -> Status:
        await self._state.refresh_identity(self._state.user)
        conversation_log = self._state.get_conversation_log()
        tool_context = await self._state.create_tool_context(conversation_log)
        model_name, endpoint = model.describe_model(tool_context.project.settings)
        if endpoint and not model_name:
            # The name is discovered from the endpoint when a turn connects to it.
            prompts = (event for event in reversed(conversation_log.events) if isinstance(event, PromptEvent))
            model_name = next((event.model for event in prompts if event.model), None)
        try:
            sandbox = await tool_context.checks.get_sandbox()
            sandbox_name, sandbox_limitations = sandbox.name, sandbox.limitations
            execution_grant = await build_execution_grant(tool_context)
        except AgentError as error:
            sandbox_name, sandbox_limitations, execution_grant = "none", [str(error)], None
        return Status(
            project=str(self._state.root),
            notebook=None if self._state.notebook == HISTORY_PATH else self._state.notebook,
            origin=next(
                (
                    event.origin
                    for event in reversed(conversation_log.events)
                    if isinstance(event, PromptEvent) and event.origin
                ),
                None,
            ),
            conversation=conversation_log.conversation_id,
            model="scripted replies" if self._state.fallback_model and not endpoint else model_name,
            endpoint=endpoint,
            sandbox=sandbox_name,
            sandbox_gaps=sandbox_limitations,
            interpreter=tool_context.checks.interpreter,
            journal=str(self._state.journal.path),
            journal_size=self._state.journal.get_size(),
            question=self._state.get_question(),
            execution_grant=execution_grant,
            busy=bool(conversation_log.running_turn_id),
            queued_prompts=[event.text for event in prompt_queue.list_queued_prompts(conversation_log)],
            warnings=[*self._state.journal.warnings, *tool_context.project.settings.ignored],
        )

    async def list_skills(self) -> "list[WorkflowSuggestion]":
        from jupyter_agent.protocol.panel import WorkflowSuggestion

        tool_context = await self._state.create_tool_context(self._state.get_conversation_log())
        catalog = await asyncio.to_thread(lambda: tool_context.skill_catalog)
        return [
            WorkflowSuggestion(name=f"/{name}", detail=skill.description[:MAX_SKILL_DETAIL_CHARACTERS])
            for name, skill in sorted(catalog.skills.items())
            if name not in WORKFLOWS
        ]

    async def list_completions(self, prefix: str) -> list[Attachment]:
        await self._state.refresh_identity(self._state.user)
        project, lowercase_prefix = (
            (await self._state.create_tool_context(self._state.get_conversation_log())).project,
            prefix.lower(),
        )
        attachments: list[Attachment] = []
        with suppress(AgentError):
            names = await self._state.kernel.call_read_only(inspection.list_variable_names)
            attachments += [
                Attachment(kind="variable", name=name)
                for name in names
                if name.lower().startswith(lowercase_prefix)
            ][:MAX_COMPLETIONS]
        with suppress(AgentError):
            cells = (await project.load_notebook(project.resolve_notebook_path(None))).cells
            attachments += [
                Attachment(kind="cell", name=cell.handle)
                for cell in cells
                if cell.handle.startswith(lowercase_prefix)
            ][:MAX_COMPLETIONS]
        if self._state.is_local:
            matching_paths = (
                path
                for path in islice(file_listing.walk_files(project.paths, None, {}), MAX_SCANNED_FILES)
                if lowercase_prefix in path.lower()
            )
            names = await asyncio.to_thread(lambda: list(islice(matching_paths, MAX_COMPLETIONS)))
            attachments += [Attachment(kind="file", name=name) for name in names]
        return attachments
