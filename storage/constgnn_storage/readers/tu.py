"""A TUDataset folder (Morris et al. 2020): many labelled graphs in a few files of comma-separated numbers."""

import warnings
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.collection import Collection
from constgnn_storage.data import GraphData
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.files import file_format, reading
from constgnn_storage.readers.ids import counting_ids
from constgnn_storage.readers.table import excerpt, first

_FEATURE_FILES = {"labels": "node_labels", "features": "node_attributes"}


def read_collection(folder: Path, inputs: str = "auto") -> tuple[Collection, str]:
    """The graphs, undirected, and `inputs` with `auto` settled by the files that are there.

    The features are the node labels for `labels`, the node attributes for `features`, and otherwise none.
    """
    edge_file = _edge_file(folder)

    def path(part: str) -> Path:
        return edge_file.with_name(f"{edge_file.name[: -len('A.txt')]}{part}.txt")

    if inputs == "auto":
        inputs = next((kind for kind, part in _FEATURE_FILES.items() if path(part).exists()), "degree")
    labels = _whole_numbers(path("graph_labels"), 1)[:, 0]
    owners = _whole_numbers(path("graph_indicator"), 1)[:, 0] - 1
    _check_range(path("graph_indicator"), owners, len(labels), "graph", path("graph_labels"))
    sizes = np.bincount(owners, minlength=len(labels))
    if (graph := first(sizes == 0)) is not None:
        raise InvalidRequest(f"{path('graph_indicator')}: graph {graph + 1} has a label but no node.")
    ends = _whole_numbers(edge_file, 2) - 1
    for column in ends.T:
        _check_range(edge_file, column, len(owners), "node", path("graph_indicator"))
    if (row := first(owners[ends[:, 0]] != owners[ends[:, 1]])) is not None:
        raise InvalidRequest(f"{edge_file}, row {row + 1}: the edge joins two different graphs.")
    features = np.empty((len(owners), 0))
    if inputs in _FEATURE_FILES:
        features = _numbers(path(_FEATURE_FILES[inputs]))[:, : 1 if inputs == "labels" else None]
        if len(features) != len(owners):
            raise InvalidRequest(
                f"{path(_FEATURE_FILES[inputs])}: has {len(features)} rows for {len(owners)} nodes."
            )
    order = np.argsort(owners, kind="stable")
    sources, targets = np.ascontiguousarray(np.argsort(order).astype(np.int32)[ends.T])
    data = GraphData(counting_ids(len(owners)), sources, targets, features[order], False)
    return Collection(data, np.append(0, np.cumsum(sizes)), list(map(str, labels.tolist()))), inputs


def _edge_file(folder: Path) -> Path:
    """An archive unpacks into one more folder, and PyG keeps the files in `raw`."""
    if not folder.is_dir():
        problem = "not a folder. Unpack the data set first" if folder.exists() else "no such folder"
        raise InvalidRequest(f"{folder}: {problem}.")
    for pattern in ("*_A.txt", "*/*_A.txt", "*/raw/*_A.txt"):
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            raise InvalidRequest(f"{folder}: holds both {found[0].name} and {found[1].name}. Name one set.")
        if found:
            return found[0]
    raise InvalidRequest(f"{folder}: no NAME_A.txt is there, so it is not a TUDataset folder.")


def _numbers(path: Path) -> Doubles:
    file_format(path)
    with reading(path), path.open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):
        try:
            rows: Doubles = np.loadtxt(filter(str.strip, file), delimiter=",", quotechar='"', ndmin=2)
        except UnicodeDecodeError:
            raise
        except ValueError as error:
            cause = str(error).partition("; use `usecols`")[0].rstrip(".")
            raise InvalidRequest(f"{path}: {cause}. Expected only numbers, separated by commas.") from None
    if not rows.size:
        raise InvalidRequest(f"{path}: the file has no rows.")
    return rows


def _whole_numbers(path: Path, width: int) -> Ints:
    rows = _numbers(path)
    if rows.shape[1] != width:
        raise InvalidRequest(f"{path}: has {rows.shape[1]} numbers a row; expected {width}.")
    if (row := first(((rows != np.floor(rows)) | (np.abs(rows) > 2**53)).any(axis=1))) is not None:
        shown = excerpt(", ".join(map(str, rows[row].tolist())))
        raise InvalidRequest(f"{path}, row {row + 1}: expected whole numbers, not {shown}.")
    return rows.astype(np.int64)


def _check_range(path: Path, numbers: Ints, count: int, kind: str, source: Path) -> None:
    if (row := first((numbers < 0) | (numbers >= count))) is not None:
        raise InvalidRequest(
            f"{path}, row {row + 1}: there is no {kind} {numbers[row] + 1}. They count from 1, and "
            f"{source.name} lists {count}."
        )
