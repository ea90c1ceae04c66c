import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import MAX_NODES
from constgnn_storage.readers import edges as edge_reader
from constgnn_storage.readers import parquet, read_graph, read_matrix

EDGES = np.array([[0, 3, 3], [1, 1, 0]])
FEATURES = np.arange(10.0).reshape(5, 2)


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr(edge_reader, "BATCH_EDGES", 2)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 4)

    def save(name, content):
        if isinstance(content, np.ndarray):
            np.save(path := tmp_path / f"{name}.npy", content)
        else:
            pq.write_table(pa.table(content), path := tmp_path / f"{name}.parquet")
        return path

    return save


@pytest.fixture
def load(tmp_path, save):
    def load(edges, features=None):
        return read_graph(
            save("e", edges), None if features is None else save("f", features), scratch=tmp_path
        )

    return load


@pytest.mark.parametrize(
    "edges",
    [
        EDGES,
        EDGES.T,
        EDGES.astype(">u2"),
        EDGES.astype(np.float32),
        {"u": EDGES[0], "v": EDGES[1].astype(float)},
        {"dst": pa.array(["1", "1", "0"]).dictionary_encode(), "src": EDGES[0]},
    ],
)
@pytest.mark.parametrize(
    "features",
    [
        FEATURES,
        {"id": range(5), "x": FEATURES[:, 0], "y": FEATURES[:, 1].astype(int)},
        {"id": list("01234"), "x": FEATURES.tolist()},
        {"id": range(5), "x": pa.FixedSizeListArray.from_arrays(FEATURES.ravel(), 2)},
        pa.table(
            {"x": FEATURES[:, 0], "y": FEATURES[:, 1], "key": range(5)},
            metadata={"pandas": json.dumps({"index_columns": ["key"]})},
        ),
    ],
)
def test_every_pairing_of_formats_gives_one_graph(load, edges, features):
    graph = load(edges, features)
    assert graph.ids.type == pa.large_string()
    assert graph.ids.to_pylist() == list("01234")
    assert [graph.sources.tolist(), graph.targets.tolist()] == EDGES.tolist()
    assert isinstance(graph.features, np.memmap)
    assert graph.features.tolist() == FEATURES.tolist()


def test_an_array_alone_has_nodes_up_to_its_largest(load):
    graph = load(EDGES.T)
    assert graph.ids.to_pylist() == list("0123")
    assert graph.features.shape == (4, 0)
    assert graph.notes == ("e.npy: has shape (3, 2), so each row was taken as an edge.",)


def test_a_square_array_is_read_as_pyg_holds_it(load):
    assert load(np.array([[0, 1], [2, 3]])).sources.tolist() == [0, 1]


def test_array_numbers_are_looked_up_in_a_feature_table(load):
    graph = load(np.array([[2**40], [7]]), {"id": [7, 2**40], "x": [1, 2]})
    assert (graph.sources.tolist(), graph.targets.tolist()) == ([1], [0])


def test_features_without_edges_are_isolated_nodes(load):
    graph = load(np.empty((2, 0), int), FEATURES)
    assert (len(graph.ids), len(graph.sources)) == (5, 0)


@pytest.mark.parametrize(
    ("edges", "features", "message"),
    [
        (np.array([[0, 1, 2], [1, 2, -1]]), None, "edge 2: -1 is not a node number"),
        (np.array([[0.5], [1]]), None, "edge 0: 0.5 is not"),
        (np.array([[np.nan], [1]]), None, "edge 0: nan is not"),
        (np.array([[0], [MAX_NODES]]), None, f"more than {MAX_NODES} nodes"),
        (np.array([[0], [2**32]]), FEATURES, "node '4294967296' has no row"),
        (np.zeros((3, 3), int), None, r"shape \(3, 3\)"),
        (np.zeros(4, int), None, "2-D"),
        (np.empty((2, 0), int), None, "no edges"),
        (np.array([[{}], [{}]]), None, "not a .npy array of numbers"),
        (EDGES, FEATURES.astype(complex), "real numbers"),
        ({"u": [1]}, None, "two columns"),
        ({"u": [1, 2, None], "v": [1, 2, 3]}, None, "row 3: the source is empty"),
        ({"u": [1.5], "v": [1]}, None, "row 1: the source is 1.5"),
        ({"u": [[1]], "v": [1]}, None, "text or integers"),
        (EDGES, {"id": [0, 1, 3], "x": [[1, 2], [1, 2], [1]]}, "row 3: 1 features .* above have 2"),
        (EDGES, {"id": [0, 1], "x": [[1, 2], [1, None]]}, "row 2: column 'x' is empty"),
        (EDGES, {"id": [0, 1], "x": [1.0, 1e300]}, "row 2: .*not a finite float32"),
        (EDGES, {"id": [0]}, "at least one column of numbers"),
    ],
)
def test_bad_contents(load, edges, features, message):
    with pytest.raises(InvalidRequest, match=message):
        load(edges, features)


@pytest.mark.parametrize("edges", [EDGES, {"u": EDGES[0], "v": EDGES[1]}])
def test_a_file_cut_anywhere_is_refused(tmp_path, save, edges):
    path = save("e", edges)
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(InvalidRequest, match=path.name):
            read_graph(path, scratch=tmp_path)


def test_read_matrix(tmp_path, save):
    matrix = read_matrix(save("z", FEATURES))
    assert isinstance(matrix, np.memmap)
    assert matrix.tolist() == FEATURES.tolist()
    for path, message in [
        (tmp_path / "absent.npy", "no such file"),
        (tmp_path, "expected a .npy"),
        (save("z", {"x": [1]}), "expected a .npy"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            read_matrix(path)
