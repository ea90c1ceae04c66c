"""Room on the disk: how much a compaction needs, and a reserve for the work that frees some."""

import errno
import mmap
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from constgnn_storage.graph.columns import FEATURES
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.writes import Effects

_RESERVE_BYTES = 1 << 20
_RESERVE_WAIT = 60.0
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_Result = TypeVar("_Result")


class Room:
    """Even a drop begins with a write, and a process needs a file of SQLite's before it can read."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._reserve = folder, folder / ".reserve"

    def free(self) -> int:
        return shutil.disk_usage(self._folder).free

    def is_exhausted(self) -> bool:
        """Whether not even the reserve would let a drop begin."""
        return self.free() + self._reserved() < _RESERVE_BYTES / 4

    def keep_reserve(self) -> None:
        """Whatever adds data calls this first, and so cannot take the reserve's room."""
        if self._reserved() < _RESERVE_BYTES:
            with self._lock():
                self._fill()

    def with_reserve(self, work: Callable[[], _Result]) -> _Result:
        """Work that finds the disk full is done again in the reserve's room. It must take no file lock."""
        try:
            return work()
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _NO_ROOM or not self._reserved():
                raise
        with self._lock():
            os.truncate(self._reserve, 0)
            try:
                return work()
            finally:
                with suppress(OSError):
                    self._fill()

    def need_for_compaction(self, info: GraphInfo) -> None:
        """One that fails would first fill the disk. As much again is for the lists and the growing log."""
        columns = info.columns[FEATURES], *info.without(info.indexes).extra_columns
        least = 2 * info.nodes * sum(len(each.blank) for each in columns)
        if least > self.free():
            raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} (it needs over {least / 1e6:,.1f} MB)")

    def need_for_rows(self, effects: Effects) -> None:
        """A file system that copies on write takes new room for each mapped page that changes."""
        info, free = effects.info, self.free()
        rows = ((len(effects.rows[name].vertices), info.columns[name].width) for name in info.index_columns)
        if sum(min(count * (mmap.PAGESIZE + width), info.nodes * width) for count, width in rows) > free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _fill(self) -> None:
        with self._reserve.open("ab") as file:  # random, since a file system may compress zeros away
            file.write(os.urandom(max(_RESERVE_BYTES - file.tell(), 0)))

    def _reserved(self) -> int:
        try:
            return self._reserve.stat().st_size
        except FileNotFoundError:
            return 0

    def _lock(self) -> FileLock:
        return FileLock(self._folder / ".reserve.lock", timeout=_RESERVE_WAIT)
