"""Run a notebook's code cells from top to bottom in a new sandboxed kernel."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jupyter_agent.checks.runner import CheckRunner, Overlay
from jupyter_agent.kernel.cell_results import KERNEL_DIED
from jupyter_agent.kernel.injected.cell_monitor import build_error_output
from jupyter_agent.protocol import AgentError, HiddenInput, Progress
from jupyter_agent.scratch_kernel.backend_selection import convert_errors
from jupyter_agent.scratch_kernel.messages import NotebookCellMessage
from jupyter_agent.scratch_kernel.notebook_kernel import find_notebook_kernel
from jupyter_agent.scratch_kernel.process import ProcessExitError, ScratchKernelError
from jupyter_agent.workspace.notebook.document import Cell, Notebook, get_nested_value
from jupyter_agent.workspace.notebook.output_comparison import are_outputs_equal
from jupyter_agent.workspace.notebook.outputs import Outputs, find_failure

if TYPE_CHECKING:
    from jupyter_agent.scratch_kernel.notebook_process import NotebookProcess

MIN_START_TIMEOUT_SECONDS = 90
_AGENT_CELL_PATTERN = re.compile(r"\s*%%agent(?!\S)")
_AGENT_LINE_PATTERN = re.compile(r"^([ \t]*)%agent(?!\S).*", re.MULTILINE)
_LOAD_LINE_PATTERN = re.compile(r"^([ \t]*)%(?:re)?load_ext[ \t]+jupyter_agent(?!\S).*", re.MULTILINE)
_INSTALL_LINE_PATTERN = re.compile(
    r"^([ \t]*)[%!][ \t]*(?:\S+ -m )?(?:uv )?(?:pip3?|conda|mamba)(?: -\S+)* install\b(?:.*\\\n)*.*",
    re.MULTILINE,
)


@dataclass
class CellResult:
    outputs: Outputs = field(default_factory=list)
    has_failed: bool = False
    is_comparable: bool = True
    """False if the cell's outputs in the notebook come from something that this run leaves out."""


@dataclass
class NotebookRun:
    results: list[CellResult] = field(default_factory=list)
    """One for each code cell, up to the first that failed or has no result."""
    abort_reason: str = ""
    """Why the cell after `results` has no result."""
    hidden_inputs: list[HiddenInput] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def run_code_cells(
    check_runner: CheckRunner,
    notebook: Notebook,
    overlay: Overlay,
    report_progress: Callable[[Progress], None],
) -> NotebookRun:
    """`command_timeout` applies to each cell. Raise AgentError if the notebook's kernel cannot start."""
    project, cells = check_runner.project, list_code_cells(notebook)
    if not cells:
        return NotebookRun()
    report_progress(Progress(activity="Starting a new kernel"))
    is_live = notebook.path == project.notebook_path and await project.kernel.is_reachable()
    kernel, sandbox, policy = await asyncio.gather(
        asyncio.to_thread(find_notebook_kernel, notebook, check_runner.interpreter, is_live),
        check_runner.get_sandbox(),
        check_runner.build_policy(overlay),
    )
    run = NotebookRun(notes=[kernel.note] if kernel.note else [])
    from jupyter_agent.scratch_kernel.notebook_process import NotebookProcess

    process = NotebookProcess(kernel, sandbox, policy, (policy.root / notebook.path).parent)
    try:
        try:
            async with convert_errors(max(policy.timeout, MIN_START_TIMEOUT_SECONDS)):
                await process.start()
        except ScratchKernelError as error:
            raise AgentError(f"{notebook.path} could not be run: {error}.") from error
        await _run_cells(process, cells, notebook.language == "python", run, report_progress)
    finally:
        await process.close()
    return run


def list_code_cells(notebook: Notebook) -> list[Cell]:
    return [cell for cell in notebook.cells if cell.type == "code"]


async def _run_cells(
    process: "NotebookProcess",
    cells: Sequence[Cell],
    is_python: bool,
    run: NotebookRun,
    report_progress: Callable[[Progress], None],
) -> None:
    has_skipped_install = False
    for number, cell in enumerate(cells, 1):
        if _has_tag(cell, "skip-execution"):
            run.results.append(CellResult(is_comparable=False))
            continue
        report_progress(Progress(activity=f"Running {cell.handle}, cell {number} of {len(cells)}"))
        source, is_comparable = cell.source, True
        if is_python:
            source, agent_line_count = _AGENT_LINE_PATTERN.subn(r"\1pass", source)
            if _AGENT_CELL_PATTERN.match(source):
                source, agent_line_count = "pass", 1
            source, install_count = _INSTALL_LINE_PATTERN.subn(r"\1pass", source)
            source = _LOAD_LINE_PATTERN.sub(r"\1pass", source)
            is_comparable = not agent_line_count and not install_count
            if install_count:
                has_skipped_install = True
                run.notes.append(
                    f"{cell.handle} installs packages. That was skipped, and its output not compared."
                )
        try:
            async with convert_errors(process.options.policy.timeout):
                message = await process.run_cell(source)
        except ProcessExitError as error:
            run.results.append(CellResult([build_error_output(KERNEL_DIED, str(error))], has_failed=True))
            return
        except ScratchKernelError as error:
            run.abort_reason, run.hidden_inputs = str(error), error.hidden_inputs
            return
        if has_skipped_install and message.error and message.error.ename == "ModuleNotFoundError":
            run.abort_reason = "it imports a package that the notebook would have to install first"
            run.hidden_inputs = [HiddenInput(kind="network", name="")]
            return
        _apply_display_updates(run.results, message)
        run.results.append(_build_result(cell, message, is_comparable))
        if run.results[-1].has_failed:
            return


def _build_result(cell: Cell, message: NotebookCellMessage, is_comparable: bool) -> CellResult:
    outputs = message.outputs
    # JupyterLab stores the text of `name?` as an output, and other front ends do not.
    result = CellResult(outputs, is_comparable=is_comparable and not (message.has_page and not outputs))
    if _has_tag(cell, "raises-exception") or not (message.error or find_failure(outputs)):
        return result
    # Run All continues after a failed shell command. That is no error if the notebook shows the same result.
    has_run = cell.outputs or cell.execution_count is not None
    if not message.has_raised and has_run and are_outputs_equal(cell.outputs, outputs, cell.source):
        return result
    if message.error and not find_failure(outputs):
        outputs = [*outputs, message.error.model_dump()]
    return CellResult(outputs, has_failed=True)


def _apply_display_updates(results: Sequence[CellResult], message: NotebookCellMessage) -> None:
    for result in results if message.display_updates else ():
        for output in result.outputs:
            if (display_id := str(output.get("display_id"))) in message.display_updates:
                output["data"] = message.display_updates[display_id]


def _has_tag(cell: Cell, tag: str) -> bool:
    tags = get_nested_value(cell.raw, "metadata", "tags")
    return isinstance(tags, list) and tag in tags
