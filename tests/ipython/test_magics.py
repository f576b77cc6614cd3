"""The magics in a real kernel, with only the model scripted."""

import json
import re
from contextlib import closing

import pytest

from jupyter_agent.cli.main import main
from jupyter_agent.ipython.extension import HAS_CONTEXT_MATCHERS
from jupyter_agent.journal import conversations
from jupyter_agent.journal.store import Journal, get_journal_path
from jupyter_agent.protocol import NoticeEvent
from tests.support.endpoint import call_tool, reply_text, stall_stream
from tests.support.kernel import WIDGET_MIME_TYPE, Kernel
from tests.support.lab import wait_until
from tests.support.project import (
    BUGGY_SOURCE,
    CELL_SOURCES,
    FIX_CALL,
    FIXED_SOURCE,
    get_last_prompt,
    list_tool_messages,
)


def fail_and_ask(kernel, model, *replies, cell=None):
    assert [
        kernel.run_cell(source, f"cell-{number}").status for number, source in enumerate(CELL_SOURCES, 1)
    ] == ["ok", "error"]
    model.queue_replies(*replies or (FIX_CALL, reply_text("Use `//`.")))
    return kernel.run_cell("%agent the last cell fails, fix it", cell)


def test_ask_approve_reload_undo_and_log(project, kernel, model):
    output = fail_and_ask(kernel, model)

    assert "TypeError" in get_last_prompt(model)
    assert "mid = len(xs) / 2" in get_last_prompt(model)
    assert model.request_sizes[0] <= 7000
    assert len(model.requests) == 2
    assert "+    mid = len(xs) // 2" in output.text
    assert "tokens in" in output.html
    assert "saved file" in output.html
    assert WIDGET_MIME_TYPE in output.outputs[-1]["data"]
    assert WIDGET_MIME_TYPE not in output.outputs[0]["data"]
    [proposal] = kernel.run_json("%agent pending --json")
    assert proposal["changes"] == [{"target": "src/stats.py", "kind": "edit"}]
    assert project.read_text("src/stats.py") == BUGGY_SOURCE

    approval_output = kernel.run_cell(f"%agent approve {proposal['id']}")

    assert project.read_text("src/stats.py") == FIXED_SOURCE
    assert "2 passed" in approval_output.text
    assert "still has the old src.stats" in approval_output.text
    kernel.wait_until(lambda: "2 passed" in output.html)
    kernel.run_cell("%agent reload")
    assert kernel.run_cell("median(data)").text == "2"
    kernel.run_cell("%agent undo")
    assert project.read_text("src/stats.py") == BUGGY_SOURCE
    log = kernel.run_cell("%agent log").text
    expected_labels = ("prompt", "call", "result", "answer", "proposal", "approved", "check", "undone")
    assert re.search(".*".join(f"  {label} " for label in expected_labels), log, re.DOTALL)


def test_approve_and_run_reloads_and_reruns_from_a_click(project, kernel, model):
    output = fail_and_ask(
        kernel,
        model,
        FIX_CALL + call_tool("write_file", path="extra.txt", content="no\n"),
        reply_text("Done."),
    )

    kernel.deselect_checkbox("Hunk 2")
    kernel.click_button("Approve and run")

    kernel.wait_until(lambda: "2 passed" in kernel.widget_text and "c2 runs." in output.html)
    assert kernel.run_cell("median(data)").text == "2"
    assert not (project.root / "extra.txt").exists()
    model.queue_replies(reply_text("Fine."))
    kernel.run_cell("%agent anything else?")
    assert "latest error" not in get_last_prompt(model)
    kernel.click_button("Undo")
    wait_until(lambda: project.read_text("src/stats.py") == BUGGY_SOURCE)


def test_open_notebook_is_not_written_and_new_source_runs(project, kernel, model):
    original_content = project.read_text("analysis.ipynb")
    new_source = "import asyncio\nawait asyncio.sleep(0)\nprint('hello')\nanswer = sorted(data)[1]\nanswer"
    fail_and_ask(kernel, model, call_tool("edit_cell", cell="c2", new=new_source), reply_text("Done."))

    approval_output = kernel.run_cell(f"%agent approve {kernel.list_pending_ids()[0]} --run")

    assert project.read_text("analysis.ipynb") == original_content
    assert f"New source:\n{new_source}" in approval_output.text
    assert "c2 runs.\nhello" in approval_output.text
    assert kernel.run_cell("answer").text == "2"


def test_failing_cell_starts_follow_up_turn(kernel, model):
    fail_and_ask(
        kernel,
        model,
        call_tool("edit_cell", cell="c2", new="median(dta)"),
        reply_text("Done."),
        reply_text("A typo."),
    )
    approval_output = kernel.run_cell(f"%agent approve {kernel.list_pending_ids()[0]} --run")
    assert "NameError" in get_last_prompt(model)
    assert "A typo." in approval_output.text
    assert not approval_output.filter_outputs("error")


