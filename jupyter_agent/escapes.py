"""Terminal escape sequences, in each notation that outputs use."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

Span = tuple[int, int]

_ANSI_PATTERN = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?"
_COLOR_PATTERN = r"\[(?:[0-9;:]*m|[0-2]?K)"
# IPython highlights a traceback's source twice, and Pygments 3 prints the first pass's ESC as `^[`.
_ESCAPE = re.compile(rf"{_ANSI_PATTERN}|\^\[{_COLOR_PATTERN}")
# Includes ESC as repr() and JSON print it, which is ordinary source text and so is never stripped.
HIGHLIGHTING = re.compile(rf"\x1b{_COLOR_PATTERN}|\^\[{_COLOR_PATTERN}|\\\\?(?:x1b|u001b){_COLOR_PATTERN}")


def strip_escapes(text: str) -> str:
    return _ESCAPE.sub("", text) if "\x1b" in text or "^[[" in text else text


def find_ignoring_highlighting(text: str, find_spans: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    """Run `find_spans` on `text` without its color sequences, and yield the spans as indexes into `text`."""
    if "[" not in text or not ("\x1b" in text or "^[[" in text or "1b[" in text):
        yield from find_spans(text)
        return
    plain_indexes, removed_counts = [], [0]
    for match in HIGHLIGHTING.finditer(text):
        plain_indexes.append(match.start() - removed_counts[-1])
        removed_counts.append(removed_counts[-1] + len(match[0]))
    for start, end in find_spans(HIGHLIGHTING.sub("", text)):
        yield (
            start + removed_counts[bisect_right(plain_indexes, start)],
            end + removed_counts[bisect_right(plain_indexes, end - 1)],
        )
