"""Dry-run cells on the user's real variables, in a new scratch kernel."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from jupyter_agent.kernel.interface import Kernel
from jupyter_agent.protocol import CellDryRun, CellRun, FrameDifference
from jupyter_agent.sandbox import Policy, Sandbox, select_sandbox
from jupyter_agent.scratch_kernel.backend_selection import (
    convert_errors,
    list_fallback_backends,
    start_process,
)
from jupyter_agent.scratch_kernel.process import (
    BackendUnavailableError,
    ProcessOptions,
    ScratchKernelError,
    ScratchProcess,
    SourceResult,
)


@dataclass(frozen=True)
class CellSchedule:
    prerequisites: Mapping[str, Collection[str]] = field(default_factory=dict)
    """A cell runs only if these cells have succeeded."""
    optional_cells: Collection[str] = ()
    """The cells that also run after an error, and whose own error stops only the cells that need them."""
    removed_names: Sequence[str] = ()
    """The variables to delete before the first cell."""


@dataclass
class _RunState:
    """It is updated during the run, so that the results before an abort are kept."""

    results: dict[str, SourceResult] = field(default_factory=dict)
    report: SourceResult | None = None
    """The last result that compares the variables."""
    written_files: list[str] = field(default_factory=list)
    current_cell: str = ""


async def dry_run_cells(
    kernel: Kernel,
    sources: dict[str, str],
    policy: Policy,
    sandbox: Sandbox | None = None,
    schedule: CellSchedule | None = None,
) -> CellDryRun:
    """Run `sources` in order, up to the first error. A cell that cannot be dry-run is reported, never raised."""
    if not sources:
        return CellDryRun()
    options = ProcessOptions(kernel, sandbox or await select_sandbox("auto"), policy, [*sources.values()])
    state, abort_error = _RunState(current_cell=next(iter(sources))), None
    try:
        async with convert_errors(policy.timeout):
            await _run_sources(options, sources, schedule or CellSchedule(), state)
    except ScratchKernelError as error:
        abort_error = error
    report, results = state.report and state.report.message, state.results
    return CellDryRun(
        cells=[
            CellRun(cell=handle, status=results[handle].message.status, outputs=results[handle].outputs)
            if handle in results
            else CellRun(cell=handle, status="not_tried")
            for handle in sources
        ],
        variables=report.variables if report else [],
        frames=[FrameDifference(**frame.model_dump()) for frame in report.frames] if report else [],
        files=state.written_files if results else [],
        not_tried=f"{state.current_cell} could not be tried: {abort_error}." if abort_error else "",
        hidden_inputs=abort_error.hidden_inputs if abort_error else [],
    )


async def _run_sources(
    options: ProcessOptions,
    sources: dict[str, str],
    schedule: CellSchedule,
    state: _RunState,
    backend_names: Sequence[str] = (),
) -> None:
    process = await start_process(options, backend_names)
    try:
        await _run_schedule(process, sources, schedule, state)
    except BackendUnavailableError:
        if not (fallback_names := list_fallback_backends(process)):
            raise
        await process.close()
        state.results, state.report, state.current_cell = {}, None, next(iter(sources))
        await _run_sources(options, sources, schedule, state, fallback_names)
    finally:
        await process.close()


async def _run_schedule(
    process: ScratchProcess, sources: dict[str, str], schedule: CellSchedule, state: _RunState
) -> None:
    async def run_source(source: str, reports_variables: bool) -> SourceResult:
        process.reports_variables = reports_variables
        result = await process.run_source(source)
        if result.refusal:
            raise result.refusal
        state.written_files = result.message.files
        if reports_variables:
            state.report = result
        return result

    if schedule.removed_names:
        names = ", ".join(schedule.removed_names)
        # The assignment makes `del` valid for a name that the kernel lacks.
        await run_source(f"{' = '.join(schedule.removed_names)} = None; del {names}", False)
    succeeded_cells: set[str] = set()
    has_failed = False
    for handle, source in sources.items():
        is_required = handle not in schedule.optional_cells
        if (is_required and has_failed) or not succeeded_cells.issuperset(
            schedule.prerequisites.get(handle, ())
        ):
            continue
        state.current_cell = handle
        # A later cell can abort the process, so each required cell reports.
        result = state.results[handle] = await run_source(source, is_required)
        if result.message.status == "ok":
            succeeded_cells.add(handle)
        elif is_required:
            has_failed = True
    if state.current_cell in schedule.optional_cells:
        state.current_cell = "The comparison of variables"
        await run_source("", True)
