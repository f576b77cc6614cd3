"""The modules that a command imports. Where pip has installed JupyterLab, jsonschema alone takes seconds."""

import json
import subprocess
import sys

import pytest

from tests.support.endpoint import call_tool, reply_text
from tests.support.project import FIX_CALL, FIXED_SOURCE, build_printing_cell

SLOW_PACKAGES = {"nbformat", "jsonschema", "jupytext", "jupyter_server", "jupyter_client", "IPython", "mcp"}
COMMAND_SCRIPT = """
import sys
from jupyter_agent.cli.main import main
exit_code = main()
print(*sys.modules, file=sys.stderr)
sys.exit(exit_code)
"""


@pytest.fixture
def run_command(project, model, no_checks):
    """A function that runs a command in a new process, and returns its output and the imported modules."""

    def run_process(*arguments):
        command = [sys.executable, "-c", COMMAND_SCRIPT, *arguments]
        process = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout, set(process.stderr.split())

    return run_process


def test_prompt_imports_no_unneeded_module(run_command, model):
    model.queue_replies(reply_text("Hello."))

    output, modules = run_command("ask", "--notebook", "analysis.ipynb", "hello")

    assert "Hello." in output
    assert "openai" in modules
    assert not modules & {*SLOW_PACKAGES, "psutil", "pygments.lexers", "jupyter_agent.review.apply"}
    assert "openai.types.responses.response" not in modules


def test_proposal_and_decisions_import_no_slow_package(run_command, project, model):
    project.write_notebook("analysis.ipynb", [build_printing_cell(f"print({n})", f"{n}\n") for n in range(3)])
    original_sources = project.read_cell_sources()
    model.queue_replies(
        call_tool("read_cells"),
        FIX_CALL
        + call_tool("edit_cell", cell="c1", new="print(10)")
        + call_tool("delete_cell", cell="c2")
        + call_tool("insert_cell", source="# Notes", type="markdown")
        + call_tool("insert_cell", source="print(30)"),
        reply_text("Done."),
    )

    output, modules = run_command("ask", "--json", "--notebook", "analysis.ipynb", "change it")
    assert not modules & SLOW_PACKAGES

    changed_sources = ["print(10)", "print(2)", "# Notes", "print(30)"]
    for decision, expected_sources in [
        ("approve", changed_sources),
        ("undo", original_sources),
        ("redo", changed_sources),
    ]:
        _, modules = run_command(decision, json.loads(output)["proposal"]["id"])
        assert project.read_cell_sources() == expected_sources
        assert not modules & {*SLOW_PACKAGES, "openai"}, decision
    assert project.read_text("src/stats.py") == FIXED_SOURCE


def test_deferred_openai_types_work_for_other_code(model):
    """An installed tool runs in the command's process, and may use the whole SDK."""
    model.queue_replies(reply_text("Hello."))
    script = """
from jupyter_agent.cli.openai_types import defer_openai_types
defer_openai_types()
import openai
stream = openai.OpenAI(api_key="none").chat.completions.create(
    model="scripted", messages=[{"role": "user", "content": "hello"}], stream=True
)
chunks = list(stream)
from openai.types.shared import *
print(type(chunks[1]) is openai.types.chat.ChatCompletionChunk, chunks[1].choices[0].delta.content)
print(ErrorObject.__name__, hasattr(openai.types.shared, "missing"), openai.types.chat.chat_completion_role.__name__)
"""

    output = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert output.split() == [
        "True",
        "Hello.",
        "ErrorObject",
        "False",
        "openai.types.chat.chat_completion_role",
    ]
