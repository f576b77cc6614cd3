"""Verification in the workflows that use it: before the first request of /reproduce, and of each draft."""

from jupyter_agent.model.base import ProgressCallback
from jupyter_agent.protocol import AgentError, Verification
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.tools.execution_permission import has_live_kernel
from jupyter_agent.tools.verification import format_verification
from jupyter_agent.workspace.project import HISTORY_PATH

VERIFYING_WORKFLOWS = ("reproduce", "refactor")


def can_verify_draft(workflow_name: str, tool_context: ToolContext) -> bool:
    """Whether a dry run of the draft includes a verification. This does not check that the draft may run."""
    project, draft = tool_context.project, tool_context.draft
    return (
        workflow_name in VERIFYING_WORKFLOWS
        and project.is_local
        and project.notebook_path not in (None, HISTORY_PATH)
        and bool(draft.files or draft.cells.get(project.notebook_path or ""))
    )


def needs_live_cells(workflow_name: str, tool_context: ToolContext) -> bool:
    """Whether a draft that is verified also has its cells dry-run. /reproduce must not rely on live variables."""
    return workflow_name != "reproduce" and has_live_kernel(tool_context)


async def verify_draft(
    workflow_name: str, tool_context: ToolContext, report_progress: ProgressCallback
) -> Verification:
    from jupyter_agent.checks.verification import verify_notebook

    return await verify_notebook(
        tool_context.checks, None, report_progress, tool_context.draft, workflow_name == "refactor"
    )


async def describe_initial_state(tool_context: ToolContext, report_progress: ProgressCallback) -> str:
    """Verify the user's own cells for /reproduce, which saves the model a request."""
    from jupyter_agent.checks.verification import verify_notebook

    if tool_context.project.notebook_path in (None, HISTORY_PATH):
        raise AgentError("/reproduce needs a notebook. Ask from one, or name it with --notebook.")
    if not (await tool_context.checks.get_sandbox()).confined:
        return "The notebook has not been run, since there is no sandbox."
    try:
        return format_verification(
            await verify_notebook(tool_context.checks, None, report_progress), tool_context
        )
    except AgentError as error:
        return tool_context.project.redact(f"The notebook has not been run. {error}")
