"""Under Landlock, a command reuses the previous command's copy of the project, but never sees its changes."""

import asyncio
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from jupyter_agent.sandbox import Policy
from jupyter_agent.sandbox.backends import copy_cache
from jupyter_agent.sandbox.backends.project_copy import Unconfined
from jupyter_agent.sandbox.process import CHANNEL_VARIABLE
from tests.sandbox.backends import read_files, write_files

pytestmark = pytest.mark.parametrize("sandbox", ["landlock"], indirect=True)
FILES = {
    f"{directory}{name}": f"{directory}{name}" for directory in ("", "a/", "a/b/", "c/") for name in "xyz"
}
PRELUDE = """
import fcntl, mmap, os, shutil, tempfile
def print_tree():
    for directory, names, files in sorted(os.walk(".")):
        print(directory, oct(os.stat(directory).st_mode), os.stat(directory).st_mtime > 9, sorted(names + files))
        for path in sorted(os.path.join(directory, name) for name in files):
            it = os.stat(path)
            print(path, oct(it.st_mode), it.st_nlink, it.st_mtime > 9, open(path).read())
def overwrite(path):
    it = os.stat(path)
    with open(path, "r+b") as file:
        file.write(b"!")
    os.utime(path, ns=(it.st_atime_ns, it.st_mtime_ns))
def write_mapping(path):
    file = open(path, "r+b")
    mapping = mmap.mmap(file.fileno(), 0)
    mapping[0] = mapping[0] + 1
"""
COMMAND_CHANGES = [
    "overwrite('a/x')",
    "write_mapping('a/b/x')",
    "os.link('c/x', tempfile.gettempdir() + '/link'); overwrite(tempfile.gettempdir() + '/link')",
    "os.rename('a', 'swap'); os.rename('c', 'a'); os.rename('swap', 'c')",
    "os.rename('x', 'swap'); os.rename('y', 'x'); os.rename('swap', 'y')",
    "os.chmod('x', 0o777); os.utime('y', (1, 1)); os.utime('a', (1, 1)); os.remove('z')",
    "os.makedirs('new/deep'); os.mkfifo('a/pipe'); [os.chmod(it, 0) for it in ('new/deep', 'new', 'a', '.')]",
    "shutil.rmtree('a'); os.symlink(OUTSIDE, 'a'); os.remove('x'); os.mkdir('x')",
    "shutil.rmtree('c'); open('c', 'w').close(); os.remove('y'); os.symlink(OUTSIDE + '/x', 'y')",
]


@pytest.fixture(autouse=True)
def _cache_every_project(monkeypatch, root):
    for name in ("MIN_FILE_COUNT", "MIN_CTIME_AGE_SECONDS", "MIN_MTIME_AGE_SECONDS"):
        monkeypatch.setattr(copy_cache, name, 0)
    write_files(root, FILES)
    yield
    copy_cache.clear_cache()


@pytest.fixture
def _require_cache():
    if not copy_cache.has_reliable_ctime(tempfile.gettempdir()):
        pytest.skip("the temporary directory's file system does not support the cache")


async def run_code(sandbox, root, code, **options):
    outcome = await sandbox.run(
        [sys.executable, "-I", "-S", "-c", PRELUDE + code], Policy(root, sys.executable, **options)
    )
    assert outcome.exit_code == 0, outcome.output
    return outcome.output


@pytest.mark.usefixtures("_require_cache")
async def test_unchanged_file_is_not_copied_again(sandbox, root, monkeypatch):
    code = "print(os.stat('a/x').st_ino, os.stat('a/x').st_ctime_ns)"
    assert await run_code(sandbox, root, code) == await run_code(sandbox, root, code)

    copy_cache.clear_cache()
    monkeypatch.setattr(copy_cache, "MIN_MTIME_AGE_SECONDS", 3600)
    assert await run_code(sandbox, root, code) != await run_code(sandbox, root, code)


@pytest.mark.usefixtures("_require_cache")
async def test_copy_of_a_stopped_process_is_reused_without_its_changes(sandbox, root):
    code = (
        "overwrite('x'); "
        f"os.write(int(os.environ['{CHANNEL_VARIABLE}']), b'%d' % os.stat('y').st_ctime_ns); os.read(os.pipe()[0], 1)"
    )
    process = sandbox.start([sys.executable, "-I", "-S", "-c", PRELUDE + code], Policy(root, sys.executable))
    ctime = await asyncio.get_running_loop().sock_recv(process.channel, 100)
    await process.stop()
    async with asyncio.timeout(60):
        while not copy_cache._cached_copies:
            await asyncio.sleep(0.01)

    output = await run_code(sandbox, root, "print(os.stat('y').st_ctime_ns, open('x').read())")

    assert output.split() == [ctime.decode(), "x"]


async def test_changes_do_not_reach_the_next_command(sandbox, root, tmp_path):
    write_files(tmp_path / "outside", {"x": "canary"})
    expected_tree = await run_code(sandbox, root, "print_tree()")

    for change in [*COMMAND_CHANGES, ""]:
        code = f"OUTSIDE = {str(tmp_path / 'outside')!r}; print_tree(); {change}"
        assert await run_code(sandbox, root, code) == expected_tree, f"before: {change}"

    assert read_files(tmp_path / "outside") == {"x": b"canary"}


async def test_mapped_write_on_tmpfs_does_not_reach_the_next_command(sandbox, root, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        monkeypatch.setattr(tempfile, "tempdir", directory)
        await run_code(sandbox, root, "write_mapping('x')")

        assert await run_code(sandbox, root, "print(open('x').read())") == "x\n"
        copy_cache.clear_cache()


async def test_file_system_ioctls_are_refused(python):
    get_flags_request = 0x80086601  # FS_IOC_GETFLAGS, which has the same type as EXT4_IOC_MOVE_EXT

    outcome = await python(f"import fcntl; fcntl.ioctl(open('x'), {get_flags_request}, bytes(8))")

    assert "Inappropriate ioctl" in outcome.output


async def test_reused_copy_equals_a_new_one(sandbox, root):
    generator = random.Random(21)
    for index in range(8):
        overwritten_path, deleted_path, hidden_path, drafted_path = generator.sample(sorted(FILES), 4)
        write_files(root, {path: text for path, text in FILES.items() if not (root / path).exists()})
        file_stat = (root / overwritten_path).stat()
        (root / overwritten_path).write_text(str(index) * file_stat.st_size)
        os.utime(root / overwritten_path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
        (root / deleted_path).unlink()
        options = {
            "hidden": [root / hidden_path],
            "overlay": {drafted_path: generator.choice([b"new", None])},
        }
        if index % 4 == 1:
            shutil.rmtree(root / "c")
        elif index % 4 == 3:
            options = {"hidden": [root / "a"]}

        assert await run_code(sandbox, root, "print_tree()", **options) == await run_code(
            Unconfined(), root, "print_tree()", **options
        )


@pytest.mark.usefixtures("_require_cache")
async def test_cache_is_bounded_and_removed(sandbox, tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setattr(tempfile, "tempdir", directory)
        for name in "abc":
            write_files(tmp_path / name, FILES)
            await run_code(sandbox, tmp_path / name, "")
        assert len(list(Path(directory).iterdir())) == copy_cache.MAX_CACHED_COPIES

        copy_cache.clear_cache()

        assert list(Path(directory).iterdir()) == []
