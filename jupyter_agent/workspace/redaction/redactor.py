"""Redacts secrets from text that is sent to a model or persisted, and restores them in edits."""

import hashlib
import html
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import quote, quote_plus

from jupyter_agent.escapes import HIGHLIGHTING, Span, find_ignoring_highlighting
from jupyter_agent.kernel.injected.secret_labels import looks_generated, looks_secret
from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.notebook.document import Cell
from jupyter_agent.workspace.redaction.labels import find_labeled_literals, get_label_prefilter_patterns
from jupyter_agent.workspace.redaction.python_secrets import find_printed_secrets, find_reference_assignments
from jupyter_agent.workspace.redaction.secret_patterns import (
    find_secret_patterns,
    get_secret_prefilter_patterns,
)

PLACEHOLDER = re.compile(r"\[REDACTED:[0-9a-f]{6}\]")
MIN_WORD_LENGTH = 4
MIN_CACHED_SCAN_LENGTH = 100_000

# Redacting these would corrupt ordinary code, and the placeholders' positions would reveal the value.
_NON_SECRET_VALUE = re.compile(
    r"(?i:password|postgres|changeme|disabled|required|anonymous|placeholder|not[-_]needed|lm-studio"
    r"|secret|admin|root|test|user|guest|pass|demo|dummy|example|default|mysql|redis|true|false|none|null)"
    r"|(?:~|\.\.?)/.*|[A-Z]:\\.*|(?:/[a-z0-9_.-]+){2,}/?"
)
_EXAMPLE_WORD = re.compile(r"(?i)^(?:test|fake|dummy|mock|example|sample|changeme)")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Every command rescans the whole environment.
_looks_secret = lru_cache(maxsize=1024)(looks_secret)


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), short_secrets: Iterable[str] = ()) -> None:
        """`secrets` are redacted anywhere in a text, and `short_secrets` only as whole words."""
        self._values: set[str] = set()
        self._reference_assignments: tuple[str, ...] = ()
        self._words: set[str] = set()
        self._get_tracked_secrets: Callable[[], tuple[str, ...]] = tuple
        self._tracked_secrets: tuple[str, ...] = ()
        self._add_words(short_secrets)
        self._add_values(secrets)
        self._add_values(value for name, value in os.environ.items() if _looks_secret(name, value, True))

    def track_secrets(self, get_secrets: Callable[[], tuple[str, ...]]) -> None:
        """Also redact the future results of `get_secrets`, such as a token that is renewed during a turn."""
        self._get_tracked_secrets = get_secrets

    def _get_values(self) -> set[str]:
        if (secrets := self._get_tracked_secrets()) != self._tracked_secrets:
            self._add_values(secrets)
            self._tracked_secrets = secrets
        return self._values

    def add_cells(self, cells: Sequence[Cell]) -> None:
        """Redact the secrets that code `cells` assign or print from now on, also without their labels."""
        for cell in cells:
            values, statements = _analyze_cell(cell.source)
            if values:
                self._add_values(values)
            self._add_reference_assignments(statements)
        printed_secrets = list(find_printed_secrets(cells))
        self._add_values(printed_secrets)
        self._add_words(printed_secrets)

    def add_python_source(self, source: str) -> None:
        """Keep the statements of `source` such as `password = user_input` from now on."""
        self._add_reference_assignments(find_reference_assignments(source))

    def _add_reference_assignments(self, statements: set[str]) -> None:
        if statements:
            self._reference_assignments = tuple(statements.union(self._reference_assignments))

    def is_example_value(self, value: str, *, in_test_file: bool) -> bool:
        """Whether only a label marks `value` as a secret, and it is a well-known default or a test's fixture."""
        if self(value) != value or looks_generated(value):
            return False
        return in_test_file or bool(_NON_SECRET_VALUE.fullmatch(value) or _EXAMPLE_WORD.search(value))

    def _add_values(self, secrets: Iterable[str]) -> None:
        # Values are stored line by line, so that they match with any line ending and the line count is preserved.
        lines = {line.strip() for value in secrets for line in value.splitlines()}
        # A new set, because another thread may be iterating over the old one.
        self._values = self._values.union(
            *(_list_encoded_forms(line) for line in lines if is_distinctive(line))
        )

    def _add_words(self, secrets: Iterable[str]) -> None:
        # A number of under 6 digits is too likely to be an ordinary one, such as a year.
        self._words = self._words | {
            value
            for value in secrets
            if len(value) >= (6 if value.isdigit() else MIN_WORD_LENGTH)
            and not is_distinctive(value)
            and not _NON_SECRET_VALUE.fullmatch(value)
        }

    def __call__(self, text: str) -> str:
        text = self._replace_secrets(text, {})
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)

    def get_prefilter_patterns(self) -> list[str]:
        """Return regexes of which at least one matches any text that contains a secret."""
        values = (re.escape(value[:32]) for value in self._get_values() | self._words)
        return [
            *get_secret_prefilter_patterns(),
            *get_label_prefilter_patterns(),
            HIGHLIGHTING.pattern,
            *values,
        ]

    def restore_edit(self, edited_text: str, original_text: str) -> str:
        """Like `restore_secrets`, but reject an edit that would reveal a secret by removing its label."""
        restored_text = self.restore_secrets(edited_text, original_text)
        if restored_text == edited_text:
            return restored_text
        spans, offset = self._find_merged_spans(restored_text), 0
        restore_marker = cache(lambda marker: self.restore_secrets(marker, original_text))
        for marker in PLACEHOLDER.finditer(edited_text):
            value, start = restore_marker(marker[0]), marker.start() + offset
            offset += len(value) - len(marker[0])
            is_covered = any(
                span_start <= start and start + len(value) <= span_end for span_start, span_end in spans
            )
            if not is_covered and value != marker[0] and value in self(restored_text):
                raise AgentError(
                    f"The edit separates {marker[0]} from the label that identifies it as a secret. "
                    'Keep it quoted after a name such as `password = "..."`, or read it from the environment.'
                )
        return restored_text

    def restore_secrets(self, text: str, original_text: str) -> str:
        """Replace the placeholders in `text` with the corresponding secrets from `original_text`."""
        if not PLACEHOLDER.search(text):
            return text
        values_by_marker: dict[str, set[str]] = {}
        self._replace_secrets(original_text, values_by_marker)
        for literal in PLACEHOLDER.findall(original_text):
            values_by_marker.setdefault(literal, set()).add(literal)

        def resolve_marker(match: re.Match[str]) -> str:
            if len(values := values_by_marker.get(match[0], set())) == 1:
                return next(iter(values))
            raise AgentError(
                f"{match[0]} stands for {'two values' if values else 'a secret that is not'} in the text "
                "being edited. Leave it out of the edit; code can read a secret from an environment variable."
            )

        return PLACEHOLDER.sub(resolve_marker, text)

    def _replace_secrets(self, text: str, values_by_marker: dict[str, set[str]]) -> str:
        # Redacting one secret can expose the start of an adjacent one.
        for _ in range(4):
            fragments, position = [], 0
            for start, end in self._find_merged_spans(text):
                fragments += [text[position:start], marker := _build_placeholder(text[start:end])]
                values_by_marker.setdefault(marker, set()).add(text[start:end])
                position = end
            if not fragments:
                break
            text = "".join([*fragments, text[position:]])
        return text

    def _find_merged_spans(self, text: str) -> list[Span]:
        """Return the spans of the secrets in `text`, sorted, with overlapping spans merged."""
        spans: list[Span] = []
        for start, end in sorted(find_ignoring_highlighting(text, self._find_secrets)):
            search_start = max(0, start - 16)
            if any(
                marker.end() > start and marker.start() < end
                for marker in PLACEHOLDER.finditer(text, search_start, end + 16)
            ):
                continue
            if spans and start < spans[-1][1]:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans

    def _find_secrets(self, text: str) -> Iterator[Span]:
        scan_text = _scan_long_text if len(text) >= MIN_CACHED_SCAN_LENGTH else _scan_text
        yield from scan_text(text, self._reference_assignments)
        for value in self._get_values():
            start = text.find(value)
            while start >= 0:
                yield start, start + len(value)
                start = text.find(value, start + len(value))
        for word in self._words:
            if word in text:
                yield from (match.span() for match in re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _scan_text(text: str, reference_assignments: tuple[str, ...]) -> list[Span]:
    """Return the secrets that a format or a label identifies."""
    return [*find_secret_patterns(text), *_find_literals(text, reference_assignments)]


# An edit, its proposal and its card each redact the same two versions of a file.
_scan_long_text = lru_cache(maxsize=2)(_scan_text)


def _find_literals(text: str, reference_assignments: tuple[str, ...]) -> Iterator[Span]:
    return (
        span for span in find_labeled_literals(text) if not text.endswith(reference_assignments, 0, span[1])
    )


@lru_cache(maxsize=8192)
def _analyze_cell(source: str) -> tuple[list[str], set[str]]:
    """The secret literals of a code cell, and its assignments that only look like one."""
    spans = [*find_labeled_literals(source), *find_secret_patterns(source)]
    statements = find_reference_assignments(source) if spans else set()
    if statements:
        spans = [*_find_literals(source, tuple(statements)), *find_secret_patterns(source)]
    return [source[start:end] for start, end in spans], statements


@lru_cache(maxsize=8192)
def _list_encoded_forms(value: str) -> frozenset[str]:
    """Return `value` as repr(), JSON, a URL and HTML encode it."""
    escaped_form = value.replace("\\", "\\\\")
    quoted_forms = {
        form.replace(delimiter, "\\" + delimiter) for form in (value, escaped_form) for delimiter in "'\""
    }
    url_forms = (encode(value, safe="", errors="replace") for encode in (quote, quote_plus))
    return frozenset(
        {value, escaped_form, *quoted_forms, *url_forms, json.dumps(value)[1:-1], html.escape(value, False)}
    )


def is_distinctive(value: str) -> bool:
    """Whether `value` is unlikely to occur inside ordinary text."""
    min_length = 8 if value.isalpha() or value.isdigit() else 6
    return (
        len(value) >= min_length and not value.startswith("-----") and not _NON_SECRET_VALUE.fullmatch(value)
    )


def _build_placeholder(value: str) -> str:
    digest = hashlib.blake2b(value.encode(errors="surrogatepass"), digest_size=3, key=_get_machine_key())
    return f"[REDACTED:{digest.hexdigest()}]"


@cache
def _get_machine_key() -> bytes:
    """Return the hash key. With an unkeyed hash, a weak password could be brute-forced from its placeholder."""
    hasher = hashlib.blake2b()
    with suppress(OSError):
        hasher.update(Path("/etc/machine-id").read_bytes())
    with suppress(OSError):
        hasher.update(str(Path.home().stat().st_ino).encode())
    return hasher.digest()
