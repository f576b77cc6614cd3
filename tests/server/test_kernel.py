"""The server's direct connection to a notebook's kernel."""

import json
import os
import signal
import sys

import pytest
from jupyter_client import BlockingKernelClient

from tests.support.endpoint import call_tool, reply_text
from tests.support.lab import make_environment, wait_until, write_json, write_notebook

SECRET = "plain-old-words"
SLOW_FACTS_SOURCE = """
import sys, time, types
sys.modules["jupyter_agent.tools.registry"] = types.SimpleNamespace(descriptions=lambda: time.sleep(0.6) or [])
"""
UNLOAD_SOURCE = """
import sys
for name in [name for name in sys.modules if name.startswith("_jupyter_agent_")]:
    del sys.modules[name]
"""
COUNT_CALLS_SOURCE = """
import pathlib, sys, types
def record_call(path=pathlib.Path("calls")):
    path.write_text(path.read_text() + "x")
    return []
sys.modules["jupyter_agent.tools.registry"] = types.SimpleNamespace(descriptions=record_call)
"""
WATCHER_SOURCE = """
import asyncio, os, threading
async def define_secret(name):
    while not os.path.exists("trigger"):
        await asyncio.sleep(0.01)
    globals()["db_password"] = f"{name}-made-phrase"
    os.remove("trigger")
"""
CALLBACK_SOURCE = """
import signal
loop, pipe_fd = asyncio.get_running_loop(), os.open("pipe", os.O_RDWR)
def define_secret_now(name):
    loop.remove_reader(pipe_fd)
    globals()["db_password"] = f"{name}-made-phrase"
    os.remove("trigger")
"""
BACKGROUND_SOURCES = {
    "task": "task = asyncio.ensure_future(define_secret('task'))",
    "thread": "threading.Thread(target=asyncio.run, args=[define_secret('thread')]).start()",
}
CALLBACK_REGISTRATION_SOURCES = {
    "reader": "loop.add_reader(pipe_fd, define_secret_now, 'reader')",
    "signal": "signal.signal(signal.SIGUSR1, lambda *_: define_secret_now('signal'))",
}
DELETE_DIRECTORY_SOURCE = "import os\nos.mkdir('gone')\nos.chdir('gone')\nos.rmdir('../gone')"


def inspect_variables(client, model):
    model.queue_replies(call_tool("inspect_variables"), reply_text("Seen."))
    client.submit_command("ask", prompt="which variables?")
    return model.requests[-1]["messages"][-1]["content"]


def run_cell(client, model, cell_handle):
    """Run the cell `cell_handle` through an approved tool call, with no browser connected."""
    model.queue_replies(
        call_tool("run_cells", cells=[cell_handle]), reply_text("Queued."), reply_text("Ran.")
    )
    client.submit_command("ask", prompt="run it")
    client.submit_command("approve", proposal=client.state["pending"][0]["id"])
    return json.dumps(model.requests[-1]["messages"][-1])


def test_inspection_across_kernel_lifecycle(lab, connect, directory, model, start_kernel):
    notebook = write_notebook(
        directory / "a.ipynb", "answer = 42\nprint(answer * 101)", "__import__('os')._exit(1)"
    )
    client = connect(notebook)
    assert "No kernel is running" in inspect_variables(client, model)

    kernel_id = start_kernel(notebook)
    assert "4242" in run_cell(client, model, "c1")
    assert "answer" in inspect_variables(client, model)
    run_cell(client, model, "c2")
    card = client.send_request("get_card", proposal_id=client.state["applied"][0])["result"]
    assert "died or restarted" in json.dumps(card["outcome"])
    assert "answer" not in inspect_variables(client, model)

    lab.request_api(f"kernels/{kernel_id}", "DELETE")
    assert "No kernel is running" in inspect_variables(client, model)


def test_non_python_kernel_is_not_inspected(lab, connect, directory, model, start_kernel):
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    write_json(
        lab.directory / "data/kernels/r/kernel.json", {"argv": argv, "display_name": "R", "language": "R"}
    )
    notebook = write_notebook(directory / "a.ipynb", "x <- 1")
    start_kernel(notebook, "r")

    assert "The kernel runs R" in inspect_variables(connect(notebook), model)


@pytest.mark.slow
def test_kernel_without_package_is_inspected_and_runs_tests(
    lab, connect, directory, model, start_kernel, tmp_path
):
    python = make_environment(tmp_path / "bare", "ipykernel", "pytest")
    lab.add_kernel("bare", python)
    test_source = "import importlib.util\n\ndef test_bare():\n"
    test_source += "    assert not importlib.util.find_spec('jupyter_agent')\n"
    (directory / "test_bare.py").write_text(test_source)
    notebook = write_notebook(directory / "a.ipynb", "answer = 42", kernel="bare")
    start_kernel(notebook, "bare")
    client = connect(notebook)

    assert client.state["status"]["interpreter"] == str(python)
    run_cell(client, model, "c1")
    assert "answer" in inspect_variables(client, model)
    model.queue_replies(call_tool("run_tests"), reply_text("Tested."))
    client.submit_command("ask", prompt="test")
    assert "1 passed" in model.requests[-1]["messages"][-1]["content"]


