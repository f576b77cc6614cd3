"""Imports the engine on first use, so that the extension adds nothing to the server's startup time."""

import asyncio
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupyter_agent.server.tab_registry import TabRegistry

if TYPE_CHECKING:
    from jupyter_agent.server.request_dispatcher import RequestDispatcher


class EngineLoader:
    def __init__(self, tabs: TabRegistry) -> None:
        self.tabs = tabs
        self._load_task: asyncio.Task[RequestDispatcher] | None = None

    async def get_dispatcher(self) -> "RequestDispatcher":
        self._load_task = self._load_task or asyncio.create_task(asyncio.to_thread(self._create_dispatcher))
        return await asyncio.shield(self._load_task)

    async def handle_contents_event(self, logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        if data["action"] == "rename":
            old_path, new_path = map(self.tabs.resolve_path, (data["source_path"], data["path"]))
            # Until the engine is loaded, there is no open session that a directory rename could affect.
            if self._may_be_notebook(old_path) or self._load_task:
                await (await self.get_dispatcher()).session_manager.handle_rename(old_path, new_path)
        elif data["action"] == "delete":
            path = self.tabs.resolve_path(data["path"])
            if self._may_be_notebook(path) or self._load_task:
                await (await self.get_dispatcher()).session_manager.handle_deletion(path)

    def _may_be_notebook(self, path: Path) -> bool:
        # Only Jupytext's contents manager has this attribute.
        text_suffixes = getattr(self.tabs.app.contents_manager, "notebook_extensions", ())
        return path.suffix == ".ipynb" or bool(path.suffix and path.suffix in text_suffixes)

    def _create_dispatcher(self) -> "RequestDispatcher":
        from jupyter_agent.server.request_dispatcher import RequestDispatcher
        from jupyter_agent.session.deferred_modules import DEFERRED_MODULES

        for module_name in DEFERRED_MODULES:
            import_module(module_name)
        return RequestDispatcher(self.tabs)
