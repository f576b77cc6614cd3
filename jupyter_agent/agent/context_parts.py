"""The context of one prompt, which the outline, attachments, previews and failures each add to."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from jupyter_agent.agent.message_history import compute_checksum
from jupyter_agent.kernel.injected import inspection
from jupyter_agent.protocol import AgentError, Origin
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.workspace.notebook.document import Cell


@dataclass
class PromptContext:
    parts: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    sent_checksums: dict[str, str] = field(default_factory=dict)
    previous_checksums: Mapping[str, str] = field(default_factory=dict)
    """The `sent_checksums` of the earlier prompts that the model still has."""
    included_cells: set[str] = field(default_factory=set)
    """The handles of the cells that are included in full."""
    attached_parts: list[str] = field(default_factory=list)
    """The parts that the user attached or mentioned."""
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    origin: Origin | None = None
    failing_cell: Cell | None = None
    frames: list[tuple[str, int]] = field(default_factory=list)
    """The project's files and lines in the traceback, outermost first."""

    def mark_sent(self, key: str, text: str) -> bool:
        """Record that `text` is sent under `key`. Return False if an earlier prompt has already sent it."""
        if is_new := not self.was_sent(key, text):
            self.sent_checksums[key] = compute_checksum(text)
        return is_new

    def was_sent(self, key: str, text: str) -> bool:
        return self.previous_checksums.get(key) == compute_checksum(text)

    def contains_text(self, text: str) -> bool:
        return any(text in part for part in self.parts)


async def describe_variables(names: list[str], tool_context: ToolContext) -> dict[str, str]:
    if names:
        # A busy or dead kernel must not block the prompt.
        with suppress(AgentError):
            descriptions = await tool_context.project.kernel.call_read_only(
                inspection.describe_variables, names, tool_context.project.settings.share_data
            )
            return {
                name: f"{name}: {tool_context.project.redact(text)}" for name, text in descriptions.items()
            }
    return {}
