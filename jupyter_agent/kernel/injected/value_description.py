"""Describes one value from its first few items, so the cost is independent of its size."""

from __future__ import annotations

import sys
import types
from itertools import islice
from typing import Any

from jupyter_agent.kernel.injected.object_access import (
    PRINTABLE,
    get_attributes,
    get_class_attribute,
    get_container_type,
    get_full_type_name,
    get_type_name,
    has_library_type,
    has_type,
)
from jupyter_agent.kernel.injected.secret_labels import (
    has_labeled_secret,
    is_secret_column,
    select_row_labels,
    should_withhold,
)
from jupyter_agent.kernel.injected.value_format import (
    LONG_TEXT_LENGTH,
    MAX_COLUMNS,
    MAX_ITEMS,
    SAMPLE_COLUMNS,
    SAMPLE_ROWS,
    SHORT_TEXT_LENGTH,
    WITHHELD,
    format_columns,
    format_item,
    format_omitted_count,
    format_string,
    format_summary_line,
    limit_lines,
    summarize_value,
)

MAX_DESCRIPTION_LENGTH = 4000


def describe_variable(name: str, value: Any, share_data: bool) -> str:
    lines = [format_summary_line(name, value, share_data)]
    try:
        details = _describe_details(value, share_data and not should_withhold(name, value))
    except Exception as error:
        details = [f"(could not be read: {get_type_name(error)})"]
    return "\n".join(lines + limit_lines(details, MAX_DESCRIPTION_LENGTH))


def _describe_details(value: Any, share_data: bool) -> list[str]:
    if has_library_type(value, "pandas", "DataFrame", "Series", "Index"):
        return _describe_pandas(value, share_data)
    if has_library_type(value, "polars", "DataFrame", "Series"):
        return _describe_polars(value, share_data)
    if has_library_type(value, "polars", "LazyFrame"):
        return ["not collected"]  # Even its schema can trigger I/O or run user code.
    if has_library_type(value, "numpy", "ndarray"):
        return _describe_numpy(value, share_data)
    if has_library_type(value, "torch", "Tensor"):
        return _describe_torch(value, share_data)
    if has_type(value, str):
        return (
            [format_string(value, LONG_TEXT_LENGTH)]
            if share_data and str.__len__(value) > SHORT_TEXT_LENGTH
            else []
        )
    if base := get_container_type(value):
        return _describe_container(value, base, share_data)
    if has_type(value, (type, types.ModuleType)) or PRINTABLE.fullmatch(get_full_type_name(value)):
        return []
    attributes = dict(islice(get_attributes(value).items(), 10 * MAX_ITEMS))
    if has_library_type(value, "torch.nn", "Module"):
        attributes = {**attributes["_modules"], **attributes["_parameters"], **attributes}
    public_items = [
        (key, item) for key, item in attributes.items() if type(key) is str and not key.startswith("_")
    ]
    lines = [f".{key} = {format_item(key, item, share_data)}" for key, item in public_items[:MAX_ITEMS]]
    return lines + format_omitted_count(len(public_items), len(lines))


def _describe_container(value: Any, base: Any, share_data: bool) -> list[str]:
    if base is dict:
        items = list(islice(dict.items(value), MAX_ITEMS))
    else:
        fields = get_class_attribute(type(value), "__dict__").get("_fields", ()) if base is tuple else ()
        items = list(zip(fields or [None] * MAX_ITEMS, islice(base.__iter__(value), MAX_ITEMS)))  # noqa: B905
    if not share_data:  # Keys are as often data as values are.
        type_names = sorted({get_type_name(item) for _, item in items})
        return [f"holds {', '.join(type_names)}"] if type_names else []
    lines = [
        (f"{format_item(None, key, True)}: " if base is dict or key else "") + format_item(key, item, True)
        for key, item in items
    ]
    return lines + format_omitted_count(base.__len__(value), len(lines))


