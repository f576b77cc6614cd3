"""Calls a function in an interpreter that may lack this package, by sending its module as source.

The modules that it imports at the top level with `from jupyter_agent...` are sent too, but no `__init__.py` is.
"""

import json
import re
import uuid
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE_PARENT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^from (jupyter_agent[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
CALL_FUNCTION_SOURCE = """
import json, sys, types
# pickle imports the top-level package of a class.
sys.modules.setdefault(package, types.ModuleType(package))
for name, source in sources:
    name = package + name
    parent = name.rpartition(".")[0]
    sys.modules.setdefault(parent, types.ModuleType(parent))
    if name not in sys.modules:
        sys.modules[name] = types.ModuleType(name)
        try:
            exec(compile(source, "<jupyter_agent>", "exec"), vars(sys.modules[name]))
        except BaseException:
            del sys.modules[name]
            raise
result = json.dumps(getattr(sys.modules[name], function)(*json.loads(arguments)))
"""


def build_call_expression(function: Callable[..., Any], arguments: Sequence[Any]) -> str:
    """Return a Python expression whose value is the result of `function(*arguments)`, as JSON."""
    return build_named_call_expression(function.__module__, function.__name__, arguments)


def build_named_call_expression(module_name: str, function_name: str, arguments: Sequence[Any]) -> str:
    """Like `build_call_expression`, for a module that this process need not import."""
    package, sources = _build_bundle(module_name)
    scope = {
        "package": package,
        "sources": sources,
        "function": function_name,
        "arguments": json.dumps(arguments),
    }
    return (
        f"(lambda scope: __import__('builtins').exec({CALL_FUNCTION_SOURCE!r}, scope) or scope['result'])"
        f"({scope!r})"
    )


def build_loaded_call_expression(function: Callable[..., Any], arguments: Sequence[Any]) -> str:
    """Like `build_call_expression`, without the sources, which take the kernel milliseconds to parse.

    The value is "" if the interpreter has not loaded them.
    """
    module_name = _build_bundle(function.__module__)[0] + function.__module__.removeprefix("jupyter_agent")
    return (
        f"(lambda json, module: json.dumps(module.{function.__name__}(*json.loads({json.dumps(arguments)!r})))"
        f" if module else '')(__import__('json'), __import__('sys').modules.get({module_name!r}))"
    )


@cache
def _build_bundle(module_name: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a package name, and the names and sources of `module_name` and its dependencies, in import order."""
    sources = _collect_sources(module_name)
    # The name is unique, so that another version of this package in the kernel is unaffected.
    package = f"_jupyter_agent_{uuid.uuid5(uuid.NAMESPACE_OID, ''.join(sources.values())).hex}"
    return package, [
        (
            name.removeprefix("jupyter_agent"),
            _IMPORT_PATTERN.sub(lambda match: match[0].replace("jupyter_agent", package, 1), source),
        )
        for name, source in sources.items()
    ]


@cache
def _collect_sources(module_name: str) -> dict[str, str]:
    source = _get_module_path(module_name).read_text(encoding="utf-8")
    sources: dict[str, str] = {}
    for origin, names in _IMPORT_PATTERN.findall(source):
        if _get_module_path(origin).exists():
            sources |= _collect_sources(origin)
        else:
            for name in re.findall(r"\w+", names):
                sources |= _collect_sources(f"{origin}.{name}")
    return sources | {module_name: source}


def _get_module_path(module_name: str) -> Path:
    return _PACKAGE_PARENT.joinpath(*module_name.split(".")).with_suffix(".py")
