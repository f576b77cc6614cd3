"""The RPC methods that a tab can call. Each public coroutine is one method, and runs on the engine's thread."""

import asyncio
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from jupyter_agent.agent.package_context import DATA_PACKAGES
from jupyter_agent.assist.brackets import count_replaced_characters
from jupyter_agent.config import Settings, load_settings
from jupyter_agent.model import chatgpt_account, chatgpt_settings, preload_dependencies
from jupyter_agent.protocol import (
    AgentError,
    AssistRequest,
    Attachment,
    Command,
    ConversationView,
    DiagnosticReport,
    TurnView,
)
from jupyter_agent.protocol.panel import (
    AssistReply,
    CardReply,
    ConversationState,
    SetupForm,
    SetupOptions,
    SetupTestReply,
    SignInReply,
    TurnPage,
    WorkflowSuggestion,
)
from jupyter_agent.server import chatgpt_setup, model_setup
from jupyter_agent.server.browser_documents import prompt_snapshots
from jupyter_agent.server.notebook_preload import preload_notebook
from jupyter_agent.server.session_manager import SessionManager
from jupyter_agent.server.session_publisher import SessionPublisher
from jupyter_agent.server.tab_registry import BrowserTab, requesting_tab


class RpcMethods:
    def __init__(self, session_manager: SessionManager, tab: BrowserTab) -> None:
        self.session_manager, self.tab = session_manager, tab

    async def watch(self, key: int, path: str, is_notebook: bool) -> None:
        """Send the conversation of a notebook or directory, then its updates. Later requests identify it by `key`."""
        publisher = self.session_manager.get_publisher(path, is_notebook)
        await self.unwatch(key)
        await publisher.add_subscriber(self.tab, key)

    async def unwatch(self, key: int) -> None:
        for publisher in self.session_manager.publishers.values():
            publisher.subscribers.discard((self.tab, key))

    async def submit(self, key: int, command: Command, snapshot: dict[str, Any] | None = None) -> None:
        publisher = self._get_publisher(key)
        prompt_snapshots.set({(self.tab, publisher.path): snapshot})
        requesting_tab.set(self.tab)
        await publisher.submit_command(command, self.tab.user)
        if command.type in ("set", "allow_read", "adopt"):
            self._refresh_publishers()

    async def get_state(self, key: int) -> ConversationState:
        return await self._get_publisher(key).read_state()

    async def warm_up(self, key: int) -> None:
        """Preload the model client and the notebook while the user types the first prompt."""
        requesting_tab.set(self.tab)
        await asyncio.gather(
            asyncio.to_thread(preload_dependencies),
            preload_notebook(self.session_manager.documents, self._get_publisher(key).path),
        )

    async def prepare_prompt(self, key: int) -> None:
        """Query the kernel while the user types a prompt."""
        publisher = self._get_publisher(key)
        if not publisher.running_command_count:
            await publisher.kernel.prefetch_facts(DATA_PACKAGES)

    async def get_kernel_executable(self, key: int) -> str:
        return await self._get_publisher(key).kernel.query_executable()

    async def get_turn_page(self, key: int, before_turn_id: str) -> TurnPage:
        return self._get_publisher(key).get_turn_page(before_turn_id)

    async def get_card(self, key: int, proposal_id: str, cached_digest: str = "") -> CardReply:
        """Return the card, without diffs if their digest is `cached_digest`. Tabs refetch it on every state change."""
        requesting_tab.set(self.tab)
        session = self._get_publisher(key).session
        card = await session.queries.get_card(proposal_id)
        # An open card's selection is drawn from `deselected`, so a click need not resend every diff.
        excluded = {"__all__": {"hunks": {"__all__": {"chosen"}}}} if card.status == "open" else None
        diffs_digest = sha256(to_json(card.changes, exclude=excluded)).hexdigest()
        history = session.queries.get_proposal_history(proposal_id)
        reply_fields = {
            "changes": [] if diffs_digest == cached_digest else card.changes,
            "diffs": diffs_digest,
            "successor": history.decisions[-1].successor if history.decisions else None,
            "conversation": history.proposal_event.conversation,
        }
        return CardReply.model_validate(vars(card) | reply_fields)

    async def list_conversations(self, key: int) -> list[ConversationView]:
        return self._get_publisher(key).session.queries.list_conversations()

    async def get_trace(self, key: int, turn_id: str) -> str:
        return self._get_publisher(key).session.queries.format_turn_trace(turn_id)

    async def get_change_text(self, key: int, proposal_id: str, target: str) -> tuple[str, str]:
        return self._get_publisher(key).session.queries.get_change_text(proposal_id, target)

    async def list_skills(self, key: int) -> list[WorkflowSuggestion]:
        return await self._get_publisher(key).session.queries.list_skills()

    async def list_completions(self, key: int, prefix: str) -> list[Attachment]:
        return await self._get_publisher(key).session.queries.list_completions(prefix)

    async def request_assist(self, key: int, request_id: str, request: AssistRequest) -> AssistReply:
        text = await self._get_publisher(key).assist_service.handle_request(
            request_id, request, self.tab.user
        )
        is_completion = request.kind == "complete" and text
        length = count_replaced_characters(text, request.prefix, request.suffix) if is_completion else 0
        return AssistReply(text=text, replaced_length=length)

    async def cancel_assist(self, key: int, request_id: str) -> None:
        self._get_publisher(key).assist_service.cancel_request(request_id)

    async def get_last_turn(self, key: int) -> TurnView | None:
        session = self._get_publisher(key).session
        return session.queries.get_turn_view(next(reversed(session.queries.list_turn_ids()), ""))

    async def get_diagnostics(self, key: int) -> DiagnosticReport:
        return await self._get_publisher(key).assist_service.get_diagnostics()

    async def get_setup_options(self, key: int) -> SetupOptions:
        return model_setup.get_form_options(await self._load_project_settings(key))

    async def check_setup(self, key: int, form: SetupForm) -> SetupTestReply:
        settings = await self._load_project_settings(key)
        return await model_setup.check_form(settings, form, self._get_publisher(key).session.state.root)

    async def save_setup(self, key: int, form: SetupForm) -> None:
        publisher = self._get_publisher(key)
        await model_setup.save_form(
            await self._load_project_settings(key),
            form,
            publisher.session.state.root,
            publisher.download_model,
        )
        self._refresh_publishers()

    async def start_chatgpt_sign_in(self, key: int, use_new_account: bool) -> str:
        return await chatgpt_setup.start_sign_in(await self._load_project_settings(key), use_new_account)

    async def finish_chatgpt_sign_in(self, key: int, authorization_url: str) -> SignInReply | None:
        """Wait for the sign-in, and select the plan. Return None if it was canceled."""
        # The notebook may be closed while the user signs in.
        root = self._get_publisher(key).session.state.root
        if not (result := await asyncio.wrap_future(chatgpt_setup.get_attempt(authorization_url).outcome)):
            return None
        await self._select_chatgpt_plan(root, "")
        return SignInReply(is_first_sign_in=result.is_first_sign_in)

    async def submit_chatgpt_callback(self, key: int, authorization_url: str, callback_url: str) -> None:
        await asyncio.to_thread(chatgpt_setup.get_attempt(authorization_url).submit_callback, callback_url)

    async def cancel_chatgpt_sign_in(self, key: int, authorization_url: str) -> None:
        await asyncio.to_thread(chatgpt_setup.get_attempt(authorization_url).cancel)

    async def list_chatgpt_models(self, key: int) -> list[str]:
        return await chatgpt_settings.list_plan_models(await self._load_project_settings(key))

    async def select_chatgpt_plan(self, key: int, model_name: str) -> None:
        await self._select_chatgpt_plan(self._get_publisher(key).session.state.root, model_name)

    async def sign_out_of_chatgpt(self, key: int) -> str:
        message = await asyncio.to_thread(chatgpt_account.sign_out)
        self._refresh_publishers()
        return message

    async def _select_chatgpt_plan(self, root: Path, model_name: str) -> None:
        await chatgpt_settings.select_plan(load_settings(root), root, model_name)
        self._refresh_publishers()

    def _refresh_publishers(self) -> None:
        for publisher in self.session_manager.publishers.values():
            publisher.refresh_state()

    async def _load_project_settings(self, key: int) -> Settings:
        return load_settings(Path((await self._get_publisher(key).session.queries.get_status()).project))

    def _get_publisher(self, key: int) -> SessionPublisher:
        for publisher in self.session_manager.publishers.values():
            if (self.tab, key) in publisher.subscribers:
                return publisher
        raise AgentError("This conversation is not open here. Open its notebook and try again.")
