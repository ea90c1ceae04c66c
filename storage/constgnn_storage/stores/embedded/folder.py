"""One graph's folder: making its generations, and deleting what it no longer needs."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from constgnn_storage.durable import sync_folder
from constgnn_storage.stores.embedded.failures import failing
from constgnn_storage.stores.embedded.index_folder import IndexFolder, lineage
from constgnn_storage.stores.embedded.locks import Locks
from constgnn_storage.stores.embedded.log import Log
from constgnn_storage.stores.embedded.room import Room

_WAL_TRIES = 6


class Folder:
    def __init__(self, path: Path, room: Room) -> None:
        self.path, self.locks, self._room = path, Locks(path), room

    @contextmanager
    def making(self, *, create: bool = False, wait: bool = True) -> Iterator[Log]:
        """Before and after, generations that are outdated or were never published go. Maps outlive them."""
        with failing("write", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with self.locks.making(wait), closing(Log(self.path, create=create)) as log:
                sync_folder(self.path.parent)
                with before_and_after(lambda: self._sweep(keep=log.head()[1])):
                    yield log

    def add_generation(self, write: Callable[[Path], None], after: str | None = None) -> str:
        """One that comes `after` another shares the rows of its indexes."""
        self._room.keep_reserve()
        generation = "-".join(["generation", *([lineage(after)] if after else []), secrets.token_hex(8)])
        write(self.path / generation)
        return generation

    def drop(self, seconds: float, unmap: Callable[[], None]) -> None:
        """`unmap` makes this process let go of deleted files, whose room the next step may need."""
        with failing("drop", self.path), self.locks.making(wait=True):
            if self._room.is_exhausted():
                self._sweep(keep=None)
                unmap()
            with closing(self._room.with_reserve(partial(Log, self.path))) as log:
                with self.locks.writing(seconds):
                    self._room.with_reserve(log.drop)
                self.erase(log, unmap)

    def erase(self, log: Log, unmap: Callable[[], None]) -> None:
        """Delete earlier generations, and whatever the log's files still hold of deleted batches."""
        with failing("erase the old data of", self.path):
            self._sweep(keep=log.head()[1])
            unmap()
            with self.locks.switching():
                self._room.with_reserve(log.rewrite)
            for _ in range(_WAL_TRIES):
                with self.locks.switching():
                    if self._room.with_reserve(log.empty_wal):
                        return
            raise OSError("the rest is done, but another process is still reading it; repeat the command")

    def _sweep(self, keep: str | None) -> None:
        kept = (self.path / keep, IndexFolder(self.path, keep).path) if keep else ()
        for path in (*self.path.glob("generation-*"), *self.path.glob("indexes-*")):
            if path not in kept:
                shutil.rmtree(path)


@contextmanager
def before_and_after(sweep: Callable[[], None]) -> Iterator[None]:
    """A child that is forked in the block, and exits through it, leaves the parent's files alone."""
    process = os.getpid()
    sweep()
    try:
        yield
    finally:
        if os.getpid() == process:
            sweep()
