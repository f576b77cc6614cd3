"""Opens text files, and decodes and encodes them losslessly."""

import codecs
import difflib
import io
import os
import re
import stat
import tokenize
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from jupyter_agent.formatting import describe_os_error
from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.files.deny_list import BUILT_IN_DENY_PATTERNS
from jupyter_agent.workspace.files.directory_cache import read_directory
from jupyter_agent.workspace.files.ignore_patterns import get_pattern_set, parse_rules
from jupyter_agent.workspace.files.legacy_encodings import LEGACY_ENCODINGS, detect_legacy_codecs

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
BOMS = {
    codec: "\ufeff".encode(codec) for codec in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
}
WIDE_BOMS = tuple(BOMS.values())[1:]
ENCODING_DISPLAY_NAMES = {
    "cp1252": "Windows-1252",
    "gb18030": "GBK",
    "cp932": "Shift-JIS",
    "euc_kr": "EUC-KR",
    "iso8859-1": "Latin-1",
}

# A class with the range of all non-ASCII characters would take milliseconds to compile.
WORD = re.compile(r"[^\x00-@\[-`{-\x7f]+")
"""A run of ASCII letters and non-ASCII characters."""

COMPARED_BLOCK_BYTES = 1 << 16
CODING_SEARCH_BYTES = 1000
"""The number of leading bytes that are searched for a Python file's coding declaration."""

DenyPredicate = Callable[[str], bool]
"""`PathPolicy.is_denied`, which keeps a denied file's name out of the suggestion for a missing file."""


@dataclass(frozen=True)
class TextFile:
    text: str
    encoding: str
    codec: str = "utf-8"
    bom: bytes = b""
    name: str = "The file"
    is_lossless: bool = True
    """False if re-encoding changes the bytes: some legacy encodings have two sequences for one character."""
    is_ambiguous: bool = False
    """The encoding is a guess that the bytes do not confirm, so `text` may not be what its author wrote."""

    def encode(self, text: str) -> bytes:
        if not self.is_lossless:
            raise AgentError(
                f"{self.name} cannot be written as {self.encoding} without changing other bytes. "
                "Ask the user to save it as UTF-8."
            )
        try:
            data = text.encode(self.codec)
            new_characters = set() if self.codec.startswith("utf") else set(text) - set(self.text)
            if (character := min(filter(self._is_unencodable, new_characters), default=None)) is None:
                self._require_unambiguous(text)
                return self.bom + data
        except UnicodeEncodeError as error:
            character = text[error.start]
        raise AgentError(
            f"{self.name} is stored as {self.encoding}, which cannot hold {character!r}. "
            "Use another character or an escape, or ask the user to save the file as UTF-8."
        )

    def _require_unambiguous(self, text: str) -> None:
        """ASCII, and words that the file already has, get the right bytes whatever its real encoding is."""
        if not self.is_ambiguous or text == self.text:
            return
        if new_words := _find_non_ascii_words(text) - _find_non_ascii_words(self.text):
            raise AgentError(
                f"The encoding of {self.name} is ambiguous: it is not valid UTF-8, and {self.encoding} is only a "
                f"guess, so {min(new_words)[:40]!r} could be stored as other characters. "
                "Use ASCII or an escape, or ask the user to save the file as UTF-8."
            )

    def _is_unencodable(self, character: str) -> bool:
        data = character.encode(self.codec)
        # Python has longer forms for what GBK and EUC-KR lack, but other programs cannot read those.
        return data.decode(self.codec) != character or (len(data) > 2 and self.codec in LEGACY_ENCODINGS)


def _find_non_ascii_words(text: str) -> set[str]:
    lines = (line for line in text.split("\n") if not line.isascii())
    return {word for line in lines for word in WORD.findall(line) if not word.isascii()}


def is_binary(head: bytes) -> bool:
    return b"\0" in head[:8192] and not head.startswith(WIDE_BOMS)


def is_plain_utf8(data: bytes) -> bool:
    """Whether `data` is certainly UTF-8 without a byte order mark. Much faster than `decode_file`."""
    if data.isascii():
        return True
    try:
        return "coding" not in data.decode()[:CODING_SEARCH_BYTES] and not data.startswith(codecs.BOM_UTF8)
    except UnicodeError:
        return False


