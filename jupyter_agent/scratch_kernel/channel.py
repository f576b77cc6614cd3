"""The scratch kernel's end of the socket: it receives marshalled requests, and sends JSON lines."""

from __future__ import annotations

import json
import marshal
import os
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict

if TYPE_CHECKING:
    from jupyter_agent.sandbox.launch_spec import LaunchSpec

UPPER_LAYERS_DIRECTORY = "/dev/.written"
MAX_TRACEBACK_ENTRIES = 200
LIMIT_MESSAGES = {
    "memory": "it exceeded the sandbox's memory limit; raise command_memory",
    "disk": "it exceeded the sandbox's write limit; raise command_memory",
    "processes": "it started too many processes or threads",
}
"""Abort reasons that both ends use."""


class StartRequest(TypedDict):
    """The first request. The reply is a `ReadyMessage`."""

    plan: LaunchSpec
    is_dry_run: bool
    """A dry run reports changed variables, and ends at the first resource that the sandbox lacks."""
    referenced_names: list[str]
    """The words in a dry run's sources."""
    folders: list[str]
    """The project root and the read roots."""
    blanks: list[str]
    """Denied files, which read as empty."""
    denied: list[str]
    """Denied files and directories. The directories do not exist in the sandbox."""
    drafted: list[str]
    layers: dict[str, str]
    """For each directory under UPPER_LAYERS_DIRECTORY, the project directory whose changes it holds."""
    error_patterns: dict[str, str]
    """Regular expressions for the errors that the sandbox causes: network, memory and disk."""


class RunRequest(TypedDict):
    """Each later request. The reply is a `CellResultMessage`."""

    source: str
    uses: list[str]
    defines: list[str]
    reports_variables: bool
    """Whether a dry run's reply compares the variables with their initial state, and has the current written files."""
    files: dict[str, bytes | None]
    """Written before `source` runs, by path relative to the project root. None deletes."""


def encode_line(value: dict[str, Any]) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace") + b"\n"


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def receive_request(self) -> Any:
        """Exit if the engine has closed its end."""
        return marshal.loads(self._receive_bytes(int.from_bytes(self._receive_bytes(8), "big")))

    def send_message(self, descriptors: Sequence[int] = (), /, **message: Any) -> None:
        """`descriptors` are attached where the platform can pass them."""
        line = encode_line(message)
        if descriptors and hasattr(socket, "send_fds"):
            line = line[socket.send_fds(self.socket, [line], descriptors) :]
        if line:
            self.socket.sendall(line)

    def abort_process(self, reason: str, **extra_fields: Any) -> NoReturn:
        """Report `reason` and exit, since the cell could catch an exception. `extra_fields` join the message."""
        try:
            self.send_message(kind="stop", reason=reason, **extra_fields)
        finally:
            os._exit(0)

    def _receive_bytes(self, size: int) -> bytearray:
        received_bytes = bytearray()
        while len(received_bytes) < size:
            if not (chunk := self.socket.recv(min(size - len(received_bytes), 1 << 20))):
                os._exit(0)
            received_bytes += chunk
        return received_bytes
