"""Tools for notebooks."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

from jupyter_agent.checks.cell_selection import select_dry_run_cells
from jupyter_agent.protocol import Action, AgentError, CellType
from jupyter_agent.tools.base import (
    Effect,
    QueuedOutput,
    ToolContext,
    ToolInput,
    ToolOutput,
    tool,
)
from jupyter_agent.tools.cell_formatting import (
    MAX_IMAGES,
    collect_images,
    format_cell,
    format_cell_sources,
    format_dry_run,
)
from jupyter_agent.tools.execution_permission import can_dry_run_cells
from jupyter_agent.tools.files import StagedOutput
from jupyter_agent.workspace.notebook import cell_handles, outputs
from jupyter_agent.workspace.notebook.deferred_outputs import are_omitted, list_output_types
from jupyter_agent.workspace.notebook.document import Cell, Notebook, is_agent_cell

# Up to this many cells are shown with full outputs. For more cells, each output is summarized.
MAX_DETAILED_CELLS = 12


def _coerce_cell_names(value: Any) -> Any:
    """Convert `value` to a list of handles. Models often send "c1, c2" or a number instead of a list."""
    if isinstance(value, str | int):
        return re.findall(r"[^,\s]+", str(value))
    return (
        [str(item) if isinstance(item, int) else item for item in value] if isinstance(value, list) else value
    )


CellNames = Annotated[list[str], BeforeValidator(_coerce_cell_names)]
CellName = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]


def is_always_available(tool_context: ToolContext) -> bool:
    return True


def has_kernel(tool_context: ToolContext) -> bool:
    return tool_context.project.notebook_path is not None


class CellsOutput(ToolOutput):
    text: str
    count: int
    images: list[str] = []

    def format_for_model(self) -> str:
        return self.text

    def format_summary(self) -> str:
        return f"{self.count:,} cell{'s' * (self.count != 1)}"

    def get_images(self) -> list[str]:
        return self.images


class ReadCellsInput(ToolInput):
    """Read cells and outputs, e.g. ["c3", "c5-c9"]. Default: all, outputs summarised."""

    cells: CellNames | None = None
    notebook: str | None = None
    images: bool = False


@tool(Effect.READ_ONLY, is_always_available)
async def read_cells(arguments: ReadCellsInput, tool_context: ToolContext) -> CellsOutput:
    notebook = await tool_context.draft.load_notebook(arguments.notebook)
    cells = cell_handles.select_cells(notebook, arguments.cells) if arguments.cells else notebook.cells
    remaining_characters = tool_context.max_result_characters - 200
    max_output_characters = (
        min(6000, remaining_characters // (2 * len(cells))) if 0 < len(cells) <= MAX_DETAILED_CELLS else 0
    )
    parts = [f"{notebook.path} ({notebook.origin}, {len(notebook.cells)} cells)"]
    cell_count = 0
    async for cell in tool_context.project.iterate_with_outputs(notebook, cells):
        cell_text = format_cell(
            cell,
            tool_context.project,
            tool_context.max_result_characters - 500 - max_output_characters,
            max_output_characters,
        )
        remaining_characters -= len(cell_text) + 1
        if remaining_characters < 0 and cell_count:
            parts.append(f"[Output limit reached. Next: {cell.handle}-{cells[-1].handle}]")
            break
        parts.append(cell_text)
        cell_count += 1
    tool_context.draft.record_cells_read(notebook.path, cells[:cell_count])
    images: list[str] = []
    if arguments.images:
        images, note = await _read_images(notebook, cells, tool_context)
        parts += filter(None, [note])
    return CellsOutput(text="\n".join(parts), count=cell_count, images=images)


async def _read_images(
    notebook: Notebook, cells: list[Cell], tool_context: ToolContext
) -> tuple[list[str], str]:
    """Return the first images of `cells`, and a note if there are more."""
    cells = [cell for cell in cells if set(map(str, list_output_types(cell.outputs))) - {"stream", "error"}]
    cell_outputs, urls, unread_count = [], set(), len(cells)
    # Counting every image is not worth transferring all of a large notebook from the browser.
    stops_early = any(are_omitted(cell.outputs) for cell in cells)
    async for cell in tool_context.project.iterate_with_outputs(notebook, cells):
        cell_outputs += (new_outputs := list(cell.outputs))
        urls.update(outputs.extract_images(new_outputs))
        unread_count -= 1
        if stops_early and len(urls) > MAX_IMAGES:
            break
    images = await collect_images(cell_outputs, tool_context)
    count_text = f"{'at least ' * bool(unread_count)}{len(urls)}"
    has_more = len(images) == MAX_IMAGES < len(urls)
    return images, f"[The first {MAX_IMAGES} of {count_text} images are attached.]" * has_more


class EditCellInput(ToolInput):
    """Stage replacing a cell's source with `new`, or only `old` in it."""

    cell: CellName
    new: str
    old: str | None = None
    notebook: str | None = None


@tool(Effect.WRITE, is_always_available)
async def edit_cell(arguments: EditCellInput, tool_context: ToolContext) -> StagedOutput:
    return StagedOutput(
        target=await tool_context.draft.edit_cell(
            arguments.notebook, arguments.cell, arguments.old or None, arguments.new
        )
    )