def test_run_cells_requires_approval_and_sends_output_to_model(kernel, model):
    model.queue_replies(
        call_tool("insert_cell", source="ran = 6 * 7\nprint(ran)") + call_tool("run_cells", cells=["c3"]),
        reply_text("May I?"),
        reply_text("Thanks."),
    )
    kernel.run_cell("%agent compute it")
    assert "Queued" in list_tool_messages(model)[1]
    assert kernel.run_cell("ran").status == "error"

    kernel.run_cell(f"%agent approve {kernel.list_pending_ids()[0]}")

    assert "c3: ok\n42" in get_last_prompt(model)


def test_prompt_is_sent_verbatim(kernel, model):
    kernel.run_cell("name = 'live'; df = 1")
    for prompt in (
        "why is df empty?",
        "what's $name, or {name}?? (unclosed",
        "undo the scaling in c4",
        "try again",
        "set up a test",
        "café 数据 \\n #1 ;",
    ):
        model.queue_replies(reply_text("Yes."))
        assert kernel.run_cell(f"x = 1\n%agent {prompt}\ny = 2").status == "ok"
        assert get_last_prompt(model).endswith(prompt)
    for body in ("explain\n>>> 1 + 1\n... more\n    indented?", "one line"):
        model.queue_replies(reply_text("Yes."))
        kernel.run_cell(f"%%agent {body}")
        assert get_last_prompt(model).endswith(body)
    assert (
        kernel.run_cell('print("""\n%agent inside a string?\n""")').text.strip() == "%agent inside a string?"
    )


def test_invalid_input_prints_one_line_error(kernel, model):
    for line, expected_text in {
        "approve nope": "no proposal nope",
        "reject p9zzzz because": "no proposal p9zzzz",
        "approve": "Name a proposal",
        "undo": "nothing to undo",
        "set max_tool_calls many": "max_tool_calls",
        "set max_tool_cals 3": "Did you mean max_tool_calls",
        "set api_key sk-abc": "saved in the notebook",
    }.items():
        output = kernel.run_cell(f"%agent {line}")
        assert output.status == "ok", line
        assert expected_text in output.text, line
        assert output.text.count("\n") == 1, line
    assert not model.requests


def test_interrupt_stops_turn_and_preserves_conversation(kernel, model):
    model.queue_replies(stall_stream(), reply_text("Back."))
    request_id = kernel.start_cell("%agent think")
    wait_until(lambda: model.requests)

    kernel.manager.interrupt_kernel()

    output = kernel.wait_for_execution(request_id)
    assert "Stopped" in output.text
    assert not output.filter_outputs("error")
    assert output.status == "error"
    assert "Back." in kernel.run_cell("%agent again").text


def test_state_persists_across_restart_and_undo_is_not_repeated(project, kernel, model, no_checks):
    fail_and_ask(kernel, model)
    kernel.restart()

    kernel.run_cell(f"%agent approve {kernel.list_pending_ids()[0]}")
    kernel.run_cell("%agent undo", cell_id="undo-cell")
    kernel.run_cell("%agent redo")
    kernel.restart()

    assert "already run" in kernel.run_cell("%agent undo", cell_id="undo-cell").text
    assert project.read_text("src/stats.py") == FIXED_SOURCE
    model.queue_replies(reply_text("Yes."))
    kernel.run_cell("%agent remember?")
    assert "the last cell fails" in json.dumps(model.requests[-1])
    assert {"prompt", "reply", "result", "proposal", "decision"} <= {
        event["type"] for event in kernel.run_json("%agent log --json")
    }


@pytest.mark.parametrize(
    ("event_count", "padding_length", "expected_count"), [(2500, 0, 1000), (30, 19_000, 11)]
)
def test_log_magic_truncates_long_log(project, kernel, capsys, event_count, padding_length, expected_count):
    notices = [f"notice {number}." for number in range(event_count)]
    texts = ["x" * padding_length + notice for notice in notices]
    with closing(Journal(project.root)) as journal:
        event_fields = {
            "conversation": conversations.start_conversation(journal, "analysis.ipynb", "user"),
            "turn": "t",
        }
        journal.append(
            NoticeEvent(level="info", text=text, time=conversations.get_timestamp(), **event_fields)
            for text in texts
        )

    output = kernel.run_cell("%agent log").text

    assert output.startswith("Earlier events are omitted. `jupyter agent log`")
    assert re.findall(r"notice \d+\.", output) == notices[-expected_count:]
    assert [event["text"] for event in kernel.run_json("%agent log --json")[1:]] == texts
    assert main(["log", "--project", str(project.root)]) == 0
    assert re.findall(r"notice \d+\.", capsys.readouterr().out) == notices


