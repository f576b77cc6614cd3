"""The magics and hooks that `%load_ext` registers. The engine is imported later, while the shell is idle."""

import re
import time
from typing import TYPE_CHECKING, Any

from IPython.core import completer
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from jupyter_agent.ipython import cell_listeners
from jupyter_agent.ipython.cell_request import get_cell_id, split_paste_cell
from jupyter_agent.ipython.crash_marker import CrashMarker
from jupyter_agent.ipython.line_parser import HELP
from jupyter_agent.ipython.preload_steps import iterate_preload_steps
from jupyter_agent.ipython.preloader import Preloader
from jupyter_agent.ipython.shell_state import ShellState
from jupyter_agent.kernel.injected.run_history import record_duration

if TYPE_CHECKING:
    from jupyter_agent.ipython.magics import Dispatcher

LINE_MAGIC_PATTERN = re.compile(r"([ \t]*)%agent[ \t]+(.*)", re.DOTALL)
CELL_MAGIC_PATTERN = re.compile(r"\s*%%agent(?=\s|$)(.*)", re.DOTALL)

# Colab uses IPython 7, which has no context matchers.
HAS_CONTEXT_MATCHERS = hasattr(completer, "context_matcher")
_decorate_matcher: Any = (
    completer.context_matcher(identifier="jupyter_agent") if HAS_CONTEXT_MATCHERS else lambda method: method
)


@magics_class
class AgentMagics(Magics):
    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.crash_marker = CrashMarker(shell)
        self.state = ShellState(shell, crashed_cell=self.crash_marker.take_crashed_cell())
        self.preloader = Preloader(shell, iterate_preload_steps())
        self._dispatcher: Dispatcher | None = None
        self._start_time: float | None = None

    @property
    def dispatcher(self) -> "Dispatcher":
        if not self._dispatcher:
            # From here on, the engine's threads import what they need, even while the shell is idle.
            self.preloader.cancel_steps()
            from jupyter_agent.ipython.magics import Dispatcher

            self._dispatcher = Dispatcher(self.state)
        return self._dispatcher

    @no_var_expand
    @line_cell_magic
    def agent(self, line: str, cell: str | None = None) -> None:
        if cell is None and line.strip() in ("", "help"):
            print(HELP)
        else:
            self.dispatcher.handle_magic(line, cell)

    agent.__doc__ = HELP

    def handle_pre_run_cell(self, info: ExecutionInfo) -> None:
        self.state.is_cell_running = True
        self.crash_marker.write(info)
        if info.store_history:
            self.state.running_source = info.raw_cell or ""
            self._start_time = time.monotonic()

    def handle_post_run_cell(self, result: ExecutionResult | None) -> None:
        if not result or not result.info or result.info.store_history:
            self.crash_marker.remove()
        if not result or not result.info or not result.info.store_history:
            self.state.is_cell_running = self.state.is_cell_running and self.state.is_magic_running
            return
        self.state.is_cell_running, self.state.running_source = False, ""
        _store_skipped_input(self.state.shell, result)
        if self._start_time is not None:
            record_duration(self.state.shell, result.info.raw_cell or "", time.monotonic() - self._start_time)
        if (cell_id := result.info.cell_id or get_cell_id(self.state.shell)) and result.execution_count:
            self.state.cell_ids[result.execution_count] = cell_id
        error = result.error_before_exec or result.error_in_exec
        if error and result.execution_count and not hasattr(self.state.shell.history_manager, "exceptions"):
            self.state.errors[result.execution_count] = {
                "ename": type(error).__name__,
                "evalue": str(error),
                "traceback": self.state.shell.InteractiveTB.structured_traceback(
                    type(error), error, error.__traceback__
                ),
            }
        if self.state.is_interrupted:
            # Ends Run All as any interrupted cell would, without a traceback through our code.
            result.error_in_exec, self.state.is_interrupted = KeyboardInterrupt(), False

    @_decorate_matcher  # type: ignore[untyped-decorator]
    def match_completions(self, context: "completer.CompletionContext") -> dict[str, Any]:
        line = context.text_until_cursor
        cell_match = CELL_MAGIC_PATTERN.match(context.full_text)
        if not (line_match := LINE_MAGIC_PATTERN.match(line)) and not cell_match:
            return {"completions": []}
        word, options = self.dispatcher.get_completions(line_match[2] if line_match else f"ask {line}")
        completions = [completer.SimpleCompletion(option, type="text") for option in options]
        return {"completions": completions, "matched_fragment": word, "suppress": True, "ordered": True}


