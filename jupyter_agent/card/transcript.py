"""Build the chat view of a turn from a conversation's events."""

from collections.abc import Sequence
from pathlib import Path

from jupyter_agent.card import code_runs
from jupyter_agent.protocol import (
    CompactionEvent,
    Entry,
    Event,
    NoticeEvent,
    OutputView,
    PromptEvent,
    ProposalEvent,
    ReplyEvent,
    ToolResultEvent,
    TurnEndEvent,
    TurnView,
    VerificationEvent,
    build_allow_read_buttons,
)
from jupyter_agent.protocol.events import DERIVED_REPLY_MODEL

ORIGIN_LABELS = {"saved": "cells from the saved file", "history": "cells from IPython's history"}
QUEUED_SUMMARY_PREFIX = "waits for your "


def build_turn_view(
    events: list[Event], partial_reply: str = "", read_roots: Sequence[Path] = (), has_notebook: bool = False
) -> TurnView:
    prompt_event = events[0]
    assert isinstance(prompt_event, PromptEvent)
    end_event = next((event for event in reversed(events) if isinstance(event, TurnEndEvent)), None)
    proposal_ids = [
        event.proposal.id for event in events if isinstance(event, ProposalEvent) and event.proposal.actions
    ]
    # A turn that ends without a proposal for its calls has nothing left to decide.
    is_decided = any(event.type == "decision" and event.proposal in proposal_ids for event in events) or bool(
        end_event and not proposal_ids
    )
    entries: list[Entry] = []
    entry_index_by_call_id: dict[str, int] = {}
    for event in events[1:]:
        match event:
            case ReplyEvent(message=message):
                if message.text.strip():
                    entries.append(Entry(kind="text", text=message.text))
                for call in message.calls:
                    entry_index_by_call_id[call.id] = len(entries)
                    entry = Entry(kind="tool", text=call.name, state="failed" if end_event else "running")
                    if code := code_runs.get_call_code(call):
                        entry = entry.model_copy(update=code_runs.build_code_fields(code))
                    entries.append(entry)
            case ToolResultEvent() if event.call_id in entry_index_by_call_id:
                index = entry_index_by_call_id[event.call_id]
                entry = _build_result_entry(event, entries[index], is_decided, has_notebook)
                read_buttons = build_allow_read_buttons(list_unreadable_directories(event), read_roots)
                entries[index] = entry.model_copy(update={"buttons": [*entry.buttons, *read_buttons]})
            case PromptEvent(automatic=True):
                # Without the label, its instructions read as if they were for the user.
                entries.append(Entry(kind="info", text=f"[To the model] {event.text}"))
            case PromptEvent():
                entries.append(Entry(kind="prompt", text=event.text))
            case CompactionEvent() if event.summary:
                entries.append(
                    Entry(kind="info", text="Earlier messages were summarised to fit the context window.")
                )
            case NoticeEvent(proposal=None):
                entries.append(Entry(kind=event.level, text=event.text))
            case VerificationEvent(verification=verification):
                from jupyter_agent.card.verification_messages import describe_verification

                messages = list(describe_verification(verification))
                buttons = build_allow_read_buttons(list_unreadable_directories(event), read_roots)
                entries.append(
                    Entry(kind="result", text=messages[0].text, messages=messages, buttons=buttons)
                )
            case ProposalEvent():
                entries.append(Entry(kind="card", text=event.proposal.id))
    _expand_current_run(entries)
    if partial_reply:
        entries.append(Entry(kind="text", text=partial_reply))
    return TurnView(
        id=prompt_event.turn,
        prompt=prompt_event.text,
        automatic=prompt_event.automatic,
        entries=entries,
        footer=_format_footer(prompt_event, events, end_event),
        end=end_event.reason if end_event else None,
        plan_prompt=_build_plan_prompt(prompt_event, events)
        if end_event and end_event.reason == "done"
        else "",
    )


def _build_plan_prompt(prompt_event: PromptEvent, events: list[Event]) -> str:
    """A last reply that has calls is not the plan: it waits for the approval of its code."""
    message = next((event.message for event in reversed(events) if isinstance(event, ReplyEvent)), None)
    if prompt_event.workflow != "plan" or not message or message.calls or not message.text.strip():
        return ""
    return f"Carry out this plan:\n\n{message.text.strip()}"


def list_unreadable_directories(event: Event) -> list[str]:
    if isinstance(event, VerificationEvent):
        return [hidden_input.directory for hidden_input in event.verification.hidden_inputs]
    if not isinstance(event, ToolResultEvent):
        return []
    hidden_inputs = event.code_run.hidden_inputs if event.code_run else []
    return [*event.outside_directories, *(hidden_input.directory for hidden_input in hidden_inputs)]


def _build_result_entry(
    event: ToolResultEvent, running_entry: Entry, is_decided: bool, has_notebook: bool
) -> Entry:
    if event.code_run:
        return code_runs.build_run_entry(event, event.code_run, has_notebook)
    if running_entry.code and not event.ok:
        outputs = [OutputView(kind="error", text=event.text)]
        return running_entry.model_copy(update={"state": "failed", "outputs": outputs})
    if is_decided and event.ok and event.summary.startswith(QUEUED_SUMMARY_PREFIX):
        return Entry(kind="tool", text=event.title, summary="asked for approval")
    return Entry(
        kind="tool",
        text=event.title,
        summary=event.summary,
        detail=event.text,
        state="ok" if event.ok else "failed",
    )


def _expand_current_run(entries: list[Entry]) -> None:
    """Expand the `run_code` call that is running, or else the last one. The others take one line each."""
    indexes = [index for index, entry in enumerate(entries) if entry.code]
    if indexes:
        index = next((index for index in indexes if entries[index].state == "running"), indexes[-1])
        entries[index] = entries[index].model_copy(update={"is_expanded": True})


def _format_cost(cost: float) -> str:
    return "under $0.001" if cost < 0.001 else f"about ${cost:,.{2 if cost >= 0.1 else 3}f}"


def _format_footer(prompt_event: PromptEvent, events: list[Event], end_event: TurnEndEvent | None) -> str:
    all_replies = [event for event in events if isinstance(event, ReplyEvent)]
    replies = [reply for reply in all_replies if reply.model != DERIVED_REPLY_MODEL]
    model_label = "no model was needed" if all_replies and not replies and end_event else prompt_event.model
    is_scripted = any(reply.scripted for reply in replies)
    parts = ["scripted replies, not a model" if is_scripted else model_label]
    if end_event:
        parts.append(f"{end_event.seconds:.1f} s")
    usages = [event.usage for event in events if isinstance(event, ReplyEvent | CompactionEvent)]
    if replies and not is_scripted and (input_tokens := sum(usage.input for usage in usages)):
        cached_tokens = sum(usage.cached for usage in usages)
        output_tokens = sum(usage.output for usage in usages)
        parts.append(
            f"{input_tokens:,} tokens in{f' ({cached_tokens:,} cached)' if cached_tokens else ''}, "
            f"{output_tokens:,} out"
        )
        if end_event and end_event.cost:
            parts.append(_format_cost(end_event.cost))
        if (last_reply := replies[-1]).window:
            parts.append(
                f"context {(last_reply.usage.input + last_reply.usage.output) / last_reply.window:.0%} full"
            )
    parts.append(ORIGIN_LABELS.get(prompt_event.origin or "", ""))
    return " · ".join(filter(None, parts))
