"""How each product is installed, configured for the scripted endpoint, and driven through the same jobs."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import analysis_job
from tests.support.endpoint import call_tool, reply_text
from tests.support.lab import CHECKOUT, Lab, Tab, write_json
from tests.support.project import FIX_CALL, FIXED_SOURCE

MODEL = "gpt-4o"
FINAL_REPLY = reply_text("Fixed the division.")


@dataclass
class Product:
    """This project, and the base class for peers. Its tests run after approval, without a model request."""

    name: str = "ours"
    requirements: tuple[str, ...] = (str(CHECKOUT),)
    panel_id: str = "jupyter-agent-panel"
    prompt_selector: str = "textarea:visible"
    magic: tuple[str, str] | None = ("jupyter_agent", "%agent hi")
    overrides: tuple[str, ...] = ()
    """Requirements that replace those that the product declares."""

    def configure_endpoint(self, lab: Lab, url: str) -> None:
        lab.env["JUPYTER_AGENT_MODEL"] = MODEL

    def start_chat(self, tab: Tab, title: str) -> None:
        tab.execute_command("jupyter-agent:new")

    def read_cell(self, index: int) -> object:
        return call_tool("read_cells", cells=[f"c{index + 1}"])

    def read_large_notebook(self, tab: Tab) -> object:
        return call_tool("read_cells", notebook="large.ipynb")

    def build_fix_replies(self) -> list[object]:
        """Return the fewest replies that read the code, change it and run the tests."""
        return [FIX_CALL, FINAL_REPLY]

    def build_analysis_replies(self, kernel_id: str) -> list[object]:
        """Return the fewest replies that compute the three results in turn, add the plot's cell and answer."""

        def build_reply(results: list[str]) -> object:
            if len(results) < 3:
                return call_tool("run_code", code=analysis_job.build_computation(results))
            insert_call = call_tool("insert_cell", source=analysis_job.build_plot(results), final=True)
            return reply_text(analysis_job.format_answer(results)) + insert_call

        return analysis_job.script_steps(build_reply)


def script_peer_analysis(
    script_computation: Callable[[str, int], object], add_cell: Callable[[str], object]
) -> list[object]:
    """A peer's turn ends only with a reply without calls, so its plot shares a reply with the last computation."""

    def build_reply(results: list[str]) -> object:
        if len(results) == 3:
            return reply_text(analysis_job.format_answer(results))
        reply = script_computation(analysis_job.build_computation(results), len(results))
        return reply + add_cell(analysis_job.build_plot(results)) if len(results) == 2 else reply

    return analysis_job.script_steps(build_reply)


class JupyterAI(Product):
    def configure_endpoint(self, lab: Lab, url: str) -> None:
        model = f"openai/{MODEL}"
        write_json(
            lab.directory / "data/jupyter_ai/config.json",
            {"model_provider_id": model, "fields": {model: {"api_base": url}}},
        )

    def start_chat(self, tab: Tab, title: str) -> None:
        tab.execute_command("jupyterlab-chat:createAndOpen", name=title, inSidePanel=True)
        tab.page.wait_for_timeout(1500)
        tab.page.locator("button:visible", has_text="Jupyternaut").first.wait_for(timeout=90_000)

    def read_cell(self, index: int) -> object:
        return call_tool("read_cell", file_path="analysis.ipynb", cell_id=f"cell-{index}")

    def read_large_notebook(self, tab: Tab) -> object:
        return call_tool("read_notebook", file_path="large.ipynb")

    def build_fix_replies(self) -> list[object]:
        fix_command = """bash -c "sed -i 's,len(xs) / 2,len(xs) // 2,' src/stats.py; python -m pytest -q\""""
        return [
            call_tool("bash", command="cat src/stats.py"),
            call_tool("bash", command=fix_command),
            FINAL_REPLY,
        ]

    def build_analysis_replies(self, kernel_id: str) -> list[object]:
        """Its calls run concurrently, so a cell takes a reply to write and one to run. The shell takes one in all."""

        def script_computation(code: str, step_index: int) -> object:
            script = f"jupyter run --existing=kernel-{kernel_id}.json <<'END'\n{code}\nEND"
            return call_tool("bash", command=f'bash -c "{script}"')

        return script_peer_analysis(
            script_computation,
            lambda source: call_tool("add_cell", file_path=analysis_job.NOTEBOOK_PATH, content=source),
        )


