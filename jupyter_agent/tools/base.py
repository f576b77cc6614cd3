"""Tool definitions. A tool has an input model, an output model, a side-effect class and a function."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict

from jupyter_agent.checks.runner import CheckRunner
from jupyter_agent.draft.draft import Draft
from jupyter_agent.journal.conversation_log import ConversationLog
from jupyter_agent.model import ToolSchema
from jupyter_agent.model.base import DEFAULT_CONTEXT_WINDOW
from jupyter_agent.protocol import Action, CheckResult, CodeRun, FrozenModel
from jupyter_agent.scratch_kernel.manager import ScratchKernelManager
from jupyter_agent.workspace.project import Project
from jupyter_agent.workspace.skills import SkillCatalog, load_skills

MAX_RESULT_CHARACTERS = 60_000


class Effect(StrEnum):
    READ_ONLY = "read_only"
    WRITE = "write"
    EXECUTE = "execute"
    EXTERNAL = "external"


@dataclass
class ToolContext:
    """The resources available to a tool. None of them can modify a file or a cell."""

    project: Project
    draft: Draft
    checks: CheckRunner
    conversation_log: ConversationLog
    context_window: int = DEFAULT_CONTEXT_WINDOW
    results: list[CheckResult] = field(default_factory=list)
    """The results of every command that a tool has run."""
    kernel_tools: list[dict[str, Any]] = field(default_factory=list)
    """Descriptions of the tools that the notebook's cells have defined."""
    kernel_facts: dict[str, Any] = field(default_factory=dict)
    """From `collect_prompt_facts`. A reader removes its item, so that a later prompt in the turn asks again."""
    scratch_kernel: ScratchKernelManager = field(default_factory=ScratchKernelManager)
    is_attended: bool = True
    """False in a script or an unattended job, where nobody answers a card during the task."""

    @cached_property
    def skill_catalog(self) -> SkillCatalog:
        return load_skills(self.project.paths if self.project.is_local else None)

    @property
    def max_result_characters(self) -> int:
        """The size limit of a tool result: about one sixth of the model's context window."""
        return min(MAX_RESULT_CHARACTERS, self.context_window // 2)


class ToolInput(BaseModel):
    """A subclass's docstring is what the model reads."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class ToolOutput(FrozenModel):
    def format_for_model(self) -> str:
        raise NotImplementedError

    def format_summary(self) -> str:
        """Return a short summary for the tool call's collapsed row."""
        return self.format_for_model().partition("\n")[0][:100]

    def get_images(self) -> list[str]:
        return []

    def list_outside_directories(self) -> list[str]:
        """Return the directories outside the project that the call needed and could not read."""
        return []

    def get_code_run(self) -> CodeRun | None:
        return None


class QueuedOutput(ToolOutput):
    """The result of a call that is queued in the draft for approval."""

    reason: str = ""

    def format_for_model(self) -> str:
        text = "Queued for the user's approval. It has not run. End your turn; you get its result afterwards."
        return f"{self.reason}\n{text}".lstrip()

    def format_summary(self) -> str:
        return "waits for your approval"


class TextOutput(ToolOutput):
    text: str

    def format_for_model(self) -> str:
        return self.text

    def format_summary(self) -> str:
        line_count = self.text.count("\n") + 1
        return f"{line_count:,} lines" if line_count > 1 else self.text[:100]


ToolFunction = Callable[[Any, ToolContext], Awaitable[ToolOutput]]
ConfirmFunction = Callable[[Any, ToolContext], Awaitable[Action | None]]


@dataclass(frozen=True)
class Tool:
    name: str
    effect: Effect
    input_model: type[ToolInput]
    output_model: type[ToolOutput]
    run: ToolFunction
    is_available: Callable[[ToolContext], bool]
    build_confirmation: ConfirmFunction | None = None
    """Returns the action that the user must approve before `run` is called, or None if no approval is required."""
    has_own_timeout: bool = False
    """If true, `tool_timeout` does not apply. The tool enforces its own limit, such as `command_timeout`."""
    starts_process: bool = False
    """If true, the tool can start a process, so read-only workflows such as `/explain` do not offer it."""

    @cached_property
    def schema(self) -> ToolSchema:
        parameters = _minimize_schema(self.input_model.model_json_schema())
        return ToolSchema(self.name, " ".join(parameters.pop("description", "").split()), parameters)


def has_files(tool_context: ToolContext) -> bool:
    return tool_context.project.is_local


def tool(
    effect: Effect,
    is_available: Callable[[ToolContext], bool] = has_files,
    confirm: ConfirmFunction | None = None,
    has_own_timeout: bool = False,
    starts_process: bool = False,
) -> Callable[[ToolFunction], Tool]:
    def create_tool(run: ToolFunction) -> Tool:
        type_hints = get_type_hints(run)
        return Tool(
            run.__name__,
            effect,
            type_hints["arguments"],
            type_hints["return"],
            run,
            is_available,
            confirm,
            has_own_timeout,
            starts_process,
        )

    return create_tool


def _minimize_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Remove from `schema` the keywords that cost tokens without informing the model, and those that some servers
    reject.
    """
    choices = [choice for choice in schema.get("anyOf", []) if choice != {"type": "null"}]
    if len(choices) == 1:
        schema = {key: value for key, value in schema.items() if key != "anyOf"} | choices[0]
    minimized_schema = {
        key: value for key, value in schema.items() if key not in ("title", "default", "exclusiveMinimum")
    }
    if minimized_schema.get("additionalProperties") is False:
        del minimized_schema["additionalProperties"]
    for key in ("properties", "$defs"):
        if key in minimized_schema:
            minimized_schema[key] = {
                name: _minimize_schema(subschema) for name, subschema in minimized_schema[key].items()
            }
    return minimized_schema
