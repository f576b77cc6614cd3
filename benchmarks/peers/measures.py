"""Measurements that apply to every product."""

import base64
import json
import random
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from playwright.sync_api import Browser

from benchmarks.peers import analysis_job
from benchmarks.peers.products import FINAL_REPLY, MODEL, Product
from tests.support.endpoint import (
    EndpointHandler,
    HttpResponse,
    RawStream,
    ScriptedEndpoint,
    ScriptedReply,
    reply_text,
)
from tests.support.lab import Lab, wait_until, write_notebook
from tests.support.project import CELL_SOURCES, FIX_CALL, FIXED_SOURCE, Project

Measurements = Iterator[tuple[str, float]]
TURN_TIMEOUT_SECONDS = 120
GRANT_LABEL = "Allow for this conversation"
GREETING_REPLY = reply_text("Hello.")
RECORD_KEYDOWN_SCRIPT = (
    "addEventListener('keydown', () => (window.pressed = performance.timeOrigin + performance.now()), true)"
)
# A button can outlast its click, and must not be counted twice.
CLICK_ONCE_SCRIPT = """buttons => buttons.filter(button => !button.dataset.clicked).slice(0, 1).map(button => {
    const label = (button.dataset.clicked = button.textContent.trim());
    button.click();
    return label;
})"""
RUN_MAGIC_SCRIPT = """
import sys, time
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
started = time.perf_counter()
shell.run_line_magic("load_ext", sys.argv[1])
print(time.perf_counter() - started)
shell.run_cell(sys.argv[2])
"""


class PeerEndpointHandler(EndpointHandler):
    """Adds CORS for a peer that calls the model from the page, and unstreamed replies for a peer that does not
    stream.
    """

    def end_headers(self) -> None:
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header(
            "Access-Control-Allow-Headers", self.headers.get("Access-Control-Request-Headers", "*")
        )
        self.send_header("Access-Control-Max-Age", "600")
        super().end_headers()

    def send_stream(self, stream: RawStream, delay_seconds: float = 0) -> None:
        """Add the envelope fields that every real server sends and that some peers require."""
        envelope = (
            b'{"id":"reply","object":"chat.completion.chunk","created":1,"model":"%s","choices"'
            % MODEL.encode()
        )
        super().send_stream(
            RawStream(tuple(part.replace(b'{"choices"', envelope) for part in stream.parts)), delay_seconds
        )

    def send_reply(self, reply: ScriptedReply, body: dict, input_tokens: int) -> None:
        if body.get("stream"):
            return super().send_reply(reply, body, input_tokens)
        model = self.server.endpoint
        calls = [
            {
                "id": f"call_{next(model.id_counter)}",
                "type": "function",
                "function": {"name": name, "arguments": arguments_text},
            }
            for name, arguments_text in reply.calls
        ]
        message = {"role": "assistant", "content": reply.text or None} | (
            {"tool_calls": calls} if calls else {}
        )
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        completion = {
            "id": "reply",
            "object": "chat.completion",
            "created": 1,
            "model": MODEL,
            "choices": [choice],
        }
        self.send_complete_response(HttpResponse(200, completion))
        model.answered_at.append(time.time())

    def do_OPTIONS(self) -> None:
        self.send_response(204)
        self.end_headers()


def create_endpoint() -> ScriptedEndpoint:
    model = ScriptedEndpoint(models=[MODEL])
    model.server.RequestHandlerClass = PeerEndpointHandler
    return model


