"""Reads the kernel's facts while the user types a prompt, so that Enter need not wait for the kernel.

The facts include the values to redact, so they are used only if the kernel cannot have run code since. Any client's
request publishes a status message, and a kernel that can run code without a request is always asked again.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import zmq

from jupyter_agent.kernel.connection import KernelConnection
from jupyter_agent.kernel.injected.prompt_facts import collect_prompt_facts
from jupyter_agent.protocol import AgentError

MAX_AGE_SECONDS = 30
SUBSCRIPTION_TIMEOUT_SECONDS = 1
CLOSE_DELAY_SECONDS = 0.1


class FactsPrefetch:
    """The owner must call `discard_facts` before any other request on `connection`, whose messages are ignored here."""

    def __init__(self, connection: KernelConnection, arguments: Sequence[Any]) -> None:
        self._connection, self._arguments = connection, arguments
        self._monitor = KernelConnection(connection.manager)
        self._facts: dict[str, Any] | None = None
        self._is_discarded = self._is_subscribed = False
        self._task = asyncio.create_task(self._fetch_facts())
        self._close_timer = asyncio.get_running_loop().call_later(MAX_AGE_SECONDS, self._close_monitor)

    def is_current(self) -> bool:
        """Return False if the facts have expired, or the kernel has had another client's request."""
        if not self._is_subscribed:
            return not self._is_discarded
        own_sessions = {connection.client.session.session for connection in (self._connection, self._monitor)}
        # The socket is read synchronously, so that no caller can overlook a message that another is reading.
        while not self._is_discarded and (message := self._read_message()):
            if (
                message["msg_type"] != "iopub_welcome"
                and message["parent_header"].get("session") not in own_sessions
            ):
                self.discard_facts()
        return not self._is_discarded

    def get_facts(self, connection: KernelConnection, arguments: Sequence[Any]) -> dict[str, Any] | None:
        """Return what `collect_prompt_facts(*arguments)` would now return on `connection`, or None if it is unknown."""
        is_usable = self._facts and self._facts.get("has_background_work") is False
        is_same_call = connection is self._connection and arguments == self._arguments
        return self._facts if is_usable and is_same_call and self.is_current() else None

    def discard_facts(self) -> None:
        # The task is not canceled: the next request would take a kernel that still works on its call for busy.
        if not self._is_discarded:
            self._is_discarded = True
            self._close_timer.cancel()
            # Closing takes a millisecond, which the prompt's request should not wait for.
            asyncio.get_running_loop().call_later(CLOSE_DELAY_SECONDS, self._close_monitor)

    def _read_message(self) -> dict[str, Any] | None:
        client = self._monitor.client
        try:
            frames = zmq.Socket.shadow(client.iopub_channel.socket.underlying).recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return None
        message: dict[str, Any] = client.session.deserialize(
            client.session.feed_identities(frames)[1], content=False
        )
        return message

    def _close_monitor(self) -> None:
        self._is_discarded = True
        if not self._is_subscribed:
            self._task.cancel()
        self._monitor.close()

    async def _fetch_facts(self) -> None:
        with suppress(AgentError, TimeoutError):
            async with asyncio.timeout(SUBSCRIPTION_TIMEOUT_SECONDS):
                self._monitor.client.start_channels(stdin=False, hb=False, control=False)
                await self._monitor.wait_for_subscription()
            self._is_subscribed = True
            if not self._is_discarded:
                self._facts = await self._connection.call_function(collect_prompt_facts, self._arguments)
        if not self._facts:
            self.discard_facts()
