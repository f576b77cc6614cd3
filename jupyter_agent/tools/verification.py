"""The `run_notebook` tool, and the text of a verification for the model."""

from jupyter_agent.checks.verification_summary import describe_change, summarize_verification
from jupyter_agent.protocol import Action, Progress, Verification
from jupyter_agent.tools.base import Effect, ToolContext, ToolInput, ToolOutput, tool
from jupyter_agent.tools.cell_formatting import describe_hidden_inputs, render_cell_outputs
from jupyter_agent.tools.execution_permission import find_grant_scope

MAX_DESCRIBED_CELLS = 8
MAX_OUTPUT_CHARACTERS = 2000


class RunNotebookInput(ToolInput):
    """Run all cells in a new kernel; compare outputs."""

    notebook: str | None = None


class VerificationOutput(ToolOutput):
    verification: Verification
    text: str

    def format_for_model(self) -> str:
        return self.text

    def format_summary(self) -> str:
        return summarize_verification(self.verification)

    def list_outside_directories(self) -> list[str]:
        return [
            hidden_input.directory
            for hidden_input in self.verification.hidden_inputs
            if hidden_input.directory
        ]


def format_verification(verification: Verification, tool_context: ToolContext) -> str:
    project = tool_context.project
    max_characters = min(MAX_OUTPUT_CHARACTERS, tool_context.max_result_characters // 4)
    lines = [f"In a new kernel, {verification.notebook} {summarize_verification(verification)}."]
    if project.settings.share_data:
        lines += map(describe_change, verification.list_cells("changed")[:MAX_DESCRIBED_CELLS])
    for cell in verification.cells:
        if cell.status == "error" and cell.after:
            lines.append(f"{cell.cell}:\n{render_cell_outputs(cell.after.outputs, max_characters, project)}")
        if cell.reason:
            lines.append(f"{cell.cell} has no result: {cell.reason}.")
    name_problems = [f"{problem}." for cell in verification.cells for problem in cell.name_problems]
    lines += [*name_problems[:MAX_DESCRIBED_CELLS], describe_hidden_inputs(verification.hidden_inputs)]
    return project.redact("\n".join(filter(None, [*lines, *verification.notes])))


async def _confirm_run(arguments: RunNotebookInput, tool_context: ToolContext) -> Action | None:
    draft, is_confined = tool_context.draft, (await tool_context.checks.get_sandbox()).confined
    notebook_path = tool_context.project.resolve_notebook_path(arguments.notebook)
    has_edits = bool(draft.files or any(draft.cells.values()))
    if is_confined and (not has_edits or await find_grant_scope(tool_context)):
        return None
    return Action(
        tool="run_notebook",
        arguments=arguments.model_dump(exclude_defaults=True),
        title="Verify the notebook in the sandbox" if is_confined else "Verify the notebook, unconfined",
        detail=f"Run {notebook_path} from top to bottom in a new kernel, with the approved changes.",
        unconfined=not is_confined,
    )


@tool(Effect.READ_ONLY, confirm=_confirm_run, has_own_timeout=True, starts_process=True)
async def run_notebook(arguments: RunNotebookInput, tool_context: ToolContext) -> VerificationOutput:
    from jupyter_agent.checks.verification import verify_notebook

    conversation_log = tool_context.conversation_log

    def report_progress(progress: Progress) -> None:
        conversation_log.report_progress(
            progress.model_copy(update={"turn": conversation_log.running_turn_id or ""})
        )

    # Without a grant, a call gets here only if nothing is staged, or after the edits were approved.
    draft = tool_context.draft if await find_grant_scope(tool_context) else None
    verification = await verify_notebook(tool_context.checks, arguments.notebook, report_progress, draft)
    return VerificationOutput(verification=verification, text=format_verification(verification, tool_context))
