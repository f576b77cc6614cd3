"""Selects the patterns that can match a text, by the literal that each one requires."""

import re
from collections.abc import Iterable
from functools import cache
from typing import AnyStr, TypeVar

Pattern = TypeVar("Pattern")

MIN_FILTERED_LENGTH = 10_000


def select_present_literals(
    text: AnyStr, entries: Iterable[tuple[AnyStr, Pattern]]
) -> list[tuple[AnyStr, Pattern]]:
    """Return the `entries` whose literal occurs in `text`."""
    if len(text) >= MIN_FILTERED_LENGTH:
        # A search for one character is many times faster than one for a word, and numeric data lacks most letters.
        entries = [entry for entry in entries if all(character in text for character in entry[0])]
    return [entry for entry in entries if entry[0] in text]


@cache
def compile_ascii_pattern(source: AnyStr) -> re.Pattern[AnyStr]:
    """Compile a pattern once a text has its literal. Compiling all of them would delay every command."""
    return re.compile(source, re.ASCII)
