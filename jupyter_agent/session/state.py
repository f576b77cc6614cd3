"""The state of a session: its project, journal, conversation and listeners."""

import asyncio
import getpass
import logging
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from jupyter_agent.acp_agents.definition import list_agent_secrets
from jupyter_agent.agent.package_context import DATA_PACKAGES
from jupyter_agent.checks.runner import CheckRunner
from jupyter_agent.config import DenySource, Settings, load_settings, reload_deny_patterns
from jupyter_agent.draft.draft import Draft
from jupyter_agent.journal import conversations, proposals
from jupyter_agent.journal.conversation_log import ConversationLog, Listener
from jupyter_agent.journal.store import Journal, JournalCorruptError
from jupyter_agent.journal.transfer import ConversationBusyError
from jupyter_agent.kernel.injected.prompt_facts import collect_prompt_facts
from jupyter_agent.kernel.interface import CellRunner, NullKernel
from jupyter_agent.model import Model, get_issued_tokens, list_account_tokens, list_stored_keys
from jupyter_agent.protocol import (
    AgentError,
    DecisionEvent,
    Event,
    Progress,
    ProposalEvent,
    Question,
    get_proposal_id,
)
from jupyter_agent.scratch_kernel.manager import ScratchKernelManager
from jupyter_agent.session import recovery
from jupyter_agent.session.identity.tracker import IdentityTracker
from jupyter_agent.tools import mcp
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.workspace.document_interface import LiveEditor
from jupyter_agent.workspace.files.deny_anchors import record_anchors
from jupyter_agent.workspace.files.path_policy import PathPolicy
from jupyter_agent.workspace.project import HISTORY_PATH, Project
from jupyter_agent.workspace.redaction.redactor import Redactor
from jupyter_agent.workspace.redaction.secret_sources import build_redactor

logger = logging.getLogger(__name__)


def get_user_name() -> str:
    """Prefer JUPYTERHUB_USER, since a hub may run every user's server as one system user."""
    try:
        return os.environ.get("JUPYTERHUB_USER") or getpass.getuser()
    except (KeyError, OSError, ImportError):
        # A container's UID may have no passwd entry. The exception depends on the Python version and the OS.
        return str(os.getuid()) if hasattr(os, "getuid") else "unknown"


