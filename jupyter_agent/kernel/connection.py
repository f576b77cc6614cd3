"""A connection to one kernel process, which never leaves a request with effects queued behind the user's code."""

import ast
import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from queue import Empty
from typing import Any, TypeVar

from jupyter_client.asynchronous.client import AsyncKernelClient

from jupyter_agent.kernel.injected.prompt_facts import collect_prompt_facts
from jupyter_agent.kernel.injected.variable_version import get_kernel_version
from jupyter_agent.kernel.interface import KernelBusyError
from jupyter_agent.kernel.source_bundle import build_call_expression, build_loaded_call_expression
from jupyter_agent.protocol import AgentError

Result = TypeVar("Result")

BUSY_MESSAGE = "The kernel is busy or starting. Try again when it is idle."
EXECUTABLE_EXPRESSION = "__import__('sys').executable"
IDLE_TIMEOUT_SECONDS = 5
# The server also reports a kernel as busy while it handles this connection's own request.
BUSY_THRESHOLD_SECONDS = 0.25


class KernelConnection:
    def __init__(self, manager: Any) -> None:
        self.manager, self._pid = manager, _get_kernel_pid(manager)
        # The manager's own client is not used, since the kernel would confuse its session with the server's other
        # clients.
        self.client = AsyncKernelClient()
        self.client.load_connection_info(manager.get_connection_info())
        self._lock = asyncio.Lock()
        self._readiness_probe: asyncio.Future[Any] | None = None
        self._last_idle_time = 0.0
        self._call_seconds: dict[Callable[..., Any], float] = {}
        """The duration of the latest call of each function whose sources the kernel has loaded."""

    def close(self) -> None:
        if self._readiness_probe:
            self._readiness_probe.cancel()
        self.client.context.destroy(linger=0)

    def is_connected_to(self, manager: Any) -> bool:
        return manager is self.manager and manager.has_kernel and _get_kernel_pid(manager) == self._pid

    def is_idle(self) -> bool:
        """Return whether the server reports the kernel as idle, and this connection has no request under way."""
        return (
            self.manager.execution_state == "idle"
            and not self._lock.locked()
            and not self._is_probe_pending()
        )

    async def call_function(self, function: Callable[..., Result], arguments: Sequence[Any]) -> Result:
        start_time, result_json = time.monotonic(), ""
        # Every run_code call asks for the version, and every prompt for its facts, so each takes one round trip.
        is_probe = function is get_kernel_version
        if function in self._call_seconds:
            expects_idle = (
                function is collect_prompt_facts
                and self.manager.execution_state == "idle"
                and self._call_seconds[function] < BUSY_THRESHOLD_SECONDS
            )
            result_json = await self.evaluate_expression(
                build_loaded_call_expression(function, arguments),
                IDLE_TIMEOUT_SECONDS,
                is_probe or expects_idle,
                # The busy state may be this call's own, and giving up on it would leave secrets unredacted.
                IDLE_TIMEOUT_SECONDS if expects_idle else BUSY_THRESHOLD_SECONDS,
            )
        result_json = result_json or await self.evaluate_expression(
            build_call_expression(function, arguments), IDLE_TIMEOUT_SECONDS, is_probe
        )
        self._call_seconds[function] = time.monotonic() - start_time
        result: Result = json.loads(result_json)
        return result

    async def evaluate_expression(
        self,
        expression: str,
        timeout_seconds: float,
        is_probe: bool = False,
        busy_seconds: float = BUSY_THRESHOLD_SECONDS,
    ) -> str:
        """Return the value of `expression`, which must be a string. The evaluation adds no history and no output.

        With `is_probe`, the expression is instant and has no effect, so it replaces the readiness probe, and the
        kernel may be busy for `busy_seconds`.
        """

        def send_request() -> Any:
            return self.client.execute(
                "", silent=True, user_expressions={"it": expression}, stop_on_error=False, reply=True
            )

        async with self._lock:
            if is_probe and not self._is_probe_pending():
                reply_future = asyncio.ensure_future(send_request())
                self._start_probe(reply_future)
                await self._wait_for_probe(timeout_seconds, busy_seconds)
                reply = await self.await_while_alive(reply_future)
            else:
                await self.require_idle(timeout_seconds)
                reply = await self.await_while_alive(send_request())
        if not (expression_result := reply["content"].get("user_expressions", {}).get("it")):
            raise KernelBusyError(BUSY_MESSAGE)
        if expression_result["status"] != "ok":
            raise AgentError(
                f"The kernel answered {expression_result['ename']}: {expression_result['evalue']}"
            )
        return str(ast.literal_eval(expression_result["data"]["text/plain"]))

    async def require_idle(self, timeout_seconds: float = IDLE_TIMEOUT_SECONDS) -> None:
        """Raise KernelBusyError if a request would be queued.

        A request cannot be canceled, so a readiness probe without side effects is sent first.
        """
        if not self._is_probe_pending():
            self._start_probe(self.client.comm_info(target_name="jupyter-agent", reply=True))
        await self._wait_for_probe(timeout_seconds)

    async def wait_for_subscription(self) -> None:
        """Wait until the output channel receives messages.

        `wait_for_ready` requests the kernel's banner, whose random tip advances the user's seeded `random` module.
        """
        while True:
            await self.client.comm_info(target_name="jupyter-agent", reply=True)
            with suppress(Empty):
                await self.client.get_iopub_msg(timeout=0.2)
                return

    def _is_probe_pending(self) -> bool:
        return self._readiness_probe is not None and not self._readiness_probe.done()

    def _start_probe(self, request: Any) -> None:
        self._readiness_probe, self._last_idle_time = asyncio.ensure_future(request), time.monotonic()

    async def _wait_for_probe(
        self, timeout_seconds: float, busy_seconds: float = BUSY_THRESHOLD_SECONDS
    ) -> None:
        assert self._readiness_probe
        start_time = time.monotonic()
        while not (await asyncio.wait([self._readiness_probe], timeout=0.01))[0]:
            current_time = time.monotonic()
            if self.manager.execution_state != "busy":
                self._last_idle_time = current_time
            if (
                current_time - self._last_idle_time > busy_seconds
                or current_time - start_time > timeout_seconds
            ):
                raise KernelBusyError(BUSY_MESSAGE)

    async def await_while_alive(self, awaitable: Awaitable[Result]) -> Result:
        task = asyncio.ensure_future(awaitable)
        try:
            while not (await asyncio.wait([task], timeout=0.25))[0] and self.is_connected_to(self.manager):
                pass
            if not task.done() or task.cancelled():
                raise AgentError("The kernel died or restarted before it answered. Try again.")
            return task.result()
        finally:
            task.cancel()


def _get_kernel_pid(manager: Any) -> int | None:
    return getattr(manager.provisioner, "pid", None)
