"""Reads how long a cell's last run took, from what JupyterLab, nbclient, papermill or `%%time` recorded."""

import re
from contextlib import suppress
from datetime import datetime

from jupyter_agent.workspace.notebook.document import MAGIC_PATTERN, Cell, get_nested_value, join_text

_TIMESTAMP_KEYS = (
    ("execution", "iopub.execute_input", "shell.execute_reply"),
    ("ExecuteTime", "start_time", "end_time"),
    ("papermill", "start_time", "end_time"),
)
_WALL_TIME = re.compile(r"^Wall time: (.*)", re.MULTILINE)
_TIME_PART = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(d|h|min|s)\b")
_UNIT_SECONDS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


def get_recorded_seconds(cell: Cell) -> float | None:
    for section, *keys in _TIMESTAMP_KEYS:
        with suppress(TypeError, ValueError):
            start, end = (
                datetime.fromisoformat(get_nested_value(cell.raw, "metadata", section, key)) for key in keys
            )
            return (end - start).total_seconds()
    if "%time" not in cell.source or not MAGIC_PATTERN.search(cell.source):
        return None
    wall_times = _WALL_TIME.findall("".join(join_text(output.get("text")) for output in cell.outputs))
    parts = _TIME_PART.findall(" ".join(wall_times))
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts) if wall_times else None
