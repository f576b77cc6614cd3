"""Merges the kernel's execution history into a saved notebook."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jupyter_agent.workspace.notebook.document import Cell, Notebook, get_nested_value, join_text

# Extra keys of a history cell's `raw`.
MISSING_OUTPUT_TYPES = "missing_output_types"
"""The output types that the kernel did not record, since the cell ran before the extension was loaded."""
EARLIER_SOURCES = "earlier_sources"
"""The sources of the cell's earlier executions, oldest first."""
IS_FROM_EDITOR = "is_from_editor"
"""True if Colab's editor reported the cell, which may not have run."""
EARLIER_RUN_NOTE = {
    "output_type": "display_data",
    "data": {"text/plain": "(saved from an earlier run of this cell:)"},
    "metadata": {},
}


def is_from_editor(notebook: Notebook) -> bool:
    return notebook.origin == "history" and any(cell.raw.get(IS_FROM_EDITOR) for cell in notebook.cells)


def merge_history(saved_notebook: Notebook, history: list[Cell]) -> Notebook:
    """Update `saved_notebook` from `history`. Autosave runs every two minutes at best, so it misses recent runs."""
    cells = list(saved_notebook.cells)
    indexes_by_id = {cell.id: index for index, cell in enumerate(cells) if cell.id}
    indexes_by_source: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        if cell.type == "code":
            indexes_by_source.setdefault(cell.source.strip(), []).append(index)
    saved_runs = {(cell.execution_count, cell.source.strip()) for cell in cells}
    last_saved_count = max(
        (
            history_cell.execution_count or 0
            for history_cell in history
            if (history_cell.execution_count, history_cell.source.strip()) in saved_runs
        ),
        default=0,
    )
    latest_sources = {cell.source.strip() for cell in history}
    for executed_cell in history:
        matching_indexes = indexes_by_source.get(executed_cell.source.strip(), [])
        # VS Code's ids are not those of the file, so an unsaved edit is located by the source that it replaced.
        earlier_indexes = [
            indexes[0]
            for source in map(str.strip, reversed(executed_cell.raw.get(EARLIER_SOURCES, [])))
            if source not in latest_sources and len(indexes := indexes_by_source.get(source, [])) == 1
        ]
        index = indexes_by_id.get(
            executed_cell.id or "", [*matching_indexes, *earlier_indexes, len(cells)][0]
        )
        has_same_count = index < len(cells) and cells[index].execution_count == executed_cell.execution_count
        if (executed_cell.execution_count or 0) < last_saved_count and not has_same_count:
            continue
        if index == len(cells):
            cells.append(executed_cell)
        else:
            source, outputs = executed_cell.source, executed_cell.outputs
            if index in matching_indexes:
                source, outputs = cells[index].source, _merge_outputs(cells[index], executed_cell)
            cells[index] = replace(
                cells[index],
                source=source,
                execution_count=executed_cell.execution_count,
                outputs=outputs,
            )
        if matching_indexes[1:] and index == matching_indexes[0]:
            matching_indexes.pop(0)
    return replace(saved_notebook, cells=cells)


def _merge_outputs(saved_cell: Cell, executed_cell: Cell) -> Sequence[dict[str, Any]]:
    """Return the outputs of `executed_cell`, with the saved ones of the types that the kernel did not record."""
    if not (missing_types := executed_cell.raw.get(MISSING_OUTPUT_TYPES, ["display_data"])):
        return executed_cell.outputs
    missing_outputs = [output for output in saved_cell.outputs if output.get("output_type") in missing_types]
    other_outputs = [
        output for output in saved_cell.outputs if output.get("output_type") not in missing_types
    ]
    # Restart and Run All repeats the execution counts, so only the outputs distinguish the two runs.
    if saved_cell.execution_count == executed_cell.execution_count and _extract_comparable_outputs(
        other_outputs
    ) == _extract_comparable_outputs(executed_cell.outputs):
        return saved_cell.outputs
    # A run that failed may not have reached the saved outputs.
    if not missing_outputs or any(output.get("output_type") == "error" for output in executed_cell.outputs):
        return executed_cell.outputs
    return [*executed_cell.outputs, EARLIER_RUN_NOTE, *missing_outputs]


def _extract_comparable_outputs(
    outputs: Sequence[dict[str, Any]],
) -> tuple[list[str], list[str], list[object]]:
    """Return the outputs that the notebook file and IPython's history both store in the same form."""
    stdout_text = "".join(
        join_text(output.get("text")) for output in outputs if output.get("name") == "stdout"
    )
    results = (output for output in outputs if output.get("output_type") == "execute_result")
    return (
        stdout_text.split()[-1:],
        [join_text(get_nested_value(output, "data", "text/plain")) for output in results],
        [
            (output.get("ename"), output.get("evalue"))
            for output in outputs
            if output.get("output_type") == "error"
        ],
    )
