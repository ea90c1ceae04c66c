"""A graph's SQLite database: which generation is current, and the batches applied since."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from constgnn_storage.formats import check_format
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.receipts import REMEMBERED_BATCHES, Receipt
from constgnn_storage.stores.embedded.batches import decode_batch, encode_batch
from constgnn_storage.stores.embedded.connection import Connection
from constgnn_storage.stores.embedded.pulse import Pulse
from constgnn_storage.writes import Effects

FILE = "log.sqlite"
_TABLES_FORMAT = 2
"""Of the tables. Each batch names the format of the graph."""
_PART_BYTES = 8 << 20  # SQLite copies each value several times
_BATCH_WEIGHT = 16 << 10  # replaying the smallest batch takes about as long as this many bytes of a large one
_SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = FAST;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = {64 << 20};
"""
_NEW_COLUMNS = ("digest TEXT NOT NULL DEFAULT ''", "version INTEGER NOT NULL DEFAULT 0")
_SCHEMA = f"""
    PRAGMA page_size = 16384; -- a batch may be megabytes long
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE head (version INTEGER NOT NULL, generation TEXT, weight INTEGER NOT NULL);
    CREATE TABLE batches (version INTEGER, part INTEGER, effects BLOB NOT NULL, PRIMARY KEY (version, part));
    CREATE TABLE batch_ids (number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, {", ".join(_NEW_COLUMNS)});
    INSERT INTO head VALUES (0, NULL, 0);
    PRAGMA user_version = {_TABLES_FORMAT};
    COMMIT;
"""


class Log:
    """One connection, for one thread at a time. Whoever writes holds the graph's write lock.

    The first batch is empty: it only carries the state of the generation.
    """

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self._name, self._pulse = folder.name, Pulse(folder)
        self._connection = Connection(folder / FILE, partial(_prepare, folder.name, create))
        self.lock, self.close = self._connection.lock, weakref.finalize(self, self._connection.close)
        self._connection.open("rwc" if create else "rw")
        self.exists = bool(self._format())
        """False while the first load of the graph has yet to make the tables."""

    def head(self) -> tuple[int, str | None]:
        """The newest version, and the folder of its generation: None if the graph was dropped."""
        with self._connection as db:
            (head,) = db.execute("SELECT version, generation FROM head").fetchall()
        return head  # type: ignore[no-any-return]

    def weight(self) -> int:
        """About what replaying the log costs, in bytes."""
        return int(self._run("SELECT weight FROM head")[0][0])

    def after(self, version: int, until: int = 2**62) -> Iterator[Effects]:
        """A query for each batch, so that the caller's work holds up neither a fork nor a checkpoint."""
        query = """SELECT version, effects FROM batches
            WHERE version = (SELECT min(version) FROM batches WHERE version > ?) ORDER BY part"""
        while True:
            content = bytearray()
            with self._connection as db:
                for found, part in db.execute(query, (version,)):
                    version = found
                    content += part
            if not content or version > until:
                return
            yield decode_batch(self._name, content)

    def receipts(self, batch_ids: Sequence[str] | None = None) -> list[Receipt]:
        """All, oldest first, or those with these ids. A row of format 1 holds the id alone."""
        only = "" if batch_ids is None else f"WHERE id IN ({', '.join('?' * len(batch_ids))})"
        rows = self._run(f"SELECT * FROM batch_ids {only} ORDER BY number", *map(str.encode, batch_ids or ()))
        return [Receipt(text.decode(), *rest) for _, text, *rest in rows]

    def append(self, effects: Effects | None, receipts: Sequence[Receipt]) -> tuple[int, int]:
        """Returns the log's weight afterwards, and how much of that is this batch's."""
        weight = 0
        with self._pulse.beating(), self.transaction():
            if effects:
                weight = self._insert(effects) + _BATCH_WEIGHT
                self._run("UPDATE head SET version = ?, weight = weight + ?", effects.info.version, weight)
            if receipts:
                self._keep(receipts)
            return self.weight(), weight

    def restart(self, generation: str, info: GraphInfo, receipts: Iterable[Receipt]) -> None:
        """Begin again from a generation that owes nothing to the graph so far."""
        with self._pulse.beating(), self.transaction():
            self._clear()
            self._run("UPDATE head SET version = ?, generation = ?, weight = 0", info.version, generation)
            self._insert(Effects.none(info))
            self._keep(receipts)
        self.shrink()

    def drop(self) -> None:
        """It writes one page, for the sake of a full disk, and leaves the batches to `rewrite`."""
        self._run("PRAGMA wal_autocheckpoint = 0")  # or the last room would go to copying them
        with self._pulse.beating():
            self._run("UPDATE head SET generation = NULL, weight = 0")

    def rebase(self, generation: str, info: GraphInfo) -> None:
        """Switch to a generation that holds every batch up to `info.version`. Later ones stay."""
        with self._pulse.beating(), self.transaction():
            self._run("DELETE FROM batches WHERE version <= ?", info.version)
            weight = "(SELECT total(length(effects) + ?) FROM batches)"
            self._run(f"UPDATE head SET generation = ?, weight = {weight}", generation, _BATCH_WEIGHT)
            self._insert(Effects.none(info))

    def rewrite(self) -> None:
        """Build every page anew, since SQLite leaves traces of deleted rows. `empty_wal` must follow."""
        if self.head()[1] is None:
            with self.transaction():
                self._clear()
        self._run("VACUUM")

    def empty_wal(self) -> bool:
        """False if a reader of an earlier version has kept it from doing so for some seconds."""
        return not self._run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]

    def shrink(self) -> None:
        """Give back the room of deleted batches, if that can be done. Otherwise later batches fill it."""
        with suppress(sqlite3.OperationalError), self._connection as db:
            db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connection as db, db:
            db.execute("BEGIN")
            yield

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._connection as db:
            return db.execute(statement, values).fetchall()

    def _format(self) -> int:
        return int(self._run("PRAGMA user_version")[0][0])

    def _keep(self, receipts: Iterable[Receipt]) -> None:
        """As of the head's version. Tables of format 1 are widened first."""
        if self._format() == 1:
            for column in _NEW_COLUMNS:
                self._run(f"ALTER TABLE batch_ids ADD COLUMN {column}")
            self._run(f"PRAGMA user_version = {_TABLES_FORMAT}")
        with self._connection as db:
            db.executemany(
                "INSERT INTO batch_ids (id, digest, version) SELECT ?, ?, version FROM head",
                ((each.batch_id.encode(), each.digest) for each in receipts),
            )
        self._run(
            "DELETE FROM batch_ids WHERE number <= (SELECT max(number) FROM batch_ids) - ?",
            REMEMBERED_BATCHES,
        )

    def _clear(self) -> None:
        self._run("DELETE FROM batches")
        self._run("DELETE FROM batch_ids")

    def _insert(self, effects: Effects) -> int:
        pieces = encode_batch(effects)
        rows = ((effects.info.version, number, part) for number, part in enumerate(_parts(pieces)))
        with self._connection as db:
            db.executemany("INSERT INTO batches VALUES (?, ?, ?)", rows)
        return sum(map(len, pieces))


def _prepare(name: str, create: bool, db: sqlite3.Connection) -> None:
    db.executescript(_SETTINGS)
    if found := db.execute("PRAGMA user_version").fetchall()[0][0]:
        check_format(f"graph {name!r}", found, [1, _TABLES_FORMAT])
    elif create:
        db.executescript(_SCHEMA)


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
