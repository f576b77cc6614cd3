"""Random access to the lines of a text, without a string for every line."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain
from typing import Literal, overload

BLOCK_CHARACTERS = 32_768


class LineIndex(Sequence[str]):
    """The lines of `text` with their endings. A block of lines is split only when one of them is read.

    With the default `newline`, the lines are those of `split_lines`. With "\\n", a carriage return ends no line.
    """

    def __init__(self, text: str, newline: Literal["", "\n"] = "") -> None:
        self.text, self._newline = text, newline
        self._splits_at_return = not newline and "\r" in text
        self._block_offsets, self._block_first_indexes = [0], [0]
        self._lines_by_block: dict[int, list[str]] = {}
        while (start := self._block_offsets[-1]) < len(text):
            end = text.find("\n", start + BLOCK_CHARACTERS) + 1 or len(text)
            self._block_offsets.append(end)
            self._block_first_indexes.append(self._block_first_indexes[-1] + self._count_endings(start, end))
        if text and not self._count_endings(len(text) - 1, len(text)):
            self._block_first_indexes[-1] += 1

    def __len__(self) -> int:
        return self._block_first_indexes[-1]

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        indexes = range(len(self))[index]
        if isinstance(indexes, int):
            block = self._find_block(indexes)
            return self._split_block(block)[indexes - self._block_first_indexes[block]]
        if not indexes or indexes.step != 1:
            return [self[line_index] for line_index in indexes]
        return list(
            chain.from_iterable(
                self._split_block(block)[max(0, indexes.start - first_index) : indexes.stop - first_index]
                for block in range(self._find_block(indexes[0]), self._find_block(indexes[-1]) + 1)
                for first_index in [self._block_first_indexes[block]]
            )
        )

    def find_line_index(self, offset: int) -> int:
        """Return the index of the line that contains the character at `offset`, or the line count at the end."""
        block = bisect_right(self._block_offsets, offset) - 1
        is_inside_ending = self._splits_at_return and offset > 0 and self.text.startswith("\r\n", offset - 1)
        ending_count = self._count_endings(self._block_offsets[block], offset) - is_inside_ending
        return self._block_first_indexes[block] + ending_count

    def _count_endings(self, start: int, end: int) -> int:
        ending_count = self.text.count("\n", start, end)
        if self._splits_at_return:
            ending_count += self.text.count("\r", start, end) - self.text.count("\r\n", start, end)
        return ending_count

    def _find_block(self, line_index: int) -> int:
        return bisect_right(self._block_first_indexes, line_index) - 1

    def _split_block(self, block: int) -> list[str]:
        if block not in self._lines_by_block:
            text = self.text[self._block_offsets[block] : self._block_offsets[block + 1]]
            self._lines_by_block[block] = io.StringIO(text, newline=self._newline).readlines()
        return self._lines_by_block[block]
