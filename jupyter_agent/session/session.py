"""Dispatch each command to its handler."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from jupyter_agent import model
from jupyter_agent.acp_agents.connection import connect_agent, validate_selection
from jupyter_agent.agent.follow_up import FollowUp
from jupyter_agent.agent.turn import Turn
from jupyter_agent.agent.workflows import CHAT_WORKFLOW, Workflow, get_turn_workflow
from jupyter_agent.config import add_read_root, get_acp_agent_name, load_settings, save_setting
from jupyter_agent.journal import audit, conversations, notes, proposals
from jupyter_agent.journal.conversation_log import ConversationLog, Listener
from jupyter_agent.journal.locks import lock_conversation
from jupyter_agent.model.base import ProgressCallback
from jupyter_agent.protocol import (
    AdoptCommand,
    AgentError,
    AllowReadCommand,
    AskCommand,
    Command,
    ConfigureCommand,
    ControlCommand,
    DecisionCommand,
    KeepCellCommand,
    NoticeEvent,
    ResumeCommand,
    ReviseCommand,
    RevokeCommand,
    RewindCommand,
    SelectCommand,
    VerifyCommand,
)
from jupyter_agent.review.execution_grants import revoke_conversation_grant, revoke_execution
from jupyter_agent.session import recovery
from jupyter_agent.session.journal_watcher import JournalWatcher
from jupyter_agent.session.prompt_scheduler import PromptScheduler
from jupyter_agent.session.queries import SessionQueries
from jupyter_agent.session.state import SessionState
from jupyter_agent.session.verification_turn import run_verification_turn
from jupyter_agent.tools.base import ToolContext

MAX_PROMPT_CHARACTERS = 1_000_000


class Session:
    def __init__(self, state: SessionState) -> None:
        self.state = state
        self.queries = SessionQueries(state)
        self._watcher = JournalWatcher(state, self._poll_conversation)
        self._tasks: set[asyncio.Task[None]] = set()
        self._scheduler = PromptScheduler(partial(state.create_tool_context, load_secrets=True))

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Register `listener` for the events of this process and of others. Return the unsubscribe function."""
        return self._watcher.subscribe(listener)

    async def submit(self, command: Command, user: str | None = None, can_queue: bool = True) -> None:
        """Run `command` and wait for all the work that it starts. Raise AgentError if it is rejected.

        While the conversation is busy, a prompt is queued if `can_queue` is true, and rejected otherwise.
        """
        if isinstance(command, ControlCommand) and command.type == "stop":
            return await self._stop_turn(user or self.state.user)
        task = asyncio.create_task(self._dispatch_command(command, user or self.state.user, can_queue))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def close(self) -> None:
        await _cancel_tasks(self._tasks)
        self._watcher.close()
        await self.state.close()

    def prune_conversations(self, idle_days: float) -> int:
        """Delete the conversations that have been idle for `idle_days`, and return their count."""
        return audit.prune_conversations(self.state.journal, idle_days)

    def claim_cell_execution(self, cell_id: str, subcommand: str, execution_id: str) -> bool:
        """Return False if an execution of `cell_id` other than `execution_id` has already run `subcommand`."""
        return notes.claim_cell_execution(self.state.journal, cell_id, subcommand, execution_id)

    async def _stop_turn(self, user: str) -> None:
        conversation_log = self.state.get_conversation_log().bind_user(user)
        turn_id = conversation_log.running_turn_id
        self._scheduler.stop_waiting()
        if not self._get_active_tasks() and turn_id:
            notes.request_stop(self.state.journal, turn_id)
        await _cancel_tasks(self._get_active_tasks())
        # The turn's own events name the user who started it.
        if turn_id and conversation_log.turns[turn_id][0].user != user:
            await conversation_log.commit(
                NoticeEvent(turn=turn_id, level="info", text=f"{user} stopped this turn.")
            )

    def _get_active_tasks(self) -> set[asyncio.Task[None]]:
        return {task for task in self._tasks if task not in self._scheduler.waiting_tasks}

    def _poll_conversation(self, conversation_log: ConversationLog) -> None:
        if not (active_tasks := self._get_active_tasks()):
            recovery.close_abandoned_turn(self.state.journal, conversation_log)
        elif conversation_log.running_turn_id and notes.is_stop_requested(
            self.state.journal, conversation_log.running_turn_id
        ):
            for task in active_tasks:
                task.cancel()

    async def _dispatch_command(self, command: Command, user: str, can_queue: bool) -> None:
        await self.state.refresh_identity(user)
        conversation_log = self.state.get_conversation_log().bind_user(user)
        journal, notebook = self.state.journal, self.state.notebook
        match command:
            case AskCommand() if can_queue:
                _validate_prompt(command.prompt)
                async with self._scheduler.schedule_prompt(conversation_log, command) as queue_id:
                    if queue_id is not None:
                        await self._run_turn(conversation_log, command, queue_id=queue_id)
            case AskCommand():
                _validate_prompt(command.prompt)
                async with lock_conversation(journal, conversation_log.conversation_id):
                    await self._run_turn(conversation_log, command)
            case ControlCommand(type="continue"):
                async with lock_conversation(journal, conversation_log.conversation_id):
                    conversation_log.refresh()
                    last_turn = self.queries.get_turn_view(next(reversed(conversation_log.turns), ""))
                    if last_turn and last_turn.plan_prompt:
                        await self._run_turn(conversation_log, AskCommand(prompt=last_turn.plan_prompt))
                        return
                    continuation = self._build_continuation(conversation_log)
                    await self._run_follow_up(
                        conversation_log, continuation, next(reversed(conversation_log.turns))
                    )
            case ControlCommand():
                async with lock_conversation(journal, conversation_log.conversation_id):
                    conversations.start_conversation(journal, notebook, user)
            case ResumeCommand():
                if command.conversation not in conversations.list_conversation_ids(journal, notebook):
                    raise AgentError("This notebook has no such conversation.")
                async with lock_conversation(journal, conversation_log.conversation_id):
                    conversations.start_conversation(journal, notebook, user, command.conversation)
            case ConfigureCommand():
                await self._update_setting(command, conversation_log.report_progress)
            case AllowReadCommand():
                await self._allow_read(command.directory, conversation_log)
            case RevokeCommand():
                for conversation_id in conversations.list_granted_mcp_conversations(journal):
                    await revoke_conversation_grant(
                        self.state.get_conversation_log(conversation_id).bind_user(user)
                    )
                await revoke_execution(conversation_log, self.state.root)
            case AdoptCommand():
                await self.state.adopt_candidate(command.candidate, user)
            case VerifyCommand():
                async with lock_conversation(journal, conversation_log.conversation_id):
                    recovery.close_abandoned_work(conversation_log)
                    tool_context = await self.state.create_tool_context(conversation_log, load_secrets=True)
                    await run_verification_turn(command, conversation_log, tool_context)
            case _:
                await self._dispatch_review_command(command, user)

    async def _dispatch_review_command(
        self,
        command: KeepCellCommand | SelectCommand | RewindCommand | DecisionCommand | ReviseCommand,
        user: str,
    ) -> None:
        # Imported lazily, since a prompt needs none of these modules.
        from jupyter_agent.review import decision_handler
        from jupyter_agent.review.keep_cell import keep_cell

        match command:
            case KeepCellCommand():
                await keep_cell(command, self.state, user)
            case SelectCommand():
                await decision_handler.record_selection(command, self.state, user)
            case RewindCommand():
                await decision_handler.rewind_to_turn(command.turn, self.state, user)
            case DecisionCommand() | ReviseCommand():
                async with decision_handler.open_decision(command, self.state, user) as context:
                    if follow_up := await decision_handler.handle_decision(command, context):
                        turn_id = self.queries.get_proposal_history(context.proposal_id).proposal_event.turn
                        await self._run_follow_up(
                            context.conversation_log, follow_up, turn_id, context.tool_context
                        )

    async def _run_follow_up(
        self,
        conversation_log: ConversationLog,
        follow_up: FollowUp,
        continued_turn_id: str,
        tool_context: ToolContext | None = None,
    ) -> None:
        workflow = get_turn_workflow(conversation_log.turns.get(continued_turn_id, []))
        await self._run_turn(
            conversation_log, AskCommand(prompt=follow_up.prompt), follow_up, tool_context, workflow
        )

    async def _run_turn(
        self,
        conversation_log: ConversationLog,
        command: AskCommand,
        follow_up: FollowUp | None = None,
        tool_context: ToolContext | None = None,
        inherited_workflow: Workflow = CHAT_WORKFLOW,
        queue_id: str = "",
    ) -> None:
        recovery.close_abandoned_work(conversation_log)
        tool_context = tool_context or await self.state.create_tool_context(conversation_log, is_prompt=True)
        async with AsyncExitStack() as exit_stack:
            await Turn(
                conversation_log,
                tool_context,
                partial(self._connect_model, tool_context, exit_stack),
                command,
                follow_up,
                inherited_workflow,
                queue_id,
            ).run()

    async def _connect_model(
        self, tool_context: ToolContext, exit_stack: AsyncExitStack, report_progress: ProgressCallback
    ) -> model.Model:
        if get_acp_agent_name(tool_context.project.settings.model) is not None:
            agent = await connect_agent(tool_context.project.settings, self.state.root)
            exit_stack.push_async_callback(agent.close)
            return agent
        if self.state.fallback_model and not model.describe_model(tool_context.project.settings)[1]:
            return self.state.fallback_model
        return await model.connect_model(tool_context.project.settings, report_progress)

    def _build_continuation(self, conversation_log: ConversationLog) -> FollowUp:
        if not conversation_log.turns:
            raise AgentError("There is nothing to continue. Ask something first.")
        open_proposals = proposals.list_open_proposals(self.state.journal, conversation_log.conversation_id)
        return FollowUp("Continue.", proposal=open_proposals[-1].proposal if open_proposals else None)

    async def _update_setting(self, command: ConfigureCommand, report_progress: ProgressCallback) -> None:
        if command.key == "model" and command.value:
            requested_settings = load_settings(self.state.root).model_copy(update={"model": command.value})
            # Download before saving, so that a failed download leaves the `model` setting unchanged.
            if "model" not in requested_settings.locked:
                await validate_selection(requested_settings)
                await model.download_local_model(requested_settings, report_progress)
        save_setting(command.key, command.value, self.state.root)

    async def _allow_read(self, directory: str, conversation_log: ConversationLog) -> None:
        resolved_directory = os.path.realpath(self.state.root / os.path.expanduser(directory))  # noqa: PTH111
        add_read_root(directory, self.state.root)
        await conversation_log.commit(
            NoticeEvent(
                turn=next(reversed(conversation_log.turns), ""),
                level="info",
                text=f"{conversation_log.user} allowed reading {resolved_directory} in this project.",
                allowed_directory=resolved_directory,
            )
        )


async def _cancel_tasks(tasks: set[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


def _validate_prompt(prompt: str) -> None:
    if not prompt.strip():
        raise AgentError("The prompt is empty. Say what you want done.")
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise AgentError(
            f"The prompt is over {MAX_PROMPT_CHARACTERS:,} characters. Put the text in a file and name it with @."
        )
