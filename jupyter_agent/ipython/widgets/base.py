"""The building blocks that the cards, the controls and the chat panel share."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import ipywidgets as widgets

from jupyter_agent.frontend.command_monitor import FRAME_INTERVAL_SECONDS
from jupyter_agent.ipython.html import elements
from jupyter_agent.protocol import AgentError


def create_html_widget(value: str = "") -> widgets.HTML:
    return widgets.HTML(value and elements.render_container(value), layout={"margin": "0", "width": "100%"})


def create_formula_widget() -> widgets.HTMLMath:
    # In its default flex layout, this widget's content shrinks to fit.
    return widgets.HTMLMath(layout={"margin": "0", "width": "100%", "display": "block"})


def create_column(*children: widgets.Widget, **layout: str) -> widgets.VBox:
    return widgets.VBox(children, layout={"flex": "0 0 auto", "overflow": "visible", **layout})


class RestoreSensor(widgets.HTML):  # type: ignore[misc]
    """Calls `on_restore` when a front end requests the widget's whole state, as it does after a page reload."""

    on_restore: Callable[[], None] | None = None

    def get_state(self, key: Any = None, drop_defaults: bool = False) -> Any:
        if key is None and self.on_restore:
            self.on_restore()
        return super().get_state(key, drop_defaults)


class RedrawScheduler:
    """Coalesces a burst of redraw requests into one call of `draw` per frame."""

    def __init__(self, draw: Callable[[], Awaitable[None]]) -> None:
        self._draw = draw
        self._is_requested, self._delay_seconds = False, FRAME_INTERVAL_SECONDS
        self._task: asyncio.Task[None] | None = None

    def __call__(self, delay_seconds: float = FRAME_INTERVAL_SECONDS) -> None:
        self._is_requested, self._delay_seconds = True, delay_seconds
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run_redraw_loop())

    async def _run_redraw_loop(self) -> None:
        while self._is_requested:
            await asyncio.sleep(self._delay_seconds)
            self._is_requested = False
            with suppress(AgentError):
                await self._draw()
