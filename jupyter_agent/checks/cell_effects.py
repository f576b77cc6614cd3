"""Dry-run a plan, and compare each cell's outputs and each variable with its current state."""

import re
from collections.abc import Collection
from dataclasses import replace

from jupyter_agent.checks.cell_graph import RANDOM_STATE_NAMES
from jupyter_agent.checks.cell_selection import CellPlan, build_plan
from jupyter_agent.checks.effect_summary import summarize_effects
from jupyter_agent.checks.runner import CheckRunner
from jupyter_agent.draft.draft import Draft
from jupyter_agent.formatting import format_name_list
from jupyter_agent.protocol import CellDryRun, CellEffect, CellOutcome, CellRun
from jupyter_agent.scratch_kernel.child.output_capture import IMAGE_MIME_TYPES, TEXT_MIME_TYPES
from jupyter_agent.scratch_kernel.runner import CellSchedule, dry_run_cells
from jupyter_agent.workspace.notebook.document import Cell
from jupyter_agent.workspace.notebook.output_comparison import are_outputs_equal
from jupyter_agent.workspace.notebook.outputs import Outputs, find_failure
from jupyter_agent.workspace.project import OUTDATED_OUTPUTS

MAX_PLAN_REVISIONS = 2
MAX_DISPLAYED_CELLS = 20
"""The outputs of later dependents are compared, but not stored."""
_TRUNCATION_MARKER = re.compile(r"left out(?: \.\.\.)?\]|<tr><td>…</td>|too large to show here\]")


async def dry_run_plan(check_runner: CheckRunner, draft: Draft, plan: CellPlan) -> CellDryRun:
    dry_run = await _run_plan(check_runner, draft, plan)
    hidden_inputs = list(dry_run.hidden_inputs)
    for _ in range(MAX_PLAN_REVISIONS):
        previous_plan, plan = plan, _revise_plan(plan, dry_run)
        if list(plan.prerequisites) == list(previous_plan.prerequisites):
            break
        dry_run = await _run_plan(check_runner, draft, plan)
        hidden_inputs += dry_run.hidden_inputs
    dry_run = dry_run.model_copy(update={"hidden_inputs": list(dict.fromkeys(hidden_inputs))})
    notebook = await draft.project.load_notebook(draft.project.resolve_notebook_path(None))
    notebook = await draft.project.complete_notebook(notebook, {run.cell for run in dry_run.cells})
    dry_run = _compare_results(plan, dry_run, {cell.handle: cell for cell in notebook.cells})
    return _drop_hidden_outputs(summarize_effects(dry_run, draft.project.redact))


def _revise_plan(plan: CellPlan, dry_run: CellDryRun) -> CellPlan:
    """Return the plan that accounts for what only running the cells could show."""
    skip_reasons = dict(plan.skip_reasons)
    # If an input cannot be recomputed, for example because it is downloaded, the targets use the kernel's value.
    for run in (run for run in dry_run.cells if plan.get_role(run.cell) == "input"):
        if run.status == "error":
            failure = find_failure(run.outputs)
            skip_reasons[run.cell] = (
                "skipped",
                f"running it again raises {failure.name if failure else 'an error'}",
            )
        elif dry_run.not_tried.startswith(f"{run.cell} "):
            skip_reasons[run.cell] = "skipped", dry_run.not_tried.partition(": ")[2].rstrip(".")
    mutations = _find_hidden_mutations(plan, dry_run)
    if not mutations and skip_reasons == plan.skip_reasons:
        return plan
    for handle, names in plan.change.mutations.items():
        mutations.setdefault(handle, set()).update(names)
    return build_plan(replace(plan.change, mutations=mutations), skip_reasons)


async def _run_plan(check_runner: CheckRunner, draft: Draft, plan: CellPlan) -> CellDryRun:
    sources = {
        cell.handle: cell.source for cell in plan.change.new_cells if cell.handle in plan.prerequisites
    }
    schedule = CellSchedule(
        plan.prerequisites,
        optional_cells=sources.keys() - set(plan.change.targets),
        removed_names=plan.graph.list_removed_names(sources),
    )
    policy = await check_runner.build_policy(await draft.build_overlay())
    return await dry_run_cells(
        draft.project.kernel, sources, policy, await check_runner.get_sandbox(), schedule
    )


def _get_variable_name(line: str) -> str:
    """Return "" for the line that counts the omitted variables."""
    name, separator, _ = line.partition(": ")
    return name if separator else ""


def _find_hidden_mutations(plan: CellPlan, dry_run: CellDryRun) -> dict[str, set[str]]:
    """Attribute a variable that changed with no visible write, as in `clean(orders)`, to the cells that read it."""
    nodes = {handle: plan.graph.nodes[handle] for handle in plan.prerequisites}
    names = {
        _get_variable_name(line)
        for line in dry_run.variables
        if not line.endswith(("→ deleted", ", replaced"))  # Reloading a module replaces its functions.
    }.difference(*(node.writes for node in nodes.values()))
    return {
        handle: read_names for handle, node in nodes.items() if (read_names := names & node.inputs.keys())
    }


