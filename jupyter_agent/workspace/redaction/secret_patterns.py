"""Finds secrets by their format.

Each pattern starts with a literal, and runs only if the text contains that literal. Repeats that can fail are bounded
or cannot overlap, so matching takes linear time.
"""

import re
from collections.abc import Iterator

from jupyter_agent.escapes import Span
from jupyter_agent.workspace.redaction.literal_search import compile_ascii_pattern, select_present_literals

# The pattern that follows each prefix. The prefix is part of the secret.
_TOKEN_PATTERNS = {
    "sk-": r"(?=[\w-]{0,80}?(?:[A-Z]|\d[a-z]+\d|[a-z\d]{20}))[\w-]{20,}",
    "sk_": r"(?:live_|test_)?[A-Za-z\d]{20,}",
    "rk_live_": r"[A-Za-z\d]{16,}",
    "gsk_": r"[A-Za-z\d]{30,}",
    "xai-": r"[A-Za-z\d]{30,}",
    "hf_": r"[A-Za-z\d]{30,}",
    "gh": r"[pousr]_[A-Za-z\d]{30,}",
    "github_pat_": r"\w{30,}",
    "glpat-": r"[\w-]{20,}",
    "npm_": r"[A-Za-z\d]{36,}",
    "pypi-Ag": r"[\w-]{40,}",
    "xox": r"[abeprs]-[A-Za-z\d-]{10,}",
    "dapi": r"[a-f\d]{32}\b",
    "AKIA": r"[A-Z\d]{16}\b",
    "ASIA": r"[A-Z\d]{16}\b",
    "AIza": r"[\w-]{35,}",
    "GOCSPX-": r"[\w-]{20,}",
    "ya29.": r"[\w-]{30,}",
    "SG.": r"[\w-]{22}\.[\w-]{40,}",
    "eyJ": r"(?<!-eyJ)[\w-]{8,}+\.eyJ[\w-]{8,}+(?:\.[\w-]*)?",
}
_RANDOMNESS_LOOKAHEAD = r"(?=[\w+/=.~-]{0,60}?\d[A-Za-z]{1,20}\d)"
# The pattern that follows each case-insensitive word. The group is the secret.
_LABEL_PATTERNS = {
    "://": r"[^\s/:@]{0,100}+:(?![$<%*\{]|\d+;|(?i:pass|password|pwd|secret|x+)@)([^\s/\"'`]{3,200})@(?=[\w\[\{$])",
    "hooks.slack.com/": r"\w{1,20}/([\w/]{30,})",
    "bearer ": rf"{_RANDOMNESS_LOOKAHEAD}([\w+/=.~-]{{16,}})",
}
_PRIVATE_KEY = "PRIVATE KEY"
_MAX_KEY_LENGTH = 16_000
_MAX_GAP_LENGTH = 200


def _require_word_start(prefix: str) -> str:
    # The lookbehind follows the literal, so it does not slow the scan. An escaped `\n` is also a boundary.
    return rf"{prefix}(?:(?<!\w{prefix})|(?<=\\[nrt]{prefix})|(?<=\dm{prefix}))"


_TOKEN_SOURCES = [
    (prefix, _require_word_start(re.escape(prefix)) + suffix) for prefix, suffix in _TOKEN_PATTERNS.items()
]
_LABEL_SOURCES = [(word.encode(), suffix) for word, suffix in _LABEL_PATTERNS.items()]


def find_secret_patterns(text: str) -> Iterator[Span]:
    """Yield the spans of the secrets in `text`, unordered. No span crosses a line ending."""
    for _, token_source in select_present_literals(text, _TOKEN_SOURCES):
        yield from (match.span() for match in compile_ascii_pattern(token_source).finditer(text))
    # This has exactly one byte for each character, whereas str.lower can change the length.
    lowercase_bytes = text.encode("ascii", "replace").lower()
    for word, label_source in select_present_literals(lowercase_bytes, _LABEL_SOURCES):
        label_pattern = compile_ascii_pattern(label_source)
        position = lowercase_bytes.find(word)
        while position >= 0:
            position += len(word)
            if match := label_pattern.match(text, position):
                if match.lastindex:
                    yield match.span(match.lastindex)
                position = match.end()
            position = lowercase_bytes.find(word, position)
    if has_multiline_secret(text):
        yield from _find_private_keys(text)


def has_multiline_secret(text: str) -> bool:
    """Whether `text` may contain a secret that is detectable only together with its surrounding lines."""
    return _PRIVATE_KEY in text


def get_secret_prefilter_patterns() -> list[str]:
    """Return regexes of which at least one matches any text in which `find_secret_patterns` finds a span."""
    label_patterns = (f"(?i:{re.escape(word)})(?:{suffix})" for word, suffix in _LABEL_PATTERNS.items())
    token_patterns = (re.escape(prefix) + suffix for prefix, suffix in _TOKEN_PATTERNS.items())
    return [f"(?a){pattern}" for pattern in (*token_patterns, *label_patterns, _PRIVATE_KEY)]


def _find_private_keys(text: str) -> Iterator[Span]:
    """Yield one span for each line of a key. Truncated output may contain only one of the two markers."""
    for marker in re.finditer(r"-----(BEGIN|END) [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----", text):
        if marker[1] == "BEGIN":
            start = marker.end()
            end_index = text.find("-----", start, start + _MAX_KEY_LENGTH)
            body = text[start : start + _MAX_KEY_LENGTH if end_index < 0 else end_index]
            has_end_marker = end_index >= 0 and text.startswith("-----END", end_index)
            spans = _take_contiguous_spans(_find_key_lines(body), 0)
        else:
            min_start = max(0, marker.start() - _MAX_KEY_LENGTH)
            start = max(min_start, text.rfind("-----", min_start, marker.start()))
            body, has_end_marker = text[start : marker.start()], True
            spans = _take_contiguous_spans(_find_key_lines(body)[::-1], len(body))[::-1]
        if spans and has_end_marker and len(body) - spans[-1][1] <= _MAX_GAP_LENGTH:
            # The last line is shorter than the others.
            trailing_matches = re.compile(r"(?:\\+[nr])*+([A-Za-z\d+/=]{4,})").finditer(body, spans[-1][1])
            spans += [match.span(1) for match in trailing_matches]
        yield from ((start + span_start, start + span_end) for span_start, span_end in spans)


def _find_key_lines(body: str) -> list[Span]:
    line_matches = re.finditer(r"\\[nr]|([A-Za-z\d+/]{32,}=*|\[REDACTED:\w{6}\])", body)
    return [line.span() for line in line_matches if line[1]]


def _take_contiguous_spans(spans: list[Span], boundary: int) -> list[Span]:
    """Return `spans` up to the first gap that is too wide for quotes, indentation or a header."""
    for index, span in enumerate(spans):
        near_index, far_index = sorted(span, key=lambda position: abs(position - boundary))
        if abs(near_index - boundary) > _MAX_GAP_LENGTH:
            return spans[:index]
        boundary = far_index
    return spans
