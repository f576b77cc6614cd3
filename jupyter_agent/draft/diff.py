"""Line diffs: computing hunks, applying a subset of them, and formatting a patch."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from jupyter_agent.formatting import get_common_prefix_length, get_common_suffix_length
from jupyter_agent.protocol import Hunk
from jupyter_agent.workspace.files.line_index import LineIndex
from jupyter_agent.workspace.files.text_file import split_lines

Region = tuple[int, int, int, int]
"""old start, old end, new start, new end"""

# Changes within this many lines form one hunk, since they are rarely useful separately.
MAX_HUNK_GAP = 2
CONTEXT_LINES = 3
# difflib is cubic in the worst case, so it only runs on small gaps between anchors.
MAX_DIFFLIB_LINE_PAIRS = 40_000


class MergeConflictError(Exception):
    def __init__(self, start: int, end: int, line: int, in_context: bool = False) -> None:
        self.start, self.end = start, end
        """The range of base lines that the proposal changes."""
        self.line = line
        """The current 1-based line number of the user's edit."""
        self.in_context = in_context
        """The user's edit changed the text around those lines, not the lines themselves."""


def compute_regions(old: Sequence[str], new: Sequence[str]) -> list[Region]:
    """Return the changed regions, by patience diff: lines that are unique on both sides anchor the rest."""
    changed_regions: list[Region] = []
    pending_regions = [(0, len(old), 0, len(new))]
    while pending_regions:
        old_start, old_end, new_start, new_end = pending_regions.pop()
        while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
            old_start, new_start = old_start + 1, new_start + 1
        while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end, new_end = old_end - 1, new_end - 1
        if old_start == old_end and new_start == new_end:
            continue
        old_lines, new_lines = old[old_start:old_end], new[new_start:new_end]
        if anchors := _find_anchors(old_lines, new_lines):
            boundaries = [(-1, -1), *anchors, (len(old_lines), len(new_lines))]
            pending_regions += [
                (old_start + i + 1, old_start + k, new_start + j + 1, new_start + m)
                for (i, j), (k, m) in pairwise(boundaries)
                if k - i > 1 or m - j > 1
            ]
        elif len(old_lines) * len(new_lines) <= MAX_DIFFLIB_LINE_PAIRS:
            opcodes = SequenceMatcher(None, old_lines, new_lines, autojunk=False).get_opcodes()
            changed_regions += [
                (old_start + i, old_start + k, new_start + j, new_start + m)
                for tag, i, k, j, m in opcodes
                if tag != "equal"
            ]
        elif len(old_lines) == len(new_lines):
            pairs = enumerate(zip(old_lines, new_lines, strict=True))
            changed_regions += [
                (old_start + i, old_start + i + 1, new_start + i, new_start + i + 1)
                for i, (old_line, new_line) in pairs
                if old_line != new_line
            ]
        else:
            changed_regions.append((old_start, old_end, new_start, new_end))
    return group_regions(sorted(changed_regions), 0)


def compute_text_regions(old: LineIndex, new: LineIndex) -> list[Region]:
    """Return the result of `compute_regions`, without splitting the lines that both texts start and end with."""
    prefix_length = get_common_prefix_length(old.text, new.text)
    suffix_length = get_common_suffix_length(old.text, new.text, prefix_length)
    # The lines with the last character of the prefix and the first one of the suffix may differ.
    start = old.find_line_index(max(0, prefix_length - 1))
    suffix_line_count = max(0, len(old) - old.find_line_index(len(old.text) - suffix_length) - 1)
    return _compute_inner_regions(
        old, new, (start, len(old) - suffix_line_count, start, len(new) - suffix_line_count)
    )


def _compute_inner_regions(old: Sequence[str], new: Sequence[str], region: Region) -> list[Region]:
    old_offset, old_limit, new_offset, new_limit = region
    return [
        (old_offset + p, old_offset + q, new_offset + r, new_offset + s)
        for p, q, r, s in compute_regions(old[old_offset:old_limit], new[new_offset:new_limit])
    ]


