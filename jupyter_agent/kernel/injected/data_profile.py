"""Counts the nulls, distinct values and duplicate rows of in-memory data, and finds each column's range.

A count that comes from a sample is stated as a lower bound, which is true for the whole table. It is never
extrapolated, since a sample cannot show that a column is unique, constant or complete.
"""

from __future__ import annotations

import importlib
import random
import sys
import time
from typing import Any, NamedTuple

from jupyter_agent.kernel.injected.object_access import (
    PRINTABLE,
    get_class_attribute,
    get_type_name,
    has_library_type,
)
from jupyter_agent.kernel.injected.secret_labels import (
    has_labeled_secret,
    is_secret_column,
    select_row_labels,
)
from jupyter_agent.kernel.injected.value_format import (
    MAX_COLUMNS,
    format_distinct_values,
    format_item,
    is_low_cardinality,
    summarize_value,
)

MAX_UNSAMPLED_ROWS = 1_000_000
SAMPLE_SIZE = 100_000
MAX_SCANNED_ROWS = 50_000_000
"""Up to this size, the nulls and the range of a column are exact if one vectorized pass finds them."""


class Scan(NamedTuple):
    null_count: int
    nan_count: int = 0
    minimum: Any = None
    maximum: Any = None


class _Profiler:
    """Subclasses adapt a library. A column is that library's one-dimensional type."""

    unit = "rows"
    is_index = False

    def __init__(self, row_count: int, column_count: int, columns: list[tuple[Any, Any]]) -> None:
        self.row_count, self.column_count, self.columns = row_count, column_count, columns
        self.index_columns: list[tuple[Any, Any]] = []
        self._previous_text_column: Any = None
        self._index_labels: set[str] | None = None
        self.sample_indices = None
        if row_count > MAX_UNSAMPLED_ROWS:
            # A private generator leaves the user's random state unchanged.
            self.sample_indices = sorted(random.Random(0).sample(range(row_count), SAMPLE_SIZE))

    def take_sample(self, column: Any) -> Any:
        return column.take(self.sample_indices)

    def is_cheap_to_scan(self, column: Any) -> bool:
        return True

    def list_type_names(self, column: Any) -> list[str]:
        """Return the types of the non-null values of `column`, if its dtype does not state them."""
        return []

    def scan_column(self, column: Any) -> Scan:
        raise NotImplementedError

    def count_distinct(self, column: Any) -> tuple[int, Any] | None:
        """Return the number of distinct non-null values, and the column's key for `count_distinct_rows`."""
        raise NotImplementedError

    def list_distinct(self, column: Any) -> list[Any]:
        """Return the distinct non-null values of a column that `count_distinct` has accepted."""
        raise NotImplementedError

    def list_index_values(self) -> list[Any]:
        """Return the values of the index levels that can hold text."""
        return []

    def count_distinct_rows(self, keys: list[Any], deadline: float) -> int | None:
        raise NotImplementedError

    def build_profile(self, share_data: bool, deadline: float) -> list[str]:
        header = f"profile of all {self.row_count:,} {self.unit}"
        if self.sample_indices:
            header = (
                f"profile ('≥' and 'sampled' come from a random sample of {SAMPLE_SIZE:,} of {self.row_count:,} "
                f"{self.unit}; other figures are exact)"
            )
        lines, keys = self._profile_columns(self.columns, "", share_data, deadline)
        if self.column_count > len(lines):
            lines.append(f"… {self.column_count - len(lines):,} more columns not profiled")
        index_lines, index_keys = self._profile_columns(self.index_columns, "index ", share_data, deadline)
        duplicate_lines = []
        if self.column_count > 1:
            duplicate_lines.append(
                f"duplicate rows: {self._format_duplicates(keys, self.column_count, deadline)}"
            )
        if self.index_columns:
            count_text = self._format_duplicates(index_keys, len(self.index_columns), deadline)
            duplicate_lines.append(f"duplicate index labels: {count_text}")
        return [f"{header}:", *duplicate_lines, *index_lines, *lines]

    def _profile_columns(
        self, columns: list[tuple[Any, Any]], prefix: str, share_data: bool, deadline: float
    ) -> tuple[list[str], list[Any]]:
        lines: list[str] = []
        keys: list[Any] = []
        for label, column in columns:
            if time.monotonic() > deadline:
                break
            try:
                text = self._profile_column(label, column, share_data, self.is_index or bool(prefix), keys)
            except Exception as error:  # Each library has dtypes that lack one of these operations.
                text = f"not profiled ({get_type_name(error)})"
            name = "values" if label is None else format_item(None, label, True)
            lines.append(f"{prefix}{name}: {text}")
        return lines, keys

    def _profile_column(
        self, label: Any, column: Any, share_data: bool, is_index: bool, keys: list[Any]
    ) -> str:
        share_values = share_data and not is_secret_column(label)
        previous_column, self._previous_text_column = self._previous_text_column, None
        sample = self.take_sample(column) if self.sample_indices else column
        is_exact = not self.sample_indices or (
            self.row_count <= MAX_SCANNED_ROWS and self.is_cheap_to_scan(column)
        )
        scan = self.scan_column(column if is_exact else sample)
        parts = [f"{_format_count(scan.null_count, is_exact)} null"]
        if scan.nan_count:
            parts.append(f"{_format_count(scan.nan_count, is_exact)} NaN")
        if distinct := self.count_distinct(sample):
            parts.append(f"{_format_count(distinct[0], not self.sample_indices)} distinct")
            keys.append(distinct)
            # A range describes numbers and dates, and the level of an index may hold only its codes.
            if scan.minimum is None and not is_index:
                self._previous_text_column = sample
                if share_values and is_low_cardinality(distinct[0], self.row_count - scan.null_count):
                    parts[-1] += self._format_categories(label, sample, previous_column)
        if share_values and scan.minimum is not None:
            range_text = f"{summarize_value(scan.minimum)} to {summarize_value(scan.maximum)}"
            parts.append(range_text if is_exact else f"sampled {range_text}")
        if type_names := self.list_type_names(sample):
            parts.append(f"{'sampled ' if self.sample_indices else ''}types {'/'.join(type_names[:6])}")
        return ", ".join(parts)

    def _format_categories(self, label: Any, column: Any, previous_column: Any) -> str:
        """Return "" if the index or `previous_column` may label one of the values of `column` as a secret."""
        if self._index_labels is None:
            self._index_labels = select_row_labels(self.list_index_values())
        previous_cells = [] if previous_column is None else self.list_distinct(previous_column)
        values = self.list_distinct(column)
        if has_labeled_secret(self._index_labels | select_row_labels(previous_cells), values):
            return ""
        return format_distinct_values(label, values)

    def _format_duplicates(self, keys: list[Any], column_count: int, deadline: float) -> str:
        """`keys` are the results of `count_distinct` for the columns that can be compared."""
        compared_count = SAMPLE_SIZE if self.sample_indices else self.row_count
        distinct_count = None
        if any(count == compared_count for count, _ in keys):  # A unique column makes every row unique.
            distinct_count = compared_count
        elif keys and time.monotonic() < deadline:
            distinct_count = self.count_distinct_rows([key for _, key in keys], deadline)
        if distinct_count is None:
            return "not counted"
        duplicate_count = compared_count - distinct_count
        # Rows that are equal in the compared columns may differ in the others.
        if duplicate_count and len(keys) < column_count:
            return "not counted"
        if self.sample_indices and not duplicate_count:
            return "unknown (none sampled, but a sample misses most)"
        return _format_count(duplicate_count, not self.sample_indices)


