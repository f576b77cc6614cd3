"""Gather the context that is sent with a prompt: the notebook outline, the latest error and attachments."""

import asyncio
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from jupyter_agent.agent import data_previews
from jupyter_agent.agent.cell_failures import find_failures
from jupyter_agent.agent.context_parts import PromptContext, describe_variables
from jupyter_agent.agent.directory_context import describe_working_directory
from jupyter_agent.agent.failure_context import add_failure_context
from jupyter_agent.agent.name_context import add_name_problems
from jupyter_agent.agent.notebook_outline import build_outline
from jupyter_agent.agent.package_context import describe_packages
from jupyter_agent.agent.variable_context import add_variables
from jupyter_agent.formatting import truncate_text
from jupyter_agent.protocol import AgentError, AskCommand, Attachment
from jupyter_agent.tools.base import ToolContext
from jupyter_agent.tools.cell_formatting import collect_images, format_cell
from jupyter_agent.tools.files import read_lines
from jupyter_agent.workspace.notebook import cell_handles, dataflow
from jupyter_agent.workspace.notebook.document import Notebook
from jupyter_agent.workspace.notebook.history_merge import is_from_editor
from jupyter_agent.workspace.project import DATA_FILE_SUFFIXES
from jupyter_agent.workspace.search import file_listing

MENTION_PATTERN = re.compile(r"""(?<![\w@/])@(?:"([^"\n]+)"|([^\s,;:!?()"'`，。；：！？（）]+))""")
MAX_MENTIONS = 12
MAX_OUTLINE_CHARACTERS = 2400
MAX_MODULES = 20
TEST_EXAMPLE_LINES = 60
ATTACHED_DATA_LINES = 20