def _compare_results(plan: CellPlan, dry_run: CellDryRun, current_cells: dict[str, Cell]) -> CellDryRun:
    runs_by_handle = {run.cell: run for run in dry_run.cells}
    runs = [runs_by_handle.get(handle) or CellRun(cell=handle, status="not_tried") for handle in plan.handles]
    finished_cells = [run.cell for run in runs if run.status == "ok"]
    if dry_run.not_tried:
        # An aborted run reports the variables as they were after its last target.
        while finished_cells and finished_cells[-1] not in plan.change.targets:
            finished_cells.pop()
    valid_cells = set(finished_cells) - plan.incomparable_cells.keys()
    final_writers = plan.graph.final_writers
    # The kernel holds the value from a variable's last writer, so only that cell's result can be compared with it.
    comparable_cells = valid_cells & plan.graph.affected_cells
    hidden_names = {name for name, writer in final_writers.items() if writer not in comparable_cells}
    written_names = {name for handle in plan.prerequisites for name in plan.graph.nodes[handle].writes}
    written_names -= RANDOM_STATE_NAMES
    hidden_names &= written_names
    variables = [line for line in dry_run.variables if _get_variable_name(line) not in hidden_names]
    changed_names = set(map(_get_variable_name, variables))
    uncertain_names = written_names if "" in changed_names else changed_names | hidden_names
    overwritten_names = sorted(
        name
        for handle in valid_cells.intersection(plan.change.targets)
        for name in plan.graph.nodes[handle].writes - RANDOM_STATE_NAMES
        if final_writers[name] not in plan.graph.affected_cells
    )
    return dry_run.model_copy(
        update={
            "cells": runs,
            "effects": [
                _compare_cell(plan, run, current_cells.get(run.cell), uncertain_names) for run in runs
            ],
            "variables": variables,
            "frames": [frame for frame in dry_run.frames if frame.name not in hidden_names],
            "notes": [
                f"Not comparable, since a later cell assigns the same name: {format_name_list(overwritten_names)}."
            ]
            * bool(overwritten_names),
        }
    )


def _compare_cell(
    plan: CellPlan, run: CellRun, cell: Cell | None, uncertain_names: Collection[str]
) -> CellEffect:
    """`cell` is the notebook's current version. `uncertain_names` are the variables that may have changed."""

    def build_effect(outcome: CellOutcome, reason: str = "", outputs: Outputs | None = None) -> CellEffect:
        return CellEffect(
            cell=run.cell,
            role=plan.get_role(run.cell),
            outcome=outcome,
            reason=reason,
            outputs=list(outputs or []),
        )

    if cause := plan.skipped_cells.get(run.cell):
        return build_effect(
            *(plan.skip_reasons[cause] if cause == run.cell else ("skipped", f"it needs {cause}"))
        )
    if run.status == "not_tried":
        return build_effect("not_run")
    if reason := plan.incomparable_cells.get(run.cell):
        return build_effect("not_comparable", reason)
    if not cell or not (cell.execution_count or cell.outputs):
        return build_effect("new")
    if cell.outputs == OUTDATED_OUTPUTS:
        return build_effect("not_comparable", "its current outputs are out of date")
    if run.status == "error":
        return build_effect("failed_before" if find_failure(cell.outputs) else "changed")
    if are_outputs_equal(cell.outputs, run.outputs, cell.source):
        is_certain = plan.graph.nodes[run.cell].writes.isdisjoint(uncertain_names)
        return build_effect("unchanged" if is_certain else "same_output")
    if _lacks_recorded_outputs(cell, run.outputs, plan.get_role(run.cell) == "target"):
        return build_effect("not_comparable", "its current output is not in the saved notebook")
    if not _is_capture_complete(cell.outputs, run.outputs):
        return build_effect("not_comparable", "a dry run captures only part of its output")
    return build_effect("changed", outputs=cell.outputs)


def _lacks_recorded_outputs(cell: Cell, new_outputs: Outputs, is_target: bool) -> bool:
    """The outputs of an unsaved run come from IPython's history, which has no plots, and nothing before version 9."""
    if "metadata" in cell.raw and cell.execution_count == cell.raw.get("execution_count"):
        return False
    old_types, new_types = (
        {output.get("output_type") for output in side} for side in (cell.outputs, new_outputs)
    )
    return "display_data" in new_types - old_types or not (old_types or is_target)


def _is_capture_complete(current_outputs: Outputs, new_outputs: Outputs) -> bool:
    """Return False for an output that is too large for the scratch kernel, or is a widget or an interactive chart."""
    mime_types = {
        mime_type
        for output in current_outputs
        if isinstance(output.get("data"), dict)
        for mime_type in output["data"]
    }
    texts = (
        text for output in new_outputs for text in [output.get("text", ""), *output.get("data", {}).values()]
    )
    return mime_types <= {*TEXT_MIME_TYPES, *IMAGE_MIME_TYPES} and not any(
        map(_TRUNCATION_MARKER.search, texts)
    )


def _drop_hidden_outputs(dry_run: CellDryRun) -> CellDryRun:
    """Drop the outputs that no card displays, so that the journal does not store a copy of the notebook."""
    runs, effects, displayed_count = [], [], 0
    for run, effect in zip(dry_run.cells, dry_run.effects, strict=True):
        if effect.role != "target" and run.status == "ok":
            displayed_count += not effect.has_same_output
            if effect.has_same_output or displayed_count > MAX_DISPLAYED_CELLS:
                run, effect = (
                    run.model_copy(update={"outputs": []}),
                    effect.model_copy(update={"outputs": []}),
                )
        runs.append(run)
        effects.append(effect)
    return dry_run.model_copy(update={"cells": runs, "effects": effects})
