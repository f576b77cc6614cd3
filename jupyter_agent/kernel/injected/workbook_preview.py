"""Previews each sheet of a workbook as a grid with row numbers, so that titles and merged headers stay visible."""

from __future__ import annotations

import datetime
import importlib
import importlib.util
import io
import re
import time
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any, Iterator, NamedTuple  # noqa: UP035

from jupyter_agent.kernel.injected.sample_rows import MAX_SAMPLE_COLUMNS, format_cell
from jupyter_agent.kernel.injected.value_format import (
    MAX_COLUMNS,
    SAMPLE_ROWS,
    format_columns,
    format_omitted_count,
    format_row_count,
    summarize_value,
)

MAX_SHEETS = 50
MAX_READ_ROWS = 100
MAX_HEADER_SEARCH_ROWS = 15
MAX_MERGED_RANGES = 10
SCAN_TIMEOUT_SECONDS = 2
_LIBRARIES_BY_MEMBER = {
    r"xl/workbook\w*\.xml": "openpyxl",
    r"xl/workbook\.bin": "pyxlsb",
    r"content\.xml": "odf",
}
_CHUNK_SIZE = 1 << 20
_ROW_NUMBER = re.compile(rb'<(?:\w+:)?row\b[^>]*?\br="(\d+)"')
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z\d:]+)"')


class Sheet(NamedTuple):
    name: str
    rows: list[tuple[int, list[Any]]]
    """The number and the values of the first non-empty rows."""
    notes: list[str]


def preview_workbook(path: str, share_data: bool) -> list[Any]:
    library = _select_library(path)
    if not importlib.util.find_spec(library):
        if not importlib.util.find_spec("python_calamine"):
            raise ImportError(name="odfpy" if library == "odf" else library)
        library = "calamine"
    sheets, sheet_count = (
        _read_with_openpyxl(path) if library == "openpyxl" else _read_with_pandas(path, library)
    )
    blocks = [block for sheet in sheets for block in _format_sheet(sheet, share_data)]
    return [
        f"{sheet_count:,} sheet{'s' * (sheet_count != 1)}",
        *blocks,
        *format_omitted_count(sheet_count, len(sheets)),
    ]


def _select_library(path: str) -> str:
    """Select by content, since a workbook often has the suffix of another Excel format."""
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            if "EncryptedPackage".encode("utf-16-le") in file.read():
                raise ValueError("the workbook has a password")
            return "xlrd"
        member_names = "\n".join(zipfile.ZipFile(file).namelist())
    for pattern, library in _LIBRARIES_BY_MEMBER.items():
        if re.search(f"(?m)^{pattern}$", member_names):
            return library
    raise ValueError("the ZIP archive has no workbook")


class _LazyStringTable:
    """Parses the shared strings only as far as they are used. Parsing them all is most of openpyxl's load time."""

    def __init__(self, source: Any) -> None:
        self._nodes = importlib.import_module("openpyxl.xml.functions").iterparse(source)
        self._items: list[Any] = []

    def __getitem__(self, index: int) -> str:
        while index >= len(self._items):
            _, node = next(self._nodes)
            if node.tag.endswith("}si"):
                self._items.append(node)
        text = importlib.import_module("openpyxl.cell.text").Text.from_tree(self._items[index]).content
        return str(text).replace("x005F_", "")


def _read_with_openpyxl(path: str) -> tuple[list[Sheet], int]:
    excel: Any = importlib.import_module("openpyxl.reader.excel")

    def read_strings() -> None:
        if part := reader.package.find(excel.SHARED_STRINGS):
            reader.shared_strings = _LazyStringTable(reader.archive.open(part.PartName[1:]))

    # To find a missing size, openpyxl parses the whole sheet. A stated size is often wrong, so neither is used.
    excel.ReadOnlyWorksheet._get_size = lambda worksheet: None
    # Given a path, openpyxl would judge the file by its extension.
    reader = excel.ExcelReader(Path(path).open("rb"), read_only=True, data_only=True, keep_links=False)  # noqa: SIM115
    reader.read_strings = read_strings
    reader.read()
    deadline, sheets = time.monotonic() + SCAN_TIMEOUT_SECONDS, []
    for worksheet in reader.wb.worksheets[:MAX_SHEETS]:
        notes = [] if worksheet.sheet_state == "visible" else ["hidden"]
        with worksheet._get_source() as source:
            notes += _scan_sheet_xml(source, deadline)
        rows = _take_filled_rows(islice(worksheet.iter_rows(values_only=True), 10 * MAX_READ_ROWS))
        sheets.append(Sheet(worksheet.title, rows, notes))
    return sheets, len(reader.wb.worksheets)


