"""Write files as one transaction. The intended writes are journaled first, so that they can be rolled back.

Files are written in place. A rename would be atomic, but would break hard links, lose the owner and the ACLs, and
leave a temporary file behind after a kill. The caller holds the journal's "apply" lock.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from stat import S_IMODE, S_IWUSR

from jupyter_agent.draft.change_content import load_change_bytes, merge_file_bytes
from jupyter_agent.draft.diff import MergeConflictError
from jupyter_agent.formatting import describe_os_error
from jupyter_agent.journal import notes
from jupyter_agent.journal.store import Journal
from jupyter_agent.protocol import AgentError, Change
from jupyter_agent.workspace.files.text_file import has_content


@dataclass(frozen=True)
class FileWrite:
    change: Change
    """The change as it is journaled. Both of its blobs are already stored."""
    before: bytes | None
    after: bytes | None

    @property
    def relative_path(self) -> str:
        return self.change.path


def write_files(root: Path, journal: Journal, writes: list[FileWrite]) -> list[str]:
    """Return the created directories. Until the write intent is cleared, `roll_back_writes` reverts every write."""
    created_directories: list[str] = []
    for write in writes:
        path = root / write.relative_path
        if not _is_file_content(path, write.before):
            raise AgentError(f"{write.relative_path} changed just now. Nothing was written. Try again.")
        if path.exists() and not path.stat().st_mode & S_IWUSR:
            raise AgentError(
                f"{write.relative_path} is read-only. Nothing was written. Make it writable and try again."
            )
        missing_directories = (
            directory
            for directory in reversed(path.parents)
            if write.after is not None and not directory.exists()
        )
        # A proposal can name a file outside `root` once its notebook has moved to another project.
        directory_paths = (
            (directory.relative_to(root) if directory.is_relative_to(root) else directory).as_posix()
            for directory in missing_directories
        )
        created_directories += [
            directory_path for directory_path in directory_paths if directory_path not in created_directories
        ]
    planned_writes = [
        {"name": write.relative_path, **write.change.model_dump(include={"before", "after", "mode"})}
        for write in writes
    ]
    notes.save_write_intent(journal, {"writes": planned_writes, "folders": created_directories})
    for write in writes:
        try:
            _write_file(root / write.relative_path, write.after, write.change.mode)
        except OSError as error:
            raise AgentError(
                f"{write.relative_path} could not be written ({describe_os_error(error)}). Nothing was changed."
            ) from error
    return created_directories


def roll_back_writes(root: Path, journal: Journal) -> str:
    """Roll back an unfinished change. Return a message for the user, or "" if there was none."""
    if not (intent := notes.load_write_intent(journal)):
        return ""
    skipped_paths = []
    for fields in reversed(intent["writes"]):
        change = Change(kind="edit", path=fields.pop("name"), **fields)
        path, (old_content, new_content) = root / change.path, load_change_bytes(journal, change)
        try:
            if path.resolve() != path:
                skipped_paths.append(change.path)
            elif (current_content := _read_file(path)) != old_content:
                is_torn = current_content is not None and _is_torn_write(
                    current_content, old_content or b"", new_content or b""
                )
                _write_file(
                    path,
                    old_content
                    if is_torn
                    else merge_file_bytes(new_content, old_content, current_content, change.path),
                    change.mode,
                )
        except (MergeConflictError, AgentError):
            skipped_paths.append(change.path)
        except OSError as error:
            raise AgentError(
                f"{change.path} contains part of an unfinished change and cannot be written ({error.strerror}). "
                "Its old content is safe in the journal, and is restored at the next start."
            ) from error
    remove_empty_directories(root, intent["folders"])
    notes.clear_write_intent(journal)
    skipped_note = (
        f" You have since edited {', '.join(skipped_paths)}, which is left as it is." if skipped_paths else ""
    )
    return f"An approval or undo was interrupted, so it has been rolled back.{skipped_note}"


def remove_empty_directories(root: Path, directories: list[str]) -> None:
    """Remove each of `directories` that is empty or contains only `__pycache__`."""
    for directory in (root / relative_path for relative_path in reversed(directories)):
        with suppress(OSError):
            if directory.resolve() == directory and [entry.name for entry in directory.iterdir()] == [
                "__pycache__"
            ]:
                shutil.rmtree(directory / "__pycache__")
            directory.rmdir()


def get_file_mode(path: Path) -> int | None:
    return S_IMODE(path.stat().st_mode) if path.exists() else None


def _is_torn_write(current_content: bytes, before: bytes, after: bytes) -> bool:
    """Return whether `current_content` could result from an interrupted write of `after` over `before`."""
    has_full_length = len(current_content) >= min(len(before), len(after))
    return has_full_length and all(
        byte is None or byte in expected_bytes
        for byte, *expected_bytes in zip_longest(current_content, before, after)
    )


def _is_file_content(path: Path, data: bytes | None) -> bool:
    if data is None or not path.is_file():
        return data is None and not path.is_file()
    with path.open("rb") as file:
        return has_content(file, data)


def _read_file(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _write_file(path: Path, data: bytes | None, mode: int | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    old_stat = path.stat() if path.exists() else None
    flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    with os.fdopen(os.open(path, flags, 0o666 if mode is None else mode), "wb") as file:
        if not old_stat and mode is not None:
            path.chmod(mode)
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
    # Python reuses its bytecode if the source has the same size and the same mtime in whole seconds.
    if old_stat and path.suffix == ".py" and int(path.stat().st_mtime) <= int(old_stat.st_mtime):
        with suppress(OSError):
            os.utime(path, (old_stat.st_atime, int(old_stat.st_mtime) + 1))
