"""Access the documents in the user's browser from a kernel or a script, through the server extension."""

import asyncio
import json
import os
import socket
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_json

from jupyter_agent.documents.server_discovery import KernelSession
from jupyter_agent.protocol import AgentError, CellRun
from jupyter_agent.workspace.document_interface import CellEdit


class RelayClient:
    def __init__(
        self, port: int, secret: str, kernel_id: str, server_version: str = "", server_interpreter: str = ""
    ) -> None:
        """`server_version` and `server_interpreter` describe the Jupyter server."""
        self.port, self.secret, self.kernel_id = port, secret, kernel_id
        self.server_version, self.server_interpreter = server_version, server_interpreter

    @classmethod
    def discover_relay(cls, file: Path | None = None) -> Self | None:
        """Return a client for the server that wrote `file` (default: this process's parent server), or None if it is
        unreachable.
        """
        try:
            connection_info = json.loads((file or Path(os.environ["JUPYTER_AGENT_RELAY"])).read_bytes())
            socket.create_connection(("127.0.0.1", connection_info["port"]), 1).close()
        except (KeyError, OSError, ValueError):
            return None
        return cls(
            connection_info["port"],
            connection_info["secret"],
            get_kernel_id(),
            connection_info.get("version", ""),
            connection_info.get("python", ""),
        )

    def describe_version_mismatch(self) -> str:
        """Return a warning if the server runs a different version of this package, else ""."""
        from importlib.metadata import distributions

        own_version = next(
            (distribution.version for distribution in distributions(name="jupyterlab-agent")), ""
        )
        if not own_version or not self.server_version or own_version == self.server_version:
            return ""
        return (
            f"This kernel has jupyter_agent {own_version} ({sys.executable}), but the Jupyter server runs "
            f"{self.server_version} ({self.server_interpreter}). Install the same version in both, and restart Jupyter."
        )

    async def notebook_path(self) -> Path | None:
        """Return the current path of this kernel's notebook."""
        path = await self._call_method("notebook_path", kernel=self.kernel_id)
        return Path(path) if path else None

    async def list_kernel_sessions(self) -> list[KernelSession]:
        return [
            KernelSession(Path(path), *fields) for path, *fields in await self._call_method("kernel_sessions")
        ]

    async def kernel_secrets(self, root: Path) -> list[str]:
        secrets: list[str] = await self._call_method("kernel_secrets", root=root)
        return secrets

    async def get_user(self) -> str | None:
        user: str | None = await self._call_method("user")
        return user

    async def is_run_all(self, cell_id: str) -> bool:
        """Whether this running cell was started together with others.

        It answers once the browser has the outputs of earlier cells, so call it before `notebook`.
        """
        return bool(await self._call_method("is_run_all", kernel=self.kernel_id, cell_id=cell_id))

    async def notebook(self, path: Path) -> dict[str, Any] | None:
        notebook: dict[str, Any] | None = await self._call_method("notebook", path=path)
        return notebook

    async def load_cells(self, path: Path, cell_ids: list[str]) -> list[dict[str, Any]] | None:
        cells: list[dict[str, Any]] | None = await self._call_method(
            "load_cells", path=path, cell_ids=cell_ids
        )
        return cells

    async def unsaved_files(self) -> dict[Path, str]:
        return {Path(path): text for path, text in (await self._call_method("unsaved_files")).items()}

    async def is_open(self, path: Path) -> bool:
        return bool(await self._call_method("is_open", path=path))

    async def edit_cells(self, path: Path, expected: dict[str, str], edits: list[CellEdit]) -> None:
        await self._call_method("edit_cells", path=path, expected=expected, edits=edits)

    async def edit_unsaved_file(self, path: Path, expected: str, text: str) -> None:
        await self._call_method("edit_unsaved_file", path=path, expected=expected, text=text)

    async def save_files(self, paths: list[Path]) -> None:
        await self._call_method("save_files", paths=paths)

    async def files_changed(self, paths: list[Path]) -> None:
        await self._call_method("files_changed", paths=paths)

    async def run_cells(self, path: Path, cell_ids: list[str]) -> list[CellRun] | None:
        """None also while a cell of this kernel is running: it may be the magic that waits for us."""
        runs = await self._call_method("run_cells_if_idle", path=path, cell_ids=cell_ids)
        return None if runs is None else [CellRun.model_validate(run) for run in runs]

    async def _call_method(self, method: str, **params: Any) -> Any:
        # A raw socket: HTTP clients are slow to import, and would send the secret to the user's proxy.
        body = to_json(params)
        request_header = (
            f"POST /{method} HTTP/1.0\r\nAuthorization: {self.secret}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            with closing(writer):
                writer.write(request_header.encode() + body)
                response = json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
        except (OSError, ValueError) as error:
            raise AgentError(
                "The Jupyter server that started this kernel has stopped. Restart the kernel."
                if self.kernel_id or "JUPYTER_AGENT_RELAY" in os.environ
                else "The Jupyter server stopped before it answered. Try again."
            ) from error
        if "error" in response:
            raise AgentError(response["error"])
        return response["result"]


def get_kernel_id() -> str:
    """Return the kernel id from the name of the connection file, or "" in a terminal."""
    kernelapp_module = sys.modules.get("ipykernel.kernelapp")
    if not kernelapp_module or not kernelapp_module.IPKernelApp.initialized():
        return ""
    return Path(kernelapp_module.IPKernelApp.instance().connection_file).stem.removeprefix("kernel-")
