"""The context of a failed cell: its error, the code in its traceback and dataflow, and its variables."""

from contextlib import suppress
from pathlib import Path

from jupyter_agent.agent.context_parts import PromptContext, describe_variables
from jupyter_agent.formatting import truncate_text
from jupyter_agent.protocol import AgentError
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.tools.cell_formatting import format_cell, format_cell_heading, render_cell_outputs
from jupyter_agent.tools.files import read_lines
from jupyter_agent.workspace.notebook import dataflow, outputs
from jupyter_agent.workspace.notebook.document import MAGIC_PATTERN, Cell, Notebook, is_agent_cell
from jupyter_agent.workspace.notebook.traceback_parser import Frame
from jupyter_agent.workspace.project import Project

MAX_FRAMES = 4
MAX_UPSTREAM_CELLS = 20
MAX_SOURCE_CHARACTERS = 24_000
"""For the failing cell and its related cells together."""
MAX_PART_CHARACTERS = 3000
MIN_TRUNCATED_CHARACTERS = 300
CONTEXT_LINES_ABOVE, CONTEXT_LINES_BELOW = 20, 8


async def add_failure_context(
    cell: Cell, notebook: Notebook, tool_context: ToolContext, context: PromptContext, omit_output: bool
) -> None:
    """Add what `context` and the earlier prompts lack. With `omit_output`, the traceback is in another part."""
    project = tool_context.project
    max_characters = min(MAX_PART_CHARACTERS, tool_context.max_result_characters // 4)
    if not (failure := outputs.find_failure(cell.outputs)):
        return
    context.frames += _list_project_frames(failure.frames, project)
    source_budget = min(MAX_SOURCE_CHARACTERS, tool_context.max_result_characters // 2)
    source = truncate_text(project.redact(cell.source), source_budget * 2 // 3)
    related_cells = await project.load_outputs(
        notebook, _list_related_cells(cell, failure.frames, notebook, context)
    )
    cell_texts = _format_within_budget(related_cells, project, source_budget - len(source))
    if cell.handle in context.included_cells:
        parts = [f"The latest error is that of {cell.handle}, above."]
    elif omit_output:
        parts = [f"The latest error:\n{format_cell(cell, project, source_budget * 2 // 3)}"]
    else:
        error_text = _render_error(cell, project, max_characters // 2)
        parts = [f"The latest error:\n{format_cell_heading(cell)}\n{source}\n→ {error_text}"]
    for path, first_line, last_line in _merge_line_ranges(context.frames[-MAX_FRAMES:]):
        with suppress(AgentError):
            excerpt = await read_lines(tool_context, path, first_line, last_line, max_characters)
            if not context.contains_text(excerpt.text):
                parts.append(f"## {path}\n{excerpt.format_for_model()}")
    cell_frame_lines = [frame.code for frame in failure.frames if not frame.path]
    names = [name for code in cell_frame_lines for name in dataflow.find_names_in_line(code)]
    descriptions = (await describe_variables(names[:8], tool_context)).values()
    if variables_text := "\n".join(text for text in descriptions if not context.contains_text(text)):
        parts.append(f"Variables on the failing line:\n{truncate_text(variables_text, max_characters // 2)}")
    context.parts += [
        cell_texts[handle]
        for handle in (notebook_cell.handle for notebook_cell in notebook.cells)
        if handle in cell_texts and context.mark_sent(f"source {handle}", cell_texts[handle])
    ]
    context.included_cells |= cell_texts.keys()
    if context.mark_sent("error", text := "\n".join(parts)):
        context.parts.append(text)
        context.included_cells.add(cell.handle)


def _render_error(cell: Cell, project: Project, max_characters: int) -> str:
    """A script or a subprocess explains its failure in a stream. Each has its own limit, so neither displaces the
    other.
    """
    stream_names = ("stderr", "stdout") if MAGIC_PATTERN.search(cell.source) else ("stderr",)
    output_groups = [
        [output for output in cell.outputs if output.get("name") in stream_names],
        [output for output in cell.outputs if output.get("output_type") == "error"],
    ]
    return "\n".join(
        filter(None, (render_cell_outputs(group, max_characters, project) for group in output_groups))
    )


def _list_project_frames(frames: list[Frame], project: Project) -> list[tuple[str, int]]:
    project_frames = []
    for frame in frames:
        if frame.path and project.is_local and "site-packages" not in Path(frame.path).parts:
            with suppress(AgentError):
                path = project.paths.resolve_readable_path(frame.path)
                project_frames.append((project.paths.get_relative_path(path), frame.line))
    return project_frames


def _list_related_cells(
    cell: Cell, frames: list[Frame], notebook: Notebook, context: PromptContext
) -> list[Cell]:
    """Return the cells of the traceback, innermost first, and then those that defined their inputs."""
    if notebook.language != "python":
        return []
    traceback_cells = {}
    for frame in dict.fromkeys(frame for frame in reversed(frames) if not frame.path and frame.code):
        # A cell that ran again has a new count, and another kernel session may have reused the old one.
        candidates = [
            other for other in notebook.cells if other.type == "code" and frame.code in other.source
        ]
        same_count_cells = [other for other in candidates if other.execution_count == frame.execution_count]
        if len(matching_cells := same_count_cells or candidates) == 1:
            traceback_cells[matching_cells[0].handle] = matching_cells[0]
    related_cells = dict(traceback_cells)
    for dependent_cell in list(({cell.handle: cell} | traceback_cells).values())[:MAX_FRAMES]:
        upstream_cells = dataflow.find_upstream_cells(notebook.cells, dependent_cell, MAX_UPSTREAM_CELLS)
        related_cells |= {upstream_cell.handle: upstream_cell for upstream_cell in upstream_cells}
    return [
        related_cell
        for handle, related_cell in related_cells.items()
        if handle != cell.handle and handle not in context.included_cells and not is_agent_cell(related_cell)
    ]


def _format_within_budget(cells: list[Cell], project: Project, budget: int) -> dict[str, str]:
    """Include each of `cells` whole if it fits, in order. The others share what remains of `budget`."""
    texts_by_handle, oversized_cells = {}, []
    for cell in cells:
        if len(cell.source) <= budget and len(text := format_cell(cell, project, budget)) <= budget:
            texts_by_handle[cell.handle] = text
            budget -= len(text)
        else:
            oversized_cells.append(cell)
    oversized_cells = oversized_cells[: budget // MIN_TRUNCATED_CHARACTERS]
    share = min(MAX_PART_CHARACTERS, budget // max(1, len(oversized_cells)))
    return texts_by_handle | {cell.handle: format_cell(cell, project, share) for cell in oversized_cells}


def _merge_line_ranges(frames: list[tuple[str, int]]) -> list[tuple[str, int, int]]:
    """Return the line range around each frame, merging adjacent and overlapping ranges."""
    line_ranges: list[tuple[str, int, int]] = []
    for path, line_number in sorted(frames):
        first_line = max(1, line_number - CONTEXT_LINES_ABOVE)
        if line_ranges and line_ranges[-1][0] == path and first_line <= line_ranges[-1][2] + 1:
            first_line = line_ranges.pop()[1]
        line_ranges.append((path, first_line, line_number + CONTEXT_LINES_BELOW))
    return line_ranges
