"""Synchronize the user's kernel with an approved change. Nothing here is sandboxed."""

import asyncio
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from jupyter_agent.checks.cell_selection import list_cells_to_run
from jupyter_agent.draft.change_content import load_change_bytes, load_change_text, store_blob
from jupyter_agent.draft.draft import Draft
from jupyter_agent.draft.proposal import restage_proposal
from jupyter_agent.formatting import truncate_text
from jupyter_agent.journal.proposals import ProposalHistory
from jupyter_agent.journal.store import Journal
from jupyter_agent.kernel.injected import module_reload
from jupyter_agent.kernel.interface import CellRunner
from jupyter_agent.protocol import Action, AgentError, CellRun, Change
from jupyter_agent.protocol.events import OverwrittenOutputs
from jupyter_agent.review.checkpoint_recorder import CheckpointRecorder
from jupyter_agent.tools.cell_formatting import format_cell_sources
from jupyter_agent.workspace.document_interface import LiveEditor
from jupyter_agent.workspace.notebook import cell_handles, dataflow
from jupyter_agent.workspace.notebook.document import Cell, Notebook, is_agent_cell
from jupyter_agent.workspace.notebook.outputs import find_failure
from jupyter_agent.workspace.project import Project, compute_execution_hash

MAX_OUTPUTS = 20
MAX_TEXT_CHARACTERS = 20_000
MAX_IMAGE_SIZE = 1_000_000


