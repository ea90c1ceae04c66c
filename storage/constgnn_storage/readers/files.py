"""Telling an input file's format, opening it, and reporting a file that cannot be read."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, TextIO

import pyarrow as pa

from constgnn_storage.errors import InvalidRequest

Format = Literal["npy", "npz", "parquet", "mtx", "graphml", "tu", "text"]

MAX_LINE_CHARS = 1 << 24
TU_EDGE_FILES = ("*_A.txt", "*/*_A.txt", "*/raw/*_A.txt")
"""An archive unpacks into one more folder, and PyG keeps the files in `raw`."""

_SUFFIXES: dict[str, Format] = {
    ".npy": "npy",
    ".npz": "npz",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".mtx": "mtx",
    ".graphml": "graphml",
    ".graphmlz": "graphml",
    ".xml": "graphml",
}
_ARCHIVES = (".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".zip")
_NOT_TEXT = re.compile(r"[\x00\udc80-\udcff]")


def file_format(path: Path) -> Format:
    with reading(path):
        if path.is_dir():
            return "tu" if any(any(path.glob(pattern)) for pattern in TU_EDGE_FILES) else "parquet"
        # Not a pipe, since a table is opened more than once.
        if not path.is_file():
            raise InvalidRequest(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
    with open_bytes(path) as (file, _):
        start = file.read(32)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not start:
        raise InvalidRequest(f"{path}: the file is empty.")
    if start.startswith(b"version https://git-lfs"):
        raise InvalidRequest(
            f"{path}: a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`."
        )
    if suffix in _ARCHIVES:
        raise InvalidRequest(f"{path}: an archive. Unpack it, and name the file that was inside.")
    if start.startswith(b"PK\x03\x04") and suffix != ".npz":
        raise InvalidRequest(f"{path}: a zip archive (.pt, .xlsx). Save it as CSV, Parquet or .npy.")
    # Read as a table, its banner would be a comment and its size an edge.
    if re.search(rb"%\s*matrixmarket", start.lower()):
        return "mtx"
    return _SUFFIXES.get(suffix, "text")


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[BinaryIO | gzip.GzipFile, BinaryIO]]:
    """The contents, and the file itself, whose position tells the progress."""
    with reading(path), path.open("rb") as raw:
        packed = path.suffix.lower() in (".gz", ".graphmlz")
        yield gzip.GzipFile(fileobj=raw) if packed else raw, raw


@contextmanager
def open_text(path: Path) -> Iterator[tuple[TextIO, BinaryIO]]:
    """Bad bytes come through, so that `check_text` can name their line."""
    with open_bytes(path) as (stream, raw), io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text:
        yield text, raw


def check_text(path: Path, lines: str, place: int) -> None:
    """`lines` start at line `place`. The last was read with the limit `MAX_LINE_CHARS`."""
    if ("\0" in lines or not lines.isascii()) and (bad := _NOT_TEXT.search(lines)):
        place += lines.count("\n", 0, bad.start())
        raise InvalidRequest(
            f"{path}, line {place}: not UTF-8 text (byte {ord(bad[0]) & 0xFF:#04x}). Save it as UTF-8."
        )
    if len(lines) - lines.rfind("\n") > MAX_LINE_CHARS:
        place += lines.count("\n")
        raise InvalidRequest(f"{path}, line {place}: longer than the limit of {MAX_LINE_CHARS:,} characters.")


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