def _find_anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return the longest sequence of unique lines that have the same order in `old` and `new`."""
    old_counts, new_counts = Counter(old), Counter(new)
    new_indexes = {line: j for j, line in enumerate(new) if new_counts[line] == 1 and old_counts[line] == 1}
    pairs = [(i, new_indexes[line]) for i, line in enumerate(old) if line in new_indexes]
    tail_indexes: list[int] = []
    ranks = []
    for _, j in pairs:
        ranks.append(rank := bisect_left(tail_indexes, j))
        tail_indexes[rank : rank + 1] = [j]
    anchors: list[tuple[int, int]] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(tail_indexes) - len(anchors) - 1:
            anchors.append(pair)
    return anchors[::-1]


def group_regions(changed_regions: Iterable[Region], max_gap: int) -> list[Region]:
    groups: list[Region] = []
    for region in changed_regions:
        if groups and region[0] - groups[-1][1] <= max_gap:
            groups[-1] = (groups[-1][0], region[1], groups[-1][2], region[3])
        else:
            groups.append(region)
    return groups


def compute_hunks(before: str, after: str, first_number: int) -> list[Hunk]:
    """Return at least one hunk, so that an empty file or cell can also be selected."""
    regions = compute_text_regions(LineIndex(before), LineIndex(after))
    groups = group_regions(regions, MAX_HUNK_GAP) or [(0, 0, 0, 0)]
    return [
        Hunk(number=hunk_number, old_start=old_start, old_end=old_end, new_start=new_start, new_end=new_end)
        for hunk_number, (old_start, old_end, new_start, new_end) in enumerate(groups, first_number)
    ]


def apply_hunks(before: str, after: str, selected_hunks: Sequence[Hunk]) -> str:
    new_lines = split_lines(after)
    edits = [
        (hunk.old_start, hunk.old_end, new_lines[hunk.new_start : hunk.new_end]) for hunk in selected_hunks
    ]
    return "".join(apply_edits(split_lines(before), edits))


def apply_edits(lines: list[str], edits: Iterable[tuple[int, int, list[str]]]) -> list[str]:
    edited_lines: list[str] = []
    position = 0
    for start, end, replacement in edits:
        edited_lines += lines[position:start] + replacement
        position = end
    return edited_lines + lines[position:]


def list_diff_rows(old: Sequence[str], new: Sequence[str], region: Region) -> list[tuple[str, int, int]]:
    """Return each line of `region` as its sign, its index in `old` and its index in `new`."""
    old_offset, old_limit, new_offset, new_limit = region
    diff_rows: list[tuple[str, int, int]] = []
    i, j = old_offset, new_offset
    inner_regions = _compute_inner_regions(old, new, region)
    for start, end, new_start, new_end in [*inner_regions, (old_limit, old_limit, new_limit, new_limit)]:
        diff_rows += [(" ", i + offset, j + offset) for offset in range(start - i)]
        diff_rows += [("-", line_index, new_start) for line_index in range(start, end)]
        diff_rows += [("+", end, line_index) for line_index in range(new_start, new_end)]
        i, j = end, new_end
    return diff_rows


def format_unified_diff(path: str, before: str | None, after: str | None) -> str:
    """Return a patch for `path` in the format that `git apply` accepts."""
    # git ends a line at \n only.
    old_lines, new_lines = (LineIndex(text or "", newline="\n") for text in (before, after))
    lines = [f"diff --git {_quote_path('a/' + path)} {_quote_path('b/' + path)}\n"]
    if before is None or after is None:
        lines.append(f"{'new' if before is None else 'deleted'} file mode 100644\n")
    if old_lines.text != new_lines.text:
        tab = "\t" * (" " in path)
        lines.append(f"--- {'/dev/null' if before is None else _quote_path('a/' + path) + tab}\n")
        lines.append(f"+++ {'/dev/null' if after is None else _quote_path('b/' + path) + tab}\n")
    for old_start, old_end, new_start, new_end in group_regions(
        compute_text_regions(old_lines, new_lines), 2 * CONTEXT_LINES
    ):
        leading_count, trailing_count = (
            min(CONTEXT_LINES, old_start),
            min(CONTEXT_LINES, len(old_lines) - old_end),
        )
        old_start, old_end, new_start, new_end = (
            old_start - leading_count,
            old_end + trailing_count,
            new_start - leading_count,
            new_end + trailing_count,
        )
        lines.append(
            f"@@ -{old_start + (old_end > old_start)},{old_end - old_start} "
            f"+{new_start + (new_end > new_start)},{new_end - new_start} @@\n"
        )
        for sign, i, j in list_diff_rows(old_lines, new_lines, (old_start, old_end, new_start, new_end)):
            line = new_lines[j] if sign == "+" else old_lines[i]
            lines.append(sign + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n"))
    return "".join(lines)


def _quote_path(path: str) -> str:
    return json.dumps(path, ensure_ascii=False) if re.search(r'["\\\t\n]', path) else path
