"""Matrix Market files, through scipy.

scipy reads a number as far as it understands it and skips the rest of the line, so `0,5` would be 0. Each
line is therefore checked on its way into a plain copy, which also rids it of gzip, CR and late comments.
"""

import dataclasses
import re
import tempfile
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress
from constgnn_storage.readers.columns import Weighting
from constgnn_storage.readers.files import MAX_LINE_CHARS, check_text, open_text
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.matrices import Matrix, from_sparse
from constgnn_storage.readers.table import excerpt, first

_BLOCK_CHARS = 1 << 22
_REAL = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)"
_VALUES = {
    "pattern": [],
    "integer": [r"[-+]?\d+"],
    "real": [_REAL],
    "double": [_REAL],
    "complex": [_REAL] * 2,
}
_BANNER = re.compile(
    rf"%+\s*matrixmarket\s+matrix\s+(coordinate|array(?!\s+pattern))\s+(?:unsigned-)?({'|'.join(_VALUES)})"
    r"\s+(general|symmetric|skew-symmetric|hermitian)"
)


def read_market_graph(
    path: Path, scratch: Path, directed: bool, weight: Weighting, progress: Progress
) -> GraphData:
    """The ids are the numbers as the file has them, from 1."""
    data = from_sparse(read_market(path, scratch, progress), directed=directed, weight=weight, name=path.name)
    note = f"{path.name}: the nodes are 1 to {len(data.ids)}, as the file numbers them."
    return dataclasses.replace(data, ids=counting_ids(len(data.ids), 1), notes=(note, *data.notes))


def read_market(path: Path, scratch: Path, progress: Progress) -> Matrix:
    from scipy.io import mmread

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with (plain := Path(folder, "plain.mtx")).open("w", encoding="ascii", newline="\n") as copy:
            _copy_checked(path, copy, progress)
        try:
            return mmread(plain)
        except (ValueError, OverflowError) as error:
            cause = re.sub(r"^Line (\d+):", r", line \1:", str(error))
            raise InvalidRequest(f"{path}{cause if cause.startswith(',') else ': ' + cause}") from error


def _copy_checked(path: Path, copy: TextIO, progress: Progress) -> None:
    """Every line keeps its number, so that scipy's messages are true of the original."""
    with open_text(path) as (text, raw):
        place, entry, stated = _copy_header(path, text, copy)
        entries = 0
        while block := text.read(_BLOCK_CHARS) + text.readline(MAX_LINE_CHARS):
            check_text(path, block, place + 1)
            if "%" in block:
                block = re.sub(r"(?m)^[ \t]*%.*", "", block)
            lines = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
            lines = pc.utf8_trim_whitespace(lines)
            sound = pc.match_substring_regex(lines, f"^({entry})?$", ignore_case=True)
            if (row := first(pc.invert(sound))) is not None:
                raise InvalidRequest(
                    f"{path}, line {place + 1 + row}: {excerpt(lines[row].as_py())} is not an entry of the "
                    "kind that the banner declares. Write plain numbers such as -1234.5, with spaces between."
                )
            entries += pc.sum(pc.not_equal(lines, "")).as_py()
            place += len(lines)
            joined = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
            copy.write(joined[0].as_py().replace("+", "") + "\n")
            progress(f"Reading {path.name}", raw.tell(), path.stat().st_size)
    if entries != stated:
        raise InvalidRequest(f"{path}: has {entries:,} entries where its header says {stated:,}.")


def _copy_header(path: Path, text: TextIO, copy: TextIO) -> tuple[int, str, int]:
    """The header's last line, the pattern of an entry, and how many there should be."""
    banner = None
    for place, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS), ""), 1):
        check_text(path, line, place)
        line = line.strip()
        if line and not banner:
            if not (banner := _BANNER.fullmatch(line.lower())):
                raise InvalidRequest(
                    f"{path}, line {place}: {excerpt(line)} is not a banner such as "
                    "'%%MatrixMarket matrix coordinate real general'."
                )
            copy.write(f"%%MatrixMarket matrix {' '.join(banner.groups())}\n" + "%\n" * (place - 1))
        elif banner and (not line or line.startswith("%")):
            copy.write("%\n")
        elif banner:
            layout, kind, symmetry = banner.groups()
            indices = [r"\d+"] * 2 if layout == "coordinate" else []
            if not re.fullmatch(r"[0-9]{1,18}(\s+[0-9]{1,18})" + ("{2}" if indices else ""), line):
                expected = "rows, columns and entries" if indices else "rows and columns"
                raise InvalidRequest(f"{path}, line {place}: expected the {expected}, not {excerpt(line)}.")
            rows, columns, *listed = map(int, line.split())
            if symmetry != "general" and rows != columns:
                raise InvalidRequest(f"{path}, line {place}: a {symmetry} matrix must be square.")
            triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
            entries = listed[0] if listed else rows * columns if symmetry == "general" else triangle
            if not rows or not columns:
                raise InvalidRequest(f"{path}, line {place}: the matrix is empty.")
            check_graph_size(path, rows, entries)
            copy.write(" ".join(line.split()) + "\n")
            return place, r"[ \t]+".join(indices + _VALUES[kind]), entries
    raise InvalidRequest(f"{path}: ends before the line that gives the matrix's size.")
