"""A chat built from standard ipywidgets: `%agent panel`, and the follow-up turns after a click on a card."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from html import escape
from pathlib import Path

import ipywidgets as widgets

from jupyter_agent.ipython import cell_listeners
from jupyter_agent.ipython.html import elements
from jupyter_agent.ipython.html.formulas import FORMULA_START_TAG
from jupyter_agent.ipython.html.turn import (
    render_entry,
    render_footer,
    render_message,
    render_prompt,
    render_question,
)
from jupyter_agent.ipython.widgets.base import (
    RedrawScheduler,
    create_column,
    create_formula_widget,
    create_html_widget,
)
from jupyter_agent.ipython.widgets.buttons import ButtonGroup
from jupyter_agent.ipython.widgets.card import CardWidget
from jupyter_agent.ipython.widgets.clicks import submit_click
from jupyter_agent.ipython.widgets.keep_controls import KeepControl
from jupyter_agent.ipython.widgets.plan_control import PlanControl
from jupyter_agent.ipython.widgets.stop_clicks import receive_stop_clicks, register_stop_button
from jupyter_agent.protocol import (
    AgentError,
    AskCommand,
    Button,
    Command,
    ControlCommand,
    Event,
    Progress,
    Question,
    ResumeCommand,
    RevokeCommand,
    Status,
    TurnView,
    VerifyCommand,
)
from jupyter_agent.session import Session, event_loop

RECENT_TURN_COUNT = 20
# A Textarea widget has no font option, and would use the browser's monospace font.
PROMPT_FONT_STYLE = (
    "<style>.jupyter-agent-chat textarea{font-family:var(--jp-ui-font-family,sans-serif)}</style>"
)


class TurnListWidget:
    """A list of turns, each rendered as HTML blocks between its cards."""

    def __init__(self, session: Session, follows_all: bool) -> None:
        self.session, self.follows_all = session, follows_all
        self.box = create_column()
        self._rows: dict[str, list[widgets.Widget]] = {}
        self._blocks: dict[tuple[str, int], widgets.HTML] = {}
        self._cards: dict[str, CardWidget] = {}
        self._buttons: dict[tuple[str, Button], ButtonGroup] = {}
        self._keep_controls: dict[str, KeepControl] = {}
        self._plan_controls: dict[str, PlanControl] = {}
        self._changed_turn_ids: set[str] = set()
        self._redraw = RedrawScheduler(self._draw_changed_turns)
        self._unsubscribe = session.subscribe(self._handle_event)

    def add_turn(self, turn_id: str) -> None:
        self._rows.setdefault(turn_id, [])
        self._changed_turn_ids.add(turn_id)
        self._redraw()

    def list_turn_ids(self) -> list[str]:
        return [row_id for row_id in self._rows if row_id not in self._cards]

    async def add_card(self, proposal_id: str) -> None:
        self._rows[proposal_id] = [(await self._get_card_widget(proposal_id)).box]
        self._redraw()

    def close(self) -> None:
        self._unsubscribe()
        for card_widget in self._cards.values():
            card_widget.close()

    def _handle_event(self, event: Event | Progress) -> None:
        if event.turn in self._rows or (self.follows_all and event.type == "prompt"):
            self.add_turn(event.turn)

    async def _get_card_widget(self, proposal_id: str) -> CardWidget:
        if proposal_id not in self._cards:
            self._cards[proposal_id] = CardWidget(
                self.session, await self.session.queries.get_card(proposal_id), True, self.add_turn
            )
        return self._cards[proposal_id]

    async def _draw_changed_turns(self) -> None:
        changed_turn_ids, self._changed_turn_ids = self._changed_turn_ids, set()
        for turn in filter(None, map(self.session.queries.get_turn_view, changed_turn_ids)):
            self._rows[turn.id] = await self._build_rows(turn)
        self.box.children = [row for rows in self._rows.values() for row in rows]

    async def _build_rows(self, turn: TurnView) -> list[widgets.Widget]:
        """Each `run_code` row is a widget of its own, so streamed text neither resends its images nor closes it."""
        rows: list[widgets.Widget] = []
        block_html = render_prompt(turn)

        def end_block(*next_rows: widgets.Widget) -> None:
            nonlocal block_html
            rows.extend([self._update_block(turn.id, len(rows), block_html), *next_rows])
            block_html = ""

        last_code_entry = next((entry for entry in reversed(turn.entries) if entry.code), None)
        for entry in turn.entries:
            if entry.kind == "card":
                end_block((await self._get_card_widget(entry.text)).box)
            elif entry.code:
                end_block()
                block_html = render_entry(entry)
                end_block(*[self._update_keep_control(turn)] if entry is last_code_entry else [])
            else:
                block_html += render_entry(entry)
            for button in entry.buttons:
                if button.command.type != "keep":
                    if (turn.id, button) not in self._buttons:
                        self._buttons[turn.id, button] = ButtonGroup(self.session, [button])
                    if (box := self._buttons[turn.id, button].box) not in rows:
                        end_block(box)
        if turn.plan_prompt:
            if turn.id not in self._plan_controls:
                self._plan_controls[turn.id] = PlanControl(self.session, turn.plan_prompt, self.add_turn)
            end_block(self._plan_controls[turn.id].box)
        block_html += render_footer(turn)
        end_block()
        return rows

    def _update_keep_control(self, turn: TurnView) -> widgets.Widget:
        if turn.id not in self._keep_controls:
            self._keep_controls[turn.id] = KeepControl(self.session)
        self._keep_controls[turn.id].show_entries(turn.entries)
        return self._keep_controls[turn.id].box

    def _update_block(self, turn_id: str, index: int, text: str) -> widgets.HTML:
        # HTMLMath runs MathJax on every update, which would slow a streamed reply that has no formula.
        block = self._blocks.get((turn_id, index))
        if FORMULA_START_TAG in text and not isinstance(block, widgets.HTMLMath):
            self._blocks[turn_id, index] = create_formula_widget()
        elif block is None:
            self._blocks[turn_id, index] = create_html_widget()
        self._blocks[turn_id, index].value = text and elements.render_container(text)
        return self._blocks[turn_id, index]


class ChatPanel:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.header, self.status = create_html_widget(), create_html_widget()
        self.prompt = widgets.Textarea(
            placeholder="Ask about this notebook. @name attaches a variable, file or cell. Enter twice sends.",
            rows=2,
            layout={"width": "auto"},
        )
        self.prompt.observe(self._send_on_blank_line, "value")
        self.conversation_dropdown = widgets.Dropdown(
            tooltip="Conversations", layout={"width": "220px", "flex": "0 0 auto"}
        )
        self.conversation_dropdown.observe(self._resume_conversation, "value")
        self.send_button = self._create_button("Send", self._build_ask_command, "primary")
        self.stop_button = register_stop_button(
            self._create_button("Stop", lambda: ControlCommand(type="stop"))
        )
        self.continue_button = self._create_button("Continue", lambda: ControlCommand(type="continue"))
        # A reversed column stays scrolled to its end as it grows.
        self.scroll_box = widgets.VBox(
            layout={"flex_flow": "column-reverse", "max_height": "520px", "overflow": "hidden auto"}
        )
        self.verify_button = self._create_button("Verify", VerifyCommand)
        self.verify_button.tooltip = (
            "Run the notebook from top to bottom in the sandbox, and compare its outputs"
        )
        header_row = widgets.HBox(
            [
                self.header,
                self.conversation_dropdown,
                self.verify_button,
                self._create_button("New", lambda: ControlCommand(type="new")),
            ],
            layout={"align_items": "center", "border_bottom": elements.BORDER, "padding": "0 0 4px"},
        )
        footer_row = widgets.HBox(
            [self.send_button, self.stop_button, self.continue_button, self.status],
            layout={"align_items": "center"},
        )
        self.revoke_button = self._create_button("Revoke", RevokeCommand)
        self.grant_label, self.queued_prompts = create_html_widget(), create_html_widget()
        self._grant_row = widgets.HBox(
            [self.grant_label, self.revoke_button], layout={"align_items": "center"}
        )
        self._question: Question | None = None
        self._question_group: ButtonGroup | None = None
        self._question_box = create_column()
        self.box = create_column(
            header_row,
            self._grant_row,
            self.scroll_box,
            self.queued_prompts,
            self._question_box,
            self.prompt,
            footer_row,
            border=elements.BORDER,
            padding="6px 10px",
        )
        self.box.add_class("jupyter-agent-chat")
        self._turn_list: TurnListWidget | None = None
        self._conversation = self._error = self._activity = ""
        self._running_command_count = 0
        self._stop_receiver = ExitStack()
        self._is_closed = False
        self._redraw = RedrawScheduler(self.draw_panel)
        self._schedule_redraw = partial(asyncio.get_running_loop().call_soon_threadsafe, self._redraw)
        self._unsubscribe = session.subscribe(self._handle_event)

    def close(self) -> None:
        self._is_closed = True
        self._stop_receiver.close()
        self._unsubscribe()
        cell_listeners.listeners.discard(self._schedule_redraw)
        if self._turn_list:
            self._turn_list.close()

    async def draw_panel(self) -> None:
        status = await self.session.queries.get_status()
        if status.conversation != self._conversation:
            self._conversation = status.conversation
            if self._turn_list:
                self._turn_list.close()
            self._turn_list = TurnListWidget(self.session, follows_all=True)
            for turn_id in self.session.queries.list_turn_ids()[-RECENT_TURN_COUNT:]:
                self._turn_list.add_turn(turn_id)
            self.scroll_box.children = [self._turn_list.box]
        self._show_question(status.question)
        options = tuple(
            (conversation.title, conversation.id)
            for conversation in self.session.queries.list_conversations()
        )
        if (options, status.conversation) != (
            self.conversation_dropdown.options,
            self.conversation_dropdown.value,
        ):
            self.conversation_dropdown.unobserve(self._resume_conversation, "value")
            self.conversation_dropdown.options, self.conversation_dropdown.value = (
                options,
                status.conversation,
            )
            self.conversation_dropdown.observe(self._resume_conversation, "value")
        model_label = status.model or status.endpoint or "no model yet"
        description = f"{Path(status.project).name} · {model_label} · sandbox: {status.sandbox}"
        self.header.value = elements.render_container(
            PROMPT_FONT_STYLE,
            "<b>Agent</b> ",
            elements.render_tag("span", elements.DIM_STYLE, escape(description)),
        )
        is_busy = status.busy or self._running_command_count > 0
        # Send stays enabled, since the engine queues a message that is sent during a turn.
        self._enable_stop_button(is_busy and not self._is_closed)
        self.verify_button.disabled = is_busy
        self._show_grant(status)
        queued_html = "".join(
            render_message(prompt) + elements.render_note("Queued for the model's next request")
            for prompt in status.queued_prompts
        )
        self.queued_prompts.value = queued_html and elements.render_container(queued_html)
        self.continue_button.layout.display = (
            None if self.session.queries.get_last_end_reason() == "limit" and not is_busy else "none"
        )
        status_html = (
            elements.render_error(self._error)
            if self._error
            else elements.render_note(f"{self._activity or 'Working'}…" * is_busy)
        )
        self.status.value = elements.render_container(
            elements.render_tag("div", "margin-left:8px", status_html)
        )

    def _enable_stop_button(self, is_enabled: bool) -> None:
        """A turn that a cell started blocks the kernel, so the click has to bypass the shell queue."""
        with self._stop_receiver.pop_all():
            if is_enabled:
                self._stop_receiver.enter_context(receive_stop_clicks())
        self.stop_button.disabled = not is_enabled

    def _show_grant(self, status: Status) -> None:
        grant = status.execution_grant
        self._grant_row.layout.display = None if grant else "none"
        self.grant_label.value = elements.render_container(elements.render_note(grant.text)) if grant else ""
        button = grant.revoke_button if grant else None
        self.revoke_button.layout.display = None if button else "none"
        if button:
            self.revoke_button.description, self.revoke_button.tooltip = button.label, button.hint

    def _show_question(self, question: Question | None) -> None:
        if question and question != self._question:
            heading = render_question(question, with_subcommands=False)
            self._question_group = ButtonGroup(self.session, question.buttons, heading, self._redraw)
        self._question = question
        # `%agent adopt new` in another cell answers the question without emitting an event.
        if question:
            cell_listeners.listeners.add(self._schedule_redraw)
        else:
            cell_listeners.listeners.discard(self._schedule_redraw)
        group = self._question_group
        self._question_box.children = [group.box] if group and (question or group.is_confirmed) else []

    def _handle_event(self, event: Event | Progress) -> None:
        if isinstance(event, Progress) and event.activity == self._activity:
            return
        self._activity = event.activity if isinstance(event, Progress) else ""
        self._redraw()

    def _create_button(
        self, label: str, build_command: Callable[[], Command], style: str = ""
    ) -> widgets.Button:
        button = widgets.Button(
            description=label,
            button_style=style,
            layout={"width": "auto", "min_width": "72px", "flex": "0 0 auto"},
        )
        button.on_click(lambda _: event_loop.submit_coroutine(self._submit_command(build_command())))
        return button

    def _send_on_blank_line(self, change: dict[str, str]) -> None:
        """A Textarea reports no key events, so Enter on an empty last line is detected from its value."""
        if change["old"].strip() and change["old"].endswith("\n") and change["new"] == change["old"] + "\n":
            self.send_button.click()

    def _build_ask_command(self) -> AskCommand:
        prompt, self.prompt.value = self.prompt.value.rstrip(), ""
        return AskCommand(prompt=prompt)

    def _resume_conversation(self, change: dict[str, str]) -> None:
        event_loop.submit_coroutine(self._submit_command(ResumeCommand(conversation=change["new"])))

    async def _submit_command(self, command: Command) -> None:
        self._running_command_count += 1
        if not self._question:
            self._question_group = None
        self._error = ""
        self._redraw()
        try:
            await submit_click(self.session, command)
        except AgentError as error:
            self._error = str(error)
            if isinstance(command, AskCommand):
                self.prompt.value = self.prompt.value or command.prompt
        finally:
            self._running_command_count -= 1
            self._redraw()
