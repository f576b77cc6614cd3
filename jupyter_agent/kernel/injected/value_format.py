"""Formats a value in one line, at a cost that is independent of its size. Secret values are withheld."""

from __future__ import annotations

import enum
import re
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
from jupyter_agent.kernel.injected.secret_labels import should_withhold

MAX_COLUMNS = 100
MAX_ITEMS = 20
SAMPLE_ROWS = 5
SAMPLE_COLUMNS = 20
SHORT_TEXT_LENGTH = 60
LONG_TEXT_LENGTH = 1000
MAX_DISTINCT_CHARACTERS = 400
WITHHELD = "<withheld>"


def summarize_value(value: Any, share_data: bool = True) -> str:
    try:
        return _summarize_value(value, share_data)
    except Exception:  # The value is partly initialized, or a running cell is mutating it.
        return get_type_name(value)


def _get_shape(value: Any) -> tuple[int, ...]:
    for library, names in (
        ("numpy", ["ndarray"]),
        ("pandas", ["DataFrame", "Series", "Index"]),
        ("polars", ["DataFrame", "Series"]),
        ("pyarrow", ["Table", "RecordBatch"]),
        ("torch", ["Tensor"]),
    ):
        for name in names:
            if has_library_type(value, library, name):
                return tuple(getattr(sys.modules[library], name).shape.__get__(value))
    return ()


def _summarize_value(value: Any, share_data: bool) -> str:
    type_name = get_type_name(value)
    if has_type(value, str):
        return format_string(value, SHORT_TEXT_LENGTH) if share_data else f"str of {str.__len__(value):,}"
    if type(value) is int:
        return repr(value) if share_data and value.bit_length() < 200 else type_name
    if PRINTABLE.fullmatch(get_full_type_name(value)):
        text = str(value) if share_data or value is None else type_name
        return text if len(text) <= 4 * SHORT_TEXT_LENGTH else type_name
    if base := get_container_type(value) or next(
        (base for base in (bytes, bytearray) if has_type(value, base)), None
    ):
        return f"{type_name} of {base.__len__(value):,}"
    if has_type(value, types.FunctionType):
        code = value.__code__
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return f"function({', '.join(parameters[:MAX_ITEMS])})"
    if has_type(value, type):
        return "class"
    if has_type(value, enum.Enum) and share_data:
        return f"{type_name}.{get_attributes(value)['_name_']}"
    shape = " × ".join(f"{size:,}" for size in _get_shape(value))
    return shape if "×" in shape else f"{type_name} of {shape}" if shape else type_name


def format_string(value: str, limit: int) -> str:
    """Truncate `value` only at whitespace, because the redactor would not recognize a partial key."""
    length, prefix = str.__len__(value), str.__getitem__(value, slice(limit + 1))
    if "PRIVATE KEY" in prefix or '"private_key"' in prefix:
        return WITHHELD
    if length <= limit:
        return repr(prefix)
    whole_words = re.match(r"(?s).*\s", prefix)
    return f"{whole_words[0].rstrip()!r}… ({length:,} characters)" if whole_words else f"str of {length:,}"


def format_summary_line(name: str, value: Any, share_data: bool) -> str:
    is_withheld = share_data and should_withhold(name, value)
    type_name, text = get_type_name(value), summarize_value(value, share_data and not is_withheld)
    if is_withheld:
        return f"{type_name} {WITHHELD}"
    return text if text.startswith((type_name, "class", "None")) else f"{type_name} {text}"


def format_item(name: Any, value: Any, share_data: bool) -> str:
    """Format an item of a container, including one more level of nesting."""
    if share_data and should_withhold(name, value):
        return WITHHELD
    if not share_data or type(value) not in (dict, list, tuple) or len(value) > SAMPLE_ROWS * 2:
        return summarize_value(value, share_data)
    if type(value) is dict:
        pairs = list(value.items())
        return (
            "{"
            + ", ".join(
                f"{summarize_value(key)}: {WITHHELD if should_withhold(key, item) else summarize_value(item)}"
                for key, item in pairs
            )
            + "}"
        )
    if len(value) == 2 and should_withhold(*value):
        return f"({summarize_value(value[0])}, {WITHHELD})"
    return ("[{}]" if type(value) is list else "({})").format(", ".join(map(summarize_value, value)))


def is_low_cardinality(distinct_count: int, value_count: int) -> bool:
    """Whether a column holds categories. The values of a short table of names or settings do not repeat."""
    return 0 < distinct_count <= min(MAX_ITEMS, value_count // 2)


def format_distinct_values(label: Any, values: list[Any]) -> str:
    """Return `values` of the column `label` in parentheses, after a space."""
    texts = sorted(format_item(label, value, True) for value in values)
    return f" ({', '.join(limit_lines(texts, MAX_DISTINCT_CHARACTERS))})"


def format_omitted_count(total_count: int, listed_count: int) -> list[str]:
    return [f"… {total_count - listed_count:,} more"] if total_count > listed_count else []


def format_columns(columns: list[tuple[Any, str]], column_count: int) -> list[str]:
    """Format the (label, type name) pairs in `columns`, which are the first of `column_count`."""
    headers = [f"{format_item(None, label, True)} {dtype}".rstrip() for label, dtype in columns[:MAX_COLUMNS]]
    headers += format_omitted_count(column_count, len(headers))
    lines = [", ".join(headers[start : start + MAX_ITEMS]) for start in range(0, len(headers), MAX_ITEMS)]
    return ["columns: " + (lines[0] if lines else "none"), *lines[1:]]


def limit_lines(lines: list[str], max_characters: int) -> list[str]:
    """Drop whole lines, because the redactor would not recognize a partial secret."""
    for index, line in enumerate(lines):
        max_characters -= len(line) + 1
        if max_characters < 0:
            return [*lines[:index], "…"]
    return lines


def format_row_count(row_count: int) -> str:
    return f"{row_count:,} row{'s' * (row_count != 1)}"
