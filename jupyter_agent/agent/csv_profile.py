"""Summarizes the columns of a CSV file, whose first lines rarely show its missing, malformed or misspelled values."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

from jupyter_agent.kernel.injected.secret_labels import (
    has_labeled_secret,
    is_secret_column,
    select_row_labels,
)
from jupyter_agent.kernel.injected.value_format import format_distinct_values, format_item, is_low_cardinality
from jupyter_agent.kernel.injected.workbook_preview import MAX_HEADER_SEARCH_ROWS, find_header_index
from jupyter_agent.workspace.files.text_file import decode_file

MAX_PROFILED_BYTES = 256_000
MAX_COLUMNS = 30
MAX_EXAMPLES = 4
DELIMITER_LINE_COUNT = 12
NUMBER_PATTERN = re.compile(r"\s*[-+]?(?:\d+[.,]?|[.,]\d)\d{0,30}(?:[eE][-+]?\d+)?\s*")


def detect_delimiter(text: str) -> str:
    """Several lines are compared, since the first may be a title, and a comma may be a decimal separator."""
    lines = text.split("\n", DELIMITER_LINE_COUNT)[:DELIMITER_LINE_COUNT]
    return max(",;\t|", key=lambda delimiter: _get_modal_count(lines, delimiter))


def _get_modal_count(lines: list[str], delimiter: str) -> tuple[int, int]:
    """Return how many of `lines` have the most common nonzero count of `delimiter`, and that count."""
    counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
    return max(((line_count, count) for count, line_count in counts.items()), default=(0, 0))


def count_header_rows(rows: list[list[str]]) -> int:
    """Return the number of rows up to the column names, which a title or metadata may precede."""
    # pandas leaves the first name empty, for its index.
    if not rows or (rows[0][1:] and all(rows[0][1:]) and len(rows[0]) == len(rows[-1])):
        return 1
    cells = [
        [0.0 if NUMBER_PATTERN.fullmatch(field) else field.strip() or None for field in row]
        for row in rows[: 2 * MAX_HEADER_SEARCH_ROWS]
    ]
    return (find_header_index(cells) or 0) + 1


def profile_csv(path: Path) -> list[str]:
    """Return unredacted lines, or none unless the file is a table. At most MAX_PROFILED_BYTES are read."""
    with path.open("rb") as file:
        data = file.read(MAX_PROFILED_BYTES)
        # The end of the last line completes a multibyte character, and a newline in UTF-16 LE ends in NUL.
        data += file.readline(MAX_PROFILED_BYTES)
        next_byte = file.read(1)
    text = decode_file(data + next_byte * (next_byte == b"\0"), path.name).text
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=detect_delimiter(text)))
    except csv.Error:
        return []
    # The last row may end inside a quoted field.
    rows = rows[:-1] if next_byte else rows
    header_row_count = count_header_rows(rows)
    header = rows[header_row_count - 1] if rows else []
    # The header is a guess, so a secret's label counts in each row above it, and in a second header row.
    secret_indexes = {
        index
        for row in rows[: header_row_count + 1]
        for index, label in enumerate(row)
        if is_secret_column(label)
    }
    rows = [row for row in rows[header_row_count:] if "".join(row).strip()]
    regular_rows = [row for row in rows if len(row) == len(header)]
    if len(regular_rows) <= len(rows) / 2:
        return []
    heading = f"Profile of {'the first' if next_byte else 'all'} {len(rows):,} rows"
    if header_row_count > 1:
        heading += f" below the probable header in row {header_row_count}"
    if irregular_count := len(rows) - len(regular_rows):
        heading += f", except {irregular_count:,} without {len(header)} fields"
    duplicate_count = len(regular_rows) - len(set(map(tuple, regular_rows)))
    columns = list(zip(*(row[:MAX_COLUMNS] for row in regular_rows), strict=True))
    return [
        f"{heading} ({duplicate_count:,} duplicate):",
        *map(
            _profile_column,
            header,
            columns,
            [(), *columns],
            [index in secret_indexes for index in range(len(columns))],
        ),
    ]


def _profile_column(
    label: str, fields: tuple[str, ...], previous_fields: tuple[str, ...], is_secret: bool
) -> str:
    values = [field for field in fields if field.strip()]
    distinct_values = list(dict.fromkeys(values))
    parts = [f"{len(fields) - len(values):,} empty"] * (len(values) < len(fields))
    parts.append(f"{len(distinct_values):,} distinct")
    other_values = [value for value in distinct_values if not NUMBER_PATTERN.fullmatch(value)]
    is_categorical = is_low_cardinality(len(distinct_values), len(values))
    listed_values = distinct_values if is_categorical else other_values[:MAX_EXAMPLES]
    if is_secret or has_labeled_secret(select_row_labels(set(previous_fields)), listed_values):
        pass
    elif is_categorical:
        parts[-1] += format_distinct_values(label, distinct_values)
    elif 0 < len(other_values) < len(distinct_values):
        examples = ", ".join(format_item(label, value, True) for value in listed_values)
        parts.append(f"{len(other_values):,} of them not numbers, such as {examples}")
    return f"{format_item(None, label, True)}: {', '.join(parts)}"
