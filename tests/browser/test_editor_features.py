"""Inline edit, inline completion, markers and Explain as I type, with only the model scripted."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.test_panel_review import press_run_keys
from tests.support.editors import EditorDriver, make_position, make_range
from tests.support.endpoint import call_tool, reply_error, reply_text, stall_stream
from tests.support.lab import wait_until
from tests.support.project import BUGGY_SOURCE, FIXED_SOURCE, TEST_SOURCE, get_last_prompt

FIX_ARGUMENTS = {"old": "len(xs) / 2", "new": "len(xs) // 2"}


@pytest.fixture(scope="module")
def driver(lab, browser):
    with EditorDriver(lab, browser, "features") as driver:
        yield driver


@pytest.fixture
def editor_driver(driver, model):
    (driver.directory / "jupyter-agent.toml").write_text("")
    yield driver
    driver.set_toggle("inline-completion", False)
    driver.set_toggle("explain-as-i-type", False)
    assert not driver.tab.errors


def request_inline_edit(editor_driver, instruction):
    editor_driver.keyboard.press("Control+k")
    expect(editor_driver.page.get_by_label("Change to make")).to_be_focused()
    editor_driver.keyboard.type(instruction)
    editor_driver.keyboard.press("Enter")
    return editor_driver.node.locator("[data-proposal]")


def wait_until_idle(editor_driver):
    service_expression = "jupyterapp.pluginRegistry._plugins.get('jupyter-agent:panel').service"
    editor_driver.wait_for_condition(f"![...{service_expression}.conversations.values()].some(it => it.busy)")


def test_inline_edit_in_a_cell_by_keyboard_alone(editor_driver, model):
    editor_driver.open_editor("cell", BUGGY_SOURCE)
    editor_driver.run_script("editor.setSelection(it)", make_range(6, 10, 6, 21))
    model.queue_replies(
        call_tool(
            "edit_cell", cell=editor_driver.evaluate_expression("editor.document.cellId"), **FIX_ARGUMENTS
        )
    )

    proposal = request_inline_edit(editor_driver, "round down")

    expect(proposal).to_be_focused()
    expect(editor_driver.node.locator(".jp-mod-ai-suggestion")).to_have_text("    mid = len(xs) / 2")
    assert "/edit line 7 of this cell: round down" in get_last_prompt(model)
    assert "def mean" in get_last_prompt(model)
    assert "Selected in notebook.ipynb:\nlen(xs) / 2" in get_last_prompt(model)
    assert (editor_driver.get_source(), len(model.requests)) == (BUGGY_SOURCE, 1)

    editor_driver.keyboard.press("Alt+Shift+Y")
    expect(editor_driver.node.locator("[data-proposal], .jp-AgentEditor-marker")).to_have_count(0)
    assert editor_driver.get_source() == FIXED_SOURCE
    editor_driver.wait_for_condition("editor.hasFocus()")
    editor_driver.keyboard.press("Control+z")
    assert editor_driver.get_source() == BUGGY_SOURCE


@pytest.mark.parametrize("kind", ["cell", "file"])
def test_common_shortcuts_do_not_decide_inline_proposal(editor_driver, model, kind):
    editor_driver.open_editor(kind, BUGGY_SOURCE, "habit.py")
    cell_id = editor_driver.evaluate_expression("editor.document.cellId")
    model.queue_replies(
        call_tool("edit_cell", cell=cell_id, **FIX_ARGUMENTS)
        if cell_id
        else call_tool("edit_file", path="habit.py", **FIX_ARGUMENTS)
    )
    expect(request_inline_edit(editor_driver, "round down")).to_be_focused()
    # Some of these keys move the focus to the next cell.
    proposal = editor_driver.page.locator("[data-proposal]")
    expect(proposal.get_by_text("Alt+Shift+Y approves · Alt+Shift+N rejects")).to_be_visible()

    press_run_keys(proposal, proposal.get_by_role("button", name="Approve", exact=True))
    for key in ("Enter", "Space", "Control+Backspace"):
        proposal.press(key)
    wait_until_idle(editor_driver)
    expect(proposal).to_be_visible()
    proposal.press("Alt+Shift+N")

    expect(proposal).to_have_count(0)
    wait_until_idle(editor_driver)
    assert editor_driver.evaluate_expression("editor.getValue()") == BUGGY_SOURCE


def test_inline_edit_in_file_is_rendered_inline(editor_driver, model):
    editor_driver.open_editor("file", BUGGY_SOURCE, "edited.py")
    file_path = editor_driver.directory / "edited.py"
    editor_driver.run_script("editor.setCursorPosition(it)", make_position(6, 0))
    model.queue_replies(*[call_tool("edit_file", path="edited.py", **FIX_ARGUMENTS)] * 2)

    proposal = request_inline_edit(editor_driver, "round down")
    expect(proposal).to_contain_text("mid = len(xs) // 2")
    expect(editor_driver.node.locator(".jp-AgentEditor-removed")).to_have_text("    mid = len(xs) / 2")
    editor_driver.tab.evaluate_in_document("widget.context.save()", path=editor_driver.path)
    assert file_path.read_text() == BUGGY_SOURCE
    proposal.get_by_role("button", name="Reject").click()
    expect(
        editor_driver.node.locator("[data-proposal], .jp-AgentEditor-removed, .jp-AgentEditor-marker")
    ).to_have_count(0)

    editor_driver.wait_for_condition("editor.hasFocus()")
    wait_until_idle(editor_driver)
    request_inline_edit(editor_driver, "round down").get_by_role("button", name="Approve", exact=True).click()
    wait_until(lambda: editor_driver.get_source() == file_path.read_text() == FIXED_SOURCE)
    wait_until(lambda: editor_driver.evaluate_expression("editor.getCursorPosition()") == make_position(6, 0))
    wait_until_idle(editor_driver)
    editor_driver.tab.execute_command("jupyter-agent:undo")
    wait_until(lambda: editor_driver.get_source() == file_path.read_text() == BUGGY_SOURCE)


def test_inline_proposal_tracks_edits_and_supports_deselection(editor_driver, model):
    text = "".join(f"line_{number} = {number}\n" for number in range(12))
    editor_driver.open_editor("file", text, "hunks.py")
    top_edit = call_tool("edit_file", path="hunks.py", old="line_0 = 0\n", new="# top\nline_0 = 0\n")
    model.queue_replies(top_edit + call_tool("edit_file", path="hunks.py", old="line_10 = 10\n", new=""))
    expect(request_inline_edit(editor_driver, "tidy")).to_contain_text("Proposed deletion 2 of 2")

    editor_driver.open_editor("file", text, "hunks.py")
    expect(editor_driver.node.locator(".jp-AgentEditor-removed")).to_have_text("line_10 = 10")
    editor_driver.run_script("editor.setValue(it)", text.replace("line_5", "mine = 1\nline_5"))
    expect(editor_driver.node.locator(".jp-AgentEditor-removed")).to_have_text("line_10 = 10")
    editor_driver.node.get_by_role("checkbox").first.uncheck()
    editor_driver.node.get_by_role("button", name="Approve", exact=True).click()

    wait_until(
        lambda: (
            editor_driver.get_source()
            == text.replace("line_10 = 10\n", "").replace("line_5", "mine = 1\nline_5")
        )
    )
    wait_until_idle(editor_driver)


def test_prompt_shows_answer_or_error_and_can_be_stopped(editor_driver, model):
    editor_driver.open_editor("cell", "x = 1")
    model.queue_replies(reply_text("It is <b>fine</b> already."), reply_error(401, "Bad key"), stall_stream())
    prompt_widget = editor_driver.node.locator(".jp-AgentEditor-prompt")

    request_inline_edit(editor_driver, "improve")
    expect(prompt_widget).to_contain_text("It is <b>fine</b> already.")
    editor_driver.keyboard.press("Enter")
    expect(prompt_widget.get_by_role("alert")).to_contain_text("key")
    editor_driver.keyboard.press("Enter")
    wait_until(lambda: len(model.requests) == 3)
    editor_driver.keyboard.press("Escape")
    expect(prompt_widget.get_by_role("button", name="Close")).to_be_visible()
    expect(prompt_widget.get_by_role("textbox")).to_have_value("improve")
    editor_driver.keyboard.press("Escape")

    expect(prompt_widget).to_have_count(0)
    assert editor_driver.evaluate_expression("[editor.hasFocus(), editor.getValue()]") == [True, "x = 1"]


def test_completion_is_off_until_turned_on_then_debounced_and_cached(editor_driver, model):
    editor_driver.open_editor(
        "cell", "", cells_above=["prices = [1234, 5678]", "%agent hello"], cells_below=["print(total)"]
    )
    editor_driver.tab.run_cell(0)
    editor_driver.tab.locate_cell(2).locator(".cm-content").click()
    expect(editor_driver.tab.locate_cell(2).locator(".jp-mod-completer-enabled")).to_be_visible()
    editor_driver.keyboard.type("tot")
    editor_driver.keyboard.press("Alt+\\")
    editor_driver.page.wait_for_timeout(1000)
    assert not model.requests

    editor_driver.set_toggle("inline-completion", True)
    model.queue_replies(reply_text("sum(prices)"))
    editor_driver.keyboard.type("al = ")
    expect(editor_driver.ghost_text).to_have_text("sum(prices)")
    editor_driver.keyboard.type("su")
    expect(editor_driver.ghost_text).to_have_text("m(prices)")
    editor_driver.keyboard.press("Backspace")
    expect(editor_driver.ghost_text).to_have_text("um(prices)")
    editor_driver.keyboard.press("Tab")

    assert editor_driver.get_source() == "total = sum(prices)"
    editor_driver.page.wait_for_timeout(700)
    assert len(model.requests) == 1
    variables, _, code = get_last_prompt(model).partition("Code above:\n")
    assert "prices: list" in variables
    assert "1234" not in variables
    assert (
        code
        == "prices = [1234, 5678]\n\nCode below:\nprint(total)\n\nnotebook.ipynb (python):\ntotal = <CURSOR>"
    )


def test_prompt_is_not_completed(editor_driver, model):
    editor_driver.set_toggle("inline-completion", True)
    editor_driver.open_editor("cell", "")
    model.queue_replies(reply_text("1 + 1"))
    editor_driver.keyboard.type("%agent why is")
    editor_driver.page.wait_for_timeout(1000)
    assert not model.requests

    editor_driver.keyboard.type("\ntotal = ")

    expect(editor_driver.ghost_text).to_have_text("1 + 1")


def test_typing_cancels_a_completion_and_a_long_file_sends_its_imports(editor_driver, model):
    editor_driver.set_toggle("inline-completion", True)
    editor_driver.open_editor("file", "import numpy as np\n" + "x = 1\n" * 2000)
    model.queue_replies(stall_stream(), reply_text("zeros(3)"))
    editor_driver.keyboard.type("y = np")
    wait_until(lambda: model.requests)
    stalled_connection = model.connections[-1]

    editor_driver.keyboard.type(".")

    expect(editor_driver.ghost_text).to_have_text("zeros(3)")
    wait_until(lambda: stalled_connection.fileno() == -1)
    assert get_last_prompt(model).startswith("Code above:\nimport numpy as np\n")
    assert len(get_last_prompt(model)) < 3200


def test_a_denied_file_is_not_sent_under_another_name(editor_driver, model):
    editor_driver.set_toggle("inline-completion", True)
    (editor_driver.directory / "jupyter-agent.toml").write_text('deny = ["private.py"]')
    editor_driver.open_editor("file", "x = 1\n", "private.py")
    editor_driver.run_script("editor.setFileName('public.py')")

    editor_driver.keyboard.type("y = ")

    expect(editor_driver.page.get_by_text("No inline completion: private.py is hidden")).to_be_visible()
    assert not model.requests


def test_failure_and_follow_up_turn_appear_at_the_edit(editor_driver, model):
    test_path = editor_driver.directory / "test_limit.py"
    test_path.write_text("from limit import LIMIT\n\n\ndef test_limit():\n    assert LIMIT == 1\n")
    editor_driver.open_editor("file", "LIMIT = 1", "limit.py")
    editor_driver.run_script("jupyterapp.shell.collapseRight()")
    model.queue_replies(call_tool("edit_file", path="limit.py", old="1", new="2"), stall_stream())
    outcome = editor_driver.node.get_by_label("Result of the change")

    request_inline_edit(editor_driver, "double").get_by_role("button", name="Approve", exact=True).click()

    expect(outcome).to_contain_text("test_limit", timeout=60_000)
    wait_until(lambda: len(model.requests) == 2)
    expect(editor_driver.tab.panel).to_be_hidden()
    outcome.get_by_role("button", name="Stop").click()
    outcome.get_by_role("button", name="Close").click()
    expect(outcome).to_have_count(0)
    editor_driver.wait_for_condition("editor.hasFocus()")
    test_path.unlink()


def propose_and_run(editor_driver, model, source, *follow_up_sources):
    """Approve and run an inline edit of a new cell, with the panel closed. Return the outcome's locator."""
    editor_driver.open_editor("cell", "limit = 1")
    editor_driver.run_script("jupyterapp.shell.collapseRight()")
    cell_id = editor_driver.evaluate_expression("editor.document.cellId")
    model.queue_replies(
        *(call_tool("edit_cell", cell=cell_id, new=new) for new in (source, *follow_up_sources))
    )
    editor_driver.tab.locate_button("Approve and run", request_inline_edit(editor_driver, "change")).click()
    return editor_driver.node.get_by_label("Result of the change")


