"""Edge lists, from a table or from an array, as vertex numbers."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from constgnn_storage.arrays import Bools, Floats, Ints, Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_NODES, Progress
from constgnn_storage.graph.events import EventRows
from constgnn_storage.readers.blanks import SKIP_ADVICE, Blanks
from constgnn_storage.readers.columns import Columns, field, find_column, of_kind, plain
from constgnn_storage.readers.counts import check_edge_count, ogb_sizes
from constgnn_storage.readers.events import EventColumns
from constgnn_storage.readers.features import NO_ID_ADVICE
from constgnn_storage.readers.fill import ADVICE
from constgnn_storage.readers.headers import edge_columns
from constgnn_storage.readers.ids import read_ids
from constgnn_storage.readers.limits import check_graph_size
from constgnn_storage.readers.lookalikes import check_edge_list
from constgnn_storage.readers.npy import read_matrix
from constgnn_storage.readers.numbering import Numbering
from constgnn_storage.readers.numbers import WEIGHT_ADVICE, Numbers
from constgnn_storage.readers.table import Chunk, Table, column_name, first, listing
from constgnn_storage.readers.weights import checked_weights, left_out_advice

BATCH_EDGES = 1 << 19
STAGE = "Reading edges"

Sides = tuple[pa.LargeStringArray, pa.LargeStringArray]
"""The ids of some edges' sources, and of their targets."""


@dataclass(frozen=True)
class EdgeTable:
    ends: Ints32
    """Shape (2, m): sources, then targets."""
    directed: bool
    notes: list[str]
    weights: Floats | None = None
    alone: Sequence[pa.LargeStringArray] = ()
    """The sources and the targets of the rows that were skipped for lack of their other end."""
    events: EventRows | None = None