def _scan_sheet_xml(source: Any, deadline: float) -> list[str]:
    """Find the last row with a value, and the merged ranges, which follow the cells. Parsing is 50 times slower."""
    last_row_number, pending, has_uncomputed_formula = 0, b"", False
    merged_ranges: list[bytes] = []
    for chunk in iter(lambda: source.read(_CHUNK_SIZE), b""):
        data = pending + chunk
        value_end = max(data.rfind(b"v>"), data.rfind(b"is>"))
        row_start = max(
            data.rfind(b"<row ", 0, max(value_end, 0)), data.rfind(b":row ", 0, max(value_end, 0)) - 8
        )
        if row_start >= 0 and (match := _ROW_NUMBER.search(data, row_start)):
            last_row_number = int(match[1])
        merged_ranges += _MERGED_RANGE.findall(data)
        has_uncomputed_formula = has_uncomputed_formula or bool(
            re.search(rb"</f>(<v ?/>|<v></v>|</c>)", data)
        )
        pending = data[-65536:]
        if len(chunk) == _CHUNK_SIZE and time.monotonic() > deadline:
            return [f"at least {last_row_number:,} rows"]
    notes = [f"last row {last_row_number:,}"] if last_row_number else []
    if names := list(dict.fromkeys(name.decode() for name in merged_ranges)):
        shown_names = names[:MAX_MERGED_RANGES]
        notes.append("merged " + " ".join(shown_names + format_omitted_count(len(names), len(shown_names))))
    return notes + ["has formulas without a saved result, which read as empty"] * has_uncomputed_formula


def _read_with_pandas(path: str, engine: str) -> tuple[list[Sheet], int]:
    workbook = importlib.import_module("pandas").ExcelFile(io.BytesIO(Path(path).read_bytes()), engine=engine)
    sheets = []
    for name in workbook.sheet_names[:MAX_SHEETS]:
        frame = workbook.parse(name, header=None, dtype=object, na_filter=False)
        rows = _take_filled_rows(frame.itertuples(index=False, name=None))
        sheets.append(Sheet(name, rows, [f"last row {len(frame):,}"] if rows else []))
    return sheets, len(workbook.sheet_names)


def _take_filled_rows(rows: Iterator[Any]) -> list[tuple[int, list[Any]]]:
    numbered_rows = (
        (number, [None if value == "" else value for value in row]) for number, row in enumerate(rows, 1)
    )
    return list(islice((row for row in numbered_rows if _count_values(row[1])), MAX_READ_ROWS))


def _count_values(row: list[Any]) -> int:
    return sum(value is not None for value in row)


def find_header_index(rows: list[list[Any]]) -> int | None:
    """Return the index of the first row that is nearly as wide as the widest, if it looks like column names."""
    counts = [_count_values(row) for row in rows[: 2 * MAX_HEADER_SEARCH_ROWS]]
    width = max(counts)
    for index, row in enumerate(rows[:MAX_HEADER_SEARCH_ROWS]):
        if counts[index] >= min(width, max(2, 0.7 * width)):
            # A wide table has years or months as column names.
            is_label = [
                isinstance(value, (str, datetime.date)) or (type(value) is int and 1900 <= value <= 2100)
                for value in row
                if value is not None
            ]
            return index if all(is_label) else None
    return None


def _format_sheet(sheet: Sheet, share_data: bool) -> list[Any]:
    title = ", ".join([f"sheet {summarize_value(sheet.name)}", *sheet.notes])
    if not sheet.rows:
        has_later_rows = any("row" in note for note in sheet.notes)
        return [f"{title}: {'no values in its first rows' if has_later_rows else 'empty'}"]
    width = max(len(row) for _, row in sheet.rows)
    rows = [row + [None] * (width - len(row)) for _, row in sheet.rows]
    positions = [position for position in range(width) if any(row[position] is not None for row in rows)]
    header_index = find_header_index(rows)
    body_start = 0 if header_index is None else header_index + 1
    lines = [title]
    if header_index is not None:
        number = sheet.rows[header_index][0]
        lines.append(f"probable header: row {number} (pandas header={number - 1})")
    columns = []
    for position in positions[:MAX_COLUMNS]:
        type_names = {type(row[position]).__name__ for row in rows[body_start:]} - {"NoneType"}
        # The header is a guess and may be data, so without `share_data` columns are named by letter.
        name = rows[header_index][position] if share_data and header_index is not None else None
        if position and _is_value_of_previous_cell(rows[header_index or 0], position, len(positions)):
            name = (
                name
                if format_cell(name, [rows[header_index or 0][position - 1]]) == format_cell(name)
                else None
            )
        columns.append((_get_column_letter(position) if name is None else name, "/".join(sorted(type_names))))
    lines += format_columns(columns, len(positions))
    if not share_data:
        return lines
    shown_positions = positions[:MAX_SAMPLE_COLUMNS]
    table = [["row", *map(_get_column_letter, shown_positions)]]
    for index, row in enumerate(rows[: body_start + SAMPLE_ROWS]):
        cells = [str(sheet.rows[index][0])]
        for position in shown_positions:
            # Any row above may be the real header.
            labels = [upper_row[position] for upper_row in rows[:index]]
            if position and (
                index != header_index or _is_value_of_previous_cell(row, position, len(positions))
            ):
                labels.append(row[position - 1])
            cells.append(format_cell(row[position], labels))
        table.append(cells)
    return [
        *lines,
        f"first rows (the types above are from {format_row_count(len(rows) - body_start)}):",
        table,
    ]


def _is_value_of_previous_cell(header: list[Any], position: int, column_count: int) -> bool:
    """Whether a cell of the probable `header` may instead be a value in a list of settings."""
    return column_count <= 2 or not re.fullmatch(r"[^\W\d]+(?: [^\W\d]+)*", str(header[position]))


def _get_column_letter(position: int) -> str:
    return (_get_column_letter(position // 26 - 1) if position >= 26 else "") + chr(ord("A") + position % 26)
