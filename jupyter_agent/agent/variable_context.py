"""The live variables that a prompt may concern, which the model would otherwise spend a request on inspecting."""

import asyncio
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from jupyter_agent.agent.context_parts import PromptContext
from jupyter_agent.agent.message_history import compute_checksum
from jupyter_agent.protocol import AgentError
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.workspace.notebook.document import Notebook, is_agent_cell

IDENTIFIER_PATTERN = re.compile(r"(?<![\w.])[^\W\d]\w{0,79}")
MAX_WORDS = 500
MAX_SCANNED_CELLS = 100
MAX_SCANNED_CHARACTERS = 50_000
MAX_VARIABLE_CHARACTERS = 3000
SAMPLE_ROWS = 3
QUERY_TIMEOUT_SECONDS = 5
KEY_PREFIX = "variable "


async def add_variables(
    prompt: str, notebook: Notebook | None, tool_context: ToolContext, context: PromptContext
) -> None:
    """The kernel is asked only if it has just answered, and if code has run since these variables were sent."""
    live_names = tool_context.kernel_facts.pop("variable_names", [])
    if not live_names:
        return
    from jupyter_agent.kernel.injected.relevant_variables import describe_relevant_variables, normalize_word

    words = dict.fromkeys(map(normalize_word, _list_identifiers(prompt)))
    prompt_names = [name for name in live_names if normalize_word(name) in words]
    cells = reversed(notebook.cells if notebook else [])
    sources = (cell.source for cell in cells if cell.type == "code" and not is_agent_cell(cell))
    identifiers = _list_identifiers("\n".join(islice(sources, MAX_SCANNED_CELLS)))
    notebook_names = list(filter(set(live_names).__contains__, identifiers))
    query_key = f"{tool_context.kernel_facts.get('version')} {prompt_names} {notebook_names}"
    if not (prompt_names or notebook_names) or context.was_sent("variables", query_key):
        return
    project = tool_context.project
    sent_versions = [value for key, value in context.previous_checksums.items() if key.startswith(KEY_PREFIX)]
    with suppress(AgentError, TimeoutError):
        async with asyncio.timeout(QUERY_TIMEOUT_SECONDS):
            reports = await project.kernel.call_read_only(
                describe_relevant_variables,
                *(prompt_names, notebook_names, list(words), sent_versions, project.settings.share_data),
            )
        _add_reports(reports, tool_context, context)
        context.mark_sent("variables", query_key)


def _add_reports(reports: list[dict[str, Any]], tool_context: ToolContext, context: PromptContext) -> None:
    """Add the results of `describe_relevant_variables`, except the descriptions that `context` already has."""
    redact = tool_context.project.redact
    remaining_characters = min(MAX_VARIABLE_CHARACTERS, tool_context.max_result_characters // 4)
    texts = []
    for report in reports:
        name, (summary, *details), profile = report["name"], report["description"], report["profile"]
        heading = redact(f"{name}: {summary}")
        if context.contains_text(heading):
            alternatives = [[heading, *_shorten_profile(profile)] if profile else [], []]
        else:
            schema, sample = _split_details(details)
            alternatives = [
                [heading, *schema, *sample, *_shorten_profile(profile)],
                [heading, *schema, *sample],
                [heading, *schema],
                [heading],
            ]
        for text in (redact("\n".join(lines)) for lines in alternatives):
            if len(text) <= remaining_characters:
                remaining_characters -= len(text)
                texts.append(text)
                context.sent_checksums[KEY_PREFIX + compute_checksum(name)] = report["version"]
                break
    if any(texts):
        context.parts.append("\n".join(["Live variables:", *filter(None, texts)]))


def _list_identifiers(text: str) -> list[str]:
    return list(dict.fromkeys(IDENTIFIER_PATTERN.findall(text[:MAX_SCANNED_CHARACTERS])))[:MAX_WORDS]


def _split_details(lines: list[str]) -> tuple[list[str], list[str]]:
    """Return the schema and the first rows in a table's description."""
    lines = [line for line in lines if line != "index: RangeIndex"]
    index = next((index for index, line in enumerate(lines) if line.startswith("first rows")), len(lines))
    return lines[:index], lines[index : index + 1 + SAMPLE_ROWS]


def _shorten_profile(lines: list[str]) -> list[str]:
    """State once that most columns have no nulls."""
    shortened_lines = [line.replace(": 0 null, ", ": ", 1) for line in lines[1:]]
    return ["profile (no nulls unless stated):", *shortened_lines] if lines else []
