"""The backends without a mount namespace, which run a command in a copy of the project."""
# ruff: noqa: PTH101, PTH103, PTH123, PTH211

import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jupyter_agent.protocol import AgentError
from jupyter_agent.sandbox.backends import copy_cache
from jupyter_agent.sandbox.backends.editable_installs import build_import_path
from jupyter_agent.sandbox.backends.scratch_directory import create_scratch_directory
from jupyter_agent.sandbox.base import Sandbox, build_base_spec
from jupyter_agent.sandbox.jail.watchdog import INODE_BYTES
from jupyter_agent.sandbox.launch_spec import LaunchSpec
from jupyter_agent.sandbox.path_access import PathAccess, compute_access
from jupyter_agent.sandbox.policy import Outcome, Policy
from jupyter_agent.sandbox.process import Job
from jupyter_agent.sandbox.tracing import add_tracer

MAX_COPY_BYTES = 2_000_000_000
LARGE_FILE_BYTES = 8_000_000
_BLOCK_BYTES = 4096
_JUNCTION_REPARSE_TAG = 0xA0000003
COPY_LIMITATIONS = [
    "Commands can see the names, sizes and dates of files outside the project, not their contents.",
    "Commands run in a copy of the project. That takes longer, and files over 8 MB are read-only.",
]
"""The limitations of the backends that confine a command in a copy."""


