"""A connection to SQLite that keeps its locks, whatever else the process does.

SQLite's locks are POSIX locks, which a child does not inherit, and which a process loses when it closes any
descriptor of the file. Another process then takes itself for the last user, and deletes the write-ahead log
that this one goes on writing to. So no connection is open during a fork, and each file is pinned.
"""

import fcntl
import os
import sqlite3
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from constgnn_storage.forks import BEFORE_FORK

_IN_USE = {"": 0x4000_0002, "-shm": 128}
"""The byte of each file that its users hold a shared lock on: "WAL-mode File Format" in SQLite's manual."""


class Connection:
    """`with connection as db` admits one thread, opens it if need be, and makes a fork wait."""

    def __init__(self, path: Path, prepare: Callable[[sqlite3.Connection], object]) -> None:
        self.lock = threading.RLock()
        self._path, self._prepare, self._depth = path.absolute(), prepare, 0
        self._db: sqlite3.Connection | None = None
        self._pin: _Pin | None = None
        with _LISTING:
            _CONNECTIONS.add(self)

    def __enter__(self) -> sqlite3.Connection:
        self.lock.acquire()
        try:
            db = self._db or self.open("rw")
        except BaseException:
            self.lock.release()
            raise
        self._depth += 1
        return db

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        self.lock.release()

    def open(self, mode: str) -> sqlite3.Connection:
        with self.lock, _OPENING, ExitStack() as undo:
            if self._depth:  # a signal's handler forked, and the rest must not be committed on its own
                raise sqlite3.OperationalError("a fork interrupted the transaction")
            address = f"{self._path.as_uri()}?mode={mode}"
            db = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
            undo.callback(db.close)
            self._prepare(db)
            if db.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
                file = self._path.stat()
                key = file.st_dev, file.st_ino
                self._pin = _PINS[key] = _PINS.get(key) or _Pin(self._path)
            self._db = db
            undo.pop_all()
        return db

    def close(self) -> None:
        """It never waits, since the garbage collector calls it. One that is in use is closed later."""
        if self.lock.acquire(blocking=False):
            try:
                with _OPENING:
                    db, self._db, self._pin = self._db, None, None
                    if db:
                        db.close()
            finally:
                self.lock.release()


class _Pin:
    """SQLite's locks once more, of the kind that belongs to a descriptor. Only Linux has those.

    A process's connections to one file share it, because closing it drops their own locks.
    """

    def __init__(self, path: Path) -> None:
        if sys.platform == "linux":
            for suffix, byte in _IN_USE.items():
                descriptor = os.open(f"{path}{suffix}", os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor).atexit = False
                lock = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0)
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, lock)


_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()
_PINS: weakref.WeakValueDictionary[tuple[int, int], _Pin] = weakref.WeakValueDictionary()
_LISTING, _OPENING = threading.RLock(), threading.RLock()


def _close_all(held: ExitStack) -> None:
    held.enter_context(_LISTING)
    for connection in list(_CONNECTIONS):
        held.enter_context(connection.lock)
        connection.close()


BEFORE_FORK.append(_close_all)