class NotebookIntelligence(Product):
    def configure_endpoint(self, lab: Lab, url: str) -> None:
        model_properties = {"api_key": "none", "model_id": MODEL, "base_url": url, "context_window": "128000"}
        chat_model_config = {
            "provider": "openai-compatible",
            "model": "openai-compatible-chat-model",
            "properties": [{"id": key, "value": value} for key, value in model_properties.items()],
        }
        write_json(
            Path(lab.env["HOME"]) / ".jupyter/nbi/config.json",
            {
                "chat_model": chat_model_config,
                "inline_completion_model": {"provider": "none", "model": "none"},
            },
        )

    def start_chat(self, tab: Tab, title: str) -> None:
        """Start a chat in agent mode, with every built-in tool enabled."""
        page = tab.page
        page.wait_for_timeout(3000)
        if (skip_button := page.get_by_text("Skip tour")).count():
            skip_button.click()
        prompt_input = page.locator(f'[id="{self.panel_id}"] {self.prompt_selector}').first
        prompt_input.fill("/clear ")
        prompt_input.press("Enter")
        page.select_option(".chat-mode-select", "agent")
        page.click(".tools-button")
        page.wait_for_timeout(600)
        while (unchecked_tools := page.locator(".mode-tools-group-built-in [aria-checked=false]")).count():
            unchecked_tools.first.click()
            page.wait_for_timeout(300)
        page.click(".mode-tools-popover-done-button")

    def read_cell(self, index: int) -> object:
        return call_tool("get_cell_type_and_source", cell_index=index)

    def read_large_notebook(self, tab: Tab) -> object:
        """Read each cell separately: this product truncates read_file, and the raw file has several megabytes."""
        tab.open("large.ipynb")
        tab.page.wait_for_timeout(15_000)
        return sum(map(self.read_cell, range(500)), reply_text(""))

    def build_fix_replies(self) -> list[object]:
        write_call = call_tool("write_to_file", file_path="src/stats.py", content=FIXED_SOURCE)
        test_call = call_tool("run_command_in_embedded_terminal", command="python -m pytest -q")
        return [call_tool("read_file", file_path="src/stats.py"), write_call + test_call, FINAL_REPLY]

    def build_analysis_replies(self, kernel_id: str) -> list[object]:
        """It runs code only in cells, so one cell holds each computation and finally the plot."""

        def set_source(source: str) -> object:
            return call_tool("set_cell_type_and_source", cell_index=1, cell_type="code", source=source)

        def script_computation(code: str, step_index: int) -> object:
            insert_call = call_tool("insert_cell", cell_index=1, cell_type="code", source=code)
            write_call = set_source(code) if step_index else insert_call
            return (
                write_call + call_tool("run_cell", cell_index=1) + call_tool("get_cell_output", cell_index=1)
            )

        return script_peer_analysis(script_computation, set_source)


class JupyterLiteAI(Product):
    def configure_endpoint(self, lab: Lab, url: str) -> None:
        provider = {
            "id": "scripted",
            "name": "Scripted",
            "provider": "generic",
            "model": MODEL,
            "apiKey": "none",
            "baseURL": url,
        }
        lab.write_settings(
            "@jupyternaut/persona/settings-model",
            {"useSecretsManager": False, "defaultProvider": "scripted", "providers": [provider]},
        )

    def start_chat(self, tab: Tab, title: str) -> None:
        clear_button = tab.page.locator('[title="Clear chat"], [aria-label="Clear chat"]').last
        if clear_button.count() and clear_button.is_enabled():
            clear_button.click()

    def read_cell(self, index: int) -> object:
        return self._build_command_call("get-cell-info", cellId=f"cell-{index}")

    def read_large_notebook(self, tab: Tab) -> object:
        return self._build_command_call("get-file-info", filePath="large.ipynb")

    def build_fix_replies(self) -> list[object]:
        def build_test_reply(body: dict) -> object:
            kernel_id = re.findall(r"kernelId\W+([0-9a-f-]{36})", json.dumps(body["messages"]))[-1]
            write_call = self._build_command_call(
                "set-file-content", filePath="src/stats.py", content=FIXED_SOURCE
            )
            return write_call + self._build_command_call(
                "execute-in-kernel", kernelId=kernel_id, code="!python -m pytest -q"
            )

        read_calls = self._build_command_call(
            "get-file-info", filePath="src/stats.py"
        ) + self._build_command_call("start-kernel", language="python")
        return [
            call_tool("discover_commands", query="jupyterlab-ai-commands"),
            read_calls,
            build_test_reply,
            FINAL_REPLY,
        ]

    def build_analysis_replies(self, kernel_id: str) -> list[object]:
        """It needs a reply to obtain `kernel_id`. The discovery that its system prompt demands is left out."""
        return [
            self._build_command_call("list-kernels"),
            *script_peer_analysis(
                lambda code, _: self._build_command_call("execute-in-kernel", kernelId=kernel_id, code=code),
                lambda source: self._build_command_call("add-cell", content=source),
            ),
        ]

    def _build_command_call(self, name: str, **arguments: str) -> object:
        return call_tool("execute_command", commandId=f"jupyterlab-ai-commands:{name}", args=arguments)


CHAT_INPUT_SELECTOR = ".jp-chat-input-container textarea:visible"
PRODUCTS = [
    Product("plain JupyterLab", (), "", magic=None),
    Product(),
    JupyterLiteAI(
        "jupyterlite-ai", ("jupyterlite-ai==0.20.1",), "@jupyterlite/ai:chat-panel", CHAT_INPUT_SELECTOR, None
    ),
    NotebookIntelligence(
        "notebook-intelligence", ("notebook-intelligence==6.2.0",), "notebook-intelligence-tab", magic=None
    ),
    JupyterAI(
        "jupyter-ai",
        ("jupyter-ai[jupyternaut,magics]==3.3.0",),
        "JupyterlabChat:sidepanel",
        CHAT_INPUT_SELECTOR,
        ("jupyter_ai_magic_commands", f"%%ai openai/{MODEL}\nhi"),
        # 3.3.0 requires 0.4.0 of this client, which not every index has yet. Jupyternaut does not use the client.
        ("jupyter-ai-acp-client>=0.4.0a0,<0.5",),
    ),
    Product(
        "jupyter-ai-magics 2",
        ("jupyter-ai-magics==2.31.7", "langchain-openai"),
        "",
        magic=("jupyter_ai_magics", f"%%ai openai-chat:{MODEL}\nhi"),
    ),
]
