"""The effect of a change on the checks and the cells, compared with a baseline."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from jupyter_agent.checks.cell_selection import KERNEL_TIMEOUT_SECONDS, CellPlan
from jupyter_agent.checks.commands import NamedCommand
from jupyter_agent.checks.comparison import compare_checks
from jupyter_agent.checks.runner import CheckRunner, Overlay
from jupyter_agent.draft.draft import Draft
from jupyter_agent.formatting import format_name_list
from jupyter_agent.journal.blobs import compute_digest
from jupyter_agent.kernel.injected.variable_version import get_kernel_version
from jupyter_agent.protocol import AgentError, CellDryRun, CellRun, CheckEvent, CheckResult, Verification
from jupyter_agent.workspace.notebook.document import Cell

PROJECT_CHANGED_REASON = "Stale: the project has changed since the dry run."


@dataclass
class CheckComparison:
    results: list[CheckResult] = field(default_factory=list)
    before: list[CheckResult] = field(default_factory=list)
    rehearsal: CellDryRun | None = None
    tree: str = ""
    verification: Verification | None = None


async def build_comparison(
    check_runner: CheckRunner,
    commands: Sequence[NamedCommand],
    after_overlay: Overlay,
    before_overlay: Overlay,
    *,
    always_run_baseline: bool,
) -> CheckComparison:
    return CheckComparison(
        *await compare_checks(
            check_runner, commands, after_overlay, before_overlay, always_run_baseline=always_run_baseline
        )
    )


async def run_draft_checks(
    check_runner: CheckRunner, draft: Draft, cell_plan: CellPlan | None, commands: Sequence[NamedCommand]
) -> CheckComparison:
    input_digest = await _compute_input_digest(check_runner)
    comparison = CheckComparison()
    if draft.files:
        comparison = await build_comparison(
            check_runner,
            commands,
            await draft.build_overlay(),
            await draft.project.get_unsaved_files(),
            always_run_baseline=True,
        )
    comparison.tree = input_digest + _compute_source_digest([], [])
    if cell_plan:
        kernel_version = await _query_kernel_version(check_runner)
        from jupyter_agent.checks.cell_effects import dry_run_plan

        comparison.rehearsal = await dry_run_plan(check_runner, draft, cell_plan)
        handles = {run.cell for run in comparison.rehearsal.cells}
        comparison.tree = input_digest + _compute_source_digest(cell_plan.change.old_cells, handles)
        if any(run.status != "not_tried" for run in comparison.rehearsal.cells):
            comparison.tree += f":{kernel_version}"
    return comparison


def build_stopped_comparison(
    draft: Draft, cell_plan: CellPlan | None, commands: Sequence[NamedCommand]
) -> CheckComparison:
    """Return the result to record if `run_draft_checks` does not finish."""
    cell_handles = cell_plan.handles if cell_plan else []
    results = [CheckResult(name=command.name, status="stopped", summary="stopped") for command in commands]
    dry_run = CellDryRun(
        cells=[CellRun(cell=handle, status="not_tried") for handle in cell_handles],
        not_tried="The dry run stopped before it finished, "
        f"so it has no result for {format_name_list(cell_handles)}.",
    )
    return CheckComparison(results if draft.files else [], rehearsal=dry_run if cell_handles else None)


async def find_stale_reason(check_runner: CheckRunner, dry_run_event: CheckEvent) -> str:
    """Return why `dry_run_event` may be stale, as a sentence for the card, or "" if it is still valid."""
    if not dry_run_event.tree:
        return ""
    cell_runs = dry_run_event.rehearsal.cells if dry_run_event.rehearsal else []
    project_version, _, kernel_version = dry_run_event.tree.partition(":")
    input_digest = await _compute_input_digest(check_runner)
    if not project_version.startswith(input_digest):
        return PROJECT_CHANGED_REASON
    has_run = any(run.status != "not_tried" for run in cell_runs)
    current_version = await _query_kernel_version(check_runner) if has_run else ""
    # This precedes the sources, since a restart also removes the cells that only the kernel's history has.
    if current_version and current_version != kernel_version:
        return "Stale: the kernel has run code or restarted since the dry run."
    if project_version != input_digest + await _load_source_digest(
        check_runner, {run.cell for run in cell_runs}
    ):
        return PROJECT_CHANGED_REASON
    if has_run and not current_version:
        return "Possibly stale: the kernel is busy or unreachable, so its variables may have changed since the dry run."
    return ""


async def _query_kernel_version(check_runner: CheckRunner) -> str:
    """Return "" if the kernel does not respond."""
    with suppress(AgentError, TimeoutError):
        async with asyncio.timeout(KERNEL_TIMEOUT_SECONDS):
            return await check_runner.project.kernel.call_read_only(get_kernel_version)
    return ""


async def _load_source_digest(check_runner: CheckRunner, cells: Collection[str]) -> str:
    project, current_cells = check_runner.project, []
    if cells:
        with suppress(AgentError):
            current_cells = (await project.load_notebook(project.resolve_notebook_path(None))).cells
    return _compute_source_digest(current_cells, cells)


async def _compute_input_digest(check_runner: CheckRunner) -> str:
    return await check_runner.compute_input_digest(await check_runner.project.get_unsaved_files())


def _compute_source_digest(cells: Sequence[Cell], handles: Collection[str]) -> str:
    return compute_digest(ascii([cell.source for cell in cells if cell.handle in handles]).encode())[:8]
