"""The four interfaces, each driven as a user would drive it, with the engine in a separate process."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from playwright.sync_api import sync_playwright

from jupyter_agent import Agent
from tests.support.kernel import Kernel
from tests.support.lab import Lab, launch_chromium
from tests.support.project import Project

NOTEBOOK = "analysis.ipynb"
TIMEOUT_MS = 120_000
VERIFIED_TEXT = "with the same results"
STATUS_BY_DECISION = {
    "try": "open",
    "reject": "rejected",
    "approve": "applied",
    "approve_and_run": "applied",
    "undo": "undone",
    "redo": "applied",
}


class Interface:
    has_kernel = False
    writes_cells = True

    def __init__(self, project: Project, stack: ExitStack) -> None:
        self.root, self.stack = project.root, stack

    def open_notebook(self, notebook: str) -> None:
        """Make `notebook` the target of the other methods."""

    def send_prompt(self, prompt: str) -> None:
        """Send `prompt`, and return once the complete answer is displayed."""

    def wait_for_card(self) -> None:
        """Wait for the card, in interfaces that render it after the answer."""

    def submit_decision(self, decision: str, proposal_id: str) -> None: ...

    def show_journal(self) -> None: ...

    def verify_notebook(self) -> None:
        """Verify the notebook, and fail unless it passes."""

    def run_code(self, code: str) -> None: ...

    def send_prompt_to_all(self, prompt: str) -> None:
        """Send `prompt` concurrently in every opened notebook."""

    def get_peak_bytes(self) -> int:
        """Return the peak resident size of the engine's process."""
        raise NotImplementedError


def _read_peak_bytes(pid: int | str) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


_get_agent = cache(Agent)


def _call_agents(notebooks: list[Path], method_name: str, *arguments: str) -> None:
    with ThreadPoolExecutor(len(notebooks)) as pool:
        list(pool.map(lambda notebook: getattr(_get_agent(notebook), method_name)(*arguments), notebooks))


def _require_verification_pass(notebook: Path) -> None:
    assert _get_agent(notebook).verify_notebook().passed


class PythonInterface(Interface):
    def __init__(self, project: Project, stack: ExitStack) -> None:
        super().__init__(project, stack)
        self.process_pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        self.notebooks: list[Path] = []

    def open_notebook(self, notebook: str) -> None:
        self.notebooks.append(self.root / notebook)
        self._call_agent("proposals")

    def send_prompt(self, prompt: str) -> None:
        self._call_agent("ask", prompt)

    def submit_decision(self, decision: str, proposal_id: str) -> None:
        self._call_agent(decision.replace("try", "try_"), proposal_id)

    def show_journal(self) -> None:
        self._call_agent("events")

    def verify_notebook(self) -> None:
        self.process_pool.submit(_require_verification_pass, self.notebooks[-1]).result()

    def send_prompt_to_all(self, prompt: str) -> None:
        self.process_pool.submit(_call_agents, self.notebooks, "ask", prompt).result()

    def get_peak_bytes(self) -> int:
        return self.process_pool.submit(_read_peak_bytes, "self").result()

    def _call_agent(self, method: str, *arguments: str) -> None:
        self.process_pool.submit(_call_agents, self.notebooks[-1:], method, *arguments).result()