def _format_count(count: int, is_exact: bool) -> str:
    return f"{count:,}" if is_exact else f"≥{count:,}"


class _PandasProfiler(_Profiler):
    def __init__(self, value: Any) -> None:
        self.pandas, self.numpy = sys.modules["pandas"], sys.modules["numpy"]
        index = None if has_library_type(value, "pandas", "Index") else value.index
        self._index: Any = index
        if has_library_type(value, "pandas", "DataFrame"):
            # By position, since labels may repeat.
            columns = [value.iloc[:, position] for position in range(min(value.shape[1], MAX_COLUMNS))]
            super().__init__(len(value), value.shape[1], [(column.name, column) for column in columns])
        elif index is None:
            self.is_index = True
            super().__init__(len(value), value.nlevels, self._list_levels(value))
        else:
            super().__init__(len(value), 1, [(value.name, value)])
        if index is not None and not has_library_type(index, "pandas", "RangeIndex"):
            self.index_columns = self._list_levels(index)
        if self.sample_indices:
            self._index_array = self.numpy.array(self.sample_indices)

    def list_index_values(self) -> list[Any]:
        if has_library_type(self._index, "pandas", "MultiIndex"):
            levels = self._index.levels
        else:
            levels = [self.take_sample(self._index) if self.sample_indices else self._index]
        return [value for level in levels if level.dtype.kind in "OU" for value in level.tolist()]

    def _list_levels(self, index: Any) -> list[tuple[Any, Any]]:
        if not has_library_type(index, "pandas", "MultiIndex"):
            return [(index.name, index)]
        return [(name, self._get_level(index, position)) for position, name in enumerate(index.names)]

    def _get_level(self, index: Any, position: int) -> Any:
        level = index.levels[position]
        if level.dtype.kind in "iufmM" or level.hasnans:
            return index.get_level_values(position)
        # The codes give the same counts, and a text level is not copied once for each row.
        return self.pandas.Series(
            self.pandas.Categorical.from_codes(index.codes[position], range(len(level)))
        )

    def take_sample(self, column: Any) -> Any:
        return column.take(self._index_array)

    def is_cheap_to_scan(self, column: Any) -> bool:
        return str(column.dtype) != "object" and getattr(column.dtype, "storage", None) != "python"

    def _list_types(self, column: Any) -> set[type]:
        return set(map(type, column.dropna().to_numpy())) if str(column.dtype) == "object" else set()

    def list_type_names(self, column: Any) -> list[str]:
        return sorted(get_class_attribute(cls, "__name__") for cls in self._list_types(column))

    def scan_column(self, column: Any) -> Scan:
        null_count = int(column.isna().sum())
        has_range = getattr(column.dtype, "kind", "O") in "iufmM" or str(column.dtype).startswith("period")
        if not has_range or null_count == len(column):
            return Scan(null_count)
        return Scan(null_count, 0, column.min(), column.max())

    def count_distinct(self, column: Any) -> tuple[int, Any] | None:
        if not all(map(_is_safe_to_hash, self._list_types(column))):
            return None
        codes, uniques = self.pandas.factorize(column.array)
        return len(uniques), (codes, len(uniques))

    def list_distinct(self, column: Any) -> list[Any]:
        return list(column.dropna().unique())

    def count_distinct_rows(self, keys: list[Any], deadline: float) -> int | None:
        row_codes, distinct_count = 0, 1
        # The most selective column comes first, so that the rows often become unique after few columns.
        for codes, code_count in sorted(keys, key=lambda key: -key[1]):
            if time.monotonic() > deadline:
                return None
            row_codes, uniques = self.pandas.factorize(
                row_codes * (code_count + 1) + codes.astype("int64") + 1
            )
            distinct_count = len(uniques)
            if distinct_count == len(codes):
                break
        return distinct_count


