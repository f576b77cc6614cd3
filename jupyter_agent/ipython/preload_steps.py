"""The work of a kernel's first prompt that does not depend on the prompt. No step uses a project or the network.

`%load_ext` imports this, so each function imports its own dependencies.
"""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

from jupyter_agent.ipython.preloader import Step

# Each module follows its dependencies, which keeps the steps short.
PROMPT_MODULES = (
    "pydantic.main",
    "pydantic.fields",
    "jupyter_agent.protocol",
    "jupyter_agent.workspace.files.text_file",
    "jupyter_agent.workspace.project",
    "jupyter_agent.journal.store",
    "jupyter_agent.model",
    "jupyter_agent.checks.runner",
    "jupyter_agent.tools.base",
    "jupyter_agent.tools.built_in",
    "jupyter_agent.agent.turn",
    "jupyter_agent.session",
    "jupyter_agent.ipython.magics",
    "httpx2",
    "httpcore2",
    "openai",
    "jupyter_agent.model.http_model",
)


def iterate_preload_steps() -> Iterator[Step]:
    yield from (partial(import_module, name) for name in PROMPT_MODULES)
    yield from _iterate_cache_steps()
    from jupyter_agent.session.deferred_modules import DEFERRED_MODULES

    yield from (partial(import_module, name) for name in DEFERRED_MODULES)
    # anyio imports this at the first connection. It is private, so it comes last, where its failure skips no step.
    yield partial(import_module, "anyio._backends._asyncio")


def _iterate_cache_steps() -> Iterator[Step]:
    from jupyter_agent import protocol
    from jupyter_agent.agent.final_edit import add_final_argument
    from jupyter_agent.config import Preferences, Settings
    from jupyter_agent.ipython.html.elements import render_markdown
    from jupyter_agent.journal.registry import Registry
    from jupyter_agent.journal.schema import get_event_adapter
    from jupyter_agent.tools.built_in import BUILT_IN_TOOLS
    from jupyter_agent.workspace.redaction.labels import ANCHOR_SOURCES
    from jupyter_agent.workspace.redaction.literal_search import compile_ascii_pattern

    yield get_event_adapter
    yield partial(render_markdown, "text")
    for model in (
        Preferences,
        Settings,
        Registry,
        protocol.PromptEvent,
        protocol.ReplyEvent,
        protocol.TurnView,
    ):
        yield model.model_rebuild
    for tool in BUILT_IN_TOOLS:
        yield partial(getattr, add_final_argument(tool), "schema")
    for _, source in ANCHOR_SOURCES:
        yield partial(compile_ascii_pattern, source)
