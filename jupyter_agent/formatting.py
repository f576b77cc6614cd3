"""Truncates text, and formats name lists and commands for display."""

import os
import shlex
from collections.abc import Sequence

MAX_LISTED_NAMES = 5


def truncate_text(text: str, limit: int, head_fraction: float = 2 / 3) -> str:
    """Keep both ends of `text`, in complete lines if possible: a first failure is at the top, a result at the end."""
    if len(text) <= limit:
        return text
    available_length = limit - len(f"\n[… {len(text):,} characters left out …]\n")
    if available_length <= 0:
        return "…"[:limit]
    head = text[: int(available_length * head_fraction)]
    tail = text[len(head) - available_length :]
    if head.rfind("\n") > len(head) // 2:
        head = head.rpartition("\n")[0]
    if 0 <= tail.find("\n") < len(tail) // 2:
        tail = tail.partition("\n")[2]
    return f"{head}\n[… {len(text) - len(head) - len(tail):,} characters left out …]\n{tail}"


def format_name_list(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def get_common_prefix_length(first: str, second: str) -> int:
    # A binary search compares in C, and each step copies only the half of the range that is still undecided.
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first.startswith(second[low:middle], low) else (low, middle - 1)
    return low


def get_common_suffix_length(first: str, second: str, prefix_length: int) -> int:
    """The suffix does not overlap the first `prefix_length` characters of either text."""
    return get_common_prefix_length(first[prefix_length:][::-1], second[prefix_length:][::-1])


def format_command(argv: Sequence[str]) -> str:
    """Quote `argv` as this platform's shell would need it."""
    if os.name != "nt":
        return shlex.join(argv)
    import subprocess

    return subprocess.list2cmdline(argv)


def describe_os_error(error: OSError) -> str:
    """Windows reports a file that another program has locked as a lack of permission."""
    is_possibly_locked = os.name == "nt" and isinstance(error, PermissionError)
    return f"{error.strerror}{', or another program has it open' * is_possibly_locked}"
