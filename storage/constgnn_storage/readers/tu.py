"""A TUDataset folder (Morris et al. 2020): many labelled graphs in a few files of comma-separated numbers."""

import warnings
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.collection import Collection
from constgnn_storage.graph.data import GraphData
from constgnn_storage.readers.counts import MayBeCut, cut_short
from constgnn_storage.readers.files import TU_EDGE_FILES, check_text, file_format, open_text
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.limits import check_width
from constgnn_storage.readers.matrices import Matrix, dense
from constgnn_storage.readers.precision import matrix_warning
from constgnn_storage.readers.table import excerpt, first, listing
from constgnn_storage.readers.weights import is_symmetric

_FEATURE_FILES = {"labels": "node_labels", "features": "node_attributes"}
_OPTIONAL = [f"{owner}_{kind}" for owner in ("node", "edge", "graph") for kind in ("labels", "attributes")]


def read_collection(
    folder: Path, inputs: str = "auto", note: Callable[[str], None] | None = None
) -> tuple[Collection, str]:
    """The graphs, undirected, and `inputs` with `auto` settled by the files that are there.

    The features are the node labels for `labels`, the node attributes for `features`, and otherwise none.
    Several columns of labels become `features`, each one-hot. `note` hears what was left out.
    """
    edge_file = _edge_file(folder)
    path = partial(_part, edge_file)
    if inputs == "auto":
        inputs = next((kind for kind, part in _FEATURE_FILES.items() if path(part).exists()), "degree")
    labels = _whole_numbers(path("graph_labels"), 1)[:, 0]
    owners = _whole_numbers(path("graph_indicator"), 1)[:, 0] - 1
    _check_range(path("graph_indicator"), owners, len(labels), "graph", path("graph_labels"))
    sizes = np.bincount(owners, minlength=len(labels))
    if (graph := first(sizes == 0)) is not None:
        raise InvalidRequest(f"{path('graph_indicator')}: graph {graph + 1} has a label but no node.")
    ends = _edges(edge_file, owners)
    features = np.empty((len(owners), 0))
    used = [path("graph_labels")]
    if inputs in _FEATURE_FILES:
        used.append(file := path(_FEATURE_FILES[inputs]))
        features = _node_rows(file, len(owners))
        if note and inputs == "features":
            for warning in matrix_warning(features, file.name):
                note(warning)
        if inputs == "labels" and features.shape[1] > 1:
            features, inputs = np.hstack([part.toarray() for part in _one_hot(file, features)]), "features"
    if note and (ignored := _ignored(edge_file, used)):
        note(f"{folder.resolve().name}: ignored {ignored}.")
    order = np.argsort(owners, kind="stable")
    sources, targets = np.ascontiguousarray(np.argsort(order).astype(np.int32)[ends.T])
    data = GraphData(counting_ids(len(owners)), sources, targets, features[order], False)
    return Collection(data, np.append(0, np.cumsum(sizes)), list(map(str, labels.tolist()))), inputs


def read_union(folder: Path, directed: bool, scratch: Path, own_features: bool, gaps: bool) -> GraphData:
    """All the graphs as one, with the files' own node numbers for ids.

    The features are PyG's with `use_node_attr=True`: the node attributes, then the node labels one-hot.
    """
    from scipy import sparse

    edge_file = _edge_file(folder)
    path = partial(_part, edge_file)
    owners = _whole_numbers(path("graph_indicator"), 1)[:, 0]
    nodes, (sources, targets) = len(owners), np.ascontiguousarray(_edges(edge_file, owners).T, np.int32)
    cautions: list[str] = []
    # The edges are listed graph by graph, and nothing need count them.
    if np.count_nonzero(owners == owners[-1]) > 1 and not (owners[sources] == owners[-1]).any():
        cautions.append(
            MayBeCut(f"{edge_file.name}: the last graph has no edges, so the file may be cut short.")
        )
    parts, used = [sparse.csr_array((nodes, 0))], {}
    if own_features and (file := path("node_attributes")).exists():
        parts.append(sparse.csr_array(rows := _node_rows(file, nodes, gaps)))
        cautions += matrix_warning(rows, file.name)
        used[file] = file.name
    if own_features and (file := path("node_labels")).exists():
        parts += _one_hot(file, _node_rows(file, nodes))
        used[file] = f"{file.name} one-hot"
    notes = [f"loaded {len(np.unique(owners)):,} graphs as one, with the nodes 1 to {nodes}"]
    if used:
        notes.append(f"the features are {', then '.join(used.values())}")
    if ignored := _ignored(edge_file, used):
        notes.append(f"ignored {ignored}")
    features = dense(sparse.hstack(parts), scratch, str(folder))
    told = (*(f"{folder.resolve().name}: {note}." for note in notes), *cautions)
    both_ways = is_symmetric(sources, targets, None)
    return GraphData(counting_ids(nodes, 1), sources, targets, features, directed, told, both_ways)


