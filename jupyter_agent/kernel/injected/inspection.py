"""Lists and describes a kernel's variables without side effects.

It never calls a method of a user-defined class: no `repr`, `len`, property or `__getattr__`. Only the first few items
of a value are inspected, so these functions are cheap enough to accompany every prompt.
"""

from __future__ import annotations

import os
import sys
import types
from typing import Any

from jupyter_agent.kernel.injected.object_access import (
    PRINTABLE,
    get_attributes,
    get_container_type,
    get_full_type_name,
    get_type_name,
    has_library_type,
    has_type,
)
from jupyter_agent.kernel.injected.secret_labels import looks_secret, should_withhold
from jupyter_agent.kernel.injected.value_description import describe_variable
from jupyter_agent.kernel.injected.value_format import (
    MAX_COLUMNS,
    format_omitted_count,
    format_summary_line,
    summarize_value,
)

# The scratch kernel examines values through this module.
__all__ = [
    "PRINTABLE",
    "get_attributes",
    "get_container_type",
    "get_full_type_name",
    "get_type_name",
    "has_library_type",
    "has_type",
    "should_withhold",
    "summarize_value",
]

MAX_VARIABLES = 100


def list_variable_names() -> list[str]:
    return list(_get_user_variables())


def list_variables(share_data: bool) -> str:
    variables = list(_get_user_variables().items())
    # Over MAX_VARIABLES, data takes priority over functions, and new names over old ones.
    ranked_variables = sorted(variables, key=lambda item: not callable(item[1]))
    listed_names = {name for name, _ in ranked_variables[-MAX_VARIABLES:]}
    lines = [
        f"{name}: {format_summary_line(name, value, share_data)}"
        for name, value in variables
        if name in listed_names
    ]
    return "\n".join(lines + format_omitted_count(len(variables), len(lines)))


def describe_variables(names: list[str], share_data: bool) -> dict[str, str]:
    namespace = get_namespace()
    return {name: describe_variable(name, namespace[name], share_data) for name in names if name in namespace}


def collect_secret_values() -> list[str]:
    entries: list[tuple[Any, Any, bool]] = [(name, value, True) for name, value in os.environ.copy().items()]
    for name, value in get_namespace().items():
        entries.append((name, value, False))
        if type(value) is dict and len(value) <= MAX_COLUMNS:  # Settings and headers, rather than data.
            entries += [(key, item, False) for key, item in value.copy().items()]
    secrets = {
        value
        for name, value, is_exported in entries
        if type(name) is str and type(value) is str and len(value) <= 10_000
        if looks_secret(name, value, is_exported)
    }
    return sorted(secrets | {repr(value)[1:-1] for value in secrets})  # Outputs show a backslash doubled.


def _get_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def get_namespace() -> dict[str, Any]:
    shell = _get_shell()
    return dict(shell.user_ns) if shell else {}


def _get_user_variables() -> dict[str, Any]:
    hidden_namespace = getattr(_get_shell(), "user_ns_hidden", {})
    return {
        name: value
        for name, value in get_namespace().items()
        if type(name) is str
        and not name.startswith("_")
        and not has_type(value, types.ModuleType)
        and not (name in hidden_namespace and hidden_namespace[name] is value)
    }
