"""The prompt context that a workflow derives from its argument: targets, test files and references."""

import asyncio
import os
import re
from contextlib import suppress
from itertools import islice

from jupyter_agent.agent.explore_target import resolve_explore_target
from jupyter_agent.agent.prompt_context import MENTION_PATTERN
from jupyter_agent.agent.workflows import Workflow
from jupyter_agent.formatting import truncate_text
from jupyter_agent.protocol import AgentError, Attachment
from jupyter_agent.tools import files
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.workspace.search import file_listing, text_search

MAX_GOAL_WORDS = 40
MAX_TEST_FILES = 20
MAX_REFERENCE_CHARACTERS = 4000
MAX_NAMED_FILES = 3
SOURCE_PATH_PATTERN = re.compile(r"(?<![\w./\\-])[\w./-]{0,200}\w\.(?:py|ipynb)\b")


async def resolve_targets(workflow: Workflow, argument: str, tool_context: ToolContext) -> list[Attachment]:
    """Resolve a workflow argument without @, as in `/tests median` or `/tests src/stats.py`."""
    if workflow.name == "explore":
        return await resolve_explore_target(argument, tool_context)
    if workflow.name not in ("tests", "explain") or not tool_context.project.is_local:
        return []
    target_name = argument.partition(" ")[0].partition("::")[0]
    if not target_name or MENTION_PATTERN.match(target_name):
        return []
    if re.fullmatch(r"c\d+", target_name):
        return [Attachment(kind="cell", name=target_name)]
    if "." in target_name and os.path.isfile(tool_context.project.paths.root / target_name):  # noqa: PTH113 (no error for a long word)
        return [Attachment(kind="file", name=target_name)]
    if not (name := target_name.rpartition(".")[2].removesuffix("()")).isidentifier():
        return []
    search_output = await search_definitions([name], tool_context)
    paths = dict.fromkeys(re.findall(r"^(.+?\.py)\b", search_output, re.MULTILINE))
    return [
        Attachment(kind="file", name=path)
        for path in paths
        if (tool_context.project.paths.root / path).is_file()
    ][:2]


async def build_context_parts(workflow: Workflow, argument: str, tool_context: ToolContext) -> list[str]:
    """Return the project's test files for /tests, and the uses and missing files in `argument` for /refactor."""
    project = tool_context.project
    if workflow.name == "tests" and project.is_local:
        test_files = file_listing.walk_files(project.paths, "**/test_*.py", {})
        test_paths = await asyncio.to_thread(list, islice(test_files, MAX_TEST_FILES))
        return [f"Test files: {', '.join(test_paths) or 'none yet'}"]
    if workflow.name == "refactor" and project.is_local:
        missing_text = await asyncio.to_thread(_describe_missing_files, argument, tool_context)
        return [await _find_references(argument, tool_context), missing_text]
    return []


async def list_defined_names(goal: str, tool_context: ToolContext) -> list[str]:
    """Return the words of `goal` that name a function or class of the project or the notebook."""
    words = [word for word in dict.fromkeys(re.findall(r"\w+", goal, re.ASCII)) if word.isidentifier()]
    definition_text = await search_definitions(words[:MAX_GOAL_WORDS], tool_context) if words else ""
    with suppress(AgentError):
        definition_text += "".join(
            f"\n{cell.source}" for cell in (await tool_context.draft.load_notebook(None)).cells
        )
    defined_names = re.findall(r"^(?:\d+: )?(?:async def|def|class) (\w+)", definition_text, re.MULTILINE)
    return [word for word in words if word in defined_names]


async def _find_references(goal: str, tool_context: ToolContext) -> str:
    """Find references to the project's functions and classes that `goal` names, which saves the model a request."""
    if not (names := await list_defined_names(goal, tool_context)):
        return ""
    search_result = await files.search.run(
        files.SearchInput(pattern=rf"\b(?:{'|'.join(names)})\b"), tool_context
    )
    max_characters = min(MAX_REFERENCE_CHARACTERS, tool_context.max_result_characters // 4)
    return f"Uses of {', '.join(names)}:\n{truncate_text(search_result.format_for_model(), max_characters)}"


def _describe_missing_files(goal: str, tool_context: ToolContext) -> str:
    """Without this, the model spends a request on reading a file that `goal` asks it to create."""
    path_policy, sentences = tool_context.project.paths, []
    for path in list(dict.fromkeys(SOURCE_PATH_PATTERN.findall(goal)))[:MAX_NAMED_FILES]:
        with suppress(AgentError, OSError):
            if path_policy.has_entry(path) or path in tool_context.draft.files:
                continue
            path_policy.resolve_writable_path(path)
            other_paths = file_listing.walk_files(path_policy, f"**/{path.rpartition('/')[2]}", {})
            other_text = ", ".join(islice(other_paths, MAX_NAMED_FILES))
            sentences.append(f"{path} does not exist." + f" With that name: {other_text}." * bool(other_text))
    return " ".join(sentences)


async def search_definitions(names: list[str], tool_context: ToolContext) -> str:
    pattern = rf"^\s*(?:async def|def|class) (?:{'|'.join(names)})\b"
    project = tool_context.project
    return await asyncio.to_thread(
        text_search.search_text,
        project.paths,
        pattern,
        "**/*.py",
        {},
        timeout_seconds=1,
        redact=project.redact,
    )
