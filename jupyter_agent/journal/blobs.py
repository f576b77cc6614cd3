"""Store blobs as lists of content-defined chunks, so that versions of a file share their unchanged chunks."""

import hashlib
import io
import json
import re
import sqlite3
from collections.abc import Collection
from itertools import pairwise

from jupyter_agent.journal.schema import EventRow

KEY_SIZE = 16
# A product of integers is a rolling hash that runs in C: each of its bytes depends on the input bytes just
# before that position. The constant is the fractional part of the golden ratio.
HASH_MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC835
HASH_CONTEXT_SIZE = 32
# Small chunks make an edit cheap, and large ones make a large file fast.
LARGE_BLOB_SIZE = 1 << 20
SMALL_BLOB_STEP, LARGE_BLOB_STEP = 1024, 8192
# Each matches once in `step` random bytes.
BOUNDARY_PATTERNS = {
    SMALL_BLOB_STEP: re.compile(rb"\x00[\x00-\x3f]"),
    LARGE_BLOB_STEP: re.compile(rb"\x00[\x00-\x07]"),
}
# The start of a chunk is skipped without hashing, and then a boundary is searched for in at most SEARCH_STEPS.
SKIPPED_STEPS, SEARCH_STEPS = 2, 6
HUGE_BLOB_SIZE, HUGE_BLOB_SKIPPED_STEPS = 32 << 20, 12
MAX_INLINE_PATCH_SIZE = 16_384
PATCH_REFERENCE_KEY = '"patch_blob"'


_latest_huge_blob = (b"", "")


def compute_digest(data: bytes) -> str:
    """The latest huge blob's digest is cached, since an approval and its card pass the same notebook several times."""
    global _latest_huge_blob
    cached_data, digest = _latest_huge_blob
    if not digest or data is not cached_data:
        digest = hashlib.sha256(data).hexdigest()
        if len(data) >= HUGE_BLOB_SIZE:
            _latest_huge_blob = data, digest
    return digest


def compute_chunk_key(chunk: bytes) -> bytes:
    return hashlib.sha256(chunk).digest()[:KEY_SIZE]


def find_chunk_end(data: bytes, start: int) -> int:
    """A boundary depends on the bytes near it and not on its offset, so an insertion moves only its neighbours."""
    step = LARGE_BLOB_STEP if len(data) >= LARGE_BLOB_SIZE else SMALL_BLOB_STEP
    boundary_pattern = BOUNDARY_PATTERNS[step]
    skipped_steps = HUGE_BLOB_SKIPPED_STEPS if len(data) >= HUGE_BLOB_SIZE else SKIPPED_STEPS
    search_start, hashes = start + skipped_steps * step, b""
    for offset in range(search_start, search_start + SEARCH_STEPS * step, step):
        if offset >= len(data):
            return len(data)
        window = data[offset - HASH_CONTEXT_SIZE : offset + step]
        product = (int.from_bytes(window, "little") * HASH_MULTIPLIER).to_bytes(len(window) + 16, "little")
        hashes += product[HASH_CONTEXT_SIZE : len(window)]
        if match := boundary_pattern.search(hashes, max(0, offset - search_start - 1)):
            return search_start + match.end()
    # Repetitive data may never match. Its smallest hash still cuts every repetition at the same point.
    return search_start + 1 + next(index for value in range(256) if (index := hashes.rfind(value)) >= 0)


def write_blob(connection: sqlite3.Connection, data: bytes) -> str:
    """Stored chunks are compared with `data`, so a damaged one is restored and never shared with a new blob."""
    blob_digest = compute_digest(data)
    if _is_stored(connection, blob_digest, data):
        return blob_digest
    # Comparing with the chunk that came next in the last large blob is several times faster than hashing.
    next_key_by_key = dict(pairwise(_read_latest_keys(connection))) if len(data) >= LARGE_BLOB_SIZE else {}
    keys, key, offset = [], b"", 0
    while offset < len(data):
        key = next_key_by_key.get(key, b"")
        chunk = key and _read_chunk(connection, key)
        if not chunk or not data.startswith(chunk, offset):
            chunk = data[offset : find_chunk_end(data, offset)]
            key = compute_chunk_key(chunk)
            if _read_chunk(connection, key) != chunk:
                connection.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?)", (key, chunk))
        keys.append(key)
        offset += len(chunk)
    connection.execute("INSERT OR REPLACE INTO blobs VALUES (?, ?)", (blob_digest, b"".join(keys)))
    return blob_digest


