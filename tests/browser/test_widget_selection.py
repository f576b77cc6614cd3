"""Selections, read access, stale dry runs, identity questions and formulas on stock ipywidgets, with no extension."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.endpoint import call_tool, reply_text
from tests.support.lab import Lab, wait_until, write_notebook
from tests.support.project import Project

ALLOW_READ_LABEL = "Allow reading this directory"


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model_env):
    environment = model_env | {"JUPYTER_AGENT_CHECKS": "off"}
    with Lab(tmp_path_factory.mktemp("widgets"), extensions=False, env=environment) as lab:
        yield lab


def send_prompt(tab, panel, text):
    panel.locator("textarea").fill(text)
    tab.locate_button("Send", panel).click()


def test_deselection_survives_a_page_reload_and_a_follow_up(tab, directory, model):
    project = Project(directory)
    project.write_file("keep.txt", "keep\n")
    notebook = write_notebook(
        directory / "a.ipynb", "%load_ext jupyter_agent", "%agent tidy up", "%agent panel"
    )
    model.queue_replies(
        call_tool("write_file", path="a.txt", content="a\n") + call_tool("delete_file", path="keep.txt"),
        reply_text("Done."),
        call_tool("write_file", path="b.txt", content="b\n"),
        reply_text("Added."),
    )
    tab.open(notebook)
    tab.run_cell(0)
    tab.run_cell(1)
    tab.locate_cell(1).get_by_role("checkbox", name="keep.txt").uncheck()
    expect(tab.locate_cell(1)).to_contain_text("hunk 2, deselected")
    tab.save_document()

    tab.reload()
    tab.open(notebook)
    expect(tab.locate_cell(1).get_by_role("checkbox", name="keep.txt")).not_to_be_checked()
    tab.run_cell(2)
    panel = tab.locate_cell(2).locator(".jupyter-agent-chat")
    expect(panel.get_by_role("checkbox", name="Hunk 2")).not_to_be_checked()
    send_prompt(tab, panel, "also add b.txt")
    expect(panel.get_by_role("checkbox")).to_have_count(3)
    tab.locate_button("Approve", panel).click()

    wait_until((directory / "b.txt").exists)
    assert project.read_text("keep.txt") == "keep\n"


def test_denied_directory_is_shown_and_allowed_by_click(tab, directory, model, tmp_path):
    (tmp_path / "notes.txt").write_text("forty-two")
    read_call = call_tool("read_file", path=str(tmp_path / "notes.txt"))
    model.queue_replies(read_call, reply_text("Refused."), read_call, reply_text("Read."))
    tab.open(
        write_notebook(directory / "a.ipynb", "%load_ext jupyter_agent", "%agent read it", "%agent panel")
    )
    tab.run_all()
    panel = tab.locate_cell(2).locator(".jupyter-agent-chat")
    expect(tab.locate_cell(1)).to_contain_text(f"can then read {tmp_path.resolve()}")
    expect(tab.locate_button(ALLOW_READ_LABEL, panel)).to_be_visible()

    tab.locate_button(ALLOW_READ_LABEL, tab.locate_cell(1)).click()

    expect(tab.locate_cell(1)).to_contain_text(f"can now read {tmp_path.resolve()}")
    expect(tab.locate_button(ALLOW_READ_LABEL, panel)).to_have_count(0)
    send_prompt(tab, panel, "read it again")
    expect(panel).to_contain_text("forty-two")


def test_incomplete_dry_run_offers_its_directory_and_becomes_stale(tab, directory, model, tmp_path):
    (tmp_path / "rate.txt").write_text("7")
    (directory / "data").symlink_to(tmp_path)
    model.queue_replies(
        call_tool("insert_cell", source="scale * int(open('data/rate.txt').read())"), reply_text("Done.")
    )
    tab.open(
        write_notebook(directory / "a.ipynb", "%load_ext jupyter_agent", "scale = 600", "%agent scale it")
    )
    tab.run_all()
    card = tab.locate_cell(2).locator(".jupyter-agent-card")
    tab.locate_button("Try", card).click()
    expect(card).to_contain_text(f"can then read {tmp_path.resolve()}")

    tab.locate_button(ALLOW_READ_LABEL, card).click()
    expect(card).to_contain_text("can now read")
    tab.locate_button("Try", card).click()
    expect(card).to_contain_text("4200")
    expect(card).not_to_contain_text("Stale")
    tab.set_source(1, "scale = 1")
    tab.run_cell(1)

    expect(card).to_contain_text("Stale")


def test_question_about_an_ambiguous_copy_is_answered_in_the_panel(tab, lab, directory, model):
    sources = [
        "%load_ext jupyter_agent",
        "rate = 2",
        "%agent remember the rate",
        "%agent status",
        "%agent panel",
    ]
    original_path = write_notebook(directory / "a.ipynb", *sources)
    model.queue_replies(reply_text("Remembered."))
    tab.open(original_path)
    tab.run_cell(0)
    tab.run_cell(2)
    tab.evaluate_in_document("widget.dispose()")
    lab.stop_kernels()
    for name in ("b.ipynb", "c.ipynb"):
        shutil.copy(original_path, directory / name)
    original_path.unlink()
    tab.open(directory / "b.ipynb")
    for index in (0, 3, 4):
        tab.run_cell(index)
    panel = tab.locate_cell(4).locator(".jupyter-agent-chat")
    expect(tab.locate_cell(3)).to_contain_text("Is this the notebook that was at a.ipynb?")

    tab.locate_button("Continue from a.ipynb", panel).click()

    expect(panel).to_contain_text("Remembered.")


def test_formulas_are_typeset_in_the_chat_widget(tab, directory, model):
    tab.open(write_notebook(directory / "a.ipynb", "%load_ext jupyter_agent", "%agent panel"))
    tab.run_cell(0)
    tab.run_cell(1)
    panel = tab.locate_cell(1).locator(".jupyter-agent-chat")
    model.queue_replies(reply_text(r"The mean is $\frac{1}{n}\sum x_i$, not `$x$`, from $5 to $6."))

    send_prompt(tab, panel, "what is $y$?")

    expect(panel.locator("mjx-container")).to_have_count(1)
    expect(panel).to_contain_text("not $x$, from $5 to $6.")
    expect(panel).to_contain_text("what is $y$?")
