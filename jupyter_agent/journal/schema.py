"""The tables of the current format, and the checksums and replicas that guard their rows."""

import json
import re
import sqlite3
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from jupyter_agent.protocol import AgentError, Event, get_proposal_id

FORMAT = 2
# A larger number in the header is a damaged byte.
MAX_FORMAT = 255
BUSY_TIMEOUT_SECONDS = 10
DIGEST_PATTERN = re.compile(r"[0-9a-f]{64}")

# Stored verbatim in the file and compared on opening, so even a change of whitespace is a new format.
SCHEMA = (
    "CREATE TABLE events (seq INTEGER PRIMARY KEY AUTOINCREMENT, conversation TEXT NOT NULL, "
    "type TEXT NOT NULL, proposal TEXT, writer TEXT NOT NULL, body TEXT NOT NULL, checksum INTEGER)",
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL, checksum INTEGER)",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, chunk_keys BLOB NOT NULL)",
    "CREATE TABLE chunks (key BLOB PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE event_replicas "
    "(seq INTEGER PRIMARY KEY, conversation TEXT, type TEXT, proposal TEXT, writer TEXT, body TEXT, checksum INTEGER)",
    "CREATE TABLE note_replicas (key TEXT PRIMARY KEY, value TEXT, checksum INTEGER)",
    "CREATE INDEX by_conversation ON events (conversation)",
    "CREATE INDEX by_type ON events (type, conversation)",
    "CREATE INDEX by_proposal ON events (proposal) WHERE proposal IS NOT NULL",
)
EVENT_BYTES_SQL = "CAST(seq || conversation || type || coalesce(proposal, '') || writer || body AS BLOB)"
NOTE_BYTES_SQL = "CAST(key || value AS BLOB)"
# These are small, and the loss of one would change what the other events mean.
REPLICATED_TYPES = "('conversation', 'rename', 'decision')"

# Triggers keep checksums and replicas current for any statement of ours. They are temporary, since another
# program that opens the file has no crc32 function.
TRIGGERS = f"""
CREATE TEMP TRIGGER event_inserted AFTER INSERT ON events WHEN new.type IN {REPLICATED_TYPES} BEGIN
    INSERT OR REPLACE INTO event_replicas SELECT * FROM events WHERE seq = new.seq;
END;
CREATE TEMP TRIGGER event_updated AFTER UPDATE OF conversation, type, proposal, writer, body ON events BEGIN
    UPDATE events SET checksum = crc32({EVENT_BYTES_SQL}) WHERE seq = new.seq;
    DELETE FROM event_replicas WHERE seq = new.seq;
    INSERT INTO event_replicas SELECT * FROM events WHERE seq = new.seq AND type IN {REPLICATED_TYPES};
END;
CREATE TEMP TRIGGER event_deleted AFTER DELETE ON events BEGIN
    DELETE FROM event_replicas WHERE seq = old.seq;
END;
CREATE TEMP TRIGGER note_inserted AFTER INSERT ON notes BEGIN
    INSERT OR REPLACE INTO note_replicas VALUES (new.key, new.value, new.checksum);
END;
CREATE TEMP TRIGGER note_updated AFTER UPDATE OF key, value ON notes BEGIN
    UPDATE notes SET checksum = crc32({NOTE_BYTES_SQL}) WHERE key = new.key;
    DELETE FROM note_replicas WHERE key IN (old.key, new.key);
    INSERT INTO note_replicas SELECT * FROM notes WHERE key = new.key;
END;
CREATE TEMP TRIGGER note_deleted AFTER DELETE ON notes BEGIN
    DELETE FROM note_replicas WHERE key = old.key;
END;
"""
# Earlier versions have no such keyword, and always inline a common table expression.
_INLINE_HINT = "NOT MATERIALIZED" if sqlite3.sqlite_version_info >= (3, 35) else ""
VERIFYING_PREFIX = (
    f"WITH events AS {_INLINE_HINT} (SELECT seq, conversation, type, proposal, writer, "
    f"CASE WHEN verify({EVENT_BYTES_SQL}, checksum) THEN body END AS body FROM main.events), "
    f"notes AS {_INLINE_HINT} (SELECT key, "
    f"CASE WHEN verify({NOTE_BYTES_SQL}, checksum) THEN value END AS value FROM main.notes) "
)
"""In front of a SELECT, this makes it fail if it reads a `body` or `value` whose row fails its checksum."""


class CorruptionError(sqlite3.DatabaseError):
    """Damage that SQLite itself does not detect."""


class NewerFormatError(AgentError):
    def __init__(self, path: Path, evidence: str) -> None:
        super().__init__(
            f"{path} was written by a newer jupyter_agent ({evidence}), and is left as it is. "
            "Upgrade jupyterlab-agent, then restart the kernel or server."
        )


class EventRow(NamedTuple):
    seq: int
    conversation: str
    type: str
    proposal: str | None
    writer: str
    body: str

    @classmethod
    def from_event(cls, event: Event, seq: int, writer: str = "") -> Self:
        body = event.model_dump_json(exclude={"seq"})
        return cls(seq, event.conversation, event.type, get_proposal_id(event), writer, body)

    def compute_checksum(self) -> int:
        return compute_checksum(*self._replace(proposal=self.proposal or ""))


def compute_checksum(*columns: object) -> int:
    return zlib.crc32("".join(map(str, columns)).encode())


