"""What a caller hears when the disk or SQLite fails."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from constgnn_storage.errors import Unavailable
from constgnn_storage.stores.embedded.log import FILE


@contextmanager
def failing(action: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise failure(action, folder, error) from error


def failure(action: str, folder: Path, error: OSError | sqlite3.Error) -> Unavailable:
    cause = getattr(error, "strerror", None) or error
    if isinstance(error, Timeout):
        cause = "another writer is busy with it"
    if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        cause = f"its {FILE} is damaged; restore the graph's folder, or delete it and load again"
    return Unavailable(f"cannot {action} graph {folder.name!r} in {folder.parent}: {cause}")