@pytest.fixture
def kernel(lab, directory, start_kernel):
    kernel_id = start_kernel(write_notebook(directory / "a.ipynb", "x = 1"))
    kernel_client = BlockingKernelClient()
    kernel_client.load_connection_file(str(lab.directory / f"runtime/kernel-{kernel_id}.json"))
    kernel_client.kernel_id = kernel_id
    kernel_client.start_channels(stdin=False, hb=False, control=False)
    kernel_client.wait_for_ready(60)
    yield kernel_client
    kernel_client.stop_channels()


def test_secret_defined_just_before_a_warm_prompt_is_redacted(lab, kernel, connect, directory, model):
    client = connect(directory / "a.ipynb")

    def execute_and_send_prompt(source, prompt):
        assert kernel.execute(source, reply=True, timeout=60)["content"]["status"] == "ok"
        wait_until(lambda: lab.request_api(f"kernels/{kernel.kernel_id}")["execution_state"] == "idle")
        model.queue_replies(reply_text("Seen."))
        client.submit_command("ask", prompt=prompt)
        return json.dumps(model.requests[-1]["messages"][-1])

    # The control: the text is not a secret until the kernel has it under such a name.
    assert SECRET in execute_and_send_prompt("pass", f"is {SECRET} right?")
    execute_and_send_prompt("import os\nos.mkdir('sub')", "warm up")

    assert "sub/, so in code" in execute_and_send_prompt("os.chdir('sub')", "where am I?")
    for index, source in enumerate(["", DELETE_DIRECTORY_SOURCE, SLOW_FACTS_SOURCE, UNLOAD_SOURCE]):
        secret = f"new-{'abcd'[index]}-phrase"
        message = execute_and_send_prompt(f"{source}\ndb_password = {secret!r}", f"is {secret} right?")
        assert secret not in message, source
        assert "is [REDACTED" in message, source


def test_prefetched_facts_are_used_only_if_no_code_can_have_run(lab, kernel, connect, directory, model):
    client, calls_path = connect(directory / "a.ipynb"), directory / "calls"

    def execute_source(source):
        assert kernel.execute(source, reply=True, timeout=60)["content"]["status"] == "ok"

    def prefetch_facts():
        """Repeat the request as typing does, until the kernel has been queried and is idle again."""
        calls_path.write_text("")
        wait_until(lambda: client.send_request("prepare_prompt") and calls_path.read_text(), 90)
        wait_until(lambda: lab.request_api(f"kernels/{kernel.kernel_id}")["execution_state"] == "idle")

    def send_prompt(prompt):
        model.queue_replies(reply_text("Seen."))
        client.submit_command("ask", prompt=prompt)
        return json.dumps(model.requests[-1]["messages"][-1])

    def is_prefetch_reused():
        prefetch_facts()
        previous_calls = calls_path.read_text()
        assert "is [REDACTED" in send_prompt("is first-old-phrase right?")
        return calls_path.read_text() == previous_calls

    execute_source(f"{COUNT_CALLS_SOURCE}\ndb_password = 'first-old-phrase'")
    # On a loaded machine, the prompt can overtake the kernel's reply.
    wait_until(is_prefetch_reused, 90)

    prefetch_facts()
    execute_source("db_password = 'second-new-phrase'")
    assert "is [REDACTED" in send_prompt("is second-new-phrase right?")

    for name, start_source in BACKGROUND_SOURCES.items():
        execute_source(f"{WATCHER_SOURCE}\n{start_source}")
        prefetch_facts()
        (directory / "trigger").write_text("")
        wait_until(lambda: not (directory / "trigger").exists())
        assert "is [REDACTED" in send_prompt(f"is {name}-made-phrase right?"), name

    os.mkfifo(directory / "pipe")
    for name, registration_source in CALLBACK_REGISTRATION_SOURCES.items():
        execute_source(
            f"{CALLBACK_SOURCE}\n{registration_source}\npathlib.Path('pid').write_text(str(os.getpid()))"
        )
        prefetch_facts()
        (directory / "trigger").write_text("")
        if name == "reader":
            (directory / "pipe").write_text("x")
        else:
            os.kill(int((directory / "pid").read_text()), signal.SIGUSR1)
        wait_until(lambda: not (directory / "trigger").exists())
        assert "is [REDACTED" in send_prompt(f"is {name}-made-phrase right?"), name