async def gather_context(
    command: AskCommand,
    tool_context: ToolContext,
    sent_checksums: Mapping[str, str],
    reported_cells: Collection[str],
) -> PromptContext:
    """`reported_cells` are the cells whose outputs are already included with the prompt."""
    context = PromptContext(previous_checksums=sent_checksums)
    notebook = failures = None
    if tool_context.project.notebook_path:
        try:
            notebook = await tool_context.project.load_notebook(tool_context.project.notebook_path)
        except AgentError as error:
            context.warnings.append(f"The notebook's cells are left out. {error}")
    if notebook:
        is_fix = bool(re.match(r"\s*/fix\b", command.prompt))
        failures = await find_failures(notebook, tool_context.project, checks_exit_code=is_fix)
        notebook = failures.notebook
    mentions, packages, directory_text = await asyncio.gather(
        _parse_mentions(command.prompt, notebook, tool_context),
        describe_packages(notebook, tool_context, is_refresh="packages" in sent_checksums),
        describe_working_directory(
            tool_context, "directory" in sent_checksums, is_refresh=bool(sent_checksums)
        ),
    )
    if omitted_names := [mention.name for mention in mentions[MAX_MENTIONS:]]:
        omitted_text = truncate_text(", ".join(omitted_names), 300)
        context.warnings.append(
            f"A prompt attaches {MAX_MENTIONS} things, so the model has to look up {omitted_text}."
        )
    for attachment in [*command.attachments, *mentions[:MAX_MENTIONS]]:
        try:
            await _add_attachment(attachment, notebook, tool_context, context)
        except (AgentError, OSError) as error:
            context.warnings.append(f"{attachment.name[:200]} is not attached. {error}")
    # A chip and a mention can name the same file or variable.
    context.parts = list(dict.fromkeys(context.parts))
    context.attached_parts = list(context.parts)
    await data_previews.add_previews(command.prompt, notebook, tool_context, context)
    if re.match(r"\s*/tests\b", command.prompt):
        await _add_existing_tests(tool_context, context)
    if notebook and failures:
        context.origin = "live" if is_from_editor(notebook) else notebook.origin
        context.failing_cell = failures.select_cell(context.included_cells)
        if context.failing_cell:
            omit_output = context.failing_cell.handle in reported_cells
            await add_failure_context(context.failing_cell, notebook, tool_context, context, omit_output)
        focus_indexes = (
            i
            for i, cell in enumerate(notebook.cells)
            if cell is context.failing_cell or (command.cell_id and cell.id == command.cell_id)
        )
        max_characters = min(MAX_OUTLINE_CHARACTERS, tool_context.max_result_characters // 2)
        outline_text, changed_checksums = await build_outline(
            notebook,
            tool_context.project,
            next(focus_indexes, len(notebook.cells)),
            context.included_cells,
            sent_checksums,
            max_characters,
        )
        context.parts.insert(0, outline_text)
        context.sent_checksums |= changed_checksums
        tool_context.draft.record_outline_read(notebook, "\n".join(context.parts))
        if tool_context.project.is_local and notebook.language == "python" and changed_checksums:
            module_listing = await asyncio.to_thread(_list_project_modules, notebook, tool_context)
            if module_listing and context.mark_sent("modules", module_listing):
                context.parts.insert(1, f"Project code by its imports: {module_listing}")
        if notebook.language == "python" and notebook.origin != "history":
            await add_name_problems(notebook, tool_context.project.kernel, context)
    await add_variables(command.prompt, notebook, tool_context, context)
    if directory_text and context.mark_sent("directory", directory_text):
        context.parts.insert(0, directory_text)
    if packages and context.mark_sent("packages", packages):
        context.parts.insert(0, packages)
    return context


def _list_project_modules(notebook: Notebook, tool_context: ToolContext) -> str:
    """List the project modules that `notebook` imports and their siblings, so that one reply can read them all."""
    path_policy = tool_context.project.paths
    import_sources = (
        cell.source for cell in notebook.cells if cell.type == "code" and "import" in cell.source
    )
    module_names = {
        name
        for source in islice(import_sources, MAX_MODULES)
        for name in dataflow.find_imported_modules(source)
    }
    globs = []
    for directory in {PurePosixPath(notebook.path).parent, PurePosixPath(), PurePosixPath("src")}:
        for module_path in (directory.joinpath(*name.split(".")) for name in module_names):
            if os.path.isdir(path_policy.root / module_path):  # noqa: PTH112 (Path.is_dir raises if access is denied)
                globs.append(f"{module_path}/*.py")
            elif os.path.isfile(path_policy.root / f"{module_path}.py"):  # noqa: PTH113
                globs.append(f"{module_path}.py")
    module_files: dict[str, None] = {}
    # Modules before packages, so that a large package cannot displace a directly imported module.
    for glob in sorted(set(globs), key=lambda pattern: ("*" in pattern, pattern))[:MAX_MODULES]:
        with suppress(AgentError):
            module_files |= dict.fromkeys(
                islice(file_listing.walk_files(path_policy, f"./{glob}", {}), MAX_MODULES)
            )
    quoted_paths = [
        file_listing.quote_name(path) for path in module_files if not path.endswith("__init__.py")
    ]
    return ", ".join(quoted_paths[:MAX_MODULES] + ["…"] * (len(quoted_paths) > MAX_MODULES))


async def _add_existing_tests(tool_context: ToolContext, context: PromptContext) -> None:
    """Include the target's existing tests, so that new tests match their location and style."""
    for target in context.files[:1]:
        with suppress(AgentError):
            test_paths = file_listing.walk_files(
                tool_context.project.paths, f"**/test_{PurePosixPath(target).name}", {}
            )
            for test_path in await asyncio.to_thread(list, islice(test_paths, 1)):
                max_characters = min(3000, tool_context.max_result_characters // 4)
                source = await read_lines(tool_context, test_path, 1, TEST_EXAMPLE_LINES, max_characters)
                context.parts.append(f"## {test_path}\n{source.format_for_model()}")


async def _parse_mentions(
    prompt: str, notebook: Notebook | None, tool_context: ToolContext
) -> list[Attachment]:
    """Resolve the @mentions in `prompt`, ignoring those that match nothing, such as decorators."""
    names = list(
        dict.fromkeys(
            quoted_name or unquoted_name.rstrip(".")
            for quoted_name, unquoted_name in MENTION_PATTERN.findall(prompt)
        )
    )
    variables = await describe_variables([name for name in names if name.isidentifier()], tool_context)
    cell_handles = {cell.handle for cell in notebook.cells} if notebook and names else set()
    attachments = []
    for name in filter(None, names):
        if name in cell_handles:
            attachments.append(Attachment(kind="cell", name=name))
        elif name in variables:
            attachments.append(Attachment(kind="variable", name=name, content=variables[name]))
        elif "/" in name or os.path.lexists(tool_context.project.paths.root / name):
            attachments.append(Attachment(kind="file", name=name))
    return attachments


async def _add_attachment(
    attachment: Attachment, notebook: Notebook | None, tool_context: ToolContext, context: PromptContext
) -> None:
    project, name, max_characters = (
        tool_context.project,
        attachment.name,
        min(12_000, tool_context.max_result_characters // 2),
    )
    match attachment.kind:
        case "image":
            if not attachment.content.startswith("data:image/"):
                raise AgentError("It is not an image.")
            context.images.append(attachment.content)
        case "selection":
            if project.is_local and os.path.isfile(project.paths.root / name):  # noqa: PTH113 (never raises)
                project.shareable_paths.resolve_readable_path(name)
            context.parts.append(
                f"Selected in {name}:\n{truncate_text(project.redact(attachment.content), max_characters)}"
            )
        case "variable":
            if not (text := attachment.content or (await describe_variables([name], tool_context)).get(name)):
                raise AgentError("The kernel has no such variable, or is busy.")
            context.parts.append(f"Variable {text}")
        case "file" if project.paths.resolve_readable_path(name).is_dir():
            glob = project.paths.get_relative_path(project.paths.resolve_readable_path(name)) + "/**"
            context.parts.append(await asyncio.to_thread(file_listing.list_files, project.paths, glob, {}))
        case "file" if name.lower().endswith(".ipynb"):
            attached_notebook = await tool_context.draft.load_notebook(name)
            outline_text, _ = await build_outline(attached_notebook, project, 0, (), {}, max_characters)
            context.parts.append(outline_text)
        case "file" if data_previews.is_table_file(name):
            context.parts.append(
                await data_previews.build_preview(name, ATTACHED_DATA_LINES, max_characters, tool_context)
            )
            context.files.append(name)
        case "file":
            max_lines = ATTACHED_DATA_LINES if name.lower().endswith(DATA_FILE_SUFFIXES) else None
            context.parts.append(
                f"## {name}\n{(await read_lines(tool_context, name, 1, max_lines, max_characters)).format_for_model()}"
            )
            context.files.append(name)
        case _ if notebook:
            if (cell := cell_handles.find_cell(notebook, name)).handle in context.included_cells:
                return
            [cell] = await project.load_outputs(notebook, [cell])
            context.parts.append(format_cell(cell, project, max_characters, max_characters // 2))
            context.included_cells.add(cell.handle)
            context.images += await collect_images(cell.outputs, tool_context)
