"""A bounded outline of the notebook; on later prompts, only what has changed in it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby

from jupyter_agent.agent.message_history import RESULTS_KEY, SOURCE_KEY_PREFIX, compute_checksum
from jupyter_agent.tools.cell_formatting import format_cell
from jupyter_agent.workspace.notebook.deferred_outputs import list_output_types
from jupyter_agent.workspace.notebook.document import Cell, Notebook, is_agent_cell
from jupyter_agent.workspace.notebook.history_merge import is_from_editor
from jupyter_agent.workspace.project import HISTORY_PATH, Project

ORIGIN_LABELS = {
    "live": "live",
    "saved": "as last saved or run, so unsaved typing is missing",
    "history": "the cells run so far",
}
MAX_SOURCE_CHARACTERS = 700
MAX_FIRST_LINE_CHARACTERS = 60
MAX_OUTPUT_CHARACTERS = 600
SAME_SOURCE_TEXT = "[same source]"


async def build_outline(
    notebook: Notebook,
    project: Project,
    focus_index: int,
    included_cells: Collection[str],
    sent_checksums: Mapping[str, str],
    max_characters: int,
) -> tuple[str, dict[str, str]]:
    """Show cells near `focus_index` in full and others as one line. `included_cells` appear elsewhere in the prompt."""
    indexed_cells = [(index, cell) for index, cell in enumerate(notebook.cells) if not _is_prompt_only(cell)]
    handle_ranges = _format_handle_ranges([cell.handle for _, cell in indexed_cells])
    notebook_label = "This IPython session" if notebook.path == HISTORY_PATH else f"Notebook {notebook.path}"
    origin_label = ORIGIN_LABELS[notebook.origin]
    if is_from_editor(notebook):
        notebook_label, origin_label = "This Colab notebook", "as in the editor"
    language_prefix = f"{notebook.language}; " * (notebook.language != "python")
    title = f"{notebook_label} ({language_prefix}{origin_label}): {handle_ranges[:400] or 'no cells'}"
    checksums = {"notebook": compute_checksum(title + handle_ranges)}
    checksums |= {
        cell.handle: compute_checksum(
            f"{cell.execution_count} {list_output_types(cell.outputs)} {cell.source}"
        )
        for _, cell in indexed_cells
    }
    changed_checksums = {key: value for key, value in checksums.items() if sent_checksums.get(key) != value}
    if not changed_checksums:
        return "", {}
    # Until the source is shown again below, a later outline must not refer to an earlier version of it.
    changed_checksums |= {
        key: ""
        for _, cell in indexed_cells
        if cell.handle in changed_checksums and (key := SOURCE_KEY_PREFIX + cell.handle) in sent_checksums
        if sent_checksums[key] != compute_checksum(cell.source)
    }
    changed_cells = [
        (index, cell)
        for index, cell in indexed_cells
        if cell.handle in changed_checksums and cell.handle not in included_cells
    ]
    text_by_index: dict[int, str] = {}
    full_cell_budget = (
        max_characters // 2 if len(changed_cells) > max_characters // 100 else max_characters * 3 // 4
    )
    # Without an error or an attachment, a prompt is assumed to refer to the nearest output above it.
    cells_with_output = [
        cell
        for index, cell in indexed_cells
        if index < focus_index and cell.outputs and not is_agent_cell(cell)
    ]
    subject_cell = (
        cells_with_output[-1]
        if cells_with_output and not included_cells and RESULTS_KEY not in sent_checksums
        else None
    )
    nearest_cells = sorted(changed_cells, key=lambda pair: abs(pair[0] - focus_index))
    loaded_cells = project.iterate_with_outputs(notebook, [cell for _, cell in nearest_cells])
    for index, listed_cell in nearest_cells:
        cell = await anext(loaded_cells)
        source_key, source_checksum = SOURCE_KEY_PREFIX + cell.handle, compute_checksum(cell.source)
        is_source_known = sent_checksums.get(source_key) == source_checksum
        if is_source_known and len(cell.source) > len(SAME_SOURCE_TEXT):
            shown_cell = replace(cell, source=SAME_SOURCE_TEXT)
        else:
            shown_cell = cell
        cell_text = format_cell(shown_cell, project, MAX_SOURCE_CHARACTERS)
        if (
            listed_cell is subject_cell
            and len(
                text_with_output := format_cell(
                    shown_cell, project, MAX_SOURCE_CHARACTERS, MAX_OUTPUT_CHARACTERS
                )
            )
            < full_cell_budget
        ):
            cell_text = text_with_output
        if (full_cell_budget := full_cell_budget - len(cell_text)) < 0:
            heading, _, source = cell_text.partition("\n")
            first_line = source.strip().partition("\n")[0][:MAX_FIRST_LINE_CHARACTERS]
            cell_text = f"{heading}\n{first_line}{' …' * (first_line != source.strip())}"
        if (max_characters := max_characters - len(cell_text)) < 0:
            break
        text_by_index[index] = cell_text
        if is_source_known or full_cell_budget >= 0:
            changed_checksums[source_key] = source_checksum
    lines = [
        title + (". Changed since you last saw it:" if "notebook" in sent_checksums and text_by_index else "")
    ]
    lines += [text_by_index[index] for index in sorted(text_by_index)]
    if omitted_handles := [cell.handle for index, cell in changed_cells if index not in text_by_index]:
        lines.append(f"[Not shown, see read_cells: {_format_handle_ranges(omitted_handles)[:200]}]")
    return "\n".join(lines), changed_checksums


def _is_prompt_only(cell: Cell) -> bool:
    source = cell.source.strip()
    return not source or (is_agent_cell(cell) and (source.startswith("%%agent") or "\n" not in source))


def _format_handle_ranges(handles: list[str]) -> str:
    handle_ranges = (
        [handle for _, handle in group]
        for _, group in groupby(enumerate(handles), lambda entry: int(entry[1][1:]) - entry[0])
    )
    return " ".join(
        handle_range[0] if len(handle_range) == 1 else f"{handle_range[0]}-{handle_range[-1]}"
        for handle_range in handle_ranges
    )
