"""The number of edges that a file declares, which shows whether all of it is there."""

import re
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.files import open_text
from constgnn_storage.readers.table import Caution, Table

_COUNT = r"\d{1,3}(?:,\d{3}){1,5}\b|\d{1,18}"
_STATED = re.compile(rf"\b(nodes|edges)\s*[:=]\s*({_COUNT})(?!\.?\d)", re.IGNORECASE)
_SNAP = re.compile(r"[#%\s]+(number of )?(nodes|edges)\s*[:=]", re.IGNORECASE)
_KONECT = re.compile(r"%\s*(?:a?sym|bip)\b.*\n%\s*(\d{1,18})(?:\s+\d+\s+\d+)?\W*$", re.MULTILINE)


class MayBeCut(Caution):
    """The file may be whole or not. It loads, but does not replace a graph that has more edges."""


def cut_short(path: Path, found: int, declared: int, where: str) -> InvalidRequest:
    return InvalidRequest(
        f"{path}: has {found:,} edges where {where} declares {declared:,}, so it is cut short. Fetch the "
        "whole file, or if you left edges out on purpose, correct that count."
    )


def check_edge_count(table: Table, rows: int, ends: Ints32) -> list[Caution]:
    """`rows` includes those that were skipped. Some files count an undirected edge twice and list it once,
    and others do the opposite, so the count of nodes is asked too.
    """
    nodes, edges, where = _declared(table)
    if edges is None or rows == edges or rows >= 2 * edges:
        return []
    if rows < edges != 2 * rows:
        raise cut_short(table.path, rows, edges, where)
    pairs = len(np.unique(ends.min(axis=0).astype(np.int64) << 32 | ends.max(axis=0)))
    lacks_nodes = nodes is not None and len(np.unique(ends)) < nodes
    if rows > edges:
        if pairs < edges and lacks_nodes:
            raise cut_short(table.path, pairs, edges, where)
        return []
    if lacks_nodes or pairs < rows:
        raise cut_short(table.path, rows, edges, where)
    return [
        MayBeCut(
            f"{table.path.name}: has {rows:,} edges where {where} declares {edges:,}. Either that counts "
            "each edge twice, or the file is cut short."
        )
    ]


def _declared(table: Table) -> tuple[int | None, int | None, str]:
    """The nodes, the edges, and what declares them."""
    if konect := _KONECT.search("\n".join(table.comments)):
        return None, int(konect[1]), "its header"
    if (
        len(table.names) == 2
        and table.separator
        and all(map(re.compile("[0-9]{1,18}").fullmatch, table.names))
    ):
        return None, int(table.names[1]), "its first line"
    if listed := ogb_sizes(table.path, "edge"):
        return None, sum(listed), "num-edge-list.csv"
    lines = "\n".join(filter(_SNAP.match, table.comments))
    stated = {unit.lower(): int(count.replace(",", "")) for unit, count in _STATED.findall(lines)}
    return stated.get("nodes"), stated.get("edges"), "its header"


def ogb_sizes(path: Path, unit: str) -> list[int]:
    """Beside its edge.csv, OGB lists how many nodes and edges each graph has."""
    sizes = path.with_name(path.name.replace("edge.csv", f"num-{unit}-list.csv"))
    if path.name not in ("edge.csv", "edge.csv.gz") or not sizes.is_file():
        return []
    with open_text(sizes) as (text, _):
        return [int(count) for count in re.findall("[0-9]{1,18}", text.read())]
