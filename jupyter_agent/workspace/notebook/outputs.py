"""Formats cell outputs for the model as short plain text, which is redacted before it is truncated."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from jupyter_agent.escapes import strip_escapes
from jupyter_agent.formatting import truncate_text
from jupyter_agent.workspace.notebook.deferred_outputs import list_output_types
from jupyter_agent.workspace.notebook.document import get_nested_value, join_text
from jupyter_agent.workspace.notebook.html_table import Table, parse_html_table
from jupyter_agent.workspace.notebook.html_text import convert_html_to_text
from jupyter_agent.workspace.notebook.table_text import format_table, normalize_printed_tables
from jupyter_agent.workspace.notebook.traceback_parser import Frame, parse_frames

Outputs = Sequence[dict[str, Any]]
Redact = Callable[[str], str]

SUMMARY_CHARS = 40
ERROR_SUMMARY_CHARS = 100
_SUMMARY_WINDOW_CHARS = 8000
"""Longer than a private key, so that the redactor receives all of a secret that extends into the last line."""

_UNPRINTABLE_CHARACTER = re.compile("[\x00-\x07\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
_BARE_REPR = re.compile(r"<[\w.]+(?: object)?(?: at 0x\w+)?>")
_ARTIST_REPR = re.compile(r"\[?<(matplotlib|seaborn|Axes)|Text\(")
_RASTER_MIME_TYPES = ("image/png", "image/jpeg")
_CHART_MIME_PATTERN = re.compile(r"plotly|vega|bokeh|holoviews")

_TRACEBACK_BANNER = re.compile(r"\A-{20,}\n(\S+) +")


@dataclass(frozen=True)
class CellFailure:
    name: str
    message: str
    """Not redacted, and it often quotes data."""
    frames: list[Frame]
    """In printed order: causes first, and the innermost frame of the final error last."""


@dataclass(frozen=True)
class OutputPart:
    kind: str
    text: str = ""
    """Empty if the output has no text form, as for a plot."""
    output: dict[str, Any] | None = None
    """The output itself, for an error."""
    data: dict[str, Any] = field(default_factory=dict)
    """The MIME bundle, for a result or a display."""

    def parse_table(self) -> Table | None:
        return parse_html_table(join_text(self.data.get("text/html"))) if self.kind == "result" else None

    def get_image_url(self) -> str:
        for mime_type in _RASTER_MIME_TYPES:
            if base64_data := "".join(join_text(self.data.get(mime_type)).split()):
                return f"data:{mime_type};base64,{base64_data}"
        return ""


def clean_terminal_text(text: str) -> str:
    text = strip_escapes(text)
    if "\r" in text or "\b" in text:
        text = "\n".join(map(_apply_cursor_controls, text.split("\n")))
    return _UNPRINTABLE_CHARACTER.sub("", text)


def summarize_outputs(outputs: Outputs, share_data: bool, redact: Redact) -> str:
    if error := _find_last_error(outputs):
        name, message = _get_name_and_message(error)
        line = f"{name}: {message}" if share_data and message else name
        return _truncate_to_line(redact(line), ERROR_SUMMARY_CHARS)
    parts = parse_outputs(outputs)
    labels = list(dict.fromkeys(part.kind for part in parts if not part.text))[:3]
    if text_parts := [part for part in parts if part.text and not (labels and is_plot_repr(part))]:
        labels.append(
            _summarize_text(text_parts, redact)
            if share_data
            else _format_line_count("\n".join(part.text for part in text_parts))
        )
    return ", ".join(labels)


def render_outputs(outputs: Outputs, max_chars: int, share_data: bool, redact: Redact) -> str:
    blocks, parts = [], parse_outputs(outputs)
    tables = [part.parse_table() if share_data else None for part in parts]
    # The tables share what the other outputs leave, and at least half of the limit.
    other_length = sum(len(part.text) + 10 for part, table in zip(parts, tables, strict=True) if not table)
    table_length = max(max_chars - other_length, max_chars // 2) // max(1, sum(map(bool, tables))) - 1
    for part, table in zip(parts, tables, strict=True):
        if part.output and not share_data:
            blocks.append(_format_failure_without_values(_parse_failure(part.output)))
        elif not part.text:
            blocks.append(f"[{part.kind}]")
        elif not share_data:
            blocks.append(f"[{part.kind}: {_format_line_count(part.text)}]")
        elif table:
            blocks.append(format_table(table, table_length, redact))
        elif part.kind in ("stdout", "result"):
            blocks.append(normalize_printed_tables(part.text, redact))
        else:
            blocks.append(f"[stderr]\n{part.text}" if part.kind == "stderr" else part.text)
    # Results and errors come last.
    return truncate_text(redact("\n".join(blocks)), max_chars, head_fraction=1 / 3)


def extract_images(outputs: Outputs) -> list[str]:
    displays = [output for output in outputs if "data" in output]
    return [url for part in parse_outputs(displays) if (url := part.get_image_url())]


def is_plot_repr(part: OutputPart) -> bool:
    """Whether `part` is a result such as `[<matplotlib.lines.Line2D at 0x...>]`, which is noise next to its plot."""
    return part.kind == "result" and bool(_ARTIST_REPR.match(part.text))


def find_failure(outputs: Outputs) -> CellFailure | None:
    error = _find_last_error(outputs)
    return _parse_failure(error) if error else None


def _exclude_agent_outputs(outputs: Outputs) -> Outputs:
    return [output for output in outputs if not get_nested_value(output, "metadata", "jupyter_agent")]


def _apply_cursor_controls(line: str) -> str:
    for segment in reversed(line.split("\r")):
        characters: list[str] = []
        for fragment in re.findall("\b+|[^\b]+", segment):
            if fragment[0] == "\b":
                del characters[-len(fragment) :]
            else:
                characters += fragment
        if (text := "".join(characters)).strip():
            return text
    return ""


def parse_outputs(outputs: Outputs) -> list[OutputPart]:
    parts = []
    for stream, group in groupby(_exclude_agent_outputs(outputs), _get_stream_name):
        if stream:  # A kernel can split a stream anywhere, even inside a progress bar or a secret.
            text = clean_terminal_text("".join(join_text(output.get("text")) for output in group)).rstrip()
            parts += [OutputPart(stream, text)] if text else []
        else:
            parts += filter(None, map(_parse_output, group))
    return parts


def _get_stream_name(output: dict[str, Any]) -> str | None:
    if output.get("output_type") != "stream":
        return None
    return "stderr" if output.get("name") == "stderr" else "stdout"


def _parse_output(output: dict[str, Any]) -> OutputPart | None:
    if output.get("output_type") == "error":
        name, message = _get_name_and_message(output)
        text = _TRACEBACK_BANNER.sub(r"\1 ", _get_traceback_text(output)).strip()
        if message not in text or not text:
            text = f"{text}\n{name}: {message}".strip()
        return OutputPart("error", text, output)
    data = output.get("data")
    if not isinstance(data, dict) or not data:
        return None
    part = _parse_mime_bundle(data)
    return part and replace(part, data=data)


def _parse_mime_bundle(data: dict[str, Any]) -> OutputPart | None:
    plain_text = clean_terminal_text(join_text(data.get("text/plain"))).rstrip()
    if any("jupyter.widget" in mime for mime in data):
        return OutputPart("widget")
    if any(_CHART_MIME_PATTERN.search(mime) for mime in data):
        return OutputPart("plot")
    if any(mime.startswith("image/") for mime in data):
        return OutputPart(
            "plot" if plain_text.lower().startswith(("<figure", "<matplotlib", "plot")) else "image"
        )
    if plain_text and not _BARE_REPR.fullmatch(plain_text):
        return OutputPart("result", plain_text)
    if rich_text := clean_terminal_text(extract_rich_text(data)).strip():
        return OutputPart("result", rich_text)
    if mime_type := next((mime for mime in data if mime != "text/plain"), None):
        return OutputPart("HTML" if mime_type == "text/html" else _truncate_to_line(mime_type, SUMMARY_CHARS))
    return OutputPart("result", plain_text) if plain_text else None


def extract_rich_text(data: dict[str, Any]) -> str:
    if text := data.get("text/markdown") or data.get("text/latex"):
        return join_text(text)
    if "application/json" in data:
        return json.dumps(data["application/json"], ensure_ascii=False)
    return convert_html_to_text(join_text(data.get("text/html")))


def _summarize_text(parts: list[OutputPart], redact: Redact) -> str:
    text = "\n".join(part.text for part in parts)
    if len(text) < _SUMMARY_WINDOW_CHARS:
        text = normalize_printed_tables(text, redact)
    if "\n" not in text:
        return _truncate_to_line(redact(text), SUMMARY_CHARS)
    window_start = text.rfind("\n", 0, max(0, text.rfind("\n") - _SUMMARY_WINDOW_CHARS)) + 1
    last_line = redact(text[window_start:]).rpartition("\n")[2]
    return f"{_format_line_count(text)}, last: {_truncate_to_line(last_line, SUMMARY_CHARS)}"


def _format_line_count(text: str) -> str:
    line_count = text.count("\n") + 1
    return "1 line" if line_count == 1 else f"{line_count:,} lines"


def _truncate_to_line(text: str, limit: int) -> str:
    line = " ".join(text.split(maxsplit=limit))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def _find_last_error(outputs: Outputs) -> dict[str, Any] | None:
    if "error" not in list_output_types(outputs):
        return None
    return next(
        (
            output
            for output in reversed(_exclude_agent_outputs(outputs))
            if output.get("output_type") == "error"
        ),
        None,
    )


def _get_name_and_message(error: dict[str, Any]) -> tuple[str, str]:
    return clean_terminal_text(join_text(error.get("ename"))) or "Error", clean_terminal_text(
        join_text(error.get("evalue"))
    ).strip()


def _get_traceback_text(error: dict[str, Any]) -> str:
    entries = error.get("traceback")
    return clean_terminal_text(
        "\n".join(map(join_text, entries)) if isinstance(entries, list) else join_text(entries)
    )


def _parse_failure(error: dict[str, Any]) -> CellFailure:
    name, message = _get_name_and_message(error)
    # A message may quote text that looks like frames.
    return CellFailure(
        name, message, parse_frames(_get_traceback_text(error).replace(f"{name}: {message}", name))
    )


def _format_failure_without_values(failure: CellFailure) -> str:
    lines = []
    for frame in failure.frames:
        location = frame.path or f"Cell [{frame.execution_count or ' '}]"
        lines.append(f"{location}, line {frame.line}: {frame.code}")
    return "\n".join([*lines, f"{failure.name} (its message is withheld, as share_data is off)"])
