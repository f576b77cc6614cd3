"""Keep a large project's copy between commands, and reuse the files that neither the user nor a command has changed.

A command can set a file's mtime but not its ctime, which the kernel updates on each write, link, rename or change of
metadata. The exceptions are covered: the seccomp filter refuses file system ioctls, such as ext4's exchange of extents,
and nothing is cached on a file system where a write through `mmap` leaves the ctime unchanged, such as tmpfs.
"""
# ruff: noqa: PTH101 (Path objects would double the time of a scan)

import atexit
import mmap
import os
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from pathlib import Path

from jupyter_agent.sandbox.backends.scratch_directory import create_directory, remove_directory

MIN_FILE_COUNT = 1000
MAX_CACHED_COPIES = 2
"""Tests and lint run at the same time, each in its own copy."""
IDLE_TIMEOUT_SECONDS = 600
CLOCK_TICK_SECONDS = 0.02
"""Linux stamps files with a clock that advances at least every 10 ms."""
MIN_CTIME_AGE_SECONDS = 2
"""A project file that is newer could change again with the same timestamp, on a file system with coarse ones."""
MIN_MTIME_AGE_SECONDS = 60
"""A write through `mmap` updates the timestamps only if the page has been written back, which takes about 35 s."""
Signature = tuple[int, int, int, int]
_get_signature: Callable[[os.stat_result], Signature] = attrgetter(
    "st_size", "st_ino", "st_mtime_ns", "st_ctime_ns"
)


@dataclass
class Manifest:
    """What a copy contained before its command started. The keys are paths in the real project."""

    files: dict[str, dict[str, tuple[Signature, Signature]]] = field(default_factory=dict)
    """By directory and name, the signatures of the original and of its copy."""
    directory_modes: dict[str, int] = field(default_factory=dict)
    _last_copy_time: float = 0

    @property
    def file_count(self) -> int:
        return sum(map(len, self.files.values()))

    def add_file(self, source: str, source_stat: os.stat_result, target: str) -> None:
        current_time = time.time()
        if (
            current_time - source_stat.st_ctime >= MIN_CTIME_AGE_SECONDS
            and current_time - source_stat.st_mtime >= MIN_MTIME_AGE_SECONDS
        ):
            directory, _, name = source.rpartition("/")
            signatures = _get_signature(source_stat), _get_signature(os.lstat(target))
            self.files.setdefault(directory, {})[name] = signatures
            self._last_copy_time = time.monotonic()

    def wait_for_clock_tick(self) -> None:
        """Return once any change to a copied file would get a later ctime than the recorded one."""
        if self.file_count >= MIN_FILE_COUNT:
            time.sleep(max(0, self._last_copy_time + CLOCK_TICK_SECONDS - time.monotonic()))


@dataclass(eq=False)
class _CachedCopy:
    root: Path
    directory: Path
    """Private to the host. The copy is its entry `project`."""
    manifest: Manifest
    owner_pid: int = field(default_factory=os.getpid)
    expiry_timer: threading.Timer | None = None


_cached_copies: list[_CachedCopy] = []


def store_copy(root: Path, copy_path: Path, manifest: Manifest) -> None:
    """Move the copy of `root` into the cache, if that is worthwhile. No process of its command may be alive."""
    if manifest.file_count < MIN_FILE_COUNT:
        return
    # The cache is optional, so a full disk must not fail a command that has already run.
    with suppress(OSError):
        if not has_reliable_ctime(tempfile.gettempdir()):
            return
        cached_copy = _CachedCopy(root, create_directory(), manifest)
        try:
            copy_path.chmod(0o700)
            copy_path.rename(cached_copy.directory / "project")
        except OSError:
            remove_directory(cached_copy.directory)
            raise
        cached_copy.expiry_timer = threading.Timer(IDLE_TIMEOUT_SECONDS, _evict_copy, [cached_copy])
        cached_copy.expiry_timer.daemon = True
        with suppress(RuntimeError):  # The interpreter is exiting, and `clear_cache` is about to run.
            cached_copy.expiry_timer.start()
        _cached_copies.append(cached_copy)
    for surplus_copy in _cached_copies[:-MAX_CACHED_COPIES]:
        _evict_copy(surplus_copy)


