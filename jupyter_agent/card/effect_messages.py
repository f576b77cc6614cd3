"""Format what a dry run would change in cells and variables as status messages."""

from collections.abc import Callable, Iterator
from itertools import groupby

from jupyter_agent.card.output_views import build_output_views
from jupyter_agent.formatting import format_name_list
from jupyter_agent.protocol import CellDryRun, CellEffect, CellRun, OutputView, StatusMessage
from jupyter_agent.workspace.notebook.outputs import find_failure


def describe_frames(dry_run: CellDryRun) -> Iterator[StatusMessage]:
    for frame in dry_run.frames:
        table = OutputView(kind="table", rows=[["", "Before", "After"], *frame.rows], header_row_count=1)
        # The summary already states the row counts.
        has_details = any(subject != "rows" for subject, *_ in frame.rows)
        yield StatusMessage(text=f"{frame.name}: {frame.summary}", shows_detail=has_details, outputs=[table])


def describe_variables(dry_run: CellDryRun) -> Iterator[StatusMessage]:
    frame_names = {frame.name for frame in dry_run.frames}
    yield from (
        StatusMessage(text=line) for line in dry_run.variables if line.partition(": ")[0] not in frame_names
    )
    yield from (StatusMessage(text=note) for note in dry_run.notes)


def describe_cells(
    dry_run: CellDryRun, describe_run: Callable[[CellRun], StatusMessage]
) -> Iterator[StatusMessage]:
    """`describe_run` returns a cell's message without the comparison."""
    # These have no outputs to display, so each list shares one line.
    listed_cells: dict[str, list[str]] = {"changed": [], "new": []}
    for run, effect in dry_run.list_cell_effects():
        if effect.outcome in ("slow", "skipped") or (
            effect.outcome == "not_run" and (dry_run.not_tried or effect.role != "target")
        ):
            continue
        if effect.role != "target" and effect.outcome in listed_cells and not (run.outputs or effect.outputs):
            listed_cells[effect.outcome].append(run.cell)
        elif effect.role == "target" or not effect.has_same_output:
            yield _add_comparison(describe_run(run), run, effect)
    if handles := listed_cells["changed"]:
        yield StatusMessage(text=f"The output also changes in {format_name_list(handles)}.")
    if handles := listed_cells["new"]:
        yield StatusMessage(text=f"Also ran {format_name_list(handles)}, for the first time.")
    if input_cells := [
        run.cell
        for run, effect in dry_run.list_cell_effects()
        if effect.role == "input" and run.status == "ok"
    ]:
        yield StatusMessage(text=f"Also ran {format_name_list(input_cells)}, to recompute variables.")
    skipped_effects = [effect for effect in dry_run.effects if effect.outcome in ("slow", "skipped")]
    for reason, effects in groupby(skipped_effects, lambda effect: effect.reason):
        handles = [effect.cell for effect in effects]
        yield StatusMessage(tone="warning", text=f"Skipped {format_name_list(handles)}: {reason}.")


def _add_comparison(message: StatusMessage, run: CellRun, effect: CellEffect) -> StatusMessage:
    update: dict[str, object] = {}
    if effect.outcome == "not_comparable":
        update = {"tone": "warning", "text": f"{message.text.rstrip('.')}. Not comparable: {effect.reason}."}
    elif run.status == "error":
        if effect.role == "input":
            update = {"text": f"{message.text.rstrip('.')}. It only ran to recompute a variable."}
        elif effect.role == "dependent" and effect.outcome != "changed":
            history = (
                "also failed before the change" if effect.outcome == "failed_before" else "has not run before"
            )
            update = {"text": f"{message.text.rstrip('.')}. It {history}."}
    elif find_failure(effect.outputs):
        update = {"text": f"{message.text} It failed before the change."}
    elif effect.outcome == "changed":
        text = {
            "target": f"{run.cell} runs. Its output changes.",
            "dependent": f"{run.cell}: its output changes.",
            "input": f"{run.cell}: its output differs, although the change does not affect it.",
        }[effect.role]
        update = {"text": text, "tone": "good" if effect.role == "target" else "plain"}
        update["previous_outputs"] = build_output_views(effect.outputs)
    elif effect.has_same_output:
        update = {
            "shows_detail": False,
            "outputs": [view for view in message.outputs if view.kind != "image"],
        }
    if run.status == "error":
        update["tone"] = "bad" if effect.is_blamed else "warning"
    return message.model_copy(update=update)
