"""Render a change as lines of highlighted spans, so that every front end shows the same diff without parsing one."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pygments.token import Token

from jupyter_agent.draft.diff import CONTEXT_LINES, list_diff_rows
from jupyter_agent.formatting import get_common_prefix_length, get_common_suffix_length
from jupyter_agent.protocol import Change, DiffLine, HunkView, Span, Syntax
from jupyter_agent.workspace.files.line_index import LineIndex
from jupyter_agent.workspace.files.text_file import split_lines

if TYPE_CHECKING:
    from pygments.lexer import Lexer

SYNTAX_BY_TOKEN: dict[object, Syntax] = {
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Operator: "operator",
    Token.Literal.String: "string",
    Token.Literal.Number: "number",
    Token.Comment: "comment",
    Token.Name.Builtin: "builtin",
    Token.Name.Function: "def",
    Token.Name.Class: "def",
}
# Lexing runs at a few hundred kilobytes a second. Beyond this limit, hunks are lexed separately, and then not at all.
MAX_LEXED_CHARACTERS = 40_000
WORD_PATTERN = re.compile(r"\w+|\s+|[-+*/<>=!&|%^]+|.")
MAX_COMPARED_LINE_LENGTH = 1000
MAX_COMPARED_PAIRS = 1000
# A longer line, as in a minified file, is truncated to MARGIN_CHARACTERS on each side of the change.
MAX_LINE_LENGTH = 5000
MARGIN_CHARACTERS = 100
# Characters in the Unicode letter and mark categories that render as blank.
BLANK_CHARACTER_PATTERN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180d\u2800\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]"
)


def is_invisible(character: str) -> bool:
    if character in " \t\n":
        return False
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Co", "Zl", "Zp", "Zs") or bool(
        BLANK_CHARACTER_PATTERN.match(character)
    )


def escape_invisible_characters(text: str) -> str:
    return (
        text
        if text.isascii() and text.isprintable()
        else "".join(
            _format_code_point(character) if is_invisible(character) else character for character in text
        )
    )


@lru_cache(maxsize=256)
def highlight_code(code: str) -> list[list[Span]]:
    """Return the spans of each line of the Python source `code`. No line is truncated."""
    lines = split_lines(code)
    syntax_by_line = _highlight_lines(_create_python_lexer(), lines, [(0, len(lines))])
    return [_build_spans(line, syntax_by_line.get(index)) for index, line in enumerate(lines)]


def build_hunk_views(change: Change, before: str, after: str) -> list[HunkView]:
    old_lines, new_lines = LineIndex(before), LineIndex(after)
    lexer = _find_lexer(change)
    line_ranges, previous_end = [], 0
    for hunk, next_hunk in zip(change.hunks, [*change.hunks[1:], None], strict=True):
        leading_context = min(CONTEXT_LINES, hunk.old_start - previous_end)
        trailing_context = min(
            CONTEXT_LINES,
            (next_hunk.old_start - hunk.old_end + 1) // 2 if next_hunk else len(old_lines) - hunk.old_end,
        )
        previous_end = hunk.old_end + trailing_context
        line_ranges.append(
            (
                hunk.old_start - leading_context,
                previous_end,
                hunk.new_start - leading_context,
                hunk.new_end + trailing_context,
            )
        )
    old_syntax = _highlight_lines(lexer, old_lines, [line_range[:2] for line_range in line_ranges])
    new_syntax = _highlight_lines(lexer, new_lines, [line_range[2:] for line_range in line_ranges])
    # A cell's last line has no line ending, so appending a line would otherwise show it as changed.
    compared_old_lines, compared_new_lines = (
        [line.removesuffix("\n") for line in lines] if change.cell else lines
        for lines in (old_lines, new_lines)
    )
    views, remaining_pairs = [], MAX_COMPARED_PAIRS
    for hunk, (old_start, old_end, new_start, _) in zip(change.hunks, line_ranges, strict=True):
        lines = []
        diff_rows = [
            (" ", old_start + offset, new_start + offset) for offset in range(hunk.old_start - old_start)
        ]
        region = (hunk.old_start, hunk.old_end, hunk.new_start, hunk.new_end)
        hunk_rows = list_diff_rows(compared_old_lines, compared_new_lines, region)
        if all(sign == " " for sign, _, _ in hunk_rows):
            hunk_rows = list_diff_rows(old_lines, new_lines, region)
        diff_rows += hunk_rows
        diff_rows += [
            (" ", hunk.old_end + offset, hunk.new_end + offset) for offset in range(old_end - hunk.old_end)
        ]
        for is_unchanged, group in groupby(diff_rows, lambda row: row[0] == " "):
            group_rows = list(group)
            if is_unchanged:
                lines += [
                    DiffLine(
                        sign=" ",
                        old=i + 1,
                        new=j + 1,
                        spans=_build_context_spans(new_lines[j], new_syntax.get(j)),
                    )
                    for _, i, j in group_rows
                ]
                continue
            removed_indexes, added_indexes = (
                [i for sign, i, _ in group_rows if sign == "-"],
                [j for sign, _, j in group_rows if sign == "+"],
            )
            pairs = list(zip(removed_indexes, added_indexes, strict=False))[:remaining_pairs]
            remaining_pairs -= len(pairs)
            new_counterparts, old_counterparts = (
                {i: new_lines[j] for i, j in pairs},
                {j: old_lines[i] for i, j in pairs},
            )
            lines += [
                DiffLine(
                    sign="-",
                    old=i + 1,
                    new=None,
                    spans=_build_changed_spans(
                        old_lines[i], old_syntax.get(i), new_counterparts.get(i), not change.cell
                    ),
                )
                for i in removed_indexes
            ]
            lines += [
                DiffLine(
                    sign="+",
                    old=None,
                    new=j + 1,
                    spans=_build_changed_spans(
                        new_lines[j], new_syntax.get(j), old_counterparts.get(j), not change.cell
                    ),
                )
                for j in added_indexes
            ]
        views.append(HunkView(number=hunk.number, lines=lines))
    return views


def _build_context_spans(line: str, syntax_kinds: Sequence[Syntax] | None) -> list[Span]:
    return (
        _build_truncated_spans(line, line, False)
        if len(line) > MAX_LINE_LENGTH
        else _build_spans(line, syntax_kinds)
    )


def _build_truncated_spans(line: str, counterpart: str, is_file: bool) -> list[Span]:
    """Truncate `line`, omitting only text that it shares with `counterpart`."""
    prefix_length = get_common_prefix_length(line, counterpart)
    suffix_length = get_common_suffix_length(line, counterpart, prefix_length)
    elided_prefix_length, elided_suffix_length = (
        max(0, prefix_length - MARGIN_CHARACTERS),
        max(0, suffix_length - MARGIN_CHARACTERS),
    )
    truncated_line, truncated_counterpart = (
        text[elided_prefix_length : len(text) - elided_suffix_length] for text in (line, counterpart)
    )
    leading_spans, trailing_spans = (
        [Span(text=f"⟨{count:,} unchanged characters⟩", syntax="invisible")] if count else []
        for count in (elided_prefix_length, elided_suffix_length)
    )
    return [
        *leading_spans,
        *_build_spans(truncated_line, None, truncated_counterpart, is_file),
        *trailing_spans,
    ]


def _build_changed_spans(
    line: str, syntax_kinds: Sequence[Syntax] | None, counterpart: str | None, is_file: bool
) -> list[Span]:
    if counterpart is not None and min(len(line), len(counterpart)) > MAX_LINE_LENGTH:
        return _build_truncated_spans(line, counterpart, is_file)
    return _build_spans(line, syntax_kinds, counterpart, is_file)


def _build_spans(
    line: str, syntax_kinds: Sequence[Syntax] | None, counterpart: str | None = None, is_file: bool = False
) -> list[Span]:
    text = line.rstrip("\r\n")
    change_mask = _compute_change_mask(text, counterpart.rstrip("\r\n")) if counterpart is not None else None
    if not syntax_kinds and not change_mask and text.isprintable() and text.isascii():
        spans = [Span(text=text)]
    else:
        kinds: Sequence[Syntax] = syntax_kinds or [""] * len(text)
        if not (text.isascii() and text.isprintable()):
            kinds = [
                "invisible" if is_invisible(character) else kind
                for character, kind in zip(text, kinds, strict=False)
            ]
        spans = []
        for (syntax, is_changed), group in groupby(
            zip(text, kinds, change_mask or [False] * len(text), strict=False), lambda entry: entry[1:]
        ):
            span_text = "".join(character for character, _, _ in group)
            spans.append(
                Span(
                    text=escape_invisible_characters(span_text) if syntax == "invisible" else span_text,
                    syntax=syntax,
                    changed=is_changed,
                )
            )
    if (
        is_file
        and counterpart is not None
        and (line_ending := line[len(text) :]) != counterpart[len(counterpart.rstrip("\r\n")) :]
    ):
        ending_label = {"": "no line end", "\n": "LF", "\r": "CR", "\r\n": "CRLF"}[line_ending]
        spans.append(Span(text=f"⟨{ending_label}⟩", syntax="invisible", changed=True))
    return spans


def _compute_change_mask(text: str, counterpart: str) -> list[bool] | None:
    """Return whether each character changed, or None if the lines are too long or too different to highlight."""
    if max(len(text), len(counterpart)) > MAX_COMPARED_LINE_LENGTH:
        return None
    words = WORD_PATTERN.findall(text)
    opcodes = SequenceMatcher(None, words, WORD_PATTERN.findall(counterpart), autojunk=False).get_opcodes()
    change_mask = [
        tag != "equal" for tag, start, end, _, _ in opcodes for word in words[start:end] for _ in word
    ]
    shared_count = sum(
        not is_changed and not character.isspace()
        for is_changed, character in zip(change_mask, text, strict=True)
    )
    return change_mask if shared_count * 3 >= len("".join(text.split())) else None


def _highlight_lines(
    lexer: "Lexer | None", lines: Sequence[str], line_ranges: list[tuple[int, int]]
) -> dict[int, list[Syntax]]:
    """Return the syntax kind of each character, by line index, for the lines in `line_ranges`."""
    if not lexer or not line_ranges:
        return {}
    # Lex from the first line if the budget allows, since a hunk may begin inside a string.
    line_count = line_ranges[-1][1]
    if line_count <= MAX_LEXED_CHARACTERS and sum(map(len, lines[:line_count])) <= MAX_LEXED_CHARACTERS:
        line_ranges = [(0, line_count)]
    syntax_by_line, remaining_characters = {}, MAX_LEXED_CHARACTERS
    for start, end in line_ranges:
        text = "".join(lines[start:end])
        if (remaining_characters := remaining_characters - len(text)) < 0:
            break
        kinds: list[Syntax] = [""] * len(text)
        for offset, token, value in lexer.get_tokens_unprocessed(text + "\n"):
            kinds[offset : offset + len(value)] = [_get_syntax_kind(token)] * len(value)
        offset = 0
        for index in range(start, end):
            syntax_by_line[index] = kinds[offset : (offset := offset + len(lines[index]))]
    return syntax_by_line


@cache
def _get_syntax_kind(token: Any) -> Syntax:
    return next((SYNTAX_BY_TOKEN[kind] for kind in reversed(token.split()) if kind in SYNTAX_BY_TOKEN), "")


def _create_python_lexer() -> "Lexer":
    from pygments.lexers.python import PythonLexer

    return PythonLexer()


def _find_lexer(change: Change) -> "Lexer | None":
    from pygments.lexers import find_lexer_class_for_filename

    # A lookup by file name imports every Pygments plugin, so the common case avoids it.
    if change.cell or change.path.endswith(".py"):
        return _create_python_lexer() if change.cell_type == "code" else None
    lexer_class = find_lexer_class_for_filename(change.path)
    return lexer_class() if lexer_class else None


def _format_code_point(character: str) -> str:
    return f"⟨U+{ord(character):04X}⟩"