def create_lab(product: Product, python: Path, directory: Path, model: ScriptedEndpoint) -> Lab:
    env = {
        "HOME": str(directory / "home"),
        "PATH": f"{python.parent}:/usr/bin:/bin",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    env |= {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": model.url, "OPENAI_API_BASE": model.url}
    env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "FASTMCP_CHECK_FOR_UPDATES": "off", "DO_NOT_TRACK": "1"}
    # With no network, tiktoken needs the vocabulary that litellm ships.
    for vocabulary_directory in python.parents[2].glob(
        "*/lib/*/site-packages/litellm/litellm_core_utils/tokenizers"
    ):
        env["TIKTOKEN_CACHE_DIR"] = str(vocabulary_directory)
    lab = Lab(directory, extensions=product.name == "ours", env=env, python=python)
    (directory / "home").mkdir()
    product.configure_endpoint(lab, model.url)
    Project.create_with_bug(lab.root)
    write_notebook(lab.root / "analysis.ipynb", *CELL_SOURCES)
    write_notebook(lab.root / "large.ipynb", *map(_build_large_cell, range(500)))
    return lab


def _build_large_cell(index: int) -> dict[str, object]:
    """Build the cell at `index`. One fifth of the cells have a plot, and one fifth a long log."""
    random_generator = random.Random(index)
    lines = [
        f"epoch {epoch:03} loss={random_generator.random():.6f} accuracy={random_generator.random():.6f} lr=0.001\n"
        for epoch in range(400)
    ]
    output = {
        "output_type": "stream",
        "name": "stdout",
        "text": "".join(lines) if index % 5 == 1 else f"{index}\n",
    }
    if index % 5 == 0:
        data = {
            "image/png": base64.b64encode(random_generator.randbytes(19_200)).decode(),
            "text/plain": "<Figure>",
        }
        output = {"output_type": "display_data", "data": data, "metadata": {}}
    return {
        "source": f"x{index} = compute({index})\nshow(x{index})",
        "execution_count": index + 1,
        "outputs": [output],
    }


def measure_server_start(lab: Lab) -> Measurements:
    start_time = time.perf_counter()
    with lab:
        yield "Server start, ms", (time.perf_counter() - start_time) * 1000


def measure_server_memory(lab: Lab) -> Measurements:
    with lab:
        time.sleep(2)
        yield "Idle server memory, MB", psutil.Process(lab.process.pid).memory_info().rss / 1e6


def measure_magic(product: Product, lab: Lab, model: ScriptedEndpoint) -> Measurements:
    if product.magic:
        model.queued_replies.clear()
        model.queue_replies(GREETING_REPLY)
        first_index, start_time = len(model.requests), time.time()
        completed_process = subprocess.run(
            [lab.python, "-c", RUN_MAGIC_SCRIPT, *product.magic],
            cwd=lab.root,
            env=lab.env,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        yield (
            "%load_ext, ms",
            float(re.findall(r"^\d+\.\d+$", completed_process.stdout, re.MULTILINE)[0]) * 1000,
        )
        yield "Process start to request, ms", (model.received_at[first_index] - start_time) * 1000


class Panel:
    """A product's chat panel in one browser tab."""

    def __init__(self, product: Product, lab: Lab, model: ScriptedEndpoint, browser: Browser) -> None:
        self.product, self.lab, self.model = product, lab, model
        self.tab = lab.open_tab(browser, "analysis.ipynb")
        self.is_own_product = product.name == "ours"
        self.clicked_labels: list[str] = []
        """The approval buttons that the latest prompt needed."""
        page = self.page = self.tab.page
        self.element = page.locator(f'[id="{product.panel_id}"]')
        page.evaluate(RECORD_KEYDOWN_SCRIPT)
        page.evaluate("id => jupyterapp.shell.activateById(id)", product.panel_id)
        page.wait_for_timeout(2000)
        splitter_box = page.locator(
            "#jp-main-split-panel > .lm-SplitPanel-handle:visible"
        ).first.bounding_box()
        if self.element.bounding_box()["x"] < splitter_box["x"]:
            # One peer hides its controls in a narrow panel.
            page.mouse.move(splitter_box["x"], 400)
            page.mouse.down()
            page.mouse.move(560, 400)
            page.mouse.up()

    def send_prompt(self, prompt: str, replies: list[object], new_chat: bool = True) -> slice:
        """Approve whatever the turn waits for, and return the indexes of its requests."""
        model = self.model
        if new_chat:
            self.product.start_chat(self.tab, f"chat-{len(model.requests)}")
            self.page.wait_for_timeout(1000)
        first_index, deadline = len(model.requests), time.monotonic() + TURN_TIMEOUT_SECONDS
        model.queued_replies.clear()
        model.queue_replies(*replies)
        self.clicked_labels = []
        prompt_input = self.element.locator(self.product.prompt_selector).first
        prompt_input.fill(prompt)
        self.page.wait_for_timeout(300)
        prompt_input.press("Enter")
        while model.queued_replies:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{prompt!r} ended after {len(model.requests) - first_index} requests.")
            time.sleep(0.25)
            # Polling the page would disturb the timed prompts, which need no approval.
            if 1 < len(replies) < 10:
                self._click_approval_button()
        self.page.wait_for_timeout(1000)
        return slice(first_index, first_index + len(replies))

    def get_last_request(self, request_range: slice) -> str:
        return json.dumps(self.model.requests[request_range][-1])

    def _click_approval_button(self) -> None:
        pattern = GRANT_LABEL if self.is_own_product else "Approve|Proceed"
        buttons = self.element.locator("button:visible:enabled", has_text=re.compile(f"^({pattern})$"))
        self.clicked_labels += buttons.evaluate_all(CLICK_ONCE_SCRIPT)


def measure_first_request(panel: Panel) -> Measurements:
    yield "First request, bytes", panel.model.request_sizes[panel.send_prompt("hi", [GREETING_REPLY])][0]


def measure_latency(panel: Panel) -> Measurements:
    panel.send_prompt("hi", [GREETING_REPLY])
    for _ in range(10):
        request_time = panel.model.received_at[panel.send_prompt("hi", [GREETING_REPLY], new_chat=False)][0]
        yield "Warm Enter to request, ms", request_time * 1000 - panel.page.evaluate("pressed")


def measure_tool_steps(panel: Panel) -> Measurements:
    model, calls = panel.model, [panel.product.read_cell(step % 2) for step in range(10)]
    requests = panel.send_prompt("read the cells", [*calls, FINAL_REPLY])
    assert panel.get_last_request(requests).count("median(data)") >= 5
    for reply_time, request_time in zip(
        model.answered_at[requests], model.received_at[requests][1:], strict=False
    ):
        yield "Time per tool step, ms", (request_time - reply_time) * 1000


def measure_large_read(panel: Panel) -> Measurements:
    requests = panel.send_prompt(
        "summarise large.ipynb", [panel.product.read_large_notebook(panel.tab), FINAL_REPLY]
    )
    assert len(set(re.findall(r"compute\(\d+\)", panel.get_last_request(requests)))) == 500
    assert not panel.is_own_product or panel.get_last_request(requests).count("400 lines") == 100
    yield "500 cells, request after reading them, bytes", panel.model.request_sizes[requests][-1]


def measure_fix_job(panel: Panel) -> Measurements:
    tab, model = panel.tab, panel.model
    tab.open("analysis.ipynb")
    tab.run_all()
    if panel.is_own_product:
        yield (
            "Fix job with /fix (1 request), bytes",
            sum(model.request_sizes[panel.send_prompt("/fix", [FIX_CALL])]),
        )
        tab.locate_button("Reject", tab.card).click()
    prompt = "A cell fails because of a bug in src/stats.py; fix it and run the tests"
    first_index = panel.send_prompt(prompt, panel.product.build_fix_replies()).start
    if panel.is_own_product:
        assert "len(xs) / 2" in json.dumps(model.requests[first_index])
        # The peers write files and run tests during the turn.
        tab.locate_button("Approve", tab.card).click()
        tab.card.get_by_text("2 passed").wait_for()
    assert (panel.lab.root / "src/stats.py").read_text() == FIXED_SOURCE
    yield "Fix job, requests", len(model.request_sizes[first_index:])
    yield "Fix job, bytes", sum(model.request_sizes[first_index:])


def measure_analysis_job(panel: Panel) -> Measurements:
    tab, model, root = panel.tab, panel.model, panel.lab.root
    expected_results = analysis_job.write_data(root)
    tab.open(write_notebook(root / analysis_job.NOTEBOOK_PATH, analysis_job.CELL_SOURCE))
    tab.run_all()
    # From here on, only the kernel has the data.
    (root / analysis_job.DATA_PATH).unlink()
    kernel_id = tab.evaluate_in_document("widget.sessionContext.session.kernel.id")
    requests = panel.send_prompt(analysis_job.PROMPT, panel.product.build_analysis_replies(kernel_id))
    first_index = requests.start
    if panel.is_own_product:
        tab.card.get_by_role("button", name=re.compile("^Approve")).first.click()
        panel.clicked_labels.append("Approve")
    assert analysis_job.find_results(model.requests[requests][-1]) == expected_results
    wait_until(lambda: analysis_job.build_plot(expected_results) in tab.get_sources())
    grant_count = panel.clicked_labels.count(GRANT_LABEL)
    yield "Analysis job, requests", len(model.request_sizes[first_index:])
    yield "Analysis job, bytes", sum(model.request_sizes[first_index:])
    yield "Analysis job, grants to run code", grant_count
    yield "Analysis job, other approvals", len(panel.clicked_labels) - grant_count
    yield "Analysis job, leftover cells", sum(bool(source.strip()) for source in tab.get_sources()) - 2


# In the order in which they run. Opening the large notebook slows a page down, so that comes last.
PANEL_MEASURES = {
    "first-request": measure_first_request,
    "latency": measure_latency,
    "steps": measure_tool_steps,
    "fix": measure_fix_job,
    "analysis": measure_analysis_job,
    "large": measure_large_read,
}