def read_blob(connection: sqlite3.Connection, blob_digest: str) -> bytes | None:
    """Return the blob's data, or None if it is missing or corrupt."""
    # Unlike a join, this does not hold the data twice.
    buffer = io.BytesIO()
    buffer.writelines(_read_chunk(connection, key) for key in _read_keys(connection, blob_digest) or [])
    data = buffer.getvalue()
    return data if compute_digest(data) == blob_digest else None


def count_incomplete_blobs(connection: sqlite3.Connection) -> int:
    """The number of blobs that lack a chunk."""
    stored_keys = {key for (key,) in connection.execute("SELECT key FROM chunks")}
    digest_rows = connection.execute("SELECT digest FROM blobs").fetchall()
    return sum(
        not stored_keys.issuperset(_read_keys(connection, blob_digest) or [])
        for (blob_digest,) in digest_rows
    )


def delete_unreferenced_blobs(connection: sqlite3.Connection, referenced_digests: Collection[str]) -> None:
    referenced_keys: set[bytes] = set()
    for (blob_digest,) in connection.execute("SELECT digest FROM blobs").fetchall():
        if blob_digest in referenced_digests:
            referenced_keys.update(_read_keys(connection, blob_digest) or [])
        else:
            connection.execute("DELETE FROM blobs WHERE digest = ?", (blob_digest,))
    rows = connection.execute("SELECT key FROM chunks").fetchall()
    connection.executemany(
        "DELETE FROM chunks WHERE key = ?", (row for row in rows if row[0] not in referenced_keys)
    )


def extract_patch(connection: sqlite3.Connection, row: EventRow) -> EventRow:
    """Move a long patch to a blob. The patch of a file with one long line holds that whole file twice."""
    if row.type != "proposal" or len(row.body) <= MAX_INLINE_PATCH_SIZE:
        return row
    fields = json.loads(row.body)
    if len(fields["patch"]) <= MAX_INLINE_PATCH_SIZE:
        return row
    blob_digest = write_blob(connection, fields.pop("patch").encode())
    return row._replace(body=_dump_json({"patch_blob": blob_digest} | fields))


def restore_patch(connection: sqlite3.Connection, body: str) -> str:
    if not body.startswith(PATCH_REFERENCE_KEY, 1):
        return body
    fields = json.loads(body)
    data = read_blob(connection, fields.pop("patch_blob"))
    patch = "[The stored patch is damaged.]\n" if data is None else data.decode()
    return _dump_json(fields | {"patch": patch})


def _dump_json(fields: dict[str, object]) -> str:
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def _is_stored(connection: sqlite3.Connection, blob_digest: str, data: bytes) -> bool:
    keys, offset = _read_keys(connection, blob_digest), 0
    for key in keys or []:
        if not data.startswith(chunk := _read_chunk(connection, key), offset):
            return False
        offset += len(chunk)
    return keys is not None and offset == len(data)


def _read_keys(connection: sqlite3.Connection, blob_digest: str) -> list[bytes] | None:
    rows = connection.execute("SELECT chunk_keys FROM blobs WHERE digest = ?", (blob_digest,)).fetchall()
    if not rows or not isinstance(keys := rows[0][0], bytes):
        return None
    return [keys[offset : offset + KEY_SIZE] for offset in range(0, len(keys), KEY_SIZE)]


def _read_latest_keys(connection: sqlite3.Connection) -> list[bytes]:
    """Return the chunk keys of the largest recent blob, usually the previous version of the file being stored."""
    rows = connection.execute(
        "SELECT digest FROM (SELECT digest, length(chunk_keys) AS size FROM blobs ORDER BY rowid DESC LIMIT 16) "
        "ORDER BY size DESC LIMIT 1"
    ).fetchall()
    return (rows and _read_keys(connection, rows[0][0])) or []


def _read_chunk(connection: sqlite3.Connection, key: bytes) -> bytes:
    rows = connection.execute("SELECT data FROM chunks WHERE key = ?", (key,)).fetchall()
    return rows[0][0] if rows and isinstance(rows[0][0], bytes) else b""