def decode_file(data: bytes, display_path: str, file_size: int = 0) -> TextFile:
    """Detect the encoding of `data` and decode it. Pass `file_size` if `data` is only the start of the file."""
    bom_codec = next((codec for codec, bom in BOMS.items() if data.startswith(bom)), None)
    bom = BOMS[bom_codec] if bom_codec else b""
    body = data[len(bom) :]
    if not is_binary(data):
        for codec, is_ambiguous in (
            [(bom_codec, False)] if bom_codec else _list_candidate_codecs(data, display_path)
        ):
            with suppress(UnicodeError, LookupError):
                text = body.decode(codec)
                is_lossless = codec == "utf-8" or text.encode(codec) == body
                display_name = ENCODING_DISPLAY_NAMES.get(
                    codec, codec.upper().removesuffix("-LE").removesuffix("-BE")
                )
                return TextFile(text, display_name, codec, bom, display_path, is_lossless, is_ambiguous)
    cause = "contains NUL bytes" if is_binary(data) else "is in no supported encoding"
    raise AgentError(
        f"{display_path} is a binary file ({describe_size(file_size or len(data))}, "
        f"starting with {data[:8]!r}): it {cause}. "
        "Load it in a cell or, if it is text, ask the user to save it as UTF-8."
    )


def _list_candidate_codecs(data: bytes, path: str) -> Iterator[tuple[str, bool]]:
    """Yield each codec and whether it is ambiguous: the declared codec, then UTF-8, then a detected one."""
    if is_python_file(path):
        # Python's own rule. It requires these two lines to be UTF-8, though only their ASCII matters.
        lines = (
            line.decode("ascii", "ignore").encode() for line in data[:CODING_SEARCH_BYTES].splitlines(True)
        )
        with suppress(SyntaxError, LookupError):
            yield codecs.lookup(tokenize.detect_encoding(lines.__next__)[0]).name, False
    yield "utf-8", False
    yield from detect_legacy_codecs(data)


def describe_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def split_lines(text: str) -> list[str]:
    """Unlike str.splitlines, this leaves form feeds and Unicode separators inside their lines."""
    return io.StringIO(text, newline="").readlines()


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def is_python_file(name: str) -> bool:
    return name.endswith((".py", ".pyi", ".pyw", ".pyx"))


def open_descriptor(path: str | Path) -> int:
    """Open `path` in non-blocking mode, so that a pipe does not wait for a writer."""
    return os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))


@contextmanager
def open_file(
    path: Path, display_path: str, is_denied: DenyPredicate | None
) -> Iterator[tuple[BinaryIO, int]]:
    try:
        stat_result = path.stat()
        if stat.S_ISDIR(stat_result.st_mode):
            raise AgentError(f"{display_path} is a directory. List it, and name a file in it.")
        if not stat.S_ISREG(stat_result.st_mode):
            raise AgentError(f"{display_path} is a pipe, socket or device. Only regular files can be read.")
        with os.fdopen(open_descriptor(path), "rb") as file:
            yield file, stat_result.st_size
    except (FileNotFoundError, NotADirectoryError) as error:
        raise AgentError(f"{display_path} does not exist. {_suggest_file_name(path, is_denied)}") from error
    except OSError as error:
        raise AgentError(
            f"{display_path} cannot be read: {describe_os_error(error)}. Ask the user to check it."
        ) from error


def _suggest_file_name(path: Path, is_denied: DenyPredicate | None) -> str:
    listing = read_directory(str(path.parent))
    denied_names = listing.match_names(get_pattern_set(parse_rules(BUILT_IN_DENY_PATTERNS, True), True))
    names_by_lowercase = {
        name.lower(): name for name in islice(listing.files, 5000) if name not in denied_names
    }
    close_matches = difflib.get_close_matches(path.name.lower(), names_by_lowercase, 1, 0.75)
    if close_matches and not (
        is_denied and is_denied(str(path.with_name(names_by_lowercase[close_matches[0]])))
    ):
        return f"Did you mean {names_by_lowercase[close_matches[0]]}?"
    return "List the files to find its name."


def has_content(file: BinaryIO, data: bytes) -> bool:
    """Whether the rest of `file` equals `data`. Unlike a complete read, this allocates no second copy."""
    offset = 0
    while block := file.read(COMPARED_BLOCK_BYTES):
        if not data.startswith(block, offset):
            return False
        offset += len(block)
    return offset == len(data)


def read_bytes(
    path: Path,
    display_path: str,
    max_bytes: int,
    is_denied: DenyPredicate | None = None,
    likely_content: bytes = b"",
) -> bytes:
    """If the file's content equals `likely_content`, that object is returned."""
    with open_file(path, display_path, is_denied) as (file, size):
        if 0 < len(likely_content) == size <= max_bytes:
            if has_content(file, likely_content):
                return likely_content
            file.seek(0)
        if size <= max_bytes and (size := len(data := file.read())) <= max_bytes:
            return data
    setting_name = "max_notebook_size" if is_notebook(display_path) else "max_file_size"
    raise AgentError(
        f"{display_path} is {describe_size(size)}, over the limit of {describe_size(max_bytes)}. "
        f"Only the user can raise `{setting_name}`."
        + ("" if is_notebook(display_path) else " A range of its lines can still be read.")
    )
