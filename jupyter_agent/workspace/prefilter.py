"""Fast prefilters that exclude text in which a regular expression cannot match.

False positives are possible. The only false negatives are Turkish İ and ı as case variants of i.
"""

import importlib
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

# Fuzzy matching, nested sets and verbose mode, which the standard parser reads differently or warns about.
_UNSUPPORTED_SYNTAX = re.compile(
    r"\{[^\d,]|\{[\d,]*[^\d,}]|\[\[|\[:.+:\]|\[\^?.?[^\]]*(?:--|&&|~~|\|\|)|\(\?[a-zA-Z]*x"
)
# Printable ASCII has the same bytes in every encoding except UTF-16 and UTF-32. Characters that a notebook's JSON may
# escape are excluded, as are brackets, so that a literal cannot cross a placeholder's boundary.
_SAFE_LITERAL = re.compile(r"""(?:(?!["'\\/<>&\[\]])[ -~])+""")
_PLACEHOLDER_END = re.compile(r"(?:[redact]*:)?[0-9a-f]{0,6}")
_NAMED_CLASS = re.compile(r"\\p\{(\w+)\}|(?<=\[)\[:(alpha|upper|lower|space|digit):\](?=\])|\\.")
_ANCHORS = {"AT_BEGINNING": "^", "AT_BEGINNING_STRING": "^", "AT_END": "$", "AT_END_STRING": "$"}
_CHARACTER_CLASSES = {
    "DIGIT": (r"\d", "[0-9]"),
    "SPACE": (r"\s", "[[:space:]]"),
    "WORD": (r"\w", "[[:word:]]"),
}


def extract_required_literals(pattern: str) -> list[str]:
    """Return literals of which every match contains one, outside any placeholder. Empty if none is known."""
    return _find_required_literals(_parse_regex(pattern) or [])


def build_prefilter(patterns: Iterable[str]) -> Callable[[str | bytes], bool]:
    """Return a linear-time predicate for whether UTF-8 text, with any line endings, may match one of `patterns`."""
    try:
        # Pydantic bundles Rust's regex engine, which ripgrep uses. Python's engines backtrack at every position.
        alternation = "(?mR)" + "|".join(map(_translate_to_rust, patterns))
        return SchemaValidator(
            core_schema.str_schema(pattern=alternation, regex_engine="rust-regex")
        ).isinstance_python
    except (SchemaError, RecursionError):
        return lambda text: True


def _parse_regex(pattern: str) -> Any:
    if _UNSUPPORTED_SYNTAX.search(re.sub(r"\\.", "_", pattern)):
        return None
    try:
        return importlib.import_module("re._parser").parse(pattern)
    except (re.error, ImportError, OverflowError, RecursionError, ValueError):
        return None


def _find_required_literals(sequence: Any) -> list[str]:
    candidates, literal = [], ""
    for operation, value in sequence:
        kind = str(operation)
        literal += chr(value) if kind == "LITERAL" else "\0"
        if kind == "SUBPATTERN" or (kind.endswith("_REPEAT") and value[0] > 0):
            candidates.append(_find_required_literals(value[-1]))
        elif kind == "BRANCH" and all(branches := [_find_required_literals(branch) for branch in value[1]]):
            candidates.append([branch_literal for branch in branches for branch_literal in branch])
    for fragment in _SAFE_LITERAL.findall(literal):
        if fragment.lower() not in "redacted" and not _PLACEHOLDER_END.fullmatch(fragment.lower()):
            candidates.append([fragment])
    return max(candidates, key=lambda literals: min(map(len, literals), default=0), default=[])


@lru_cache(maxsize=64)
def _translate_to_rust(pattern: str) -> str:
    """Return `pattern` in Rust's regex syntax, without the assertions that it does not support."""
    # The standard parser has no named classes, so a private-use character is substituted for each.
    class_code_points: dict[str, int] = {}

    def substitute_class(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return (
            chr(class_code_points.setdefault(name, 0x10F000 + len(class_code_points))) if name else match[0]
        )

    if not (tree := _parse_regex(_NAMED_CLASS.sub(substitute_class, pattern))):
        return ""
    rust_pattern = _translate_group(tree, tree.state.flags)
    for name, code_point in class_code_points.items():
        rust_pattern = rust_pattern.replace(_translate_node("LITERAL", code_point, 0), rf"\p{{{name}}}")
    return rust_pattern


def _translate_group(sequence: Any, flags: int) -> str:
    body = "".join(_translate_node(str(operation), value, flags) for operation, value in sequence)
    return f"(?{'i' if flags & re.IGNORECASE else '-i'}:{body})"


def _translate_node(kind: str, value: Any, flags: int) -> str:
    match kind:
        case "LITERAL":
            return rf"\x{{{value:x}}}"
        case "NOT_LITERAL":
            return rf"[^\x{{{value:x}}}]"
        case "RANGE":
            return rf"\x{{{value[0]:x}}}-\x{{{value[1]:x}}}"
        case "NEGATE":
            return "^"
        case "CATEGORY":
            *_, negation, name = str(value).split("_")
            return f"[{'^' * (negation == 'NOT')}{_CHARACTER_CLASSES[name][bool(flags & re.ASCII)]}]"
        case "IN":
            return f"[{''.join(_translate_node(str(operation), operand, flags) for operation, operand in value)}]"
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else "."
        case "AT":
            # A word boundary would disable the engine's fast path at the first non-ASCII letter.
            return _ANCHORS.get(str(value), "")
        case "ASSERT" | "ASSERT_NOT":
            return ""
        case "BRANCH":
            return f"(?:{'|'.join(_translate_group(branch, flags) for branch in value[1])})"
        case "SUBPATTERN":
            _, added_flags, removed_flags, subpattern = value
            return _translate_group(
                subpattern,
                (flags & ~re.ASCII if added_flags & re.UNICODE else flags) & ~removed_flags | added_flags,
            )
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            min_count, max_count, subpattern = value
            # Upper bounds would multiply the engine's states.
            upper_bound = max_count if max_count in (min_count, 1) else ""
            return f"{_translate_group(subpattern, flags)}{{{min_count},{upper_bound}}}"
    return "(?s:.*)"
