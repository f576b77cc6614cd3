"""Describes the variables that a prompt may concern.

The user has not attached these variables, so no method of a user-defined class is called, and the only values that
are included are numbers and the samples of tables. A string could be a secret that no rule recognizes.
"""

from __future__ import annotations

import time
import zlib
from typing import Any

from jupyter_agent.kernel.injected.data_profile import profile_value
from jupyter_agent.kernel.injected.inspection import get_namespace
from jupyter_agent.kernel.injected.object_access import get_full_type_name, has_library_type
from jupyter_agent.kernel.injected.secret_labels import should_withhold
from jupyter_agent.kernel.injected.value_description import describe_variable
from jupyter_agent.kernel.injected.value_format import MAX_COLUMNS, format_summary_line

MAX_TABLES = 4
MAX_VARIABLES = 12
MAX_PROFILED_COLUMNS = 30
MAX_PROFILED_VALUES = 200_000
"""For all tables together. It limits the time by size, so that the result does not depend on the machine's load."""
PROFILE_TIMEOUT_SECONDS = 2


def describe_relevant_variables(
    prompt_names: list[str],
    notebook_names: list[str],
    prompt_words: list[str],
    sent_versions: list[str],
    share_data: bool,
) -> list[dict[str, Any]]:
    """Return each variable's "name", "version" and lines of "description" and "profile", most relevant first.

    A variable whose version is in `sent_versions` is omitted. The version covers the profile, since cleaning a
    table often changes neither its shape nor its first rows.
    """
    reports = []
    remaining_values, deadline = MAX_PROFILED_VALUES, time.monotonic() + PROFILE_TIMEOUT_SECONDS
    for index, (name, value) in enumerate(_select_variables(prompt_names, notebook_names, prompt_words)):
        is_detailed = index < MAX_TABLES and _is_table(value)
        if is_detailed:
            description = describe_variable(name, value, share_data).split("\n")
        else:
            description = [format_summary_line(name, value, share_data and type(value) in (bool, int, float))]
        profile = []
        if is_detailed and value.shape[1] <= MAX_PROFILED_COLUMNS:
            value_count = value.shape[0] * value.shape[1]
            if value_count <= remaining_values:
                remaining_values -= value_count
                profile = _build_profile(value, share_data and not should_withhold(name, value), deadline)
        version = f"{zlib.crc32(ascii((name, description, profile)).encode()):x}"
        if version not in sent_versions:
            reports.append({"name": name, "version": version, "description": description, "profile": profile})
    return reports


def _select_variables(
    prompt_names: list[str], notebook_names: list[str], prompt_words: list[str]
) -> list[tuple[str, Any]]:
    """Tables come first: those in `prompt_names`, then those with a column in `prompt_words`, then the others."""
    namespace, words = get_namespace(), set(prompt_words)

    def rank_variable(item: tuple[str, Any]) -> tuple[bool, bool, bool]:
        name, value = item
        is_table = _is_table(value)
        labels = value.columns[:MAX_COLUMNS] if is_table else []
        has_named_column = any(type(label) is str and normalize_word(label) in words for label in labels)
        return not is_table, name not in prompt_names, not has_named_column

    names = dict.fromkeys([*prompt_names, *notebook_names])
    variables = [(name, namespace[name]) for name in names if not callable(namespace.get(name, len))]
    return sorted(variables, key=rank_variable)[:MAX_VARIABLES]


def normalize_word(word: str) -> str:
    """A prompt may have another case or number than the name that it refers to."""
    return word.lower().rstrip("s")


def _is_table(value: Any) -> bool:
    """The methods of a subclass or of a custom dtype are user code."""
    if not get_full_type_name(value).startswith(("pandas.", "polars.")):
        return False
    if has_library_type(value, "pandas", "DataFrame"):
        # Each block has one dtype, and `dtypes` would take time for each column.
        return all(
            get_full_type_name(block.dtype).startswith(("pandas.", "numpy."))
            for block in getattr(getattr(value, "_mgr", None), "blocks", ())
        )
    return has_library_type(value, "polars", "DataFrame")


def _build_profile(table: Any, share_data: bool, deadline: float) -> list[str]:
    try:
        return profile_value(table, share_data, deadline)
    except Exception:  # A running cell may be modifying the table.
        return []
