"""Previews of the data files that a prompt names, which the model would otherwise spend a request on."""

import asyncio
import csv
import io
import re
import time
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from jupyter_agent.agent.context_parts import PromptContext
from jupyter_agent.agent.csv_profile import count_header_rows, detect_delimiter, profile_csv
from jupyter_agent.agent.message_history import compute_checksum
from jupyter_agent.kernel.injected.value_format import limit_lines
from jupyter_agent.protocol import AgentError
from jupyter_agent.tools import data_files
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.tools.files import read_lines
from jupyter_agent.workspace.files.path_policy import PathPolicy
from jupyter_agent.workspace.notebook.document import Notebook
from jupyter_agent.workspace.notebook.html_table import Table
from jupyter_agent.workspace.notebook.table_text import Redact, format_table
from jupyter_agent.workspace.search.file_walker import FileWalker

TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
SUFFIXES = sorted([*TEXT_SUFFIXES, *data_files.DATA_FILE_SUFFIXES])
SUFFIX_PATTERN = re.compile(rf"(?:{'|'.join(map(re.escape, SUFFIXES))})(?!\.?[a-z\d_])", re.IGNORECASE)
# A name starts after a space, a quote or punctuation, or where a script without spaces changes to ASCII.
NAME_START_PATTERN = re.compile(
    r"""(?:^|(?<=[\s"'`“‘(\[<@,;:=*，。；：（]))(?=\S)|(?<=[\u3000-\u9fff])(?=[!-~])"""
)
MAX_NAME_LENGTH = 200
MAX_NAMES = 12
MAX_PREVIEWS = 3
PREVIEW_LINES = 12
MAX_PREVIEW_CHARACTERS = 1500
SEARCH_TIMEOUT_SECONDS = 0.2
PREVIEW_TIMEOUT_SECONDS = 10


async def add_previews(
    prompt: str, notebook: Notebook | None, tool_context: ToolContext, context: PromptContext
) -> None:
    """The user did not attach these files, so one that is denied or unreadable is skipped without a warning."""
    project = tool_context.project
    if not project.is_local or not (name_groups := _list_candidate_names(prompt)):
        return
    paths = await asyncio.to_thread(_resolve_names, name_groups, notebook, project.paths)
    attached_paths = {_resolve_file(name, project.paths) for name in context.files}
    max_characters = min(MAX_PREVIEW_CHARACTERS, tool_context.max_result_characters // 8)

    async def build_new_preview(path: str) -> str:
        with suppress(AgentError, OSError, TimeoutError):
            # A binary file's preview starts a process, so the file's version decides whether it is needed again.
            status = (project.paths.root / path).stat()
            key, version = f"preview {compute_checksum(path)}", f"{status.st_size} {status.st_mtime_ns}"
            if not context.was_sent(key, version):
                async with asyncio.timeout(PREVIEW_TIMEOUT_SECONDS):
                    text = await build_preview(path, PREVIEW_LINES, max_characters, tool_context)
                context.mark_sent(key, version)
                return text
        return ""

    new_paths = [path for path in paths if path not in attached_paths][:MAX_PREVIEWS]
    context.parts += filter(None, await asyncio.gather(*map(build_new_preview, new_paths)))


def is_table_file(path: str) -> bool:
    return path.lower().endswith(TEXT_SUFFIXES) or data_files.is_data_file(path)


async def build_preview(path: str, line_count: int, max_characters: int, tool_context: ToolContext) -> str:
    """`line_count` applies to a text file."""
    if data_files.is_data_file(path):
        try:
            return f"## {path}\n{await data_files.preview_data_file(tool_context, path, max_characters)}"
        except data_files.TextContentError:
            if not tool_context.project.settings.share_data:
                raise
    preview = await read_lines(tool_context, path, 1, line_count, max_characters)
    profile_lines: list[str] = []
    if path.lower().endswith((".csv", ".tsv")):
        text = _redact_columns(preview.text, max_characters, tool_context.project.redact)
        preview = preview.model_copy(update={"text": text})
        if preview.end != preview.total:
            with suppress(AgentError, OSError):
                file_path = tool_context.project.paths.resolve_readable_path(path)
                profile_lines = await asyncio.to_thread(profile_csv, file_path)
    profile_text = "\n".join(
        limit_lines(list(map(tool_context.project.redact, profile_lines)), max_characters)
    )
    return f"## {path}\n{preview.format_for_model()}" + f"\n{profile_text}" * bool(profile_text)


def _redact_columns(text: str, max_characters: int, redact: Redact) -> str:
    """In a table, a secret's label is in the header, where the redactor does not look. Other text is unchanged."""
    delimiter = detect_delimiter(text)
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    except csv.Error as error:
        raise AgentError(f"Its rows cannot be parsed: {error}.") from None
    table = Table(rows, count_header_rows(rows), "")
    redacted_text = format_table(table, max_characters, redact)
    if redacted_text == format_table(table, max_characters, str):
        return text
    return f"[The file's delimiter is {delimiter!r}.]\n{redacted_text}"


def _list_candidate_names(prompt: str) -> list[list[str]]:
    """For each data suffix in `prompt`, list the texts that end with it, longest first. A name can have spaces."""
    name_groups = []
    for match in islice(SUFFIX_PATTERN.finditer(prompt), MAX_NAMES):
        text = prompt[max(0, match.end() - MAX_NAME_LENGTH) : match.end()].rpartition("\n")[2]
        name_groups.append([text[start.start() :] for start in NAME_START_PATTERN.finditer(text)])
    return name_groups


def _resolve_names(
    name_groups: list[list[str]], notebook: Notebook | None, path_policy: PathPolicy
) -> list[str]:
    directories = dict.fromkeys([PurePosixPath(notebook.path if notebook else "").parent, PurePosixPath()])
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
    paths = []
    for names in name_groups:
        candidates = (str(directory / name) for name in names for directory in directories)
        existing_path = next(filter(path_policy.has_entry, candidates), None)
        paths.append(_resolve_file(existing_path or _search_file(names, path_policy, deadline), path_policy))
    return list(dict.fromkeys(filter(None, paths)))


def _resolve_file(name: str, path_policy: PathPolicy) -> str | None:
    with suppress(AgentError, OSError):
        if name and (path := path_policy.resolve_readable_path(name)).is_file():
            return path_policy.get_relative_path(path)
    return None


def _search_file(names: list[str], path_policy: PathPolicy, deadline: float) -> str:
    """Return the only file whose path ends with one of `names`, or ""."""
    endings, matching_paths = tuple(f"/{name}" for name in names), set()
    # `data` is usually git-ignored, and only a glob that names such a directory enters it.
    for directory in ("data/**", "**"):
        with suppress(AgentError):
            for visit in FileWalker(path_policy, f"{directory}/*{PurePosixPath(names[-1]).suffix}", {}):
                if time.monotonic() > deadline:
                    break
                paths = (visit.prefix + name for name in visit.files)
                matching_paths |= {path for path in paths if path.endswith(endings)}
    return matching_paths.pop() if len(matching_paths) == 1 else ""