def _one_hot(path: Path, rows: Doubles) -> Iterator[Matrix]:
    from scipy import sparse

    for labels in _whole(path, rows).T:
        check_width(path, np.ptp(labels) + 1)
        yield sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), labels - labels.min())))


def _ignored(edge_file: Path, used: Container[Path]) -> str:
    files = (_part(edge_file, part) for part in _OPTIONAL)
    return listing(file.name for file in files if file.exists() and file not in used)


def _part(edge_file: Path, part: str) -> Path:
    return edge_file.with_name(f"{edge_file.name.removesuffix('A.txt')}{part}.txt")


def _edges(edge_file: Path, owners: Ints) -> Ints:
    ends = _whole_numbers(edge_file, 2) - 1
    for column in ends.T:
        _check_range(edge_file, column, len(owners), "node", _part(edge_file, "graph_indicator"))
    graphs, sizes = owners[ends], np.unique(owners, return_counts=True)[1]
    crossing = first(graphs[:, 0] != graphs[:, 1])
    # Numbered in each graph alone, no end is larger than the largest graph.
    low = ends.max() < sizes.max() and np.count_nonzero(sizes > 1) > 1
    if low and (crossing is not None or not np.ptp(graphs)):
        raise InvalidRequest(
            f"{edge_file}: its edges name only the nodes 1 to {ends.max() + 1:,}, of {len(owners):,} in "
            f"{len(sizes):,} graphs. Either the file is cut short, or the nodes are numbered in each graph "
            "alone and would be merged. Number them throughout, as the lines of the graph indicator do."
        )
    if crossing is not None:
        raise _error(edge_file, crossing, "the edge joins two different graphs.")
    for file in (_part(edge_file, "edge_labels"), _part(edge_file, "edge_attributes")):
        if file.exists() and (declared := sum(1 for _ in _lines(file))) > len(ends):
            raise cut_short(edge_file, len(ends), declared, file.name)
    return ends


def _node_rows(path: Path, nodes: int, gaps: bool = False) -> Doubles:
    if len(rows := _numbers(path)) != nodes:
        raise InvalidRequest(f"{path}: has {len(rows)} rows for {nodes} nodes.")
    if (row := first((np.isinf(rows) if gaps else ~np.isfinite(rows)).any(axis=1))) is not None:
        raise _error(path, row, "a value is not a finite number.")
    return rows


def _edge_file(folder: Path) -> Path:
    if not folder.is_dir():
        problem = "not a folder. Unpack the data set first" if folder.exists() else "no such folder"
        raise InvalidRequest(f"{folder}: {problem}.")
    for pattern in TU_EDGE_FILES:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            raise InvalidRequest(f"{folder}: holds both {found[0].name} and {found[1].name}. Name one set.")
        if found:
            return found[0]
    raise InvalidRequest(f"{folder}: no NAME_A.txt is there, so it is not a TUDataset folder.")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that hold something, with their numbers."""
    with open_text(path) as (text, _):
        yield from ((place, line) for place, line in enumerate(text, 1) if not line.isspace())


def _error(path: Path, row: int, message: str) -> InvalidRequest:
    place, _ = next(islice(_lines(path), row, None))
    return InvalidRequest(f"{path}, line {place}: {message}")


def _numbers(path: Path) -> Doubles:
    file_format(path)
    place, line = 0, ""

    def lines() -> Iterator[str]:
        nonlocal place, line
        for place, line in _lines(path):  # noqa: B007 (the error below reads it)
            yield line

    with warnings.catch_warnings(action="ignore"):
        try:
            rows: Doubles = np.loadtxt(lines(), delimiter=",", comments=None, quotechar='"', ndmin=2)
        except ValueError:
            check_text(path, line, place)
            raise InvalidRequest(
                f"{path}, line {place}: expected only numbers, separated by commas and as many in every "
                f"line, not {excerpt(line.strip())}."
            ) from None
    if not rows.size:
        raise InvalidRequest(f"{path}: the file has no rows.")
    return rows


def _whole_numbers(path: Path, width: int) -> Ints:
    rows = _numbers(path)
    if rows.shape[1] != width:
        raise InvalidRequest(f"{path}: has {rows.shape[1]} numbers a row; expected {width}.")
    return _whole(path, rows)


def _whole(path: Path, rows: Doubles) -> Ints:
    if (row := first(((rows != np.floor(rows)) | (np.abs(rows) > 2**53)).any(axis=1))) is not None:
        shown = excerpt(", ".join(map(str, rows[row].tolist())))
        raise _error(path, row, f"expected whole numbers, not {shown}.")
    return rows.astype(np.int64)


def _check_range(path: Path, numbers: Ints, count: int, kind: str, source: Path) -> None:
    if (row := first((numbers < 0) | (numbers >= count))) is not None:
        raise _error(
            path,
            row,
            f"there is no {kind} {numbers[row] + 1}. They count from 1, and {source.name} lists {count}.",
        )