def get_format_path(stem: Path, version: int) -> Path:
    """Each format has its own file, because a running process quarantines a format-1 file that it cannot parse."""
    return Path(f"{stem}.sqlite" if version == 1 else f"{stem}.v{version}.sqlite")


@cache
def get_event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def add_seq(seq: int, body: str) -> str:
    return f'{{"seq":{seq},{body[1:]}'


def parse_event(seq: int, body: str, allow_unknown_fields: bool = True) -> Event:
    event = get_event_adapter().validate_json(add_seq(seq, body))
    # Before 2.12, pydantic cannot forbid extra fields for a single call.
    if not allow_unknown_fields and _has_unknown_field(json.loads(body), event.model_dump()):
        raise ValueError(f"Event {seq} has an unknown field.")
    return event


def _has_unknown_field(stored_value: object, parsed_value: object) -> bool:
    if isinstance(stored_value, dict) and isinstance(parsed_value, dict):
        return any(
            name not in parsed_value or _has_unknown_field(value, parsed_value[name])
            for name, value in stored_value.items()
        )
    if isinstance(stored_value, list) and isinstance(parsed_value, list | tuple):
        return any(map(_has_unknown_field, stored_value, parsed_value))
    return False


def connect(path: Path) -> sqlite3.Connection:
    """Open a file of the current format, and create its tables if it is empty."""
    if not path.exists():
        path.touch(0o600)
    connection = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        require_known_version(connection, path, FORMAT)
        # Not WAL, which needs shared memory that NFS home directories do not have.
        connection.execute("PRAGMA journal_mode = TRUNCATE")
        # Otherwise a repair could read a deleted row from a free page.
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA cell_size_check = ON")
        if not _read_schema(connection):
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                if not connection.execute("PRAGMA schema_version").fetchone()[0]:
                    for statement in (*SCHEMA, f"PRAGMA user_version = {FORMAT}"):
                        connection.execute(statement)
        if not _read_schema(connection) >= set(SCHEMA):
            raise CorruptionError("the table definitions have changed")
        connection.create_function("crc32", 1, zlib.crc32, deterministic=True)
        connection.create_function("verify", 2, _verify_checksum, deterministic=True)
        connection.executescript(TRIGGERS)
    except BaseException:
        connection.close()
        raise
    return connection


def require_known_version(connection: sqlite3.Connection, path: Path, expected_version: int) -> None:
    [version] = connection.execute("PRAGMA user_version").fetchone()
    if expected_version < version <= MAX_FORMAT:
        raise NewerFormatError(path, f"format {version}")


def get_next_seq(connection: sqlite3.Connection) -> int:
    """The number of a deleted event is never used again."""
    [last_seq] = connection.execute(
        "SELECT max(coalesce((SELECT max(seq) FROM events), 0), "
        "coalesce((SELECT CAST(seq AS INTEGER) FROM sqlite_sequence WHERE name = 'events'), 0))"
    ).fetchone()
    return int(last_seq) + 1


def insert_event(connection: sqlite3.Connection, row: EventRow) -> None:
    connection.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, row.compute_checksum()))


def read_note(connection: sqlite3.Connection, key: str) -> str | None:
    rows = connection.execute(f"{VERIFYING_PREFIX}SELECT value FROM notes WHERE key = ?", (key,)).fetchall()
    return rows[0][0] if rows else None


def write_note(connection: sqlite3.Connection, key: str, text: str | None) -> None:
    if text is None:
        connection.execute("DELETE FROM notes WHERE key = ?", (key,))
    else:
        row = key, text, compute_checksum(key, text)
        connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", row)


def check_integrity(connection: sqlite3.Connection, *tables: str) -> None:
    """Raise if the pages or indexes of `tables`, or of the whole file if none is named, are inconsistent."""
    # Before 3.33 the pragma takes no table, only the number of errors to report.
    for table in tables if tables and sqlite3.sqlite_version_info >= (3, 33) else ("1",):
        [(result,), *_] = connection.execute(f"PRAGMA integrity_check({table})").fetchall()
        if result != "ok":
            raise CorruptionError(result)


def check_proposal_indexes(connection: sqlite3.Connection) -> None:
    """Raise unless both indexes lead to every proposal and decision. The time is in proportion to their number."""
    if connection.execute(
        "SELECT 1 FROM (SELECT seq, type, conversation, proposal FROM event_replicas WHERE type = 'decision' "
        "UNION ALL SELECT seq, type, conversation, proposal FROM events WHERE type IN ('proposal', 'decision')) "
        "AS expected WHERE NOT EXISTS (SELECT 1 FROM events INDEXED BY by_proposal "
        "WHERE proposal = expected.proposal AND seq = expected.seq) "
        "OR NOT EXISTS (SELECT 1 FROM events INDEXED BY by_type "
        "WHERE type = expected.type AND conversation = expected.conversation AND seq = expected.seq)"
    ).fetchall():
        raise CorruptionError("a proposal or a decision is missing from an index")


def _read_schema(connection: sqlite3.Connection) -> set[str]:
    return {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master")}


def _verify_checksum(data: bytes, checksum: int | None) -> bool:
    """A row that another program inserted has no checksum."""
    if checksum is not None and zlib.crc32(data) != checksum:
        raise CorruptionError("checksum mismatch")
    return True
