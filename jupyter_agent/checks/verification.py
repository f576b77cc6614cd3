"""Verify a notebook: run it from top to bottom, and compare each cell's outputs with those that it has now."""

import asyncio
import json
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from jupyter_agent.checks.notebook_run import CellResult, NotebookRun, list_code_cells, run_code_cells
from jupyter_agent.checks.runner import CheckRunner
from jupyter_agent.draft.draft import Draft, apply_staged_cells
from jupyter_agent.formatting import get_common_prefix_length, truncate_text
from jupyter_agent.journal.blobs import compute_digest
from jupyter_agent.protocol import AgentError, CellOutputs, CellVerification, Progress, Verification
from jupyter_agent.workspace.notebook.document import Cell, Notebook, join_text
from jupyter_agent.workspace.notebook.name_problems import find_name_problems
from jupyter_agent.workspace.notebook.output_comparison import are_outputs_equal, find_first_difference
from jupyter_agent.workspace.notebook.outputs import Outputs, Redact, parse_outputs
from jupyter_agent.workspace.notebook.table_text import format_table, normalize_printed_tables

MAX_CELLS_WITH_OUTPUTS = 10
"""The journal stores the outputs of this many changed cells, and only an excerpt for the others."""
MAX_STORED_TEXT_CHARACTERS = 8000
MAX_STORED_OUTPUT_BYTES = 1_000_000
EXCERPT_CHARACTERS = 80
BASELINE_NOTE = "Cells with outdated outputs were compared with a new run of the old code."
HISTORY_NOTE = "IPython's history lacks some outputs, so none were compared."
UNCONFINED_NOTE = "This computer has no sandbox, so the notebook ran unconfined, in a copy of the project."


async def verify_notebook(
    check_runner: CheckRunner,
    requested_path: str | None,
    report_progress: Callable[[Progress], None],
    draft: Draft | None = None,
    compare_with_baseline: bool = False,
) -> Verification:
    """Verify the notebook, with `draft` applied. The caller has checked that the draft's code may run.

    With `compare_with_baseline`, a difference that also appears without the draft is not held against it.
    """
    start_time, project = time.perf_counter(), check_runner.project
    if not project.is_local:
        raise AgentError("This notebook is not on the server's own disk, so it cannot run in the sandbox.")
    original = await project.load_document(project.resolve_notebook_path(requested_path))
    notebook, overlay, digest = original, await project.get_unsaved_files(), ""
    if original.origin == "history":
        cells = [replace(cell, outputs=[], execution_count=None) for cell in original.cells]
        notebook = original = replace(original, cells=cells)
    if draft is not None:
        notebook = _apply_draft(original, draft)
        digest = await compute_notebook_version(check_runner, original.path)
    try:
        draft_overlay = overlay if draft is None else await draft.build_overlay()
        run = await run_code_cells(check_runner, notebook, draft_overlay, report_progress)
    except AgentError as error:
        if draft is None:
            raise
        # The proposal is still shown, with no result.
        run = NotebookRun(abort_reason=str(error).rstrip("."))
    verification = await asyncio.to_thread(_compare_run, notebook, run, {}, project.redact)
    if compare_with_baseline and verification.passed is False:
        baseline = await run_code_cells(check_runner, original, overlay, report_progress)
        baseline_results = dict(
            zip((cell.handle for cell in list_code_cells(original)), baseline.results, strict=False)
        )
        verification = await asyncio.to_thread(
            _compare_with_baseline, notebook, run, baseline_results, project.redact
        )
    sandbox = await check_runner.get_sandbox()
    notes = [
        *run.notes,
        HISTORY_NOTE * (notebook.origin == "history"),
        UNCONFINED_NOTE * (not sandbox.confined),
    ]
    return verification.model_copy(
        update={
            "notes": list(filter(None, notes)),
            "sandbox": sandbox.name if sandbox.confined else "unconfined",
            "seconds": round(time.perf_counter() - start_time, 3),
            "digest": digest,
        }
    )


async def compute_notebook_version(check_runner: CheckRunner, notebook_path: str) -> str:
    """Return a digest that changes when a project file does, saved or not, or the notebook's code."""
    project = check_runner.project
    sources = [cell.source for cell in list_code_cells(await project.load_document(notebook_path))]
    files_digest = await check_runner.compute_input_digest(await project.get_unsaved_files())
    return files_digest + compute_digest(ascii(sources).encode())[:8]


def _apply_draft(notebook: Notebook, draft: Draft) -> Notebook:
    """An edited cell keeps its outputs, since the question is whether the edit changes them."""
    original_cells = {cell.handle: cell for cell in notebook.cells}
    cells = [
        replace(original_cells[cell.handle], source=cell.source) if cell.handle in original_cells else cell
        for cell in apply_staged_cells(notebook, draft.cells.get(notebook.path, {})).cells
    ]
    return replace(notebook, cells=cells)


