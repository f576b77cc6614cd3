"""A card built from standard ipywidgets. Clicks may arrive on any thread; rendering runs on the engine's thread."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

import ipywidgets as widgets

from jupyter_agent.frontend.button_commands import is_dry_run_of_other_hunks, list_selected_numbers
from jupyter_agent.frontend.command_monitor import DECISION_FRAME_DELAY_SECONDS, FRAME_INTERVAL_SECONDS
from jupyter_agent.ipython import cell_listeners
from jupyter_agent.ipython.html import elements
from jupyter_agent.ipython.html.card import (
    render_action,
    render_change_heading,
    render_code_runs,
    render_consequence,
    render_copyable_source,
    render_deselection,
    render_heading,
    render_hunk,
    render_results,
    render_section,
    render_warning,
)
from jupyter_agent.ipython.widgets.base import (
    RedrawScheduler,
    RestoreSensor,
    create_column,
    create_html_widget,
)
from jupyter_agent.ipython.widgets.buttons import ButtonGroup
from jupyter_agent.ipython.widgets.clicks import submit_click
from jupyter_agent.ipython.widgets.keep_controls import KeepControl
from jupyter_agent.ipython.widgets.stop_clicks import register_stop_button
from jupyter_agent.protocol import (
    AgentError,
    Button,
    Card,
    Command,
    ControlCommand,
    DecisionCommand,
    Event,
    HunkView,
    Progress,
    SelectCommand,
    get_proposal_id,
)
from jupyter_agent.session import Session, event_loop

# Each checkbox is three widgets in the browser, and thousands of them make the page unresponsive.
MAX_CHECKBOXES = 200
# Reloading a card scans the project, so the cells of a Run All share one reload.
RELOAD_DEBOUNCE_SECONDS = 0.5


class CardWidget:
    def __init__(
        self,
        session: Session,
        card: Card,
        with_diff: bool,
        on_turn: Callable[[str], None] | None = None,
        on_change: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        """If `with_diff` is false, the widget holds only the controls for a diff in the output above it.

        `on_change` receives the proposal's id whenever a reload finds that the card has changed.
        """
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._reload_timer: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._diff_blocks: dict[int, widgets.HTML] = {}
        self._read_buttons: dict[Button, ButtonGroup] = {}
        self._keep_control: KeepControl | None = None
        self._selection = list_selected_numbers(card)
        """The selection that was last sent to the engine, or received from it."""
        self._selections_sent = self._selections_finished = 0
        self.session, self.card, self.with_diff, self.on_turn = session, card, with_diff, on_turn
        self.box = (
            create_column(border=elements.BORDER, margin="6px 0", overflow="hidden")
            if with_diff
            else create_column()
        )
        self.box.add_class("jupyter-agent-card")
        self.results = create_html_widget()
        self.status = RestoreSensor(layout=self.results.layout, style=self.results.style)
        self.buttons = widgets.HBox(
            layout={"flex_flow": "row wrap", "margin": "4px 8px" if with_diff else "2px 0"}
        )
        self.checkboxes = self._create_checkboxes()
        self.is_working = False
        self._initial_card, self._is_outdated = card, False
        self._displayed_buttons: list[Button] | None = []
        self._error = self._activity = ""
        self._redraw = RedrawScheduler(self._refresh_card)
        self._update_layout()
        self._unsubscribe = session.subscribe(self._handle_event)
        # A page reload discards unsaved cell changes, which an applied card must then report.
        self.status.on_restore = self._schedule_reload
        self._update_cell_listener()

    # Each widget opens two or three comms, so those that few cards need are created on first use.
    @cached_property
    def reason_field(self) -> widgets.Text:
        return widgets.Text(
            placeholder="Reason for rejecting (optional)", layout={"flex": "1 1 200px", "max_width": "360px"}
        )

    @cached_property
    def _checkbox_row(self) -> widgets.HBox:
        return widgets.HBox(layout={"flex_flow": "row wrap"})

    @cached_property
    def _read_box(self) -> widgets.VBox:
        return create_column(margin="0 8px" if self.with_diff else "0")

    def close(self) -> None:
        self._is_closed, self.status.on_restore = True, None
        self._unsubscribe()
        self._update_cell_listener()

    def _update_cell_listener(self) -> None:
        """Running a cell can only change a card by making its dry run stale."""
        is_stale = any(message.text.startswith("Stale") for message in self.card.trial)
        if self.card.trial and not is_stale and not self._is_closed:
            cell_listeners.listeners.add(self._schedule_reload)
        else:
            cell_listeners.listeners.discard(self._schedule_reload)

    def _schedule_reload(self) -> None:
        self._loop.call_soon_threadsafe(self._restart_reload_timer)

    def _restart_reload_timer(self) -> None:
        if self._reload_timer:
            self._reload_timer.cancel()
        self._reload_timer = self._loop.call_later(RELOAD_DEBOUNCE_SECONDS, self._request_reload)

    def _request_reload(self) -> None:
        self._is_outdated = True
        self._redraw()

    def _build_labels(self) -> dict[int, str]:
        return {
            hunk.number: f"Hunk {hunk.number}"
            + ("" if self.with_diff else f": {change.title}{_format_line_suffix(hunk)}")
            for change in self.card.changes
            for hunk in change.hunks
        } | {action.number: f"{action.number}. {action.title}" for action in self.card.actions}

    def _create_checkboxes(self) -> dict[int, widgets.Checkbox]:
        labels = self._build_labels()
        if self.card.status != "open" or len(labels) > MAX_CHECKBOXES:
            return {}
        if len(labels) == 1 and not self.card.deselected:
            return {}
        layout = widgets.Layout(width="auto", margin="0 10px" if self.with_diff else "0 14px 0 2px")
        checkboxes = {
            number: widgets.Checkbox(
                number in self._selection, description=label, indent=False, layout=layout
            )
            for number, label in labels.items()
        }
        for checkbox in checkboxes.values():
            checkbox.observe(lambda _: event_loop.submit_coroutine(self._send_selection()), "value")
        return checkboxes

    async def _send_selection(self) -> None:
        if (selection := self._get_selected_numbers() or []) == self._selection:
            return
        self._selection, self._error = selection, ""
        self._selections_sent += 1
        self._show_results()
        try:
            await submit_click(self.session, SelectCommand(proposal=self.card.id, hunks=selection))
        except AgentError as error:
            self._error = str(error)
        finally:
            self._selections_finished += 1
            self._request_reload()

    def _show_stored_selection(self) -> None:
        previous_selection, self._selection = set(self._selection), list_selected_numbers(self.card)
        # Only the differences are applied, so that a click that has not reached this thread yet is not overwritten.
        for number in previous_selection.symmetric_difference(self._selection) & self.checkboxes.keys():
            self.checkboxes[number].value = number not in previous_selection
        self.checkboxes = self.checkboxes or self._create_checkboxes()

    def _update_layout(self) -> None:
        checkboxes = self.checkboxes if self.card.status == "open" else {}
        rows: list[widgets.Widget] = []
        if self.with_diff:
            for is_html, group in groupby(
                _iter_card_parts(self.card, checkboxes), lambda part: isinstance(part, str)
            ):
                parts = list(group)
                rows += [self._update_diff_block(len(rows), "".join(parts))] if is_html else parts
        elif checkboxes:
            self._checkbox_row.children = list(checkboxes.values())
            rows.append(self._checkbox_row)
        rows.append(self.results)
        if results := self.card.list_results():
            self._keep_control = self._keep_control or KeepControl(self.session)
            self._keep_control.show_entries(results)
            rows.append(self._keep_control.box)
        if self._read_buttons or any(button.command.type == "allow_read" for button in self.card.buttons):
            rows.append(self._read_box)
        self.box.children = [*rows, self.buttons, self.status]
        self._show_results()
        self._show_controls()

    def _update_diff_block(self, index: int, content: str) -> widgets.HTML:
        """Blocks are reused, since replacing the children of the box would take the focus from a checkbox."""
        if index not in self._diff_blocks:
            self._diff_blocks[index] = create_html_widget()
        self._diff_blocks[index].value = elements.render_container(content)
        return self._diff_blocks[index]

    def _show_results(self) -> None:
        card = self.card
        if self.checkboxes:
            is_stale = bool(card.trial) and self._get_selected_numbers() != card.tried_hunks
        else:
            is_stale = is_dry_run_of_other_hunks(card)
        results_html = render_results(card, is_stale)
        if self.with_diff:
            self.results.value = elements.render_container(render_section(results_html))
        elif is_stale or card != self._initial_card:
            # The output above shows the same results, but it receives no updates after a page reload.
            headline = elements.render_tag(
                "div", "margin:2px 0;font-weight:bold", elements.render_plain_text(card.headline)
            )
            self.results.value = elements.render_container(
                headline * (card.status != "open"),
                render_consequence(card) * (not is_stale),
                render_code_runs(card),
                results_html,
            )
        else:
            self.results.value = ""

    def _show_controls(self, activity: str = "") -> None:
        card = self.card
        # A card that was loaded during the command is about to be redrawn, which would move its buttons during a click.
        shows_stop = self.is_working or (self._displayed_buttons is None and self._is_outdated)
        # Creating a widget opens a comm, so the row is rebuilt only when its buttons change.
        if (buttons := None if shows_stop else card.buttons) != self._displayed_buttons:
            self._displayed_buttons = buttons
            self.buttons.children = list(self._create_controls())
        self._show_read_buttons()
        partial_approval_hint = f" To apply only some hunks: %agent approve {card.id} 1 2 …" * (
            card.status == "open" and len(self._build_labels()) > MAX_CHECKBOXES
        )
        # After a page reload, the diff above keeps the selection that it was saved with.
        is_selection_changed = card.status == "open" and (card.deselected or self._selections_sent)
        selection_summary = f"{len(self._selection)} of {len(self._build_labels())} selected. " * bool(
            is_selection_changed
        )
        status_html = elements.render_error(self._error) if self._error else ""
        status_html += elements.render_note(
            f"{activity}…" if activity else selection_summary + card.footnote + partial_approval_hint
        )
        self.status.value = status_html and elements.render_container(
            elements.render_tag("div", f"padding:0 {10 if self.with_diff else 2}px", status_html)
        )

    def _show_read_buttons(self) -> None:
        for button in self.card.buttons:
            if button.command.type == "allow_read" and button not in self._read_buttons:
                self._read_buttons[button] = ButtonGroup(
                    self.session, [button], on_success=self._request_reload
                )
        if self._read_buttons:
            self._read_box.children = [
                group.box
                for button, group in self._read_buttons.items()
                if group.is_confirmed or button in self.card.buttons
            ]

    def _create_controls(self) -> Iterator[widgets.Widget]:
        if self._displayed_buttons is None:
            yield register_stop_button(
                self._create_button("Stop", "Stop what is running", ControlCommand(type="stop"))
            )
            return
        # The reason field is wide, and would hide a decision button placed after it.
        for card_button in sorted(
            self.card.buttons, key=lambda button: button.command.type in ("reject", "set")
        ):
            if card_button.command.type != "allow_read":
                yield self._create_button(
                    card_button.label, card_button.hint, card_button.command, card_button.primary
                )
            if card_button.command.type == "reject":
                yield self.reason_field

    def _create_button(
        self, label: str, hint: str, command: Command, primary: bool = False
    ) -> widgets.Button:
        button = widgets.Button(
            description=label,
            tooltip=hint,
            button_style="primary" * primary,
            layout={"width": "auto", "min_width": "72px"},
        )
        button.on_click(
            lambda _: event_loop.submit_coroutine(
                self._submit_command(self._add_selection_and_reason(command))
            )
        )
        return button

    def _get_selected_numbers(self) -> list[int] | None:
        return (
            [number for number, checkbox in self.checkboxes.items() if checkbox.value]
            if self.checkboxes
            else None
        )

    def _add_selection_and_reason(self, command: Command) -> Command:
        if not isinstance(command, DecisionCommand) or self.card.status != "open":
            return command
        return command.model_copy(
            update={"hunks": self._get_selected_numbers(), "reason": self.reason_field.value}
        )

    async def _submit_command(self, command: Command) -> None:
        if command.type == "stop":
            return await submit_click(self.session, command)
        if self.is_working:
            return None
        self.is_working, self._error = True, ""
        self._show_controls("Working")
        try:
            await submit_click(self.session, command)
        except AgentError as error:
            self._error = str(error)
        finally:
            self.is_working, self._is_outdated = False, True
            self._redraw()

    def _handle_event(self, event: Event | Progress) -> None:
        if self.is_working and self.on_turn and event.type == "prompt":
            self.on_turn(event.turn)
        if get_proposal_id(event) != self.card.id:
            return
        self._activity = event.activity if isinstance(event, Progress) else ""
        self._is_outdated |= not isinstance(event, Progress)
        self._redraw(FRAME_INTERVAL_SECONDS if self.is_working else DECISION_FRAME_DELAY_SECONDS)

    async def _refresh_card(self) -> None:
        if self._is_outdated:
            self._is_outdated = False
            finished_count = self._selections_finished
            # A cell that runs while the card is loading may make the loaded dry run stale.
            cell_listeners.listeners.add(self._schedule_reload)
            previous_card, self.card = self.card, await self.session.queries.get_card(self.card.id)
            # A card that was loaded while a selection was being stored may predate it.
            if self.card.status == "open" and finished_count == self._selections_sent:
                self._show_stored_selection()
            # The output above changes its height first, so that it cannot move a new button during a click.
            if self._on_change and self.card != previous_card:
                await self._on_change(self.card.id)
            self._update_layout()
            self._update_cell_listener()
        self._show_controls(self._activity if self.is_working else "")


def _iter_card_parts(card: Card, checkboxes: dict[int, widgets.Checkbox]) -> Iterator[Any]:
    """Yield the HTML fragments of `card`, with each checkbox above its hunk or action."""
    yield render_heading(card)
    yield from map(render_warning, card.warnings)
    for change in card.changes:
        yield render_change_heading(change)
        for hunk in change.hunks:
            yield checkboxes.get(hunk.number, "")
            yield render_hunk(hunk, card, numbered=not checkboxes)
        yield render_copyable_source(change)
    for action in card.actions:
        yield checkboxes.get(action.number, "")
        yield render_action(action, card, numbered=not checkboxes)
    if not checkboxes:
        yield render_deselection(card)


def _format_line_suffix(hunk: HunkView) -> str:
    changed_line = next((line for line in hunk.lines if line.sign != " "), None)
    return f", line {changed_line.old or changed_line.new}" if changed_line else ""
