"""A notebook that is too large for one snapshot, so that the server requests outputs when it needs them."""

import json

from playwright.sync_api import expect

from tests.support.endpoint import call_tool, reply_text
from tests.support.lab import write_json, write_notebook
from tests.support.project import (
    build_code_cell,
    build_printing_cell,
    get_last_prompt,
    list_tool_messages,
    serialize_notebook,
)

FILLER_CELL_COUNT = 60
LOG_SENT_MESSAGES_SCRIPT = """() => {
    const send = WebSocket.prototype.send;
    window.sentMessages = [];
    WebSocket.prototype.send = function (data) {
        sentMessages.push(String(data));
        return send.call(this, data);
    };
}"""


def test_omitted_outputs_are_read_redacted_and_restored(tab, directory, model):
    cells = [
        build_code_cell("# The active cell is attached to the prompt."),
        build_printing_cell("print(total)", "first line\nthe total is 4711\n"),
        build_printing_cell("word = getpass()\nprint(word)", "tangerine-91\n"),
        build_printing_cell("print(url)", "connected with tangerine-91\n"),
        build_printing_cell("print(note)", "restored by undo\n"),
        *(
            build_printing_cell(f"print({'1 + ' * 30}{index})", f"row {index}\n")
            for index in range(FILLER_CELL_COUNT)
        ),
        build_code_cell("pass", metadata={"padding": "x" * 1_000_000}),
    ]
    path = write_notebook(directory / "a.ipynb")
    write_json(
        path, json.loads(path.read_bytes()) | {"cells": json.loads(serialize_notebook(cells))["cells"]}
    )
    tab.open(path)
    tab.page.evaluate(LOG_SENT_MESSAGES_SCRIPT)
    original_outputs = tab.get_outputs(4)
    model.queue_replies(reply_text("Hello."))
    tab.send_prompt("hello")
    assert f"row {FILLER_CELL_COUNT - 1}" in get_last_prompt(model)
    assert not tab.page.evaluate("sentMessages.some(text => text.includes('the total is 4711'))")

    model.queue_replies(
        call_tool("read_cells", cells=["c2", "c4"]), call_tool("delete_cell", cell="c5"), reply_text("Done.")
    )
    tab.send_prompt("delete the note")
    assert "first line\nthe total is 4711" in list_tool_messages(model)[0]
    assert "connected with [REDACTED:" in list_tool_messages(model)[0]
    assert "tangerine-91" not in json.dumps(model.requests)

    tab.locate_button("Approve").click()
    tab.locate_button("Undo").click()
    expect(tab.card).to_have_attribute("data-status", "undone")
    assert tab.get_outputs(4) == original_outputs
