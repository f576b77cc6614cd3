"""A session for a script, the CLI or an MCP client. It discovers running browsers.

Only the conversation of an MCP client has a kernel, which it can read and copy, but not run code in.
"""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupyter_agent.documents.multi_server import MultiServerDocuments
from jupyter_agent.journal import conversations, proposals
from jupyter_agent.journal.conversation_log import ConversationLog
from jupyter_agent.kernel.injected import inspection
from jupyter_agent.kernel.interface import CellRunner, NullKernel
from jupyter_agent.protocol import AgentError, Command, DecisionCommand
from jupyter_agent.session import Session
from jupyter_agent.session.state import SessionState, get_user_name
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.workspace.notebook.pairing import is_notebook_file
from jupyter_agent.workspace.project import HISTORY_PATH

if TYPE_CHECKING:
    from jupyter_agent.documents.discovered_kernel import DiscoveredKernel


class _HeadlessState(SessionState):
    def __init__(self, path: Path) -> None:
        self._server_documents = MultiServerDocuments()
        self._discovered_kernels: dict[Path, DiscoveredKernel] = {}
        super().__init__(
            None if path.is_dir() else path,
            documents=self._server_documents,
            kernel=NullKernel(),
            user=get_user_name(),
            directory=path,
        )

    async def close(self) -> None:
        await super().close()
        for kernel in self._discovered_kernels.values():
            kernel.close()

    async def get_kernel(self, conversation_log: ConversationLog) -> CellRunner:
        conversation_id = conversation_log.conversation_id
        if not conversations.is_mcp_conversation(conversation_id) or not (
            notebook := conversations.get_notebook_paths(self.journal).get(conversation_id)
        ):
            return await super().get_kernel(conversation_log)
        from jupyter_agent.documents.discovered_kernel import DiscoveredKernel

        path = self.root / notebook
        return self._discovered_kernels.setdefault(path, DiscoveredKernel(self._server_documents, path))

    async def create_tool_context(
        self, conversation_log: ConversationLog, load_secrets: bool = False, is_prompt: bool = False
    ) -> ToolContext:
        if load_secrets and conversations.is_mcp_conversation(conversation_log.conversation_id):
            # `_fetch_kernel_facts` starts first, and asks only the kernels that are already discovered.
            self._identity.reconcile_paths(conversation_log.user)
            await self.get_kernel(conversation_log)
        return await super().create_tool_context(conversation_log, load_secrets, is_prompt)

    async def _fetch_kernel_facts(self) -> dict[str, Any]:
        """Include this process's secrets, since a script that runs in a cell shares the kernel's variables."""
        self._kernel_secrets.update(inspection.collect_secret_values())
        with suppress(AgentError):
            self._kernel_secrets.update(await self._server_documents.kernel_secrets(self.root))
        # The server of these kernels may lack the extension.
        for kernel in list(self._discovered_kernels.values()):
            with suppress(AgentError):
                self._kernel_secrets.update(await kernel.call_read_only(inspection.collect_secret_values))
        return {}


class HeadlessSession(Session):
    def __init__(self, path: str | PathLike[str], is_attended: bool = False) -> None:
        """`path` is a notebook, or a directory in the project."""
        target_path = Path(path)
        if not target_path.is_dir() and not is_notebook_file(target_path):
            raise AgentError(f"{target_path} is neither a directory nor a notebook. Check the path.")
        super().__init__(_HeadlessState(target_path))
        self.state.is_attended = is_attended

    async def submit(self, command: Command, user: str | None = None, can_queue: bool = True) -> None:
        if isinstance(command, DecisionCommand) and command.type == "approve" and command.proposal:
            self._require_no_kernel_needed(
                proposals.load_proposal_history(self.state.journal, command.proposal), command
            )
        await super().submit(command, user, can_queue)

    def _require_no_kernel_needed(self, history: proposals.ProposalHistory, command: DecisionCommand) -> None:
        history.require_status("open", command.digest)
        proposal, selected_numbers = history.proposal, history.resolve_selection(command.hunks)
        is_mcp_request = conversations.is_mcp_conversation(history.proposal_event.conversation)
        kernel_numbers = [
            action.number
            for action in proposal.actions
            if action.requires_kernel or (is_mcp_request and action.is_kernel_code)
        ]
        kernel_numbers += [
            hunk.number for change in proposal.changes if change.path == HISTORY_PATH for hunk in change.hunks
        ]
        if selected_kernel_numbers := sorted(set(kernel_numbers) & set(selected_numbers)):
            raise AgentError(
                f"Item {selected_kernel_numbers[0]} of {proposal.id} needs its kernel, "
                "so nothing was written or decided. Approve it there, or name the other hunks."
            )
