import io
import random

import pytest

from jupyter_agent.draft.diff import compute_regions, compute_text_regions
from jupyter_agent.workspace.files import line_index
from jupyter_agent.workspace.files.line_index import LineIndex

FRAGMENTS = ["a", "b", "a\n", "b\n", "\n", "\r", "\r\n", "\f", "é"]
pytestmark = pytest.mark.parametrize("newline", ["", "\n"])


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(line_index, "BLOCK_CHARACTERS", 3)


def generate_text(generator, max_fragment_count):
    return "".join(generator.choices(FRAGMENTS, k=generator.randint(0, max_fragment_count)))


def read_lines(text, newline):
    return io.StringIO(text, newline=newline).readlines()


def test_line_index_behaves_as_list_of_lines(newline):
    generator = random.Random(0)
    for _ in range(500):
        text = generate_text(generator, 20)
        lines, expected_lines = LineIndex(text, newline), read_lines(text, newline)
        line_slice = slice(generator.randint(-5, 12), generator.randint(-5, 12), generator.choice([1, 1, -2]))

        assert len(lines) == len(expected_lines)
        assert list(lines) == expected_lines
        assert lines[line_slice] == expected_lines[line_slice]
        assert [lines.find_line_index(offset) for offset in range(len(text))] == [
            index for index, line in enumerate(expected_lines) for _ in line
        ]


def test_skipping_common_text_does_not_change_regions(newline):
    generator = random.Random(0)
    for _ in range(3000):
        prefix, suffix = generate_text(generator, 10), generate_text(generator, 10)
        texts = [prefix + generate_text(generator, 4) + suffix for _ in range(2)]

        assert compute_text_regions(*(LineIndex(text, newline) for text in texts)) == compute_regions(
            *(read_lines(text, newline) for text in texts)
        ), texts
