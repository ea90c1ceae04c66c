"""A file of words that all processes map and change in place."""

import errno
import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Ints

_ZEROS = 1 << 20


class Mapped:
    """It never shrinks, and has its room on the disk before it is written to. Either would be a SIGBUS."""

    def __init__(self, path: Path, width: int, *, create: bool = False) -> None:
        self._width, self.writable = width, True
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT * create, 0o666)
        except OSError as error:
            if create or error.errno not in (errno.EACCES, errno.EROFS):
                raise
            self._file, self.writable = os.open(path, os.O_RDONLY), False
        weakref.finalize(self, os.close, self._file).atexit = False
        self.inode, self._reserved = os.fstat(self._file).st_ino, 0
        self.words: Ints = np.empty((0, width), np.int64)
        """Of shape (rows, width). An array that was taken from here stays valid."""
        self.refresh()

    def refresh(self) -> bool:
        """Map what another process has added. False if the file has been deleted or replaced."""
        status = os.fstat(self._file)
        if (rows := status.st_size // (8 * self._width)) > len(self.words):
            access = mmap.ACCESS_WRITE if self.writable else mmap.ACCESS_READ
            mapping = mmap.mmap(self._file, 8 * rows * self._width, access=access)
            self.words = np.frombuffer(mapping, np.int64).reshape(rows, self._width)
        return status.st_nlink > 0

    def reserve(self, rows: int) -> None:
        """Make room for at least so many rows. The first call also fills any holes that a copy has left."""
        end = 8 * self._width * max(rows, len(self.words))
        if end <= self._reserved:
            return
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self._file, self._reserved, end - self._reserved)
        else:
            while (size := os.fstat(self._file).st_size) < end:
                os.pwrite(self._file, bytes(min(end - size, _ZEROS)), size)
        self._reserved = end
        self.refresh()

    def sync(self) -> None:
        os.fsync(self._file)