def test_interrupted_run_stays_at_the_edit(editor_driver, model):
    outcome = propose_and_run(
        editor_driver, model, "import time; print('started', flush=True); time.sleep(600)"
    )
    expect(editor_driver.node.locator(".jp-OutputArea-output").first).to_have_text("started")

    editor_driver.tab.locate_button("Stop", outcome).press("Enter")

    expect(editor_driver.tab.locate_button("Close", outcome)).to_be_visible()
    expect(outcome).to_contain_text("was interrupted")
    editor_driver.wait_for_condition("editor.hasFocus()")


def test_failure_disappears_once_the_follow_up_is_approved_in_the_panel(editor_driver, model):
    outcome = propose_and_run(editor_driver, model, "assert False", "assert True")
    expect(editor_driver.tab.locate_button("Review the new proposal", outcome)).to_be_visible()
    expect(outcome.locator(".jp-Agent-remark").first).to_have_text(re.compile("fails: AssertionError$"))
    wait_until_idle(editor_driver)
    editor_driver.tab.locate_button("Open the panel", outcome).click()

    editor_driver.tab.locate_button("Approve", editor_driver.tab.card).click()

    expect(editor_driver.page.get_by_label("Result of the change")).to_have_count(0)
    wait_until_idle(editor_driver)
    editor_driver.run_script("jupyterapp.shell.collapseRight()")