def restore_copy(root: Path, copy_path: Path, excluded_paths: Set[str]) -> Manifest:
    """Move a cached copy of `root` to `copy_path` with only its valid files, and return a manifest of those.

    Without such a copy the manifest is empty. `excluded_paths` are real paths that must not be reused.
    """
    cached_copy = next((it for it in _cached_copies[::-1] if it.root == root and _acquire_copy(it)), None)
    if cached_copy is None:
        return Manifest()
    try:
        pruner = _Pruner(cached_copy, excluded_paths)
        pruner.prune_directory(str(root), str(cached_copy.directory / "project"))
        copy_path.parent.mkdir(parents=True, exist_ok=True)
        (cached_copy.directory / "project").rename(copy_path)
    except OSError:
        return Manifest()
    finally:
        remove_directory(cached_copy.directory)
    return pruner.valid_entries


@atexit.register
def clear_cache() -> None:
    for cached_copy in [*_cached_copies]:
        _evict_copy(cached_copy)


@cache
def has_reliable_ctime(directory: str) -> bool:
    """Whether a file in `directory` has a fine-grained ctime that a write to a mapped, already read page updates."""
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        file.write(b"0")
        with mmap.mmap(file.fileno(), 1) as mapping:
            value, initial_ctime = mapping[0], os.fstat(file.fileno()).st_ctime_ns
            time.sleep(CLOCK_TICK_SECONDS)
            mapping[0] = value + 1
        final_ctime = os.fstat(file.fileno()).st_ctime_ns
    return final_ctime != initial_ctime and final_ctime % 10**9 != 0


class _Pruner:
    """Deletes every entry of a cached copy that is not known to equal its original. It follows no link."""

    def __init__(self, cached_copy: _CachedCopy, excluded_paths: Set[str]) -> None:
        self._manifest, self._excluded_paths = cached_copy.manifest, excluded_paths
        self._cache_directory = cached_copy.directory
        self.valid_entries = Manifest()
        for directory, name in map(os.path.split, excluded_paths):
            self._manifest.files.get(directory, {}).pop(name, None)

    def prune_directory(self, source: str, target: str) -> None:
        os.chmod(target, self._manifest.directory_modes[source])
        for name in self._prune_files(source, target):
            source_path, target_path = f"{source}/{name}", f"{target}/{name}"
            if self._is_directory_valid(source_path):
                self.prune_directory(source_path, target_path)
            else:
                # It may be too deep or inaccessible, so it is removed with the cache's directory.
                os.chmod(target_path, 0o700)
                os.rename(target_path, tempfile.mkdtemp(dir=self._cache_directory))  # noqa: PTH104
        os.utime(target)

    def _prune_files(self, source: str, target: str) -> list[str]:
        """Return the names of the subdirectories. With descriptors, each `stat` looks up only one name."""
        files, valid_files, directory_names = self._manifest.files.get(source, {}), {}, []
        with _open_directory(source) as source_fd, _open_directory(target) as target_fd:
            for name in os.listdir(target_fd):  # noqa: PTH208
                target_stat, signatures = os.lstat(name, dir_fd=target_fd), files.get(name)
                try:
                    source_signature = _get_signature(os.lstat(name, dir_fd=source_fd))
                except OSError:
                    source_signature = None
                if signatures and signatures == (source_signature, _get_signature(target_stat)):
                    valid_files[name] = signatures
                elif stat.S_ISDIR(target_stat.st_mode):
                    directory_names.append(name)
                else:
                    os.unlink(name, dir_fd=target_fd)
        self.valid_entries.files[source] = valid_files
        return directory_names

    def _is_directory_valid(self, source_path: str) -> bool:
        return (
            source_path in self._manifest.directory_modes
            and source_path not in self._excluded_paths
            and os.access(source_path, os.R_OK)
            and stat.S_ISDIR(os.lstat(source_path).st_mode)
        )


@contextmanager
def _open_directory(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _acquire_copy(cached_copy: _CachedCopy) -> bool:
    """Take `cached_copy` out of the cache. `list.remove` is atomic, so only one thread succeeds."""
    try:
        _cached_copies.remove(cached_copy)
    except ValueError:
        return False
    if cached_copy.expiry_timer:
        cached_copy.expiry_timer.cancel()
    # A fork of the kernel inherits the list, but the directories remain the parent's.
    return cached_copy.owner_pid == os.getpid()


def _evict_copy(cached_copy: _CachedCopy) -> None:
    if _acquire_copy(cached_copy):
        remove_directory(cached_copy.directory)