def read_edge_table(
    table: Table,
    columns: Columns,
    number: Callable[[Chunk, Sides], Ints32],
    directed: bool,
    progress: Progress,
    used: Sequence[int] = (),
) -> EdgeTable:
    """`number` gives a batch's ends in shape (2, m), and reads the columns `used` besides."""
    if table.width < 2:
        raise InvalidRequest(f"{table.path}: expected two columns, source and target.")
    _check_one_graph(table.path)
    source, target = edge_columns(table, columns)
    if columns.source is None:
        check_edge_list(table, (source, target))
    weight = [] if columns.weight is None else [find_column(table, columns.weight)]
    events = EventColumns(table, columns)
    for column in sorted({source, target} & {*weight, *events.used}):
        role = "the weight" if column in weight else "an edge's id, feature or time"
        raise InvalidRequest(
            f"{table.path}: column {column_name(table, column)} is both {role} and an end. "
            "Pass --source-column and --target-column."
        )
    used = [*used, *events.used]
    values = Numbers(table, weight, False, columns.decimal, WEIGHT_ADVICE)
    others = [column for column in range(table.width) if column not in (source, target, *weight, *used)]
    kind = next((column for column in others if table.names and plain(table.names[column]) == "type"), None)
    parts, weights = [np.empty((2, 0), np.int32)], [np.empty(0, np.float32)]
    one_way: list[Bools] = []
    blanks = Blanks(table, (source, target))
    for batch, done, total in table.batches():
        if columns.skip_empty and not len((batch := blanks.removed(batch)).places):
            continue
        sides = read_ids(batch, source, "source", SKIP_ADVICE), read_ids(batch, target, "target", SKIP_ADVICE)
        parts.append(number(batch, sides))
        if len(parts) == 2 and done < total:
            # Half, since later lines may be longer.
            check_graph_size(f"{table.path}, judged by its size", 0, len(batch.places) * total // done // 2)
        events.read(batch)
        if weight:
            weights.append(checked_weights(values.read(batch), len(batch.places), batch.place, table.notes))
        if kind is not None:
            if (stated := _directions(batch, kind, required=bool(one_way))) is None:
                kind = None
            else:
                one_way.append(stated)
        progress(STAGE, done, total)
    values.check_decimal_marks()

    ends = np.concatenate(parts, axis=1, out=np.empty((2, sum(part.shape[1] for part in parts)), np.int32))
    table.notes += check_edge_count(table, ends.shape[1] + blanks.skipped, ends)
    notes = blanks.notes() if columns.skip_empty else []
    if (source, target) != (0, 1):
        notes.append(f"sources are column {column_name(table, source)}, targets {column_name(table, target)}")
    if ignored := listing(column_name(table, column) for column in others if column != kind):
        notes.append(f"ignored column(s) {ignored}; {left_out_advice(bool(weight))}")
    directed, both = _orient(table, one_way, directed, notes)
    if len(both := both[ends[0, both] != ends[1, both]]):
        if events.used:
            raise InvalidRequest(
                f"{table.path}: mixes Directed and Undirected rows. List each direction as a row."
            )
        ends = np.concatenate([ends, ends[::-1, both]], axis=1)
        weights += [np.concatenate(weights)[both]] if weight else []
    told = table.notes + [f"{table.path.name}: {note}." for note in notes]
    weighed = np.concatenate(weights) if weight else None
    return EdgeTable(np.ascontiguousarray(ends), directed, told, weighed, blanks.alone(), events.rows())


def in_one_numbering(batch: Chunk, sides: Sides, nodes: Numbering, features: Path | None) -> Ints32:
    """With `features`, every end must be in `nodes` already. Without, new ends are added."""
    size = len(batch.places)
    # Row by row, so that the numbering does not depend on where a batch ends.
    ids = pa.concat_arrays(list(sides)).take(np.arange(2 * size).reshape(2, size).T.ravel())
    numbers = nodes.find(ids) if features else nodes.add(ids)
    if (end := first(numbers < 0)) is not None:
        raise batch.error(end // 2, no_features(ids[end].as_py(), features))
    return numbers.reshape(size, 2).T


def _check_one_graph(path: Path) -> None:
    if (graphs := len(ogb_sizes(path, "node"))) > 1:
        raise InvalidRequest(
            f"{path}: num-node-list.csv says that it holds {graphs:,} graphs, each numbered from 0, so their "
            "nodes would be merged. Number the nodes throughout, and save the edges under another name."
        )


def id_spaces(table: Table, columns: Columns) -> tuple[str, str]:
    """The kinds of the sources and of the targets, where the file numbers two kinds separately."""
    if _comment(table, r"%\s*bip\b"):
        return "left", "right"
    source, target = (
        field(table.names[end]).space if table.names else "" for end in edge_columns(table, columns)
    )
    return ("", "") if source == target else (source, target)


def _comment(table: Table, pattern: str) -> re.Match[str] | None:
    return next(filter(None, (re.match(pattern, line, re.IGNORECASE) for line in table.comments)), None)


def _directions(batch: Chunk, column: int, required: bool) -> Bools | None:
    """Which rows a Type column calls Directed. None if the column is about something else."""
    cells = batch.columns[column]
    if cells.type not in (pa.string(), pa.large_string()):
        return None
    words = pc.utf8_lower(cells).fill_null("")
    one_way, two_way = (np.asarray(pc.equal(words, word)) for word in ("directed", "undirected"))
    if not (required or one_way.any() or two_way.any()):
        return None
    if (row := first(~one_way & ~two_way)) is not None:
        raise batch.error(
            row, f"the type is {cells[row].as_py()!r}. Write Directed or Undirected in every row."
        )
    return one_way


def _orient(table: Table, one_way: list[Bools], directed: bool, notes: list[str]) -> tuple[bool, Ints]:
    """Whether the graph is directed, and the rows that count both ways all the same. Adds to `notes`."""
    both = np.empty(0, np.int64)
    two_way = ~np.concatenate(one_way) if one_way else np.zeros(0, np.bool_)
    if directed:
        if two_way.any() or _comment(table, r"%\s*sym\b"):
            notes.append("marks edges as undirected, which --directed overrides")
    elif one_way and not two_way.all():
        directed = True
        notes.append("directed, as its Type column says")
        if two_way.any():
            notes.append(f"{two_way.sum()} row(s) marked Undirected count in both directions")
            both = np.flatnonzero(two_way)
    elif _comment(table, r"%\s*asym\b"):
        directed = True
        notes.append("directed, as its '% asym' line says")
    elif _comment(table, r"#\s*directed\b"):
        # Not obeyed: SNAP writes this line above some undirected graphs too.
        notes.append("a comment calls the graph directed; pass --directed to load it so")
    elif of_kind("start_id", table.names):
        notes.append("relationships were taken as undirected; pass --directed to keep their direction")
    return directed, both


def read_edge_array(
    path: Path, nodes: Numbering | int, features: Path | None, directed: bool, progress: Progress
) -> EdgeTable:
    """`nodes` is the ids of a feature table, or a count: the numbers below it are their own vertices.

    With `features`, every end must be among them. Without, new ends are added to the ids.
    """
    array, notes = read_matrix(path), []
    if array.shape[0] != 2 and array.shape[1] == 2:
        notes.append(f"{path.name}: has shape {array.shape}, so each row was taken as an edge.")
        array = array.T
    if array.shape[0] != 2 or array.dtype.kind == "b":
        raise InvalidRequest(
            f"{path}: holds {array.dtype} of shape {array.shape}; expected integers, (2, m)."
        )
    check_graph_size(path, 0, array.shape[1])
    ends = np.empty(array.shape, np.int32)
    for start, values in _whole_numbers(path, array):
        if isinstance(nodes, Numbering):
            numbers = (nodes.find if features else nodes.add)(pa.array(values).cast(pa.large_string()))
            end = first(numbers < 0)
        else:
            numbers, end = values.astype(np.int32), first(values >= nodes)
        if end is not None:
            cause = no_features(str(values[end]), features) if features else _too_large(values[end])
            raise InvalidRequest(f"{path}, edge {start + end // 2}: {cause}")
        stop = start + len(values) // 2
        ends[:, start:stop] = numbers.reshape(-1, 2).T
        progress(STAGE, stop, array.shape[1])
    return EdgeTable(ends, directed, notes)


def _whole_numbers(path: Path, array: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.uint64]]]:
    """Each batch's first edge, and its ends in the order source, target, source, ..."""
    for start in range(0, array.shape[1], BATCH_EDGES):
        values = array[:, start : start + BATCH_EDGES].T.ravel()
        valid = values >= 0
        if array.dtype.kind == "f":
            # Past the mantissa, neighbouring ids have already been rounded into one.
            exact = 2.0 ** min(63, np.finfo(array.dtype).nmant + 1)
            valid &= (values == np.floor(values)) & (values < exact)
        if (end := first(~valid)) is not None:
            raise InvalidRequest(
                f"{path}, edge {start + end // 2}: {values[end]} is not a node number. "
                "Store edges as integers from 0."
            )
        yield start, values.astype(np.uint64)


def no_features(node: str, features: Path | None) -> str:
    advice = f" {NO_ID_ADVICE}" if node.isdecimal() else ""
    return f"node {node!r} has no row in {features}. Add its features, or {ADVICE}.{advice}"


def _too_large(node: int) -> str:
    return (
        f"node {node} implies more than {MAX_NODES} nodes. "
        "Number the nodes from 0, or save the edges as a table, where ids are names."
    )
