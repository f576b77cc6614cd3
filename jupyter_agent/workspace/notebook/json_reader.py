"""Splits JSON bytes into containers and their items, without decoding the whole document at once."""

import codecs
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Fragment = bytes | memoryview

WINDOW_BYTES = 1 << 20
# A number that the window cuts after `1e+` is parsed as 1.
_MAX_NUMBER_REMAINDER = 2
_WHITESPACE = re.compile(rb"[ \t\r\n]*")
_GAP = re.compile(rb"[ \t\r\n]*([,:]?)[ \t\r\n]*")
_CLOSING_BRACKETS = {b"[": b"]", b"{": b"}"}
_decode_json_value = json.JSONDecoder().raw_decode


@dataclass
class JsonContainer:
    """A JSON array or object, split into the bytes of its items and the bytes between them.

    An object's keys and values alternate in `items`. There is one more gap than there are items, and no gap includes
    a bracket.
    """

    brackets: bytes
    items: list[Fragment]
    gaps: list[bytes]

    def list_fragments(self) -> list[Fragment]:
        inner_fragments = (fragment for pair in zip(self.gaps, self.items, strict=False) for fragment in pair)
        return [self.brackets[:1], *inner_fragments, self.gaps[-1], self.brackets[1:]]

    def to_bytes(self) -> bytes:
        return b"".join(self.list_fragments())


class JsonReader:
    """Reads UTF-8 JSON from `position` onward. Every method raises ValueError if `data` is not valid."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.view, self.position = data, memoryview(data), position
        # The decoded text up to the byte offset `_window_end`. `_text_index` is the character at `_text_position`.
        self._text, self._window_end = "", position
        self._text_index, self._text_position = 0, position

    def skip_whitespace(self) -> None:
        self._read_pattern(_WHITESPACE)

    def is_at(self, prefix: Fragment) -> bool:
        return self.data.startswith(prefix, self.position)

    def read_value(self) -> Any:
        if self.position < self._window_end:
            skipped_text = str(self.view[self._text_position : self.position], "utf-8")
            self._text_index += len(skipped_text)
        else:
            self._move_window(WINDOW_BYTES)
        while True:
            is_last_window = self._window_end == len(self.data)
            try:
                value, end_index = _decode_json_value(self._text, self._text_index)
                if is_last_window or end_index + _MAX_NUMBER_REMAINDER < len(self._text):
                    break
            except ValueError:
                if is_last_window:
                    raise
            self._move_window(max(WINDOW_BYTES, 4 * (self._window_end - self.position)))
        if self._text.isascii():
            self.position += end_index - self._text_index
        else:
            self.position += len(self._text[self._text_index : end_index].encode())
        self._text_index, self._text_position = end_index, self.position
        return value

    def read_container(self, read_item: Callable[[str], object] | None = None) -> JsonContainer:
        """`read_item` has to advance past one value. It receives the value's key, which is "" in an array."""
        opening_bracket = self.data[self.position : self.position + 1]
        container = JsonContainer(opening_bracket + _CLOSING_BRACKETS[opening_bracket], [], [])
        is_object, key = opening_bracket == b"{", ""
        self.position += 1
        while True:
            gap_match = self._read_pattern(_GAP)
            container.gaps.append(gap_match[0])
            has_pending_key = is_object and len(container.items) % 2 == 1
            if not has_pending_key and not gap_match[1] and self.is_at(container.brackets[1:]):
                self.position += 1
                return container
            is_key, start = is_object and not has_pending_key, self.position
            expected_separator = b":" if has_pending_key else b"," if container.items else b""
            if gap_match[1] != expected_separator or (is_key and not self.is_at(b'"')):
                raise ValueError(f"Unexpected character at byte {start}")
            if is_key:
                key = self.read_value()
            elif read_item:
                read_item(key)
            else:
                self.read_value()
            container.items.append(self.view[start : self.position])

    def _read_pattern(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        match = pattern.match(self.data, self.position)
        assert match
        self.position = match.end()
        return match

    def _move_window(self, size: int) -> None:
        end = self.position + size
        self._text, byte_count = codecs.utf_8_decode(
            self.view[self.position : end], None, end >= len(self.data)
        )
        self._window_end = self.position + byte_count
        self._text_index, self._text_position = 0, self.position


def parse_fragment(fragment: Fragment) -> Any:
    return json.loads(str(fragment, "utf-8"))


def split_container(fragment: Fragment) -> JsonContainer:
    return JsonReader(bytes(fragment)).read_container()
