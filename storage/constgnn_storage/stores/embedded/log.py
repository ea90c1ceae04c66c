"""A graph's SQLite database: which generation is current, and the batches applied since."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

from constgnn_storage.formats import check_format
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.stores.embedded.batches import decode_batch, encode_batch
from constgnn_storage.stores.store import REMEMBERED_BATCHES
from constgnn_storage.writes import Effects

FILE = "log.sqlite"
_TABLES_FORMAT = 1
"""Of the tables. Each batch names the format of the graph."""
_PART_BYTES = 8 << 20  # SQLite copies each value several times
_BATCH_WEIGHT = 16 << 10  # replaying the smallest batch takes about as long as this many bytes of a large one
_SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = FAST;
    PRAGMA journal_size_limit = {64 << 20};
"""
_SCHEMA = f"""
    PRAGMA page_size = 16384; -- a batch that keeps an index is megabytes long
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE head (version INTEGER NOT NULL, generation TEXT, weight INTEGER NOT NULL);
    CREATE TABLE batches (version INTEGER, part INTEGER, effects BLOB NOT NULL, PRIMARY KEY (version, part));
    CREATE TABLE batch_ids (number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE);
    INSERT INTO head VALUES (0, NULL, 0);
    PRAGMA user_version = {_TABLES_FORMAT};
    COMMIT;
"""


class Log:
    """One connection, for one thread at a time. Whoever writes holds the graph's write lock.

    The first batch is empty: it only carries the state of the generation.
    """

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        address = f"{(folder / FILE).absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        self._name = folder.name
        self._db = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
        self.close = weakref.finalize(self, self._db.close)
        self._db.executescript(_SETTINGS)
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found:
            check_format(f"graph {folder.name!r}", found, [_TABLES_FORMAT])
        if create and not found:
            self._db.executescript(_SCHEMA)
        self.exists = create or bool(found)
        """False while the first load of the graph has yet to make the tables."""

    def head(self) -> tuple[int, str | None]:
        """The newest version, and the folder of its generation: None if the graph was dropped."""
        (head,) = self._db.execute("SELECT version, generation FROM head").fetchall()
        return head  # type: ignore[no-any-return]

    def weight(self) -> int:
        """About what replaying the log costs, in bytes."""
        return int(self._db.execute("SELECT weight FROM head").fetchone()[0])

    def after(self, version: int, until: int = 2**62) -> Iterator[Effects]:
        query = (
            "SELECT version, effects FROM batches WHERE version > ? AND version <= ? ORDER BY version, part"
        )
        rows = self._db.execute(query, (version, until))
        for _, parts in groupby(rows, lambda row: row[0]):
            content = bytearray()
            for _, part in parts:
                content += part
            yield decode_batch(self._name, content)

    def remembers(self, batch_id: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM batch_ids WHERE id = ?", (batch_id.encode(),)).fetchall())

    def append(self, effects: Effects | None, batch_id: str | None) -> tuple[int, int]:
        """Returns the log's weight afterwards, and how much of that is this batch's."""
        weight = 0
        with self.transaction():
            if effects:
                weight = self._insert(effects) + _BATCH_WEIGHT
                self._db.execute(
                    "UPDATE head SET version = ?, weight = weight + ?", (effects.info.version, weight)
                )
            if batch_id is not None:
                added = self._db.execute("INSERT INTO batch_ids (id) VALUES (?)", (batch_id.encode(),))
                self._db.execute(
                    "DELETE FROM batch_ids WHERE number <= ? - ?", (added.lastrowid, REMEMBERED_BATCHES)
                )
            return self.weight(), weight

    def restart(self, generation: str, info: GraphInfo) -> None:
        """Begin again from a generation that owes nothing to the graph so far."""
        with self._shrinking():
            self._clear(generation)
            self._db.execute("UPDATE head SET version = ?", (info.version,))
            self._insert(Effects.none(info))

    def drop(self) -> None:
        with self._shrinking():
            self._clear(None)

    def rebase(self, generation: str, info: GraphInfo) -> None:
        """Switch to a generation that holds every batch up to `info.version`. Later ones stay."""
        with self._shrinking():
            self._db.execute("DELETE FROM batches WHERE version <= ?", (info.version,))
            self._db.execute(
                "UPDATE head SET generation = ?, weight = (SELECT total(length(effects) + ?) FROM batches)",
                (generation, _BATCH_WEIGHT),
            )
            self._insert(Effects.none(info))

    @contextmanager
    def _shrinking(self) -> Iterator[None]:
        """A transaction that deletes batches. Giving their room back may fail without undoing it."""
        with self.transaction():
            yield
        with suppress(sqlite3.OperationalError):
            self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN")
            yield

    def _clear(self, generation: str | None) -> None:
        self._db.execute("DELETE FROM batches")
        self._db.execute("DELETE FROM batch_ids")
        self._db.execute("UPDATE head SET generation = ?, weight = 0", (generation,))

    def _insert(self, effects: Effects) -> int:
        pieces = encode_batch(effects)
        rows = ((effects.info.version, number, part) for number, part in enumerate(_parts(pieces)))
        self._db.executemany("INSERT INTO batches VALUES (?, ?, ?)", rows)
        return sum(map(len, pieces))


def _parts(pieces: list[memoryview]) -> Iterator[bytes]:
    held: list[memoryview] = []
    room = _PART_BYTES
    for piece in pieces:
        while len(piece) > room:
            yield b"".join([*held, piece[:room]])
            held, piece, room = [], piece[room:], _PART_BYTES
        held.append(piece)
        room -= len(piece)
    yield b"".join(held)