def _is_safe_to_hash(cls: type) -> bool:
    """Other types are unhashable, or could run the user's `__hash__` and `__eq__`."""
    full_name = f"{get_class_attribute(cls, '__module__')}.{get_class_attribute(cls, '__name__')}"
    is_plain = full_name in ("builtins.str", "builtins.int", "builtins.bytes", "numpy.str_")
    return is_plain or bool(PRINTABLE.fullmatch(full_name))


class _PolarsProfiler(_Profiler):
    def __init__(self, value: Any) -> None:
        frame = value.to_frame() if has_library_type(value, "polars", "Series") else value
        columns = map(frame.to_series, range(min(frame.width, MAX_COLUMNS)))
        super().__init__(frame.height, frame.width, [(column.name, column) for column in columns])

    def take_sample(self, column: Any) -> Any:
        return column.gather(self.sample_indices)

    def scan_column(self, column: Any) -> Scan:
        nan_count = (column.is_nan().sum() or 0) if column.dtype.is_float() else 0
        if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
            return Scan(column.null_count())
        if nan_count + column.null_count() == len(column):
            return Scan(column.null_count(), nan_count)
        return Scan(column.null_count(), nan_count, column.min(), column.max())

    def count_distinct(self, column: Any) -> tuple[int, Any] | None:
        if column.dtype.is_nested() or str(column.dtype) == "Object":
            return None
        values = column.drop_nulls()
        return (values.drop_nans() if column.dtype.is_float() else values).n_unique(), column

    def list_distinct(self, column: Any) -> list[Any]:
        return list(column.drop_nulls().unique())

    def count_distinct_rows(self, keys: list[Any], deadline: float) -> int | None:
        return int(sys.modules["polars"].DataFrame(keys).n_unique())