@dataclass
class KernelSynchronizer:
    project: Project
    journal: Journal
    editor: LiveEditor
    kernel: CellRunner
    history: ProposalHistory
    kernel_notebook: str | None
    """The path of the notebook that `kernel` belongs to."""
    checkpoints: CheckpointRecorder
    overwritten_outputs: list[OverwrittenOutputs] = field(default_factory=list)
    input_cells: list[str] = field(default_factory=list)
    """The unchanged cells that run with the changed ones, in order to recompute their inputs."""

    @property
    def file_changes(self) -> list[Change]:
        """The written files, without those of notebooks. Another notebook's script counts, as it can be a module."""
        return [
            change
            for change in self.history.decisions[-1].written
            if not change.cell
            and (
                not change.is_notebook_file
                or (change.path.endswith(".py") and change.notebook != self.project.notebook_path)
            )
        ]

    @property
    def module_paths(self) -> list[str]:
        return [
            str(self.project.paths.root / change.path)
            for change in self.file_changes
            if change.path.endswith(".py")
        ]

    @property
    def _cell_changes(self) -> list[Change]:
        last_decision = self.history.decisions[-1]
        manual_changes = [
            change for change in self.history.proposal.changes if change.target in last_decision.handed_over
        ]
        return [
            change
            for change in [*last_decision.written, *manual_changes]
            if change.cell and change.path == self.project.notebook_path
        ]

    async def list_stale_modules(self) -> list[str]:
        with suppress(AgentError):
            return (
                await self.kernel.call_read_only(module_reload.find_loaded_modules, self.module_paths)
                if self.module_paths
                else []
            )
        return []

    async def reload_modules(self, take_checkpoint: bool) -> tuple[list[str], list[str]]:
        """Return the reloaded modules, and the error messages of the others."""
        if not self.module_paths:
            return [], []
        if take_checkpoint:
            await self.checkpoints.begin_run(None)
        reload_result = await self.kernel.call_on_main_thread(module_reload.reload_modules, self.module_paths)
        return reload_result["reloaded"], reload_result["errors"]

    async def list_changed_cells(self) -> list[str]:
        if not self.project.notebook_path:
            return []
        changed_handles = [change.cell or "" for change in self._cell_changes]
        return list_cells_to_run(
            await self._load_notebook(),
            [*changed_handles, *self.input_cells],
            self.history.proposal.failing_cell,
        )

    async def list_stale_cells(self) -> list[str]:
        """Return the executed cells that depend on names which this change redefines."""
        try:
            notebook = await self._load_notebook()
        except AgentError:
            return []
        changed_names = {
            change.cell or "": {
                name
                for source in load_change_text(self.journal, change)
                for name in dataflow.analyze_names(source or "").defines
            }
            # An edit comes last, since it has both versions of a cell that is also moved.
            for change in sorted(self._cell_changes, key=lambda change: not change.is_move)
            if change.cell_type == "code"
        }
        module_names = {PurePosixPath(path.removesuffix("/__init__.py")).stem for path in self.module_paths}
        for cell in notebook.cells if module_names else []:
            imported_modules = (
                dataflow.find_imported_modules(cell.source)
                if cell.type == "code" and "import" in cell.source
                else set()
            )
            if any(module_names.intersection(name.split(".")) for name in imported_modules):
                changed_names.setdefault(cell.handle, set()).update(
                    dataflow.analyze_names(cell.source).defines
                )
        if not changed_names or notebook.language != "python":
            return []
        current_handles = {cell.handle for cell in notebook.cells}
        for change in self._cell_changes:
            # Attribute the names that a deleted cell defined to the cell that preceded it.
            anchor = next((handle for handle in change.anchors if handle in current_handles), None)
            if change.cell not in current_handles and anchor:
                changed_names.setdefault(anchor, set()).update(changed_names.pop(change.cell or "", ()))
        stale_cells = dataflow.find_stale_cells(notebook.cells, changed_names)
        return [cell.handle for cell in stale_cells if cell.execution_count and not is_agent_cell(cell)]

    async def require_unchanged_cells(self, action: Action) -> None:
        cells = cell_handles.select_cells(await self._load_notebook(), action.arguments["cells"])
        if self.project.redact(format_cell_sources(cells)) != action.detail:
            raise AgentError("The cells are not as they were shown, so they did not run.")

    async def select_cells(self, cell_handles: Collection[str]) -> list[Cell]:
        """Return the cells in document order, except %agent cells, which would deadlock on the running command."""
        return [
            cell
            for cell in (await self._load_notebook()).cells
            if cell.handle in cell_handles and not is_agent_cell(cell)
        ]

    async def run_cell(self, approved_cell: Cell) -> CellRun:
        """AgentError means that the cell did not start. Cancellation interrupts it, as in `CellRunner.run`."""
        self.project.clear_cache()
        notebook = await self._load_notebook()
        cell = next((cell for cell in notebook.cells if cell.handle == approved_cell.handle), None)
        if not cell or cell.source != approved_cell.source:
            raise AgentError(
                f"{approved_cell.handle} was edited or deleted while earlier cells ran, so it did not run."
            )
        [cell] = await self.project.load_outputs(notebook, [cell])
        is_own_kernel, runs = notebook.path == self.kernel_notebook, None
        if is_own_kernel:
            try:
                await self.checkpoints.begin_run(cell.source, wait_for_idle=notebook.origin == "live")
            except asyncio.CancelledError:
                return CellRun(cell=cell.handle, status="not_tried")
        # The changed modules were reloaded in `kernel`, so another kernel would still run the old code.
        if notebook.origin == "live" and (is_own_kernel or not self.module_paths):
            runs = await self.editor.run_cells(
                self.project.paths.root / notebook.document_path, [cell.id or ""]
            )
            if runs and runs[0].status in ("ok", "error", "interrupted"):
                await self._record_overwritten_outputs(cell)
        if runs is None and not is_own_kernel:
            raise AgentError(
                f"The cells of {notebook.path} did not run, since this is another notebook's kernel."
            )
        if runs is None:
            runs = await self.kernel.run({cell.handle: cell.source})
            if runs[0].status == "ok" and find_failure(cell.outputs):
                self.project.handle_store.add_outdated_hashes([compute_execution_hash(cell)])
        self.project.clear_cache()
        truncated_outputs = [self._truncate_output(output) for output in runs[0].outputs[-MAX_OUTPUTS:]]
        return CellRun(cell=cell.handle, status=runs[0].status, outputs=truncated_outputs)

    async def run_code(self, code: str) -> CellRun:
        """Run `code`, which has no cell, with the errors and the cancellation of `run_cell`."""
        await self.checkpoints.begin_run(code)
        [run] = await self.kernel.run({"run_code": code})
        self.project.clear_cache()
        return run.model_copy(
            update={"outputs": list(map(self._truncate_output, run.outputs[-MAX_OUTPUTS:]))}
        )

    async def list_modified_files(self) -> list[str]:
        """The written files whose content is no longer what was applied."""
        self.project.clear_cache()
        modified_paths = []
        for change in self.file_changes:
            with suppress(AgentError):
                if await self.project.read_file(change.path) != load_change_bytes(self.journal, change)[1]:
                    modified_paths.append(change.path)
        return modified_paths

    async def _record_overwritten_outputs(self, previous_cell: Cell) -> None:
        """An edited cell's outputs are already part of the decision."""
        if previous_cell.handle in {change.cell for change in self._cell_changes if not change.is_move}:
            return
        self.project.clear_cache()
        with suppress(AgentError):
            digest = await asyncio.to_thread(
                store_blob, self.journal, json.dumps(previous_cell.to_nbformat())
            )
            self.overwritten_outputs += [
                OverwrittenOutputs(cell=cell.handle, whole=digest or "", execution_count=cell.execution_count)
                for cell in (await self._load_notebook()).cells
                if cell.handle == previous_cell.handle
            ]

    async def _load_notebook(self) -> Notebook:
        """Return the notebook, with the approved source in the cells that require a manual edit."""
        draft, last_decision = Draft(self.project), self.history.decisions[-1]
        changes = [
            change for change in self.history.proposal.changes if change.target in last_decision.handed_over
        ]
        await restage_proposal(
            draft,
            self.journal,
            self.history.proposal.model_copy(update={"changes": changes}),
            last_decision.hunks,
        )
        return await draft.load_notebook(None)

    def _truncate_output(self, output: dict[str, Any]) -> dict[str, Any]:
        """Truncate `output` to what a card displays. The notebook has the full output."""
        if "text" in output:
            return output | {
                "text": truncate_text(self.project.redact("".join(output["text"])), MAX_TEXT_CHARACTERS)
            }
        if "data" not in output:
            return output
        data = output["data"]
        text = truncate_text(self.project.redact("".join(data.get("text/plain", ""))), MAX_TEXT_CHARACTERS)
        images = {
            mime_type: data[mime_type]
            for mime_type in ("image/png", "image/jpeg")
            if 0 < len(data.get(mime_type, "")) <= MAX_IMAGE_SIZE
        }
        return output | {"data": {"text/plain": text, **images}, "metadata": {}}