def test_rerun_of_agent_cell_replaces_its_proposal(kernel, model):
    fail_and_ask(kernel, model, cell="asking")
    [first_proposal_id] = kernel.list_pending_ids()
    model.queue_replies(FIX_CALL, reply_text("Again."))
    kernel.run_cell("%agent the last cell fails, fix it", "asking")
    assert list_tool_messages(model)[-1] == "Staged src/stats.py."
    assert len(kernel.list_pending_ids()) == 1
    assert kernel.list_pending_ids() != [first_proposal_id]


def test_panel_stops_updating_after_cell_rerun(kernel, model):
    for _ in range(3):
        kernel.run_cell("%agent panel", "panel")
    model.queue_replies(reply_text("Once only."))

    kernel.run_cell("%agent hello")

    kernel.wait_until(lambda: "Once only." in kernel.widget_text)
    kernel.run_cell("__import__('time').sleep(0.5)")
    assert kernel.widget_text.count("Once only.") == 1


def test_inspect_variables_does_not_evaluate_name(project, kernel, model):
    kernel.run_cell(
        "import pandas as pd\nsales = pd.DataFrame({'region': ['N', 'S'], 'units': [3, 4]})\n"
        "api_key = 'hunter2-Hunter2'\nprint(api_key)"
    )
    model.queue_replies(
        call_tool("inspect_variables")
        + call_tool("inspect_variables", name="open('made', 'w')")
        + call_tool("read_cells"),
        reply_text("Seen."),
    )

    kernel.run_cell("%agent describe @sales")

    assert "units" in get_last_prompt(model)
    assert "int64" in get_last_prompt(model)
    assert "sales" in list_tool_messages(model)[0]
    assert "No variable is named" in list_tool_messages(model)[1]
    assert not (project.root / "made").exists()
    assert "hunter2" not in json.dumps(model.requests)


def test_status_settings_and_help(project, kernel, model):
    kernel.run_cell("%agent status\n%cd /")
    status = kernel.run_json("%agent status --json")
    assert (status["project"], status["notebook"], status["model"]) == (
        str(project.root),
        "analysis.ipynb",
        "scripted",
    )
    assert status["sandbox"] != "none"
    assert "127.0.0.1" in status["endpoint"]
    assert "%agent approve ID" in kernel.run_cell("%agent help").text
    assert "edit_file(path, old, new)" in kernel.run_cell("%agent tools").text

    kernel.run_cell("%agent set max_tool_calls 1")
    model.queue_replies(call_tool("list_files"), reply_text("Went on."))
    assert "max_tool_calls" in kernel.run_cell("%agent look").text
    kernel.click_button("Continue")
    kernel.wait_until(lambda: "Went on." in kernel.widget_text)


@pytest.mark.skipif(not HAS_CONTEXT_MATCHERS, reason="Completion needs IPython 8.6.")
def test_completion(kernel):
    kernel.run_cell("sales = 1\n%agent status\n%cd /")

    assert kernel.get_completions("%agent appr") == ["approve"]
    assert kernel.get_completions("%agent set max_tool") == ["max_tool_calls"]
    assert "@sales" in kernel.get_completions("%agent plot @sa")
    assert "@src/stats.py" in kernel.get_completions("%agent read @src/s")


@pytest.fixture
def cold_kernel(project, model):
    with Kernel(project.root / "analysis.ipynb", load_extension=False, cold_start=True) as kernel:
        yield kernel


def test_engine_and_server_are_imported_lazily(cold_kernel, model):
    kernel = cold_kernel
    script_template = "import sys; print([it for it in {} if it in sys.modules])"
    load_script = "%load_ext jupyter_agent\n" + script_template.format(("pydantic", "openai", "ipywidgets"))
    assert kernel.run_cell(load_script).text == "[]\n"
    model.queue_replies(reply_text("Hello."))
    kernel.run_cell("%agent hello")
    server_packages = ("jupyter_server", "jupyterlab", "nbformat", "jsonschema")
    assert kernel.run_cell(script_template.format(server_packages)).text == "[]\n"
    assert kernel.run_cell("%reload_ext jupyter_agent\n%agent status").status == "ok"


def test_subcommand_reports_corrupt_journal_once(project, kernel):
    path = get_journal_path(project.root)
    path.parent.mkdir(parents=True)
    path.write_bytes(b"not a database" * 400)
    assert "was damaged" in kernel.run_cell("%agent undo").text
    assert "was damaged" not in kernel.run_cell("%agent undo").text
