"""Find the cell that failed last. Magics, shell commands and `%%capture` can fail without an error output."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from jupyter_agent.kernel.cell_results import KERNEL_DIED
from jupyter_agent.kernel.injected import cell_monitor, last_failure
from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.notebook.deferred_outputs import list_output_types
from jupyter_agent.workspace.notebook.document import MAGIC_PATTERN, Cell, Notebook, is_agent_cell, join_text
from jupyter_agent.workspace.notebook.outputs import clean_terminal_text
from jupyter_agent.workspace.project import Project

SHELL_LINE_PATTERN = re.compile(r"^[ \t]*!(.*)", re.MULTILINE)
SHELL_SCRIPT_PATTERN = re.compile(r"\s*%%(?:bash|sh)\b(?!.*--no-raise-error).*\n((?s:.*))")
USAGE_ERROR_PATTERN = re.compile(r"^(UsageError): ", re.MULTILINE)
# JupySQL prints "RuntimeError: …" to stderr, and ipython-sql prints "(sqlite3.OperationalError) …" to stdout.
SQL_ERROR_PATTERN = re.compile(r"^(?:\([\w.]+\.(?=\w+\) )|(?=\w+Error: ))(\w+)[:)] ", re.MULTILINE)
SQL_MAGIC_PATTERN = re.compile(r"^[ \t]*(?:\w+ *= *)?%%?sql", re.MULTILINE)


@dataclass(frozen=True)
class NotebookFailures:
    notebook: Notebook
    """A copy in which every failed cell has an error output."""
    latest_handle: str | None = None
    """The cell that the kernel identifies as its latest failure."""
    latest_message: str | None = None

    def select_cell(self, attached_cells: Collection[str]) -> Cell | None:
        def rank_failure(cell: Cell) -> tuple[bool, bool, bool, bool, int]:
            error = _get_error(cell) or {}
            # Execution counts restart with each kernel, so a higher count may come from an earlier session.
            return (
                cell.handle in attached_cells,
                cell.handle == self.latest_handle,
                self.latest_message is not None and error.get("evalue") == self.latest_message,
                error.get("ename") == KERNEL_DIED,
                cell.execution_count or 0,
            )

        return max(reversed(_list_failed_cells(self.notebook.cells)), key=rank_failure, default=None)


async def find_failures(notebook: Notebook, project: Project, checks_exit_code: bool) -> NotebookFailures:
    """With `checks_exit_code`, a nonzero exit code of the last cell's `!command` is a failure too."""
    if notebook.language != "python":
        return NotebookFailures(notebook)
    cells = [_convert_printed_error(cell) if _has_magic(cell) else cell for cell in notebook.cells]
    notebook = replace(notebook, cells=cells)
    if len(_list_failed_cells(cells)) < 2 and not any(
        _may_hide_error(cell, checks_exit_code) for cell in cells
    ):
        return NotebookFailures(notebook)
    try:
        recent_runs = await project.kernel.call_read_only(last_failure.describe_recent_runs)
    except AgentError:
        return NotebookFailures(notebook)  # A busy or dead kernel must not block the prompt.
    executions, last_error = recent_runs["executions"], recent_runs["error"]
    errors_by_handle = {}
    if last_error:
        error_execution = last_error["execution_count"], last_error["source"]
        errors_by_handle = {
            cell.handle: last_error["output"] for cell in _find_cells(cells, [error_execution])
        }
        executions = [*executions, error_execution]
    recent_cells = _find_cells(cells, executions)
    if (
        checks_exit_code
        and recent_cells
        and (error := _build_exit_error(recent_cells[0], recent_runs["exit_code"]))
    ):
        errors_by_handle.setdefault(recent_cells[0].handle, error)
    cells = (await project.complete_notebook(notebook, errors_by_handle)).cells
    cells = [_add_error(cell, errors_by_handle.get(cell.handle)) for cell in cells]
    failed_handles = {cell.handle for cell in _list_failed_cells(cells)}
    return NotebookFailures(
        replace(notebook, cells=cells),
        next((cell.handle for cell in recent_cells if cell.handle in failed_handles), None),
        last_error["output"]["evalue"] if last_error else None,
    )


def _has_magic(cell: Cell) -> bool:
    return (
        cell.type == "code"
        and ("%" in cell.source or "!" in cell.source)
        and bool(MAGIC_PATTERN.search(cell.source))
        and not is_agent_cell(cell)
    )


def _may_hide_error(cell: Cell, checks_exit_code: bool) -> bool:
    if not cell.execution_count or not _has_magic(cell):
        return False
    return (
        cell.source.lstrip().startswith("%%capture")
        or any(output.get("name") == "stderr" for output in cell.outputs)
        or (checks_exit_code and bool(SHELL_LINE_PATTERN.search(cell.source)))
    )


def _get_error(cell: Cell) -> dict[str, Any] | None:
    if "error" not in list_output_types(cell.outputs):
        return None
    return next((output for output in reversed(cell.outputs) if output.get("output_type") == "error"), None)


def _list_failed_cells(cells: list[Cell]) -> list[Cell]:
    return [
        cell
        for cell in cells
        if (error := _get_error(cell))
        and error.get("ename") != "KeyboardInterrupt"
        and not is_agent_cell(cell)
    ]


def _find_cells(cells: list[Cell], executions: list[tuple[int | None, str | None]]) -> list[Cell]:
    """Return the cells whose latest run is one of `executions`, in that order."""
    return [
        cell
        for execution_count, source in executions
        for cell in cells
        if source
        and cell.execution_count == execution_count
        and cell.source.strip() == source.strip()
        and not is_agent_cell(cell)
    ]


def _add_error(cell: Cell, error: dict[str, Any] | None) -> Cell:
    return cell if not error or _get_error(cell) else replace(cell, outputs=[*cell.outputs, error])


def _convert_printed_error(cell: Cell) -> Cell:
    """Replace the stream in which a magic or a subprocess printed its error with an error output."""
    existing_error = _get_error(cell)
    if existing_error and existing_error.get("ename") != "UsageError":
        return cell
    script_match = SHELL_SCRIPT_PATTERN.match(cell.source)
    commands = script_match[1] if script_match else "\n".join(SHELL_LINE_PATTERN.findall(cell.source))
    for stream_name in ("stderr", "stdout"):
        streams = [output for output in cell.outputs if output.get("name") == stream_name]
        text = clean_terminal_text("".join(join_text(output.get("text")) for output in streams)).strip()
        match = USAGE_ERROR_PATTERN.search(text) if stream_name == "stderr" else None
        if match := match or (
            SQL_ERROR_PATTERN.search(text) if SQL_MAGIC_PATTERN.search(cell.source) else None
        ):
            name, message = match[1], text[match.end() :]
        elif cell_monitor.PYTHON_COMMAND.search(commands) and (
            message := cell_monitor.find_python_crash(text[-cell_monitor.MAX_CAPTURED_LENGTH :])
        ):
            name = "CalledProcessError"
        else:
            continue
        other_outputs = [
            output
            for output in cell.outputs
            if output.get("name") != stream_name and output != existing_error
        ]
        error = cell_monitor.build_error_output(name, message) | {"traceback": [text]}
        return replace(cell, outputs=[*other_outputs, error])
    return cell


def _build_exit_error(cell: Cell, exit_code: int) -> dict[str, Any] | None:
    commands = SHELL_LINE_PATTERN.findall(cell.source)
    if exit_code <= 0 or not commands or (exit_code == 1 and cell_monitor.is_predicate(commands[-1])):
        return None
    message = f"The last shell command returned exit code {exit_code}."
    return cell_monitor.build_error_output("CalledProcessError", message)