class SessionState:
    fallback_model: ClassVar[Model | None] = None
    """The demo's scripted model, used while no model is configured."""

    def __init__(
        self,
        notebook: Path | None,
        *,
        documents: LiveEditor,
        kernel: CellRunner,
        user: str,
        directory: Path | None = None,
        is_local: bool = True,
        use_history: bool = False,
        follows_moves: bool = True,
    ) -> None:
        """Without `notebook`, `directory` locates the project, and `use_history` uses the kernel's history as the
        notebook.

        Without `follows_moves` the session stays at its path, and belongs to whichever file is there.
        """
        self.documents, self.kernel, self.user, self.is_local = documents, kernel, user, is_local
        self.is_attended = True
        """See `ToolContext.is_attended`."""
        self.listeners: list[Listener] = []
        self._kernel_secrets: set[str] = set()
        self._kernel_tools: list[dict[str, Any]] = []
        self._scratch_kernels: dict[str, ScratchKernelManager] = defaultdict(ScratchKernelManager)
        self._has_history = use_history
        self._former_journals: list[Journal] = []
        path = (notebook or directory or Path.cwd()).resolve()
        self._identity = IdentityTracker(path, bool(notebook), is_local, follows_moves)
        self._identity.resolve(user)
        self._open_journal(user)

    def _open_journal(self, user: str) -> None:
        self.journal = Journal(self._identity.root, self._identity.journal_stem)
        self.conversation_logs: dict[str, ConversationLog] = {}
        self._apply_identity()
        try:
            self._recover_state(user)
        except JournalCorruptError:
            self._recover_state(user)

    def _apply_identity(self) -> None:
        identity = self._identity
        self.root = identity.root
        self.notebook = (
            identity.path.relative_to(self.root).as_posix()
            if identity.is_notebook
            else HISTORY_PATH
            if self._has_history
            else None
        )
        self.journal.warnings += identity.warnings
        identity.warnings = []

    def _recover_state(self, user: str) -> None:
        recovery.roll_back_interrupted_apply(self.journal, self.root)
        recovery.close_abandoned_turn(
            self.journal,
            self.get_conversation_log(
                conversations.get_current_conversation(self.journal, self.notebook, user)
            ),
        )
        # Invalid settings are reported when the next command is submitted.
        with suppress(AgentError):
            record_anchors(self.root, load_settings(self.root).deny_sources)

    @property
    def path(self) -> Path:
        """The notebook, or the directory if there is none."""
        return self._identity.path

    async def close(self) -> None:
        await asyncio.gather(*(manager.close() for manager in self._scratch_kernels.values()))
        for journal in (*self._former_journals, self.journal):
            await asyncio.to_thread(journal.close)

    async def open_notebook(self, notebook: Path, user: str) -> None:
        """Continue with the file at `notebook`, which keeps the conversation only if it is the same notebook."""
        self._identity.retarget(notebook.resolve())
        await self.refresh_identity(user)

    async def refresh_identity(self, user: str) -> None:
        """Call before each command or view, to notice that the notebook or project was moved or replaced."""
        if not self._identity.is_current():
            await self.wait_for_writes()
            self.sync_identity(user)

    def sync_identity(self, user: str) -> None:
        """`refresh_identity` for a caller that cannot wait."""
        if self._identity.is_current():
            return
        previous_stem = self._identity.journal_stem
        try:
            self._identity.resolve(user)
        except ConversationBusyError:
            # A running turn ends in the journal where it began, and a later call transfers it.
            self.notebook = self._identity.find_journal_name() or self.notebook
        else:
            self._switch_identity(previous_stem, user)

    def get_question(self) -> Question | None:
        return self._identity.question

    async def adopt_candidate(self, candidate: str | None, user: str) -> None:
        await self.refresh_identity(user)
        if self.get_conversation_log().running_turn_id:
            raise AgentError("A turn is running in this notebook. Wait for it, or stop it, and answer again.")
        previous_stem = self._identity.journal_stem
        self._identity.adopt_candidate(candidate, user)
        self._switch_identity(previous_stem, user)

    async def wait_for_writes(self) -> None:
        for conversation_log in list(self.conversation_logs.values()):
            await conversation_log.wait_for_writes()

    def _switch_identity(self, former_stem: Path, user: str) -> None:
        if self._identity.journal_stem == former_stem:
            self._apply_identity()
            conversations.get_current_conversation(self.journal, self.notebook, user)
        else:
            self._former_journals.append(self.journal)
            self._open_journal(user)

    def _track_changes(self, event: Event | Progress) -> None:
        """Store the identity of what a proposal changes, so that its undo follows a later move."""
        if isinstance(event, ProposalEvent | DecisionEvent) and event.conversation in self.conversation_logs:
            # Without the record, undo still works at the same path.
            with suppress(AgentError):
                history = proposals.load_proposal_history(self.journal, get_proposal_id(event) or "")
                self._identity.track_changes(history.proposal.changes, event.user)

    def _load_settings(self, notebook: str | None) -> Settings:
        """Return the project's settings, plus the `deny` rules that `notebook` inherited from other projects."""
        settings = load_settings(self.root)
        inherited_sources = [
            DenySource(
                kind="notebook", directory=str(self.root), patterns=reload_deny_patterns(source, self.root)
            )
            for source in self._identity.list_inherited_deny_sources(notebook)
        ]
        return settings.model_copy(update={"deny_sources": [*settings.deny_sources, *inherited_sources]})

    def get_conversation_log(self, conversation_id: str | None = None) -> ConversationLog:
        """Return the refreshed log of `conversation_id`, by default the current conversation."""
        conversation_id = conversation_id or conversations.get_current_conversation(
            self.journal, self.notebook, self.user
        )
        if conversation_id in self.conversation_logs:
            self.conversation_logs[conversation_id].refresh()
        else:
            self.conversation_logs[conversation_id] = ConversationLog(
                self.journal, conversation_id, self.user, self.notify_listeners
            )
        return self.conversation_logs[conversation_id]

    async def get_kernel(self, conversation_log: ConversationLog) -> CellRunner:
        is_own_notebook = (
            conversations.get_notebook_paths(self.journal).get(conversation_log.conversation_id)
            == self.notebook
        )
        return self.kernel if is_own_notebook else NullKernel(await self.kernel.get_interpreter())

    async def create_tool_context(
        self, conversation_log: ConversationLog, load_secrets: bool = False, is_prompt: bool = False
    ) -> ToolContext:
        """Build a new context for each command, so that changed settings and API keys take effect immediately."""
        facts_task = asyncio.create_task(self._fetch_kernel_facts()) if is_prompt or load_secrets else None
        try:
            return await self._build_tool_context(conversation_log, facts_task, is_prompt)
        finally:
            if facts_task:
                facts_task.cancel()

    async def _build_tool_context(
        self,
        conversation_log: ConversationLog,
        facts_task: asyncio.Task[dict[str, Any]] | None,
        is_prompt: bool,
    ) -> ToolContext:
        # These two steps let `facts_task` send its request, so that the kernel works while the settings are read.
        await asyncio.sleep(0)
        interpreter = await self.kernel.get_interpreter()
        if facts_task:
            self._identity.reconcile_paths(conversation_log.user)
        notebook_path = conversations.get_notebook_paths(self.journal).get(conversation_log.conversation_id)
        settings, kernel = self._load_settings(notebook_path), await self.get_kernel(conversation_log)
        if facts_task:
            record_anchors(self.root, settings.deny_sources)
        path_policy = PathPolicy(self.root, settings)
        project = Project(
            path_policy,
            settings,
            Redactor(),
            self.documents,
            kernel,
            conversation_log.handles,
            notebook_path,
            self.is_local,
        )
        if is_prompt:
            await project.prefetch_notebook()
        kernel_facts = await facts_task if facts_task else {}
        conversation_log.redact = project.redact = await build_redactor(
            path_policy,
            [
                *list_stored_keys(),
                *list_account_tokens(),
                *settings.extra_headers.values(),
                *mcp.list_mcp_secrets(settings),
                *list_agent_secrets(settings),
                *self._kernel_secrets,
            ],
        )
        project.redact.track_secrets(get_issued_tokens)
        check_runner = CheckRunner(project, self.journal, interpreter)
        return ToolContext(
            project,
            Draft(project),
            check_runner,
            conversation_log,
            kernel_tools=self._kernel_tools if kernel is self.kernel else [],
            kernel_facts=kernel_facts if is_prompt and kernel is self.kernel else {},
            scratch_kernel=self._scratch_kernels[conversation_log.conversation_id],
            is_attended=self.is_attended,
        )

    async def _fetch_kernel_facts(self) -> dict[str, Any]:
        try:
            facts = await self.kernel.call_read_only(collect_prompt_facts, DATA_PACKAGES)
        except AgentError:
            # If the kernel is busy, the previous tools are kept, so that the request prefix stays stable.
            return {}
        self._kernel_tools = facts.pop("tools")
        self._kernel_secrets.update(facts.pop("secrets"))
        return facts

    def notify_listeners(self, event: Event | Progress) -> None:
        self._track_changes(event)
        for listener in list(self.listeners):
            try:
                listener(event)
            except Exception:
                logger.exception("A view could not be updated.")