class CommandLineInterface(Interface):
    def __init__(self, project: Project, stack: ExitStack) -> None:
        super().__init__(project, stack)
        self.notebooks: list[str] = []
        self.max_resident_bytes = 0

    def open_notebook(self, notebook: str) -> None:
        self.notebooks.append(notebook)

    def send_prompt(self, prompt: str) -> None:
        self._run_command("ask", "--notebook", self.notebooks[-1], prompt)

    def submit_decision(self, decision: str, proposal_id: str) -> None:
        self._run_command(decision, proposal_id)

    def show_journal(self) -> None:
        self._run_command("log")

    def verify_notebook(self) -> None:
        self._run_command("verify", self.notebooks[-1])

    def send_prompt_to_all(self, prompt: str) -> None:
        with ThreadPoolExecutor(len(self.notebooks)) as pool:
            list(
                pool.map(
                    lambda notebook: self._run_command("ask", "--notebook", notebook, prompt), self.notebooks
                )
            )

    def get_peak_bytes(self) -> int:
        return self.max_resident_bytes

    def _run_command(self, *arguments: str) -> None:
        # A direct child would inherit this process's peak memory as its initial value.
        argv = ["time", "--format=%M", Path(sys.executable).with_name("jupyter-agent"), *arguments]
        completed_process = subprocess.run(
            argv,
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        assert not completed_process.returncode, completed_process.stderr
        self.max_resident_bytes = max(
            self.max_resident_bytes, int(completed_process.stderr.split()[-1]) * 1024
        )


class MagicsInterface(Interface):
    """The magics without a browser: cells are read from the saved file, and approved cells require a manual edit."""

    has_kernel = True
    writes_cells = False

    def __init__(self, project: Project, stack: ExitStack) -> None:
        super().__init__(project, stack)
        self.kernels: list[Kernel] = []

    def open_notebook(self, notebook: str) -> None:
        self.kernels.append(self.stack.enter_context(Kernel(self.root / notebook)))
        if len(self.kernels) == 1:
            time.sleep(2)  # The user types the first prompt while `%load_ext` preloads in the background.

    def send_prompt(self, prompt: str) -> None:
        self.run_code(f"%agent {prompt}")

    def submit_decision(self, decision: str, proposal_id: str) -> None:
        self.run_code(f"%agent {decision.replace('_and_', ' --')} {proposal_id}")

    def show_journal(self) -> None:
        self.run_code("%agent log")

    def verify_notebook(self) -> None:
        assert VERIFIED_TEXT in (text := self.kernels[-1].run_cell("%agent verify").text), text

    def run_code(self, code: str) -> None:
        execution = self.kernels[-1].run_cell(code)
        assert execution.status == "ok", execution.text
        assert not any(output["name"] == "stderr" for output in execution.filter_outputs("stream")), (
            execution.text
        )

    def send_prompt_to_all(self, prompt: str) -> None:
        for kernel, message_id in [
            (kernel, kernel.start_cell(f"%agent {prompt}")) for kernel in self.kernels
        ]:
            kernel.wait_for_execution(message_id)

    def get_peak_bytes(self) -> int:
        return _read_peak_bytes(self.kernels[-1].manager.provisioner.pid)


class PanelInterface(Interface):
    has_kernel = True
    # Playwright's selectors traverse the whole page on its main thread, which would dominate the measurement.
    TURN_FINISHED_SCRIPT = """mark => {
        const turn = [...document.querySelectorAll('#jupyter-agent-panel .jp-Agent-turn')].at(-1);
        return turn?.firstChild.textContent.endsWith(mark) && turn.querySelector('.jp-Agent-footer')
            && !turn.closest('[aria-busy=true]');
    }"""
    LAST_TURN_CONTAINS_SCRIPT = """text =>
        [...document.querySelectorAll('#jupyter-agent-panel .jp-Agent-turn')].at(-1).textContent.includes(text)"""
    CLICK_BUTTON_SCRIPT = """([id, verb]) => {
        const card = document.querySelector(`#jupyter-agent-panel [aria-label="Proposal ${id}"]`);
        const button = card?.querySelector(`[data-command=${verb}][aria-disabled=false]`);
        return button && (button.click(), true);
    }"""
    ELEMENT_READY_SCRIPT = """selector => document.querySelector(`#jupyter-agent-panel ${selector}`)
        && !document.querySelector('#jupyter-agent-panel [aria-busy=true]')"""

    def __init__(self, project: Project, stack: ExitStack) -> None:
        super().__init__(project, stack)
        env = {name: value for name, value in os.environ.items() if re.match("OPENAI|JUPYTER_AGENT", name)}
        self.lab = stack.enter_context(Lab(self.root.parent, env=env))
        # Otherwise JupyterLab spends many minutes rendering 5,000 cells.
        notebook_settings = {"windowingMode": "full", "autoStartDefaultKernel": True}
        self.lab.write_settings("@jupyterlab/notebook-extension/tracker", notebook_settings)
        self.tab = self.lab.open_tab(launch_chromium(stack.enter_context(sync_playwright())))
        self.tab.page.set_default_timeout(TIMEOUT_MS)
        self.notebooks: list[str] = []
        self.prompt_count = 0

    def open_notebook(self, notebook: str) -> None:
        self.notebooks.append(notebook)
        self.tab.open(notebook)
        self.tab.execute_command("jupyter-agent:open")
        self._wait_for_script(self.ELEMENT_READY_SCRIPT, ".jp-Agent-facts")
        self.tab.page.wait_for_timeout(2000)

    def send_prompt(self, prompt: str) -> None:
        self._wait_for_script(self.TURN_FINISHED_SCRIPT, self._submit_prompt(prompt))

    def wait_for_card(self) -> None:
        self._wait_for_script(self.ELEMENT_READY_SCRIPT, ".jp-Agent-card[data-status=open]")

    def submit_decision(self, decision: str, proposal_id: str) -> None:
        self._wait_for_script(self.CLICK_BUTTON_SCRIPT, [proposal_id, decision])
        card_selector = f'[aria-label="Proposal {proposal_id}"][data-status={STATUS_BY_DECISION[decision]}]'
        self._wait_for_script(
            self.ELEMENT_READY_SCRIPT, card_selector + " .jp-Agent-trial" * (decision == "try")
        )

    def show_journal(self) -> None:
        self.tab.page.evaluate("[...document.querySelectorAll('.jp-Agent-footer button')].at(-1).click()")
        self._wait_for_script("() => document.querySelector('.jp-Agent-trace')?.textContent")

    def verify_notebook(self) -> None:
        self.tab.execute_command("jupyter-agent:verify")
        self._wait_for_script(self.LAST_TURN_CONTAINS_SCRIPT, VERIFIED_TEXT)

    def run_code(self, code: str) -> None:
        self.tab.evaluate_in_document(
            "widget.sessionContext.session.kernel.requestExecute({code: argument}).done", code
        )

    def send_prompt_to_all(self, prompt: str) -> None:
        for notebook in self.notebooks:
            self.tab.open(notebook)
            self._wait_for_script(self.ELEMENT_READY_SCRIPT, ".jp-Agent-facts")
            marker = self._submit_prompt(prompt)
        self._wait_for_script(self.TURN_FINISHED_SCRIPT, marker)

    def get_peak_bytes(self) -> int:
        return _read_peak_bytes(self.lab.process.pid)

    def _submit_prompt(self, prompt: str) -> str:
        self.prompt_count += 1
        self.tab.page.evaluate("document.querySelector('#jupyter-agent-panel textarea').focus()")
        self.tab.page.keyboard.insert_text(f"{prompt} ({self.prompt_count})")
        self.tab.page.keyboard.press("Enter")
        return f"({self.prompt_count})"

    def _wait_for_script(self, script: str, argument: object = None) -> None:
        self.tab.page.wait_for_function(script, arg=argument, polling=10)


INTERFACES = {
    "python": PythonInterface,
    "magics": MagicsInterface,
    "panel": PanelInterface,
    "cli": CommandLineInterface,
}
