"""Telling an input file's format, and reporting a file that cannot be read."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pyarrow as pa

from constgnn_storage.errors import InvalidRequest

Format = Literal["npy", "parquet", "gzip", "text"]

_SUFFIXES: dict[str, Format] = {".npy": "npy", ".parquet": "parquet", ".pq": "parquet", ".gz": "gzip"}


def file_format(path: Path) -> Format:
    with reading(path):
        # Not a pipe either, since a table is opened more than once.
        if not path.is_file():
            raise InvalidRequest(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
        with path.open("rb") as file:
            start = file.read(4)
    if not start:
        raise InvalidRequest(f"{path}: the file is empty.")
    if start == b"PK\x03\x04":
        raise InvalidRequest(f"{path}: a zip archive (.npz, .pt, .xlsx). Save it as CSV, Parquet or .npy.")
    return _SUFFIXES.get(path.suffix.lower(), "text")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what the libraries raise for a bad file into an error that names the file."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"{path}: not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile, pa.ArrowException) as error:
        raise InvalidRequest(f"{path}: the file is truncated or corrupt ({error}).") from error
    except OSError as error:
        raise InvalidRequest(f"{path}: the file cannot be read ({error.strerror or error}).") from error