class InsertCellInput(ToolInput):
    """Stage a new cell after a handle or "top". Default: last."""

    source: str
    after: CellName | None = None
    type: CellType = "code"
    notebook: str | None = None


@tool(Effect.WRITE, is_always_available)
async def insert_cell(arguments: InsertCellInput, tool_context: ToolContext) -> StagedOutput:
    return StagedOutput(
        target=await tool_context.draft.insert_cell(
            arguments.notebook, arguments.source, arguments.after, arguments.type
        )
    )


class DeleteCellInput(ToolInput):
    """Stage deleting a cell."""

    cell: CellName
    notebook: str | None = None


@tool(Effect.WRITE, is_always_available)
async def delete_cell(arguments: DeleteCellInput, tool_context: ToolContext) -> StagedOutput:
    return StagedOutput(
        target=await tool_context.draft.edit_cell(arguments.notebook, arguments.cell, None, None)
    )


class MoveCellInput(ToolInput):
    """Stage moving a cell."""

    cell: CellName
    after: CellName | None = None
    notebook: str | None = None


@tool(Effect.WRITE, is_always_available)
async def move_cell(arguments: MoveCellInput, tool_context: ToolContext) -> StagedOutput:
    return StagedOutput(
        target=await tool_context.draft.move_cell(arguments.notebook, arguments.cell, arguments.after)
    )


class RunCellsInput(ToolInput):
    """Ask the user to run cells in their kernel, after your edits; you get the outputs. "new": those you insert.
    Say why in the same reply, your last."""

    cells: CellNames


async def _resolve_code_cells(arguments: RunCellsInput, tool_context: ToolContext) -> list[Cell]:
    notebook = await tool_context.draft.load_notebook(None)
    # A cell has no handle until it is staged. "new" saves the model a request to obtain the handle.
    inserted_handles = {
        handle
        for handle, staged_cell in tool_context.draft.cells.get(notebook.path, {}).items()
        if staged_cell.before is None
    }
    new_handles = [cell.handle for cell in notebook.cells if cell.handle in inserted_handles]
    requested_handles = [
        handle
        for reference in arguments.cells
        for handle in (new_handles if reference == "new" else [reference])
    ]
    cells = [cell for cell in cell_handles.select_cells(notebook, requested_handles) if cell.type == "code"]
    if not cells:
        raise AgentError("Name at least one code cell.")
    if agent_handles := [cell.handle for cell in cells if is_agent_cell(cell)]:
        raise AgentError(f"{agent_handles[0]} is an %agent cell, which only the user can run. Leave it out.")
    return cells


async def build_run_cells_action(arguments: RunCellsInput, tool_context: ToolContext) -> Action:
    cells = await _resolve_code_cells(arguments, tool_context)
    cell_handles = [cell.handle for cell in cells]
    return Action(
        tool="run_cells",
        arguments={"cells": cell_handles},
        title=f"Run {', '.join(cell_handles)} in your kernel",
        detail=format_cell_sources(cells),
        unconfined=True,
    )


async def refresh_run_actions(tool_context: ToolContext) -> None:
    """Rebuild the queued run_cells actions. Cells run after all edits, so each action must show the final source."""
    queued_actions, tool_context.draft.actions = tool_context.draft.actions, []
    for action in queued_actions:
        if action.requires_kernel:
            with suppress(AgentError):
                action = await build_run_cells_action(RunCellsInput(**action.arguments), tool_context)
        if action not in tool_context.draft.actions:
            tool_context.draft.actions.append(action)


async def _confirm_run(arguments: RunCellsInput, tool_context: ToolContext) -> Action | None:
    is_dry_run_allowed = tool_context.project.settings.try_first == "all" and await can_dry_run_cells(
        tool_context
    )
    return None if is_dry_run_allowed else await build_run_cells_action(arguments, tool_context)


@tool(Effect.EXECUTE, has_kernel, _confirm_run, has_own_timeout=True, starts_process=True)
async def run_cells(arguments: RunCellsInput, tool_context: ToolContext) -> ToolOutput:
    """Dry-run the cells. Only the `review` package runs cells in the user's kernel."""
    cell_handles = [cell.handle for cell in await _resolve_code_cells(arguments, tool_context)]
    plan = await select_dry_run_cells(tool_context.draft, cell_handles)
    assert plan
    from jupyter_agent.checks.cell_effects import dry_run_plan

    dry_run = await dry_run_plan(tool_context.checks, tool_context.draft, plan)
    if dry_run.not_tried and any(
        run.status == "not_tried" and run.cell in cell_handles for run in dry_run.cells
    ):
        tool_context.draft.queue_action(await build_run_cells_action(arguments, tool_context))
        return QueuedOutput(reason=format_dry_run(dry_run, tool_context))
    return CellsOutput(
        text="Dry run in a temporary copy of the kernel.\n" + format_dry_run(dry_run, tool_context),
        count=len(cell_handles),
        images=await collect_images(
            [output for run in dry_run.cells for output in run.outputs], tool_context
        ),
    )
