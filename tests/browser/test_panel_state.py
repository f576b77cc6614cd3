"""What the panel keeps when its view, its conversation, its notebook or the page changes."""

from playwright.sync_api import expect

from tests.support.endpoint import call_tool, reply_text
from tests.support.lab import wait_until, write_notebook


def is_saved_with_collapsed_panel(response):
    if "/workspaces/" not in response.url or response.request.method != "PUT":
        return False
    return response.request.post_data_json["data"]["layout-restorer:data"]["right"]["collapsed"]


def test_open_proposal_outlives_view_conversation_page_and_notebook(tab, directory, model):
    notebook_path = write_notebook(directory / "a.ipynb", "a = 1")
    tab.open(notebook_path)
    model.queue_replies(call_tool("edit_cell", cell="c1", new="a = 2"), reply_text("Done."))
    tab.send_prompt("change it")
    reason_field = tab.panel.get_by_label("Reason for rejecting")
    reason_field.fill("use three")

    tab.locate_button("History").click()
    tab.locate_button("History").click()
    expect(reason_field).to_have_value("use three")

    tab.locate_button("New conversation").click()
    expect(tab.panel.locator(".jp-Agent-welcome")).to_be_visible()
    model.queue_replies(call_tool("edit_cell", cell="c1", new="a = 3"), reply_text("Now it is three."))
    tab.locate_button("Reject").click()
    expect(tab.panel).to_contain_text("Now it is three.")

    with tab.page.expect_response(is_saved_with_collapsed_panel):
        tab.execute_command("application:toggle-right-area")
    tab.reload()
    tab.open(notebook_path)
    expect(tab.page.locator(".jp-Agent-inline")).to_contain_text("a = 3")
    expect(tab.panel).to_be_hidden()

    tab.execute_command("jupyter-agent:review")
    tab.evaluate_in_document("widget.dispose()")
    review = tab.page.locator("#jupyter-agent-review")
    tab.locate_button("Approve", review).click()
    wait_until(lambda: "a = 3" in notebook_path.read_text())
    tab.open(notebook_path)
    tab.execute_command("jupyter-agent:history")
    rewind_button = tab.locate_button("Go back to before this turn")
    expect(rewind_button).to_be_visible()
    tab.open(write_notebook(directory / "b.ipynb", ""))
    expect(tab.panel.locator("h2")).to_have_text("b.ipynb")
    expect(tab.locate_button("Trace")).to_be_visible()
    expect(rewind_button).to_have_count(0)
    tab.open(notebook_path)
    tab.page.evaluate("jupyterapp.shell.activateById('jupyter-agent-review')")
    tab.locate_button("Undo", review).click()
    wait_until(lambda: tab.get_sources() == ["a = 1"])


def test_failure_after_inline_approval_appears_at_the_cell(tab, directory, model):
    tab.open(write_notebook(directory / "a.ipynb", "a = 1"))
    model.queue_replies(call_tool("edit_cell", cell="c1", new="a = 1 / 0"), reply_text("Done."))
    tab.send_prompt("change it")
    tab.execute_command("application:toggle-right-area")
    expect(tab.panel).to_be_hidden()
    model.queue_replies(reply_text("I see the error."))

    tab.locate_button("Approve and run", tab.page.locator(".jp-Agent-inline")).click()

    outcome = tab.locate_cell(0).get_by_label("Result of the change")
    expect(outcome).to_contain_text("c1 fails: ZeroDivisionError")
    expect(outcome).to_contain_text("I see the error.")
    expect(tab.locate_button("Close", outcome)).to_be_visible()
    expect(tab.panel).to_be_hidden()
    tab.execute_command("jupyter-agent:undo")
    expect(outcome).to_have_count(0)


def test_deselecting_a_new_cell_deselects_its_run(tab, directory, model):
    tab.open(write_notebook(directory / "a.ipynb", "a = 1"))
    source = "\n".join(f"value_{index} = {index}" for index in range(80))
    calls = call_tool("insert_cell", source=source) + call_tool("run_cells", cells=["new"])
    model.queue_replies(reply_text("Here.") + calls)
    tab.send_prompt("add it")
    cell_checkbox, run_checkbox = (
        tab.card.get_by_role("checkbox").first,
        tab.card.get_by_role("checkbox").last,
    )

    cell_checkbox.uncheck()

    expect(run_checkbox).not_to_be_checked()
    expect(cell_checkbox).to_be_in_viewport()
    expect(tab.card.locator("[data-primary=true]")).to_be_in_viewport()
