"""Identify a notebook by its content when its inode has changed."""

import os
import re
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from jupyter_agent.file_identity import read_file_id
from jupyter_agent.journal.registry import ContentFingerprint, NotebookRecord
from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.files.text_file import normalize_newlines
from jupyter_agent.workspace.notebook.jupytext_detection import find_header
from jupyter_agent.workspace.notebook.notebook_json import parse_notebook_json, read_notebook_bytes

SAMPLE_SIZE = 48
MAX_READ_BYTES = 200_000_000
_RANDOM_ID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f-]{27}|[0-9a-f]{24})?|(?=.*[A-Z])(?=.*[a-z])[\w-]{12}")
_CELL_ID_PATTERN = re.compile(r'^ *"id": "([\w-]+)"', re.MULTILINE)
# Unrelated notebooks begin with the same imports and magics.
_BOILERPLATE_PATTERN = re.compile(r"import |from \S+ import |%load_ext|%matplotlib|%autoreload|# %%|```|\W*$")


class Similarity(Enum):
    SAME = auto()
    SIMILAR = auto()
    """Much of the content is shared, but not enough to rule out another notebook."""
    UNKNOWN = auto()
    """Nothing is shared, but a rewrite could have caused that."""
    DIFFERENT = auto()


def read_fingerprint(path: Path) -> ContentFingerprint:
    data, is_readable = b"", False
    with suppress(OSError, AgentError):
        if path.is_file():
            data, is_readable = read_notebook_bytes(path, path.name, MAX_READ_BYTES), True
    cell_ids: list[str] = []
    if path.suffix == ".ipynb":
        try:
            cells = parse_notebook_json(data).content["cells"]
            cell_ids = [str(cell["id"]) for cell in cells if "id" in cell]
            sources = ["".join(cell["source"]) for cell in cells]
        except (ValueError, TypeError, KeyError, RecursionError):
            # A merge conflict leaves the ids in a file that is not JSON.
            cell_ids = _CELL_ID_PATTERN.findall(data.decode("utf-8-sig", "replace"))
            sources, is_readable = [], False
    else:
        # Unrelated text notebooks have the same header.
        text = normalize_newlines(data.decode("utf-8-sig", "replace"))
        sources = [text.removeprefix(find_header(text))]
    all_lines = {line.strip() for source in sources for line in source.splitlines()} - {""}
    lines = {line for line in all_lines if not _BOILERPLATE_PATTERN.match(line)} or all_lines
    random_ids = [cell_id for cell_id in cell_ids if _RANDOM_ID_PATTERN.fullmatch(cell_id)]
    return ContentFingerprint(
        cell_ids=_sample_checksums(random_ids or cell_ids),
        has_random_ids=bool(random_ids),
        lines=_sample_checksums(lines),
        line_count=len(lines),
        is_readable=is_readable,
    )


def update_record(record: NotebookRecord, path: Path) -> None:
    """Store the evidence of the file at `path`. The content is read only if it has changed."""
    with suppress(OSError):
        stat_result, file_id = path.stat(), read_file_id(path)
        is_replaced = bool(record.file_id and not record.file_id.is_at(path))
        if is_replaced:
            record.former_file_id = record.file_id
        if is_replaced or (record.mtime_ns, record.size) != (stat_result.st_mtime_ns, stat_result.st_size):
            fingerprint = read_fingerprint(path)
            if fingerprint.is_readable or not record.fingerprint:
                record.fingerprint = fingerprint
        record.file_id, record.mtime_ns, record.size = file_id, stat_result.st_mtime_ns, stat_result.st_size