def _describe_pandas(value: Any, share_data: bool) -> list[str]:
    pandas = sys.modules["pandas"]
    if has_type(value, pandas.Index):
        share_values = share_data and not is_secret_column(tuple(value.names))
        return [f"dtype: {value.dtype}", *_format_first_values(value[:MAX_ITEMS].tolist(), share_values)]
    sample = value.iloc[:SAMPLE_ROWS]
    sample = sample.to_frame() if has_type(value, pandas.Series) else sample
    column_count, sample = sample.shape[1], sample.iloc[:, :MAX_COLUMNS]
    columns = [(label, str(column.dtype), column.tolist()) for label, column in sample.items()]
    names = ", ".join(summarize_value(name) for name in sample.index.names if name is not None)
    index_line = f"index: {get_type_name(value.index)} {names}".rstrip()
    index_label = sample.index.name if sample.index.nlevels == 1 else tuple(sample.index.names)
    labels = (index_label, "", sample.index.tolist())
    return [index_line, *format_table(columns, column_count, share_data, [labels])]


def _describe_polars(value: Any, share_data: bool) -> list[str]:
    sample = value.head(SAMPLE_ROWS)
    sample = sample.to_frame() if has_library_type(value, "polars", "Series") else sample
    columns = []
    for column in map(sample.to_series, range(min(sample.width, MAX_COLUMNS))):
        dtype_name = str(column.dtype.base_type())  # The full name of an Enum lists its values.
        # One nested value can hold millions of others.
        columns.append(
            (column.name, dtype_name, [...] * len(column) if column.dtype.is_nested() else column.to_list())
        )
    return format_table(columns, sample.width, share_data, [])


def format_table(columns: list[Any], column_count: int, share_data: bool, index: list[Any]) -> list[str]:
    lines = format_columns([(label, dtype) for label, dtype, _ in columns], column_count)
    if share_data and columns:
        sample = index + columns[:SAMPLE_COLUMNS]
        cells = [
            [WITHHELD] * len(values)
            if is_secret_column(label)
            else ["…" if value is ... else format_item(label, value, True) for value in values]
            for label, _, values in sample
        ]
        lines.append(f"first rows{' (index first)' if index else ''}:")
        # In a table of settings, a value's label is the cell before it, or the row's index label.
        for position in range(1, len(sample)):
            for row_index, value in enumerate(sample[position][2]):
                row_cells = [values[row_index] for _, _, values in [*index, sample[position - 1]]]
                parts = [part for cell in row_cells for part in (cell if type(cell) is tuple else [cell])]
                if has_labeled_secret(select_row_labels(parts), [value]):
                    cells[position][row_index] = WITHHELD
        lines += [" | ".join(row) for row in zip(*cells)]  # noqa: B905
    return lines


def _describe_numpy(value: Any, share_data: bool) -> list[str]:
    numpy = sys.modules["numpy"]
    array = (
        value if get_full_type_name(value).startswith("numpy.") else numpy.ndarray.view(value, numpy.ndarray)
    )
    sample = array.flat[:MAX_ITEMS] if share_data else array
    if share_data and array.dtype.names:
        sample = [dict(zip(array.dtype.names, row)) for row in sample.tolist()]  # noqa: B905
    elif share_data and has_library_type(value, "numpy.ma", "MaskedArray"):
        sample = sample.tolist()
    elif share_data:
        sample = list(numpy.asarray(sample).ravel())
    return [f"dtype: {array.dtype}", *_format_first_values(sample, share_data)]


def _describe_torch(value: Any, share_data: bool) -> list[str]:
    torch = sys.modules["torch"]
    lines = [f"dtype: {value.dtype}, device: {value.device}, requires_grad: {value.requires_grad}"]
    # Reading from a GPU would block until its pending computation ends.
    if share_data and value.device.type == "cpu" and value.layout == torch.strided and value.numel():
        row = value.detach()[(0,) * (value.dim() - 1)][:MAX_ITEMS] if value.dim() else value.detach()[None]
        lines += _format_first_values(
            [float(f"{element:.6g}") if type(element) is float else element for element in row.tolist()], True
        )
    return lines


def _format_first_values(values: Any, share_data: bool) -> list[str]:
    if not share_data or not values:
        return []
    return ["first values: " + ", ".join(format_item(None, value, True) for value in values)]
