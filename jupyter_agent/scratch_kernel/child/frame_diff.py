"""Compare two pandas or polars frames exactly: shape, columns, dtypes, nulls and values. Nothing is sampled."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from jupyter_agent.kernel.injected import inspection
from jupyter_agent.kernel.injected.secret_labels import is_secret_column

MAX_COPY_BYTES = 256_000_000
MAX_ROWS = 30
MAX_NAMED_COLUMNS = 3


def take_snapshot(value: Any) -> Any:
    """Return a frame that later changes to `value` do not affect, or None if it is no frame or is too large to copy."""
    if inspection.has_library_type(value, "polars", "DataFrame"):
        return value.clone()
    if not inspection.has_library_type(value, "pandas", "DataFrame"):
        return None
    pandas = sys.modules["pandas"]
    if (
        int(pandas.__version__.partition(".")[0]) >= 3
        or getattr(pandas.options.mode, "copy_on_write", 0) is True
    ):
        return value.copy(deep=False)
    return value.copy() if value.memory_usage().sum() <= MAX_COPY_BYTES else None


def compare_frames(old_frame: Any, new_frame: Any) -> tuple[str, list[list[str]]] | None:
    """Return a summary and (subject, before, after) rows, which are empty for equal frames.

    Return None if `new_frame` is not a frame of the same library.
    """
    is_pandas = inspection.has_library_type(old_frame, "pandas", "DataFrame")
    if not inspection.has_library_type(new_frame, "pandas" if is_pandas else "polars", "DataFrame"):
        return None
    old_columns, new_columns = _get_columns(old_frame, is_pandas), _get_columns(new_frame, is_pandas)
    clauses, rows = [], []
    has_same_length = len(old_frame) == len(new_frame)
    if not has_same_length:
        clauses.append(f"{len(old_frame):,} → {len(new_frame):,} rows")
        rows.append(["rows", f"{len(old_frame):,}", f"{len(new_frame):,}"])
    added_keys = [key for key in new_columns if key not in old_columns]
    removed_keys = [key for key in old_columns if key not in new_columns]
    if len(old_columns) != len(new_columns):
        rows.append(["columns", f"{len(old_columns):,}", f"{len(new_columns):,}"])
    rows += [[_format_label(key), "absent", str(new_columns[key].dtype)] for key in added_keys]
    rows += [[_format_label(key), str(old_columns[key].dtype), "absent"] for key in removed_keys]
    clauses += _name_columns("gains", added_keys) + _name_columns("loses", removed_keys)
    common_keys = [key for key in new_columns if key in old_columns]
    if common_keys != [key for key in old_columns if key in new_columns]:
        clauses.append("columns reordered")
        rows.append(["column order", "", "differs"])
    changed_keys: dict[str, list[Any]] = {"dtype changes in": [], "values change in": []}
    for key in common_keys:
        old_column, new_column, label = old_columns[key], new_columns[key], _format_label(key)
        if is_pandas and has_same_length and _have_same_bits(old_column, new_column):
            continue
        if old_column.dtype != new_column.dtype:
            changed_keys["dtype changes in"].append(key)
            rows.append([f"{label}: dtype", str(old_column.dtype), str(new_column.dtype)])
        old_count, new_count = (_count_nulls(column, is_pandas) for column in (old_column, new_column))
        if old_count != new_count:
            rows.append([f"{label}: nulls", f"{old_count:,}", f"{new_count:,}"])
        if has_same_length and (row := _compare_values(key, old_column, new_column, is_pandas)):
            changed_keys["values change in"].append(key)
            rows.append(row)
    if is_pandas and has_same_length and not _have_same_index(old_frame, new_frame):
        clauses.append("index changes")
        rows.append(["index", "", "differs"])
    for verb, keys in changed_keys.items():
        clauses += _name_columns(verb, keys)
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS:] = [[f"{len(rows) - MAX_ROWS:,} more", "", ""]]
    return ", ".join(clauses[:2]), rows


def _get_columns(frame: Any, is_pandas: bool) -> dict[tuple[Any, int], Any]:
    """Key each column by its label and its occurrence number, since pandas allows duplicate labels."""
    counts: Counter[Any] = Counter()
    columns = {}
    for label, column in frame.items() if is_pandas else zip(frame.columns, frame.get_columns()):  # noqa: B905
        columns[label, counts[label]] = column
        counts[label] += 1
    return columns


def _have_same_index(old_frame: Any, new_frame: Any) -> bool:
    return bool(old_frame.index.equals(new_frame.index)) and old_frame.index.names == new_frame.index.names


def _have_same_bits(old_column: Any, new_column: Any) -> bool:
    """Most columns are unchanged. For NumPy's numbers and dates, one pass proves it, or none if they share memory."""
    dtype = old_column.dtype
    if not inspection.has_library_type(dtype, "numpy", "dtype") or dtype != new_column.dtype:
        return False
    if dtype.kind not in "biufmM" or dtype.itemsize > 8:
        return False
    old_array, new_array = (
        column.to_numpy().view(f"u{dtype.itemsize}") for column in (old_column, new_column)
    )
    is_same_memory = (old_array.ctypes.data, old_array.strides) == (new_array.ctypes.data, new_array.strides)
    return is_same_memory or bool((old_array == new_array).all())


def _count_nulls(column: Any, is_pandas: bool) -> int:
    return int(column.isna().sum() if is_pandas else column.null_count())


def _compare_values(key: tuple[Any, int], old_column: Any, new_column: Any, is_pandas: bool) -> list[str]:
    """Compare by position. Return a row with the number of differences and the first of them, or [] if none."""
    if is_pandas:
        old_column, new_column = old_column.reset_index(drop=True), new_column.reset_index(drop=True)
        try:
            is_equal = (old_column == new_column).fillna(False).astype(bool)
        except TypeError:  # For example, categoricals with different categories.
            is_equal = old_column.astype(object) == new_column.astype(object)
        is_different = ~(is_equal | (old_column.isna() & new_column.isna()))
    elif old_column.dtype == new_column.dtype or (
        old_column.dtype.is_numeric() and new_column.dtype.is_numeric()
    ):
        is_different = old_column.ne_missing(new_column)
    else:
        return []  # The dtype's row reports the change.
    if not (count := int(is_different.sum())):
        return []
    index = int(is_different.argmax() if is_pandas else is_different.arg_max())
    values = [
        "<withheld>" if is_secret_column(key[0]) else inspection.summarize_value(column[index])
        for column in (old_column, new_column)
    ]
    return [f"{_format_label(key)}: {count:,} differ{'s' * (count == 1)}, first in row {index:,}", *values]


def _format_label(key: tuple[Any, int]) -> str:
    label = key[0]
    if type(label) is tuple:
        return "/".join(_format_label((level, 0)) for level in label)
    return label if type(label) is str and len(label) <= 60 else inspection.summarize_value(label)


def _name_columns(verb: str, keys: list[Any]) -> list[str]:
    if len(keys) > MAX_NAMED_COLUMNS:
        return [f"{verb} {len(keys):,} columns"]
    return [f"{verb} column{'s' * (len(keys) > 1)} {', '.join(map(_format_label, keys))}"] if keys else []