def compare_content(old: ContentFingerprint, new: ContentFingerprint) -> Similarity:
    if _has_shared_random_id(old, new):
        return Similarity.SAME
    if not new.is_readable:
        return Similarity.UNKNOWN
    if not new.line_count:
        return Similarity.DIFFERENT
    old_fraction, new_fraction = _estimate_shared_fractions(old, new)
    # Sequential ids are no evidence of another notebook: nbstripout renumbers the cells.
    if old.cell_ids and new.has_random_ids:
        # Editors keep cell ids, but Jupytext replaces them all.
        return Similarity.SIMILAR if min(old_fraction, new_fraction) >= 0.5 else Similarity.DIFFERENT
    if min(old_fraction, new_fraction) >= 0.5 or (old_fraction >= 0.75 and old.line_count > 1):
        return Similarity.SAME
    return Similarity.SIMILAR if max(old_fraction, new_fraction) >= 0.5 else Similarity.UNKNOWN


def is_copy_of(original: ContentFingerprint, new: ContentFingerprint) -> bool:
    """Stricter than `Similarity.SAME`, since related notebooks that were typed separately share many lines."""
    return _has_shared_random_id(original, new) or min(_estimate_shared_fractions(original, new)) >= 0.9


def is_closer_match(other: ContentFingerprint, own: ContentFingerprint, new: ContentFingerprint) -> bool:
    """Whether `new` is a version of `other`, and shares more of its lines with `other` than with `own`."""
    other_fraction, own_fraction = (min(_estimate_shared_fractions(old, new)) for old in (other, own))
    return other_fraction > own_fraction and compare_content(other, new) is Similarity.SAME


def find_git_directory(path: Path) -> Path | None:
    """The `.git` directory or file of the work tree that contains `path`."""
    return next(filter(os.path.exists, (parent / ".git" for parent in path.parents)), None)


def is_checked_out_by_git(path: Path) -> bool:
    """Return whether git wrote this exact file. The index is read directly, since git would run configured commands."""
    if not (git_directory := find_git_directory(path)):
        return False
    with suppress(OSError):
        if git_directory.is_file():
            link = git_directory.read_text("utf-8", "replace").removeprefix("gitdir:").strip()
            git_directory = git_directory.parent / link
        stat_result = path.stat()
        # In every index version an entry holds mtime (8 bytes), device, inode, mode, uid, gid, size and object id.
        mtime, inode, size = (
            re.escape(struct.pack(">I", value & 0xFFFFFFFF))
            for value in (int(stat_result.st_mtime), stat_result.st_ino, stat_result.st_size)
        )
        pattern = mtime + b".{8}(?:" + inode + b"|\0{4}).{12}" + size + b"(.{20})"
        if entry := re.search(pattern, (git_directory / "index").read_bytes(), re.DOTALL):
            if (git_directory / "commondir").is_file():
                git_directory /= (git_directory / "commondir").read_text("utf-8", "replace").strip()
            # `git add` indexes a file too, but it writes or touches the object after the file.
            object_id = entry[1].hex()
            objects = (git_directory / "objects" / object_id[:2]).glob(f"{object_id[2:]}*")
            return all(object_path.stat().st_mtime_ns < stat_result.st_mtime_ns for object_path in objects)
    return False


def _has_shared_random_id(old: ContentFingerprint, new: ContentFingerprint) -> bool:
    return old.has_random_ids and new.has_random_ids and not set(old.cell_ids).isdisjoint(new.cell_ids)


def _sample_checksums(texts: Iterable[str]) -> list[int]:
    """The smallest checksums, so that two samples cover the same part of their sets."""
    return sorted({zlib.crc32(text.encode("utf-8", "replace")) for text in texts})[:SAMPLE_SIZE]


def _estimate_shared_fractions(old: ContentFingerprint, new: ContentFingerprint) -> tuple[float, float]:
    """The fraction of the lines of `old`, and of `new`, that the other has too."""
    truncation_limits = [sample.lines[-1] for sample in (old, new) if sample.line_count > SAMPLE_SIZE]
    limit = min(truncation_limits, default=1 << 32)
    old_lines, new_lines = ({line for line in sample.lines if line <= limit} for sample in (old, new))
    shared_count = len(old_lines & new_lines)
    return shared_count / max(len(old_lines), 1), shared_count / max(len(new_lines), 1)
