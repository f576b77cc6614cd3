"""Locates the text that the model wants to replace. Fuzzy matching never changes text outside the span."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import accumulate, islice

from jupyter_agent.draft.diff import compute_regions
from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.files.text_file import split_lines

LINE_END = re.compile(r"\r\n|\r|\n")
ELISION = re.compile(
    r"^[ \t]*(?=#|//|/\*|<!--|\.\.\.|…|\[|\()[#/*<!\-.…\[( \t]*(?:the |all |keep )?"
    r"(?:(?:rest|remainder|remaining|everything else|other|existing|previous)\b[\w ()]{0,40}?"
    r"\b(?:unchanged|the same|as before|omitted|goes here)|rest of (?:the )?(?:code|file|function|cell|class)"
    r"|(?:existing|previous) code|unchanged|same as before)[ \t.…)\]*/>-]*\r?$",
    re.IGNORECASE | re.MULTILINE,
)
# The search for close matches is quadratic in line length and linear in line count.
MAX_CLOSE_MATCH_LINES = 20_000


def replace_text(text: str, old: str, new: str, target: str) -> str:
    if not old:
        if text:
            raise AgentError(f"`old` is empty. Give the exact text to replace in {target}.")
        return new
    pattern = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, LINE_END.split(old)))
    matches = [(*match.span(), new) for match in islice(_find_overlapping_matches(pattern, text), 6)]
    matches = matches or list(islice(_find_fuzzy_matches(text, old, new), 6))
    if not matches:
        raise AgentError(f"`old` is not in {target}. {_describe_nearest_lines(text, old)}")
    if len(matches) > 1:
        line_numbers = ", ".join(
            str(len(LINE_END.findall(text, 0, start)) + 1) for start, _, _ in matches[:5]
        )
        raise AgentError(
            f"`old` is in {target} more than once (lines {line_numbers}{', …' * (len(matches) > 5)}). "
            "Include a neighbouring line to make it unique."
        )
    start, end, new = matches[0]
    nearest_ending = LINE_END.search(text, start) or LINE_END.search(text)
    return (
        text[:start]
        + _restore_line_endings(text[start:end], new, nearest_ending[0] if nearest_ending else "\n")
        + text[end:]
    )


def _find_overlapping_matches(pattern: str, text: str) -> Iterator[re.Match[str]]:
    # Unlike a lookahead, this lets the regex engine scan for the pattern's literal prefix.
    compiled_pattern, position = re.compile(pattern), 0
    while match := compiled_pattern.search(text, position):
        yield match
        position = match.start() + 1


def rewrite_text(text: str, new: str) -> str:
    """Return `new`, with the line endings of `text` preserved on unchanged lines."""
    endings = Counter(LINE_END.findall(text)).most_common(1)
    return _restore_line_endings(text, new, endings[0][0]) if endings else _reject_elisions(text, new)


def _reject_elisions(old_text: str, new_text: str) -> str:
    for marker in ELISION.finditer(new_text):
        if marker[0].strip() not in old_text:
            raise AgentError(
                f"The new text says {marker[0].strip()!r}, which would be written in place of the real lines. "
                "Write them out, or replace only the part that changes."
            )
    return new_text


def _restore_line_endings(old_text: str, new_text: str, default_ending: str) -> str:
    old_lines = split_lines(old_text)
    new_lines = split_lines(LINE_END.sub("\n", _reject_elisions(old_text, new_text)))
    output_lines: list[str] = []
    position = 0
    for old_start, old_end, new_start, new_end in compute_regions(
        [LINE_END.sub("\n", line) for line in old_lines], new_lines
    ):
        output_lines += old_lines[position:old_start]
        original_ending = LINE_END.search(old_lines[old_start]) if old_start < old_end else None
        output_lines += [
            line.replace("\n", original_ending[0] if original_ending else default_ending)
            for line in new_lines[new_start:new_end]
        ]
        position = old_end
    return "".join(output_lines + old_lines[position:])


def _find_fuzzy_matches(text: str, old: str, new: str) -> Iterator[tuple[int, int, str]]:
    """Yield the line ranges that differ from `old` only in trailing whitespace and a uniform indent shift."""
    lines = split_lines(text)
    offsets = [0, *accumulate(map(len, lines))]
    old_lines = [line.rstrip() for line in split_lines(old)]
    first_nonblank_index = next((index for index, line in enumerate(old_lines) if line), None)
    if first_nonblank_index is None:
        return
    first_content = old_lines[first_nonblank_index].lstrip()
    for start_index in range(len(lines) - len(old_lines) + 1):
        line = lines[start_index + first_nonblank_index].rstrip()
        if line.lstrip() != first_content:
            continue
        indent_shift = _compute_indent_shift(
            old_lines[first_nonblank_index].removesuffix(first_content), line.removesuffix(first_content)
        )
        window = lines[start_index : start_index + len(old_lines)]
        if indent_shift and all(
            _apply_indent_shift(expected_line, *indent_shift) == actual_line.rstrip()
            for expected_line, actual_line in zip(old_lines, window, strict=True)
        ):
            shifted_lines = [_apply_indent_shift(line, *indent_shift) for line in split_lines(new)]
            if None not in shifted_lines:
                ending_length = (
                    0 if old.endswith(("\n", "\r")) else len(window[-1]) - len(window[-1].rstrip("\r\n"))
                )
                yield (
                    offsets[start_index],
                    offsets[start_index + len(old_lines)] - ending_length,
                    "".join(filter(None, shifted_lines)),
                )


def _compute_indent_shift(requested_indent: str, actual_indent: str) -> tuple[str, str] | None:
    """Return the indentation to remove and the indentation to add, or None if they are incompatible."""
    if actual_indent.endswith(requested_indent):
        return "", actual_indent.removesuffix(requested_indent)
    return (
        (requested_indent.removesuffix(actual_indent), "")
        if requested_indent.endswith(actual_indent)
        else None
    )


def _apply_indent_shift(line: str, removed_indent: str, added_indent: str) -> str | None:
    if not line.strip():
        return line
    return added_indent + line.removeprefix(removed_indent) if line.startswith(removed_indent) else None


def _describe_nearest_lines(text: str, old: str) -> str:
    lines = [line.rstrip("\r\n")[:200] for line in split_lines(text)]
    stripped_lines = [line.strip() for line in lines]
    old_lines = [line.strip()[:200] for line in split_lines(old)]
    lines_by_length = sorted(filter(None, old_lines), key=len, reverse=True)
    existing_lines = set(stripped_lines)
    matched_lines = [(line, line) for line in lines_by_length if line in existing_lines] or [
        (line, close_match)
        for line in lines_by_length[:1]
        for close_match in get_close_matches(line, stripped_lines[:MAX_CLOSE_MATCH_LINES], 1, 0.5)
    ]
    if not matched_lines:
        return "Read it again and copy the text exactly."
    start = max(0, stripped_lines.index(matched_lines[0][1]) - old_lines.index(matched_lines[0][0]) - 1)
    nearest_lines = lines[start : start + min(len(old_lines), 30) + 3]
    return f"Copy it exactly. The nearest lines are {start + 1}-{start + len(nearest_lines)}:\n" + "\n".join(
        nearest_lines
    )