class ProjectCopy:
    """A copy of the project without its denied files, and with the draft applied."""

    def __init__(
        self,
        access: PathAccess,
        scratch_directory: Path,
        job: Job,
        link_large_files: bool,
        use_cache: bool = False,
    ) -> None:
        self.access, self.scratch_directory = access, scratch_directory
        self.mirror = scratch_directory / "project"
        """Corresponds to `mirrored_directory`, so that a relative path which leaves the project still resolves."""
        # Windows limits the length of a path.
        self.mirrored_directory = access.root.parent if os.name == "nt" else Path(access.root.anchor)
        self.path = self.mirror / access.root.relative_to(self.mirrored_directory)
        self.tracer_directory = scratch_directory / "tracer"
        self.home, self.temporary_directory = scratch_directory / "home", scratch_directory / "tmp"
        self.home.mkdir()
        self.temporary_directory.mkdir()
        self.linked_paths: list[Path] = []
        """Real files and directories that the copy links to instead of copying."""
        self._job, self._link_large_files, self._copied_bytes = job, link_large_files, 0
        self._hidden_paths = {str(path) for path in access.hidden_paths}
        self._environment_paths = {str(path) for path in access.runtime_paths if path.is_dir()}
        self._skipped_paths = {str(path) for path in (*access.draft, scratch_directory)}
        self.disk_usage_bytes = 0
        """The size of the copied files and directories, as the watchdog counts it."""
        self.manifest: copy_cache.Manifest | None = None
        if use_cache:
            excluded_paths = self._hidden_paths | self._environment_paths | self._skipped_paths
            self.manifest = copy_cache.restore_copy(access.root, self.path, excluded_paths)
        self._copy_directory(str(access.root), str(self.path))
        if self.manifest:
            self.manifest.wait_for_clock_tick()
        mtime = time.time() - 0.05
        for real_path, content in access.draft.items():
            if content is not None:
                self._write_draft_file(real_path, content, mtime)
        if os.name != "nt":
            self._link_visible_paths()

    @property
    def writable_directories(self) -> list[Path]:
        return [self.path, self.home, self.temporary_directory, self.tracer_directory]

    def _link_visible_paths(self) -> None:
        """Make `~/data` and `../data` work where `read_roots` has that directory."""
        links = self.access.map_links(Path.home().resolve(), self.home)
        # A library such as matplotlib ignores a cache or configuration directory that it cannot write, so only the
        # entries of one are links.
        for link, target in list(links.items()):
            is_library_directory = link.parent in (self.home / ".cache", self.home / ".config")
            if is_library_directory and self.access.is_visible(target) and target.is_dir():
                del links[link]
                links |= self.access.map_links(target, link)
        links |= self.access.map_links(self.mirrored_directory, self.mirror)
        for parent in filter(self.access.is_visible, self.access.root.parents):
            links |= self.access.map_links(parent, self.mirror / parent.relative_to(parent.anchor))
        for link, target in links.items():
            if not os.path.lexists(link) and link.parent.resolve() == link.parent:
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(self.translate_path(target))

    def translate_path(self, path: Path) -> Path:
        """Return the location in the copy of the project path `path`. Other paths are returned unchanged."""
        for candidate in (path, path.resolve()) if path.is_absolute() else ():
            if candidate.is_relative_to(self.access.root) and self._environment_paths.isdisjoint(
                str(parent) for parent in candidate.parents if self.access.root in parent.parents
            ):
                return self.path / candidate.relative_to(self.access.root)
        return path

    def _copy_directory(self, source: str, target: str) -> None:
        """Copy `source` to `target` recursively. Paths are strings: Path objects would cost as much as the copying."""
        self._job.raise_if_stopped()
        reused_files = self.manifest.files.get(source, {}) if self.manifest else {}
        entries = [entry for entry in os.scandir(source) if entry.name not in reused_files]
        self._count_files([signatures[0][0] for signatures in reused_files.values()])
        os.makedirs(target, exist_ok=True)
        self.disk_usage_bytes += _BLOCK_BYTES + INODE_BYTES
        if self.manifest:
            self.manifest.directory_modes[source] = os.lstat(target).st_mode & 0o7777
        for entry in entries:
            # Editors and builds can remove files at any time, and the command could not read an unreadable file
            # either.
            with suppress(FileNotFoundError, PermissionError):
                if entry.path not in self._skipped_paths:
                    self._copy_entry(entry, target + os.sep + entry.name)

    def _copy_entry(self, entry: os.DirEntry[str], target: str) -> None:
        if entry.path in self._hidden_paths:
            if entry.is_file():
                Path(target).touch()
        elif entry.is_symlink() or (os.name == "nt" and _is_junction(entry)):
            self._copy_link(entry, target)
        elif entry.path in self._environment_paths:
            if os.name != "nt":
                os.symlink(entry.path, target)
        elif entry.is_dir():
            self._copy_directory(entry.path, target)
        elif entry.is_file():
            self._copy_file(entry, target)

    def _copy_link(self, entry: os.DirEntry[str], target: str) -> None:
        real_path = Path(entry.path).resolve()
        destination = self.translate_path(real_path)
        if sys.platform != "win32":
            os.symlink(destination, target)
        # By default only an administrator may create a symbolic link on Windows, but anyone a junction.
        elif real_path.is_dir():
            import _winapi

            # A junction's destination must exist, and the copy may not have reached it yet.
            destination.mkdir(parents=True, exist_ok=True)
            _winapi.CreateJunction(str(destination), target)
        elif self._hidden_paths.isdisjoint(map(str, (real_path, *real_path.parents))):
            shutil.copy2(real_path, target)

    def _copy_file(self, entry: os.DirEntry[str], target: str) -> None:
        # Never a hard link, through which a write would reach the real file.
        file_stat = entry.stat()
        if file_stat.st_size > LARGE_FILE_BYTES and self._link_large_files:
            os.symlink(entry.path, target)
            self.linked_paths.append(Path(entry.path))
            return
        self._count_files([file_stat.st_size])
        with (
            open(entry.path, "rb", buffering=0) as source_file,
            open(target, "xb", buffering=8192) as target_file,
        ):
            shutil.copyfileobj(source_file, target_file)
        os.chmod(target, file_stat.st_mode & 0o777)
        os.utime(target, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
        if self.manifest:
            self.manifest.add_file(entry.path, file_stat, target)

    def _count_files(self, sizes: list[int]) -> None:
        self._copied_bytes += sum(sizes)
        self.disk_usage_bytes += sum([size + -size % _BLOCK_BYTES + INODE_BYTES for size in sizes])
        if self._copied_bytes > MAX_COPY_BYTES:
            raise AgentError(
                f"Commands run in a copy here, and the project is over {MAX_COPY_BYTES // 10**9} GB. "
                "Add its data directories to `deny`, or move them out and name them in `read_roots`."
            )

    def _write_draft_file(self, real_path: Path, content: bytes, mtime: float) -> None:
        target = self.path / real_path.relative_to(self.access.root)
        if target.resolve() != target:
            raise AgentError(
                f"{real_path.name} is part of the Python environment, so a draft cannot change it."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        if real_path.is_file():
            shutil.copymode(real_path, target)
        os.utime(target, (mtime, mtime))


def _is_junction(entry: os.DirEntry[str]) -> bool:
    return getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0) == _JUNCTION_REPARSE_TAG


class CopySandbox(Sandbox):
    can_reuse_copies = False
    """Requires that no process outlives its command, and that none can change a file without its ctime."""

    def _run(self, argv: list[str], policy: Policy, job: Job) -> Outcome:
        path_access = compute_access(policy)
        with create_scratch_directory() as scratch_directory:
            # A cached copy would become part of a project that contains the temporary directory.
            use_cache = self.can_reuse_copies and not path_access.is_visible(scratch_directory)
            project_copy = ProjectCopy(path_access, scratch_directory, job, self.confined, use_cache)
            environment = path_access.build_environment(project_copy.home, project_copy.temporary_directory)
            python_path = [
                project_copy.translate_path(Path(entry))
                for entry in environment.pop("PYTHONPATH", "").split(os.pathsep)
                if entry
            ]
            python_path += build_import_path(
                path_access.python, project_copy.translate_path, project_copy.tracer_directory / "finders"
            )
            if python_path:
                environment["PYTHONPATH"] = os.pathsep.join(map(str, python_path))
            roots = (str(path_access.root), str(policy.root))
            argv = [
                str(project_copy.translate_path(Path(argument))) if argument.startswith(roots) else argument
                for argument in argv
            ]
            spec = build_base_spec(argv, policy, path_access, project_copy.path)
            spec |= LaunchSpec(
                jail="none",
                environment=environment,
                writable=[str(scratch_directory)],
                initial_bytes=project_copy.disk_usage_bytes,
            )
            if policy.trace:
                spec = add_tracer(spec, project_copy.tracer_directory, policy.timeout)
            path_map = {
                str(project_copy.home): str(Path.home()),
                str(project_copy.mirror): str(project_copy.mirrored_directory),
            }
            spec |= self._build_confinement_spec(spec, project_copy)
            try:
                outcome = job.run(spec, path_map, scratch_directory)
            finally:
                # A scratch kernel always ends by being stopped, which raises.
                if project_copy.manifest and job.has_exited_cleanly:
                    copy_cache.store_copy(path_access.root, project_copy.path, project_copy.manifest)
        return replace(outcome, output=outcome.output.replace(str(project_copy.path), str(path_access.root)))

    def _build_confinement_spec(self, spec: LaunchSpec, copy: ProjectCopy) -> LaunchSpec:
        return LaunchSpec()


class Unconfined(CopySandbox):
    name = "none"
    confined = False

    def __init__(self) -> None:
        super().__init__()
        self.limitations = [
            "Commands are unconfined: they can read and change all your files, and use the network.",
            "They do start in a copy of the project, with a clean environment, no input and a timeout.",
        ]
