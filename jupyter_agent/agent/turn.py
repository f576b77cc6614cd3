"""Run one turn: alternate model requests and tool calls for a prompt, and produce at most one proposal."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from jupyter_agent.agent import compaction, turn_setup, workflows
from jupyter_agent.agent.code_blocks.selection import uses_code_blocks
from jupyter_agent.agent.draft_verification import can_verify_draft
from jupyter_agent.agent.dry_run import AutoDryRun
from jupyter_agent.agent.final_edit import add_final_argument, is_final_edit
from jupyter_agent.agent.follow_up import MAX_FOLLOW_UP_TURNS, FollowUp
from jupyter_agent.agent.message_history import MessageHistory
from jupyter_agent.agent.prompt_context import gather_context
from jupyter_agent.agent.system_prompt import build_system_prompt
from jupyter_agent.checks.dry_run import CheckComparison
from jupyter_agent.draft.proposal import create_proposal, replace_proposal
from jupyter_agent.draft.read_versions import ReadVersions
from jupyter_agent.formatting import format_count, truncate_text
from jupyter_agent.journal import prompt_queue
from jupyter_agent.journal.conversation_log import ConversationLog
from jupyter_agent.model import (
    ContextOverflowError,
    Model,
    NoModelError,
    Reply,
    Request,
    ToolCallingUnsupportedError,
)
from jupyter_agent.model.base import ProgressCallback
from jupyter_agent.model.pricing import estimate_cost
from jupyter_agent.protocol import (
    AgentError,
    AskCommand,
    CompactionEvent,
    Event,
    Message,
    NoticeEvent,
    Progress,
    PromptEvent,
    ReplyEvent,
    ToolResultEvent,
    TurnEndEvent,
    Usage,
)
from jupyter_agent.protocol.events import DERIVED_REPLY_MODEL
from jupyter_agent.tools import catalog
from jupyter_agent.tools.base import Effect, ToolContext
from jupyter_agent.tools.cells import refresh_run_actions
from jupyter_agent.tools.execution_permission import is_allowed_by_settings
from jupyter_agent.tools.executor import ToolExecutor, build_error_result
from jupyter_agent.tools.run_code import add_stopped_run, preload_scratch_kernel

logger = logging.getLogger(__name__)

EndReason = Literal["done", "stopped", "limit", "error"]
MAX_OVERFLOW_RETRIES = 2
UNSENT_CAUSES = {"stopped": "the turn was stopped", "error": "the turn failed"}
"""After any other end, a message that is still queued starts its own turn."""


@dataclass
class Turn:
    conversation_log: ConversationLog
    tool_context: ToolContext
    connect_model: Callable[[ProgressCallback], Awaitable[Model]]
    command: AskCommand
    follow_up: FollowUp | None = None
    """Set when a decision or a check starts this turn."""
    inherited_workflow: workflows.Workflow = workflows.CHAT_WORKFLOW
    """The workflow of the turn that `follow_up` continues."""
    queue_id: str = ""
    """Set when `command` waited in the queue."""
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def __post_init__(self) -> None:
        self.workflow, self.argument = (
            (self.inherited_workflow, "")
            if self.follow_up
            else workflows.parse_workflow(self.command, self.tool_context.skill_catalog)
        )
        self._requested_name = "" if self.follow_up else self.workflow.name
        """A follow-up turn inherits the tools and the end condition, but has no target of its own."""
        self.history = MessageHistory(self.conversation_log.events)
        self.tool_context.draft.read_versions = ReadVersions(self.conversation_log.handles)
        self.setup = turn_setup.TurnSetup()
        self.model_name = self._system_prompt = ""
        self._is_prompt_recorded = False
        self._model: Model | None = None
        self._usages: list[Usage] = []
        self._reply_models: set[str] = set()
        self._call_count = self._token_count = 0
        self._results: list[ToolResultEvent] = []
        self._dry_run = AutoDryRun(
            self.tool_context, self._requested_name, self.follow_up, self._report_progress, self.workflow.name
        )

    async def run(self) -> None:
        start_time = time.perf_counter()
        reason: EndReason
        try:
            reason = await self._run_loop()
        except asyncio.CancelledError:
            reason = "stopped"
        except Exception as error:
            reason = self._report_error(error)
        # Shielded, so that a second Stop cannot leave the turn's events partially written.
        await asyncio.shield(self._finish_turn(reason, start_time))

    async def _run_loop(self) -> EndReason:
        model, executor = await self._set_up_turn()
        attempt_count = 1
        while not self._uses_code_blocks(model):
            await self._deliver_queued_prompts()
            try:
                reply = await self._request_reply(model, executor)
            except ToolCallingUnsupportedError as error:
                self._add_notice("warning", str(error))
                break
            if not reply.message.calls or await self._execute_tool_calls(executor, reply):
                comparison = await self._dry_run.run(self.setup)
                can_retry = attempt_count < MAX_FOLLOW_UP_TURNS
                if not (comparison and can_retry and self._add_retry_prompt(comparison)):
                    return "limit" if reply.is_truncated else "done"
                attempt_count += 1
            if exceeded_limit := self._describe_exceeded_limit():
                self._add_notice(
                    "warning", f"Stopped after {exceeded_limit}. Continue, or ask for something smaller."
                )
                return "limit"
        await self._run_code_blocks(model, executor)
        return "done"

    async def _set_up_turn(self) -> tuple[Model, ToolExecutor]:
        """Connect the model, select its tools, and journal the prompt with its context."""
        if self.history.contains_data and not self.tool_context.project.settings.share_data:
            self._add_event(compaction.redact_history_data(self.history))
        self._report_progress(Progress(activity="Thinking"))
        model = self._model = await self.connect_model(self._report_progress)
        self.model_name, self.tool_context.context_window = model.name, model.context_window
        available_tools = await catalog.list_available_tools(self.tool_context)
        tools = [add_final_argument(tool) for tool in available_tools if self.workflow.allows_tool(tool)]
        executor = ToolExecutor(tools, self.tool_context)
        self._system_prompt = await build_system_prompt(
            self.tool_context, [tool.name for tool in available_tools]
        )
        if not self._uses_code_blocks(model):
            await self._ensure_context_capacity(model, executor, reserve_fraction=0.25)
        self.setup = await turn_setup.prepare_turn(
            self.command,
            self.follow_up,
            self._get_context_workflow(executor),
            self.argument,
            self.tool_context,
            self.conversation_log,
            self.history,
            model,
            self._report_progress,
        )
        self._record_prompt()
        for level, text in self.setup.notices:
            self._add_notice(level, text)
        if "run_code" in executor.tools and is_allowed_by_settings(self.tool_context.project.settings):
            preload_scratch_kernel(self.tool_context)
        return model, executor

    async def _deliver_queued_prompts(self) -> None:
        """Add the queued messages to the history, up to the first one that names a workflow and so needs a turn."""
        for queued_event in prompt_queue.fetch_queued_prompts(self.conversation_log):
            if workflows.WORKFLOW_PATTERN.fullmatch(queued_event.text):
                return
            command = prompt_queue.build_ask_command(queued_event)
            # The message may name a cell that the user has added during this turn.
            self.tool_context.project.clear_cache()
            failing_cell = self.setup.context.failing_cell
            context = await gather_context(
                command,
                self.tool_context,
                self.history.sent_checksums,
                [failing_cell.handle] if failing_cell else [],
            )
            prompt_event = turn_setup.TurnSetup(context).build_prompt_event(
                command, self.model_name, is_automatic=False
            )
            self._add_event(
                prompt_event.model_copy(update={"queue_id": queued_event.queue_id}), queued_event.user
            )
            for warning in context.warnings:
                self._add_notice("warning", warning)

    def _get_context_workflow(self, executor: ToolExecutor) -> workflows.Workflow:
        """Return the workflow that selects the prompt's context. Its instruction is repeated only after a summary."""
        instruction = self.workflow.get_instruction(executor.tools)
        if not self.follow_up:
            return replace(self.workflow, instruction=instruction)
        is_in_history = any(instruction in message.text for message in self.history.messages)
        # A follow-up of /edit must leave the open proposals of other cells and files alone, as /edit does.
        name = "edit" if self.workflow.name == "edit" else ""
        return workflows.Workflow(name, "" if is_in_history else instruction)

    def _uses_code_blocks(self, model: Model) -> bool:
        return uses_code_blocks(model, self.tool_context.project.settings, self.workflow.name)

    async def _run_code_blocks(self, model: Model, executor: ToolExecutor) -> None:
        from jupyter_agent.agent.code_blocks.exchange import Exchange, TurnCallbacks
        from jupyter_agent.agent.code_blocks.runner import CodeBlockRunner

        async def execute_calls(reply: Reply) -> list[ToolResultEvent]:
            previous_count = len(self._results)
            await self._execute_tool_calls(executor, reply)
            return self._results[previous_count:]

        async def run_dry_run() -> tuple[str, str] | None:
            comparison = await self._dry_run.run(self.setup)
            return self._dry_run.describe_failure(self.setup, comparison) if comparison else None

        callbacks = TurnCallbacks(
            self._report_progress,
            lambda: self.history.messages,
            partial(self._record_reply, model),
            self._add_automatic_prompt,
            partial(self._add_notice, "warning"),
            execute_calls,
            run_dry_run,
        )
        is_repeated_prompt = self.history.instructions.count(self.command.prompt) > 1
        exchange = Exchange(model, self.tool_context, callbacks, is_repeated_prompt)
        can_run_code = "run_code" in executor.tools
        await CodeBlockRunner(
            exchange, self.setup, self.command, self.follow_up, self.workflow.name, can_run_code
        ).run()

    async def _request_reply(self, model: Model, executor: ToolExecutor) -> Reply:
        schemas = [tool.schema for tool in executor.tools.values()]
        for remaining_retries in range(MAX_OVERFLOW_RETRIES, 0, -1):
            await self._ensure_context_capacity(model, executor)
            try:
                return await self._send_request(
                    model, Request(self._system_prompt, self.history.messages, schemas)
                )
            except ContextOverflowError as error:
                # The request overflowed, regardless of the assumed context window.
                self.tool_context.context_window = min(
                    self.tool_context.context_window, error.context_window or self.tool_context.context_window
                )
                await self._compact_history(
                    model, compaction.estimate_message_tokens(self.history.messages) * remaining_retries // 4
                )
        return await self._send_request(model, Request(self._system_prompt, self.history.messages, schemas))

    async def _send_request(self, model: Model, request: Request) -> Reply:
        reply = await model.generate_reply(request, self._report_progress)
        self._record_reply(model, request, reply)
        # Such a model is asked again after its last edit, and may have nothing to add.
        may_be_empty = not model.has_complete_replies and self.tool_context.draft.revision
        if not (reply.is_truncated or reply.message.text.strip() or reply.message.calls or may_be_empty):
            self._add_notice("warning", "The model's reply was empty. Ask again, or try another model.")
        return reply

    def _record_reply(self, model: Model, request: Request, reply: Reply) -> None:
        # Some servers report no usage, and some report their context window only after the first reply.
        self._token_count += reply.usage.input + reply.usage.output or compaction.estimate_message_tokens(
            [*request.messages, reply.message]
        )
        self.tool_context.context_window = min(self.tool_context.context_window, model.context_window)
        self._reply_models.add(reply_model := DERIVED_REPLY_MODEL if reply.is_derived else model.name)
        self._add_event(
            ReplyEvent(
                message=reply.message,
                model=reply_model,
                usage=reply.usage,
                window=self.tool_context.context_window,
                scripted=model.is_scripted,
            )
        )
        for warning in reply.warnings:
            self._add_notice("warning", warning)
        if reply.is_truncated:
            self._add_notice(
                "warning", "The reply was cut off at the model's output limit. No unfinished edit was staged."
            )

    async def _execute_tool_calls(self, executor: ToolExecutor, reply: Reply) -> bool:
        """Execute the calls in `reply`. Return whether the turn can end without another model request."""
        calls = reply.message.calls[: self.tool_context.project.settings.max_tool_calls - self._call_count]
        self._call_count += len(calls)
        has_no_output, awaits_approval = not reply.is_truncated and calls == reply.message.calls, False
        async with aclosing(executor.execute_calls(calls)) as results:
            async for result in results:
                self._add_event(result)
                self._results.append(result)
                is_queued = result.call_id in executor.queued_call_ids
                is_staged = result.ok and executor.tools[result.tool].effect is Effect.WRITE
                has_no_output, awaits_approval = (
                    has_no_output and (is_staged or is_queued),
                    awaits_approval or is_queued,
                )
        if executor.awaits_code_approval and calls == reply.message.calls:
            return True
        if self._model and not self._model.has_complete_replies:
            return False
        is_last_reply = awaits_approval or any(map(is_final_edit, calls))
        has_explanation = bool(reply.message.text.strip())
        return has_no_output and (self.workflow.ends_when_staged or (is_last_reply and has_explanation))

    def _add_retry_prompt(self, comparison: CheckComparison) -> bool:
        """Send a dry run's failure back to the model. Return False if `comparison` has no actionable failure."""
        if retry_prompt := self._dry_run.build_retry_prompt(self.setup, comparison):
            self._add_automatic_prompt(*retry_prompt)
        return bool(retry_prompt)

    def _add_automatic_prompt(self, text: str, context: str) -> None:
        self._add_event(PromptEvent(text=text, context=context, model=self.model_name, automatic=True))

    def _describe_exceeded_limit(self) -> str:
        settings = self.tool_context.project.settings
        if self._call_count >= settings.max_tool_calls:
            return f"{format_count(self._call_count, 'tool call')} (max_tool_calls)"
        return (
            f"{self._token_count:,} tokens (max_turn_tokens)"
            if self._token_count >= settings.max_turn_tokens
            else ""
        )

    async def _ensure_context_capacity(
        self, model: Model, executor: ToolExecutor, reserve_fraction: float = 0
    ) -> None:
        token_budget = compaction.compute_message_budget(
            self.tool_context.context_window,
            self._system_prompt,
            [tool.schema for tool in executor.tools.values()],
        )
        await self._compact_history(model, int(token_budget * (1 - reserve_fraction)))

    async def _compact_history(self, model: Model, token_budget: int) -> None:
        staged_targets = self.setup.list_staged_targets(self.tool_context.draft)
        async for event in compaction.compact_history(
            self.history, model, token_budget, staged_targets, self._report_progress
        ):
            self._add_event(event)

    async def _finish_turn(self, reason: EndReason, start_time: float) -> None:
        self._record_prompt()
        if partial_reply := self.conversation_log.partial_replies.get(self.id):
            # The text that was already streamed stays in the view and in the journal.
            truncated_message = Message(role="assistant", text=f"{partial_reply} …")
            self._add_event(ReplyEvent(message=truncated_message, model=self.model_name))
        unfinished_text = (
            "Not run: the turn reached its limit." if reason == "limit" else "Stopped before it finished."
        )
        for call in list(self.history.pending_calls.values()):
            self._add_event(add_stopped_run(build_error_result(call, unfinished_text), self.tool_context))
        cost = None
        try:
            await self._publish_proposal(reason)
            cost = await estimate_cost(self._model, self._usages)
        except Exception as error:
            reason = self._report_error(error)
        if cause := UNSENT_CAUSES.get(reason):
            queued_events = prompt_queue.fetch_queued_prompts(self.conversation_log)
            for notice in prompt_queue.build_unsent_notices(self.conversation_log, queued_events, cause):
                self._add_event(notice)
        self._add_event(
            TurnEndEvent(reason=reason, seconds=round(time.perf_counter() - start_time, 3), cost=cost)
        )
        await self.conversation_log.flush()

    async def _publish_proposal(self, reason: EndReason) -> None:
        draft, setup = self.tool_context.draft, self.setup
        proposal_event = None
        if draft.revision:
            await refresh_run_actions(self.tool_context)
            proposal_event = await create_proposal(
                draft,
                self.conversation_log.journal,
                self.id,
                task=setup.task or self.command.prompt,
                model=self._get_proposal_author(),
                failing_cell=await self._dry_run.get_failing_cell(setup),
                failing_tests=self._dry_run.list_failing_tests(),
                round=self.follow_up.turn_number if self.follow_up else 1,
            )
        dry_run_events = self._dry_run.build_events(proposal_event) if proposal_event else []
        if (
            proposal_event
            and can_verify_draft(self.workflow.name, self.tool_context)
            and not proposal_event.proposal.is_code_request
            and not any(event.verification for event in dry_run_events)
            and (await self.tool_context.checks.get_sandbox()).confined
        ):
            self._add_notice(
                "info", "The notebook has not been run with this change. Try runs it from top to bottom."
            )
        is_superseded = draft.revision or (setup.is_rerun and reason == "done")
        await replace_proposal(
            self.conversation_log,
            self.id,
            setup.open_proposal if is_superseded else None,
            proposal_event,
            *dry_run_events,
        )

    def _get_proposal_author(self) -> str:
        """A proposal also contains the edits of the open proposal that it replaces."""
        open_proposal = None if self.setup.is_rerun else self.setup.open_proposal
        if self._reply_models != {DERIVED_REPLY_MODEL}:
            return self.model_name
        return open_proposal.model if open_proposal else DERIVED_REPLY_MODEL

    def _record_prompt(self) -> None:
        """Journal the user's prompt once, even if no model could be reached."""
        if not self._is_prompt_recorded:
            self._is_prompt_recorded = True
            self._add_event(
                self.setup.build_prompt_event(
                    self.command,
                    self.model_name,
                    is_automatic=bool(self.follow_up and not self.follow_up.is_user_prompt),
                ).model_copy(update={"queue_id": self.queue_id})
            )

    def _report_error(self, error: Exception) -> EndReason:
        message = str(error)
        if not isinstance(error, AgentError):
            logger.debug("Turn %s failed", self.id, exc_info=error)
            message = (
                f"The turn ended with an unexpected {type(error).__name__}: {truncate_text(message, 500)}"
            )
        self._add_notice("setup" if isinstance(error, NoModelError) else "error", message)
        return "error"

    def _add_notice(self, level: turn_setup.NoticeLevel, text: str) -> None:
        self._record_prompt()
        self._add_event(NoticeEvent(level=level, text=text))

    def _add_event(self, event: Event, user: str | None = None) -> None:
        if isinstance(event, PromptEvent):
            share_data = self.tool_context.project.settings.share_data
            event = event.model_copy(update={"with_data": share_data, "workflow": self.workflow.name})
        elif isinstance(event, ReplyEvent | CompactionEvent):
            self._usages.append(event.usage)
        conversation_log = self.conversation_log.bind_user(user) if user else self.conversation_log
        self.history.add_event(conversation_log.add_event(event.model_copy(update={"turn": self.id})))

    def _report_progress(self, progress: Progress) -> None:
        self.conversation_log.report_progress(progress.model_copy(update={"turn": self.id}))