class _ArrowProfiler(_Profiler):
    def __init__(self, value: Any) -> None:
        self.arrow, self.compute = sys.modules["pyarrow"], importlib.import_module("pyarrow.compute")
        if has_library_type(value, "pyarrow", "Array", "ChunkedArray"):
            super().__init__(len(value), 1, [(None, value)])
            return
        positions = range(min(value.num_columns, MAX_COLUMNS))
        columns = [(value.schema.field(position).name, value.column(position)) for position in positions]
        super().__init__(value.num_rows, value.num_columns, columns)

    def scan_column(self, column: Any) -> Scan:
        types = self.arrow.types
        if types.is_dictionary(column.type):  # A null can also be an entry of the dictionary.
            column = column.cast(column.type.value_type)
        nan_count = 0
        if types.is_floating(column.type):
            nan_count = self.compute.sum(self.compute.is_nan(column)).as_py() or 0
        predicates = (
            types.is_integer,
            types.is_floating,
            types.is_decimal,
            types.is_timestamp,
            types.is_date,
        )
        has_range = any(predicate(column.type) for predicate in predicates)
        if not has_range or nan_count + column.null_count == len(column):
            return Scan(column.null_count, nan_count)
        extremes = self.compute.min_max(column).as_py()
        return Scan(column.null_count, nan_count, extremes["min"], extremes["max"])

    def count_distinct(self, column: Any) -> tuple[int, Any] | None:
        types = self.arrow.types
        if types.is_nested(column.type) or types.is_null(column.type):
            return None
        if types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        values = column
        if types.is_floating(column.type):
            values = column.filter(self.compute.invert(self.compute.is_nan(column)))
        return self.compute.count_distinct(values).as_py(), column

    def list_distinct(self, column: Any) -> list[Any]:
        return [value for value in self.compute.unique(column).to_pylist() if value is not None]

    def count_distinct_rows(self, keys: list[Any], deadline: float) -> int | None:
        names = [str(position) for position in range(len(keys))]
        return int(self.arrow.table(keys, names=names).group_by(names).aggregate([]).num_rows)


class _NumpyProfiler(_Profiler):
    unit = "elements"

    def __init__(self, value: Any) -> None:
        self.numpy = sys.modules["numpy"]
        self._is_memory_mapped = has_library_type(value, "numpy", "memmap")
        is_masked = has_library_type(value, "numpy.ma", "MaskedArray")
        array = value if is_masked else self.numpy.ndarray.view(value, self.numpy.ndarray)
        names = array.dtype.names or ()
        columns = [(name, array[name]) for name in names[:MAX_COLUMNS] if not array.dtype[name].shape]
        super().__init__(array.size, len(names) or 1, columns if names else [(None, array)])

    def take_sample(self, column: Any) -> Any:
        return column[self.numpy.unravel_index(self.sample_indices, column.shape)]

    def is_cheap_to_scan(self, column: Any) -> bool:
        return not self._is_memory_mapped and column.dtype.kind in "biufmM"

    def _drop_nulls(self, column: Any) -> Any:
        values = (
            column.compressed() if has_library_type(column, "numpy.ma", "MaskedArray") else column.ravel()
        )
        if values.dtype.kind == "O":
            return values[[not _is_null_object(value) for value in values]] if values.size else values
        is_null = self.numpy.isnan(values) if values.dtype.kind in "fcmM" else None
        return values[~is_null] if is_null is not None and is_null.any() else values

    def list_type_names(self, column: Any) -> list[str]:
        return sorted(set(map(get_type_name, self._drop_nulls(column)))) if column.dtype.kind == "O" else []

    def scan_column(self, column: Any) -> Scan:
        values = self._drop_nulls(column)
        if values.dtype.kind not in "iufmM" or not values.size:
            return Scan(column.size - values.size)
        return Scan(column.size - values.size, 0, values.min(), values.max())

    def count_distinct(self, column: Any) -> tuple[int, Any] | None:
        if column.dtype.hasobject:
            return None
        return len(self.numpy.unique(self._drop_nulls(column))), column

    def list_distinct(self, column: Any) -> list[Any]:
        return list(self.numpy.unique(self._drop_nulls(column)).tolist())

    def count_distinct_rows(self, keys: list[Any], deadline: float) -> int | None:
        if any(self._drop_nulls(key).size < key.size for key in keys):
            return None
        return len(self.numpy.unique(self.numpy.rec.fromarrays([key.ravel() for key in keys])))


def _is_null_object(value: Any) -> bool:
    return value is None or (type(value) is float and value != value)


def profile_value(value: Any, share_data: bool, deadline: float) -> list[str]:
    """Return no lines unless `value` is in-memory data. No column is started after the monotonic `deadline`."""
    profiler: _Profiler
    if has_library_type(value, "pandas", "DataFrame", "Series", "Index"):
        profiler = _PandasProfiler(value)
    elif has_library_type(value, "polars", "DataFrame", "Series"):
        profiler = _PolarsProfiler(value)
    elif has_library_type(value, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        profiler = _ArrowProfiler(value)
    elif has_library_type(value, "numpy", "ndarray"):
        profiler = _NumpyProfiler(value)
    else:
        return []
    return profiler.build_profile(share_data, deadline) if profiler.row_count and profiler.columns else []