def _compare_with_baseline(
    notebook: Notebook, run: NotebookRun, baseline_results: Mapping[str, CellResult], redact: Redact
) -> Verification:
    """Compare `run` with the run of the old code, in the cells where that differs from the notebook."""
    cells, baseline_outputs = list_code_cells(notebook), {}
    for cell in cells:
        result = baseline_results.get(cell.handle)
        if result and not result.has_failed and not _is_same_result(cell, result):
            baseline_outputs[cell.handle] = result.outputs
    run.notes += [BASELINE_NOTE] * bool(baseline_outputs)
    last_result, old_result = run.results[-1], baseline_results.get(cells[len(run.results) - 1].handle)
    if (
        last_result.has_failed
        and old_result
        and are_outputs_equal(old_result.outputs, last_result.outputs, "")
    ):
        run.results.pop()
        run.abort_reason = "it fails in the same way without this change, which /reproduce can repair"
    return _compare_run(notebook, run, baseline_outputs, redact)


def _is_same_result(cell: Cell, result: CellResult) -> bool:
    """A cell that has never run has nothing to differ from."""
    has_run = cell.outputs or cell.execution_count is not None
    return (
        not has_run
        or not result.is_comparable
        or are_outputs_equal(cell.outputs, result.outputs, cell.source)
    )


def _compare_run(
    notebook: Notebook, run: NotebookRun, baseline_outputs: Mapping[str, Outputs], redact: Redact
) -> Verification:
    problems = find_name_problems(notebook.cells) if notebook.language == "python" else []
    cells, changed_count = [], 0
    for index, cell in enumerate(list_code_cells(notebook)):
        fields: dict[str, Any]
        if index < len(run.results):
            expected_cell = replace(cell, outputs=baseline_outputs.get(cell.handle, cell.outputs))
            fields = _compare_cell(
                expected_cell, run.results[index], changed_count < MAX_CELLS_WITH_OUTPUTS, redact
            )
            changed_count += fields["status"] == "changed"
        else:
            fields = {
                "status": "not_run",
                "reason": redact(run.abort_reason) if index == len(run.results) else "",
            }
        # A cell that succeeded has disproved the analysis.
        if fields["status"] in ("error", "not_run"):
            fields["name_problems"] = [
                problem.format_message() for problem in problems if problem.cell == cell.handle
            ]
        cells.append(CellVerification(cell=cell.handle, id=cell.id, **fields))
    return Verification(notebook=notebook.path, cells=cells, hidden_inputs=run.hidden_inputs)


def _compare_cell(cell: Cell, result: CellResult, keeps_outputs: bool, redact: Redact) -> dict[str, Any]:
    if result.has_failed:
        return {"status": "error", "after": CellOutputs(outputs=_truncate_outputs(result.outputs, redact))}
    if _is_same_result(cell, result):
        return {"status": "same"}
    # Redaction comes first, since the redactor would not recognize one line or one part of a secret.
    both_outputs = [_redact_streams(outputs, redact) for outputs in (cell.outputs, result.outputs)]
    before_text, after_text = (_format_tables(outputs, redact) for outputs in both_outputs)
    lines = [redact(line) for line in find_first_difference(before_text, after_text, cell.source)]
    start = max(0, get_common_prefix_length(*lines) - EXCERPT_CHARACTERS // 2)
    start = start if max(map(len, lines)) > EXCERPT_CHARACTERS else 0
    before, after = (
        CellOutputs(
            excerpt=_cut_excerpt(line, start),
            outputs=_truncate_outputs(outputs, str) if keeps_outputs else [],
        )
        for line, outputs in zip(lines, both_outputs, strict=True)
    )
    return {"status": "changed", "before": before, "after": after}


def _format_tables(outputs: Outputs, redact: Redact) -> Outputs:
    """Replace tables with their text for the model. Without its header, a row would reveal a secret column."""
    formatted_outputs = []
    for output, part in zip(outputs, parse_outputs(outputs), strict=False):
        if table := part.parse_table():
            output = {"output_type": "stream", "text": format_table(table, sys.maxsize, redact) + "\n"}
        elif part.kind in ("stdout", "result") and not any(
            mime_type.endswith("json") for mime_type in part.data
        ):
            output = {"output_type": "stream", "text": normalize_printed_tables(part.text, redact) + "\n"}
        formatted_outputs.append(output)
    return formatted_outputs


def _cut_excerpt(line: str, start: int) -> str:
    end = start + EXCERPT_CHARACTERS
    return "…" * bool(start) + " ".join(line[start:end].split()) + "…" * (len(line) > end)


def _redact_streams(outputs: Outputs, redact: Redact) -> Outputs:
    """Return `outputs` with each run of a stream joined and redacted."""
    return [
        part.output
        or (
            {"output_type": "display_data", "data": part.data, "metadata": {}}
            if part.data
            else {"output_type": "stream", "name": part.kind, "text": redact(part.text)}
        )
        for part in parse_outputs(outputs)
    ]


def _truncate_outputs(outputs: Outputs, redact: Redact) -> list[dict[str, Any]]:
    """Keep the last outputs that fit in `MAX_STORED_OUTPUT_BYTES`, since results and errors come last."""
    stored_outputs: list[dict[str, Any]] = []
    remaining_bytes = MAX_STORED_OUTPUT_BYTES
    for output in reversed(_redact_streams(outputs, redact)):
        if "text" in output:
            output = output | {"text": truncate_text(join_text(output["text"]), MAX_STORED_TEXT_CHARACTERS)}
        remaining_bytes -= len(json.dumps(output))
        if remaining_bytes < 0 and output["output_type"] != "error":
            notice = {"output_type": "stream", "name": "stderr", "text": "[Large outputs are left out.]"}
            return [notice, *stored_outputs]
        stored_outputs.insert(0, output)
    return stored_outputs