def test_failing_tests_and_lint_findings_are_marked(editor_driver, model):
    (editor_driver.directory / "test_stats.py").write_text(TEST_SOURCE.replace("src.", ""))
    editor_driver.open_editor("file", BUGGY_SOURCE, "stats.py")
    model.queue_replies(
        call_tool("edit_file", path="stats.py", old="def mean", new="import os\n\n\ndef mean")
    )
    request_inline_edit(editor_driver, "import os").get_by_role("button", name="Approve", exact=True).click()

    expect(editor_driver.node.locator(".jp-mod-warning")).to_have_text("import os", timeout=60_000)
    expect(editor_driver.node.locator(".jp-mod-error")).to_have_text("        return xs[mid]")
    wait_until_idle(editor_driver)
    expect(editor_driver.hover_word("import")).to_contain_text("F401")
    model.queue_replies(reply_text("Nothing uses it."))
    editor_driver.tooltip.get_by_role("button", name="Explain").click()
    expect(editor_driver.page.locator("#jupyter-agent-panel")).to_contain_text("Nothing uses it.")
    assert "F401" in get_last_prompt(model)

    editor_driver.run_script("editor.applyDiff({...it, newText: ', re\\n'})", make_range(0, 9, 0, 9))
    expect(editor_driver.node.locator(".jp-AgentEditor-marker")).to_have_text(["        return xs[mid]"])
    wait_until_idle(editor_driver)
    model.queue_replies(call_tool("edit_file", path="stats.py", **FIX_ARGUMENTS))
    editor_driver.node.locator(".jp-mod-error span").first.hover()
    editor_driver.tooltip.get_by_role("button", name="Fix").click()
    expect(editor_driver.node.locator("[data-proposal]")).to_contain_text("mid = len(xs) // 2")
    assert "/fix line 13 of stats.py" in get_last_prompt(model)
    assert "test_median failed\nTypeError" in get_last_prompt(model)

    editor_driver.tab.open(editor_driver.directory / "test_stats.py")
    expect(editor_driver.node.locator(".jp-mod-error")).to_contain_text("assert median")


def test_explain_as_i_type_follows_the_cell_while_the_panel_is_open(editor_driver, model):
    explanation = editor_driver.page.get_by_role("complementary", name="This cell")
    editor_driver.open_editor("cell", "x = 1", cells_below=[""])
    expect(explanation).to_have_count(0)
    model.queue_replies(reply_text("Sets x to one."), reply_text("Sets x to twelve."))

    editor_driver.set_toggle("explain-as-i-type", True)
    expect(explanation).to_contain_text("Sets x to one.")
    editor_driver.run_script("editor.focus()")
    editor_driver.keyboard.type("2")
    expect(explanation).to_contain_text("Sets x to twelve.")
    editor_driver.tab.select_cell(1)
    expect(explanation).to_contain_text("Type in a code cell")
    editor_driver.tab.select_cell(0)
    expect(explanation).to_contain_text("Sets x to twelve.")

    editor_driver.run_script("jupyterapp.shell.collapseRight(); editor.focus()")
    editor_driver.keyboard.type("3")
    editor_driver.page.wait_for_timeout(2000)
    assert len(model.requests) == 2
