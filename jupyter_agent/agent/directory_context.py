"""The directory in which code runs. A tool's paths start at the project root, but the paths in code start there."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from jupyter_agent.agent.package_context import REFRESH_TIMEOUT_SECONDS
from jupyter_agent.kernel.injected.working_directory import get_working_directory
from jupyter_agent.kernel.interface import NullKernel
from jupyter_agent.protocol import AgentError
from jupyter_agent.tools.base import ToolContext


async def describe_working_directory(tool_context: ToolContext, was_reported: bool, is_refresh: bool) -> str:
    """Return one line, or "" if the model can assume the project root. A refresh does not wait for a busy kernel."""
    project = tool_context.project
    if not project.is_local:
        return ""
    root = project.paths.root
    directory = (root / (project.notebook_path or "-")).parent
    if not isinstance(project.kernel, NullKernel):
        kernel_directory = tool_context.kernel_facts.pop("directory", "")
        with suppress(AgentError, TimeoutError):
            async with asyncio.timeout(REFRESH_TIMEOUT_SECONDS if is_refresh else None):
                kernel_directory = kernel_directory or await project.kernel.call_read_only(
                    get_working_directory
                )
        if is_refresh and not kernel_directory:
            return ""
        directory = Path(kernel_directory or directory)
    if directory == root:
        return "Code runs in the project root." * was_reported
    if not directory.is_relative_to(root):
        return "Code runs in a directory outside the project."
    return (
        f"Code runs in {directory.relative_to(root).as_posix()}/, "
        f"so in code the project root is {Path(os.path.relpath(root, directory)).as_posix()}/"
    )
