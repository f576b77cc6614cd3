"""Format the results of checks, dry runs and kernel runs as status messages for a card."""

from collections.abc import Iterator, Sequence

from jupyter_agent.card import effect_messages
from jupyter_agent.card.check_messages import describe_check
from jupyter_agent.card.output_views import build_output_views
from jupyter_agent.card.verification_messages import describe_verification
from jupyter_agent.formatting import format_name_list
from jupyter_agent.hidden_inputs.classifier import format_hidden_inputs, format_next_steps
from jupyter_agent.kernel.cell_results import RESULT_LOST
from jupyter_agent.protocol import (
    ActionEvent,
    CellDryRun,
    CellRun,
    CheckEvent,
    Event,
    KernelRunEvent,
    NoticeEvent,
    StatusMessage,
)
from jupyter_agent.workspace.notebook import outputs


def describe_event(event: Event) -> Iterator[StatusMessage]:
    match event:
        case CheckEvent():
            if event.verification:
                yield from describe_verification(event.verification)
            yield from (describe_check(result, event.before) for result in event.results)
            if event.rehearsal:
                yield from _describe_dry_run(event.rehearsal)
        case KernelRunEvent():
            if event.reloaded:
                yield StatusMessage(text=f"Reloaded {format_name_list(event.reloaded)}.")
            yield from map(_describe_cell_run, event.cells)
        case ActionEvent() if not event.ok:
            first_line, _, remaining_text = event.text.partition("\n")
            yield StatusMessage(
                tone="bad", text=f"{event.title}: {first_line}", detail=event.text if remaining_text else ""
            )
        case ActionEvent():
            yield StatusMessage(text=f"Done: {event.title}", detail=event.text)
        case NoticeEvent(checkpoint="restored"):
            yield StatusMessage(text=event.text)
        # The Undo button already says that a checkpoint was taken.
        case NoticeEvent() if event.checkpoint != "taken":
            yield StatusMessage(tone="warning", text=event.text)


def mark_stale(messages: Sequence[StatusMessage], reason: str) -> list[StatusMessage]:
    """`messages` below a warning that gives `reason`, with none of them shown as a pass."""
    return [StatusMessage(tone="warning", text=reason), *map(_remove_success_severity, messages)]


def _remove_success_severity(message: StatusMessage) -> StatusMessage:
    return message.model_copy(update={"tone": "plain"}) if message.tone == "good" else message


def _describe_cell_run(run: CellRun) -> StatusMessage:
    output_views = build_output_views(run.outputs)
    if run.status == "not_tried":
        return StatusMessage(tone="warning", text=f"{run.cell} was not reached.")
    failure = outputs.find_failure(run.outputs)
    if run.status == "interrupted":
        text = f"{run.cell} was interrupted, and may have run in part."
        if failure and failure.name == RESULT_LOST:
            text = f"{run.cell} has no result, and may have run in part. {failure.message}"
        return StatusMessage(tone="warning", text=text, outputs=output_views)
    if failure:
        first_line = failure.message.partition("\n")[0][:200]
        error_text = f"{failure.name}: {first_line}" if first_line else failure.name
        return StatusMessage(tone="bad", text=f"{run.cell} fails: {error_text}", outputs=output_views)
    if run.status == "error":
        return StatusMessage(tone="bad", text=f"{run.cell} fails.", outputs=output_views)
    return StatusMessage(tone="good", text=f"{run.cell} runs.", shows_detail=True, outputs=output_views)


def _describe_dry_run(dry_run: CellDryRun) -> Iterator[StatusMessage]:
    messages = [
        *effect_messages.describe_frames(dry_run),
        *effect_messages.describe_cells(dry_run, _describe_cell_run),
    ]
    if hidden_inputs := dry_run.hidden_inputs:
        text = f"Incomplete: {format_hidden_inputs(hidden_inputs)}. {format_next_steps(hidden_inputs)}"
        messages = [StatusMessage(tone="warning", text=text), *map(_remove_success_severity, messages)]
    yield from messages
    yield from effect_messages.describe_variables(dry_run)
    if dry_run.files:
        yield StatusMessage(
            tone="warning", text=f"Files that it would change: {format_name_list(dry_run.files)}."
        )
    if dry_run.not_tried:
        yield StatusMessage(tone="warning", text=dry_run.not_tried)