def _store_skipped_input(shell: Any, result: ExecutionResult) -> None:
    """Keep the history's indexes equal to the execution counts.

    IPython 9 counts, but does not store, a cell that contains both a line magic and the word "paste".
    """
    count, source = result.execution_count or 0, (result.info and result.info.raw_cell) or ""
    if (
        shell.history_manager
        and len(shell.history_manager.input_hist_raw) == count < shell.execution_count
        and not re.match(r"\s*%?c?paste\b", source)
    ):
        shell.history_manager.store_inputs(count, source, source)


def transform_agent_magics(lines: list[str]) -> list[str]:
    """Rewrite `%agent` lines as magic calls before IPython treats `?` as a help request or strips a pasted `>>>`."""
    text = "".join(lines)
    if match := CELL_MAGIC_PATTERN.match(text):
        return [f"get_ipython().run_cell_magic('agent', '', {match[1].strip() or ' '!r})\n"]
    if paste_cell := split_paste_cell(text):
        return [f"get_ipython().run_line_magic('agent', {paste_cell[0]!r})\n"]
    if "%agent" not in text or text.lstrip().startswith("%%"):
        return lines
    transformed_lines, triple_quote_count = [], 0
    for line in lines:
        if not triple_quote_count % 2 and (match := LINE_MAGIC_PATTERN.match(line)):
            line = f"{match[1]}get_ipython().run_line_magic('agent', {match[2].strip()!r})\n"
        else:
            triple_quote_count += line.count('"""') + line.count("'''")
        transformed_lines.append(line)
    return transformed_lines


# Prevents the terminal from treating the first line of `%%agent` as the complete cell.
transform_agent_magics.has_side_effects = True  # type: ignore[attr-defined]


def load_extension(shell: InteractiveShell) -> None:
    magics = AgentMagics(shell)
    shell.register_magics(magics)
    if session := getattr(getattr(shell, "kernel", None), "session", None):
        magics.state.output_recorder.start(session)
    shell.input_transformers_cleanup.insert(0, transform_agent_magics)
    shell.events.register("pre_run_cell", magics.handle_pre_run_cell)
    shell.events.register("post_run_cell", magics.handle_post_run_cell)
    # Unlike post_run_cell, post_execute also fires after a widget's callback.
    shell.events.register("post_execute", cell_listeners.notify_listeners)
    magics.preloader.register_hooks()
    if HAS_CONTEXT_MATCHERS:
        shell.Completer.custom_matchers.append(magics.match_completions)


def unload_extension(shell: InteractiveShell) -> None:
    assert shell.magics_manager
    magics = shell.magics_manager.registry.pop("AgentMagics")
    magics.preloader.close()
    magics.crash_marker.remove()
    magics.state.output_recorder.stop()
    for kind in ("line", "cell"):
        del shell.magics_manager.magics[kind]["agent"]
    shell.input_transformers_cleanup.remove(transform_agent_magics)
    shell.events.unregister("pre_run_cell", magics.handle_pre_run_cell)
    shell.events.unregister("post_run_cell", magics.handle_post_run_cell)
    shell.events.unregister("post_execute", cell_listeners.notify_listeners)
    if HAS_CONTEXT_MATCHERS:
        shell.Completer.custom_matchers.remove(magics.match_completions)
