"""The formats that are more than one table: Matrix Market, GraphML, sparse matrices and folders."""

import gzip

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from scipy import sparse

from constgnn_storage.errors import InvalidRequest, TooLarge
from constgnn_storage.readers import Columns, from_networkx, from_sparse, graphml, limits, read_graph, text

MATRIX = sparse.csr_array(([0.5, 2.0, 1.0], ([0, 1, 2], [1, 2, 0])), shape=(4, 4))
BANNER = "%%MatrixMarket matrix coordinate real general\n"
TU = {
    "A": "1, 2\n2, 1\n\n3, 4\n",
    "graph_indicator": "1\n1\n2\n2\n",
    "node_labels": "0\n2\n2\n1\n",
    "node_attributes": "0.5\n1.5\n2.5\n3.5\n",
    "edge_labels": "0\n0\n1\n",
}


def edges(graph):
    ids = graph.ids.to_pylist()
    return sorted((ids[u], ids[v]) for u, v in zip(graph.sources, graph.targets, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, features=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_graph(tmp_path / name, features and tmp_path / features, scratch=tmp_path, **options)

    return read


def document(body, direction="undirected"):
    return (
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
        '<key id="k" for="node" attr.name="age" attr.type="double"/>\n'
        f'<graph edgedefault="{direction}"><node id="a"/><node id="b"/>\n{body}\n</graph></graphml>'
    )


def write_tu(folder, files):
    for part, content in files.items():
        (folder / f"SET_{part}.txt").write_text(content)


@pytest.mark.parametrize("matrix", [MATRIX, MATRIX.toarray()], ids=["coordinate", "array"])
def test_matrix_market_as_scipy_writes_it(tmp_path, read, matrix):
    scipy.io.mmwrite(tmp_path / "m.mtx", matrix)
    saved = (tmp_path / "m.mtx").read_bytes()
    for graph in (
        read("m.mtx"),
        read("m.mtx.gz", gzip.compress(saved)),
        read("m.txt", b"\xef\xbb\xbf" + saved.upper().replace(b"\n", b"\r") + b"% end\r\r"),
    ):
        assert graph.ids.to_pylist() == list("1234")
        assert edges(graph) == [("1", "2"), ("2", "3"), ("3", "1")]
        assert graph.weights.tolist() == MATRIX.tocsr().data.tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("2 2 1\n1 2 0,5\n", "line 3: '1 2 0,5' is not an entry"),
        ("2 2 1\n% c\n1 2\n", "line 4: '1 2' is not an entry"),
        ("2 2 1\n1 3 1\n", "line 3: .*out of bounds"),
        ("2 2 1\n0 1 1\n", "line 3: .*out of bounds"),
        ("2 2 2\n1 2 1\n", "has 1 entries where its header says 2"),
        ("2 3 1\n1 2 1\n", "square"),
        ("2 2\n", "line 2: expected the rows, columns and entries"),
    ],
)
def test_bad_matrix_market(read, body, message):
    with pytest.raises(InvalidRequest, match=rf"m\.mtx.*{message}"):
        read("m.mtx", BANNER + body)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia"])
def test_sparse_matrices_serve_as_edges_and_as_features(tmp_path, read, layout):
    sparse.save_npz(tmp_path / "a.npz", MATRIX.asformat(layout))
    sparse.save_npz(tmp_path / "x.npz", MATRIX[:, :3].asformat(layout))
    graph = read("a.npz", features="x.npz")
    assert edges(graph) == [("0", "1"), ("1", "2"), ("2", "0")]
    assert graph.features.tolist() == MATRIX.toarray()[:, :3].tolist()


def test_a_stored_zero_is_no_edge():
    graph = from_sparse(sparse.coo_array(([0, 1], ([0, 1], [1, 0]))))
    assert (edges(graph), graph.notes) == (
        [("1", "0")],
        ("the adjacency matrix: 1 stored zero(s) are not edges.",),
    )


def test_bad_npz(tmp_path, read):
    np.savez(tmp_path / "arrays.npz", edge_index=np.ones((2, 2)))
    sparse.save_npz(tmp_path / "a.npz", MATRIX)
    np.save(tmp_path / "x.npy", np.ones((3, 2)))
    with pytest.raises(InvalidRequest, match="holds the arrays 'edge_index'"):
        read("arrays.npz")
    with pytest.raises(InvalidRequest, match=r"x\.npy: has 3 rows for 4 nodes"):
        read("a.npz", features="x.npy")
    with pytest.raises(InvalidRequest, match=r"cut\.npz: truncated"):
        read("cut.npz", (tmp_path / "a.npz").read_bytes()[:-30])


@pytest.mark.parametrize("name", ["g.graphml", "g.graphml.gz"])
def test_graphml_as_networkx_writes_it(tmp_path, read, name):
    source = nx.MultiDiGraph([("007", "Zoë", {"weight": 2}), ("007", "Zoë", {"weight": 3})])
    source.add_nodes_from(
        [("007", {"age": 1.5, "city": "Oslo"}), ("Zoë", {"age": 2.5}), ("NA", {"age": 4.0})]
    )
    nx.write_graphml(source, tmp_path / name)
    graph = read(name, columns=Columns(features=["Age"]))
    assert (graph.directed, edges(graph)) == (True, [("007", "Zoë")] * 2)
    assert (graph.ids.to_pylist(), graph.features.tolist()) == (["007", "Zoë", "NA"], [[1.5], [2.5], [4]])
    assert all(word in " ".join(graph.notes) for word in ("'weight'", "'city'"))


def test_a_feature_table_meets_graphml_by_id(tmp_path, read):
    (tmp_path / "x.csv").write_text("id,x\nb,2\na,1\n")
    graph = read("g.graphml", document('<edge source="a" target="b"/>', "directed"), "x.csv")
    assert (edges(graph), graph.features[graph.sources].tolist()) == ([("a", "b")], [[1]])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<node id="a"/>', "line 4: the id 'a' is repeated"),
        ('<node id="c"><data key="k">0,5</data></node>', "line 4: '0,5' is not a plain number"),
        ('<edge source="a" target="b" directed="true"/>', "line 4: this edge is not undirected"),
        ('<edge source="a"/>', "line 4: an edge lacks"),
        ('<edge source="a" target="c"/>', "line 4: .*'c', which no <node> declares"),
        ("</graph><graph>", "line 4: a second or nested"),
        ("<hyperedge/>", "line 4: a hyperedge"),
        ("<node", "line 5: not well-formed"),
    ],
)
def test_bad_graphml(read, body, message):
    with pytest.raises(InvalidRequest, match=rf"g\.graphml, {message}"):
        read("g.graphml", document(body))


def test_networkx_attributes_are_numbers_or_vectors_and_ids_must_differ_as_text():
    source = nx.Graph([(1, "b")])
    source.nodes[1].update(v=np.array([1, 2]), flag=True)
    with pytest.raises(InvalidRequest, match="'v' of node 'b' is missing"):
        from_networkx(source, ["v"])
    assert from_networkx(source, ["v", "flag"], fill="zeros").features.tolist() == [[1, 2, 1], [0, 0, 0]]
    assert edges(from_networkx(source, directed=True)) == [("1", "b"), ("b", "1")]
    with pytest.raises(InvalidRequest, match="2 nodes have the id '1'"):
        from_networkx(nx.Graph([(1, "1")]))


def test_a_folder_of_parquet_parts(tmp_path, read):
    table = pa.table({"day": [1, 1, 2], "src": ["a", "b", "c"], "dst": ["b", "c", "007"]})
    pq.write_to_dataset(table, folder := tmp_path / "parts", partition_cols=["day"])
    (folder / "_SUCCESS").touch()
    pq.write_table(pa.table({"dst": ["a"], "src": ["007"], "day": [3]}), folder / "late")
    graph = read("parts")
    assert edges(graph) == [("007", "a"), ("a", "b"), ("b", "c"), ("c", "007")]
    assert "ignored column(s) 'day'" in graph.notes[-1]
    for spoil, message in [
        (lambda: pq.write_table(table.drop_columns("dst"), folder / "odd"), "odd: has the columns"),
        (lambda: (folder / "more.csv").write_text("a,c\n"), r"more\.csv: not Parquet"),
        ((folder / "_temporary").mkdir, "has not finished"),
    ]:
        spoil()
        with pytest.raises(InvalidRequest, match=message):
            read("parts")


def test_a_tu_folder_is_one_graph(tmp_path, read):
    write_tu(tmp_path, TU)
    graph = read("")
    assert edges(graph) == [("1", "2"), ("2", "1"), ("3", "4")]
    assert graph.features.tolist() == [[0.5, 1, 0, 0], [1.5, 0, 0, 1], [2.5, 0, 0, 1], [3.5, 0, 1, 0]]
    assert "ignored SET_edge_labels.txt" in graph.notes[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": "1, 2\n\n#DIV/0!, 1\n3, 4\n"}, r"A\.txt, line 3: expected only numbers"),
        ({"A": "1, 2\n\n2\n3, 4\n"}, r"A\.txt, line 3: expected only numbers"),
        ({"A": "\n1, 2\n\n2, 3\n"}, r"A\.txt, line 4: the edge joins two different graphs"),
        ({"node_attributes": "1\nnan\n2\n3\n"}, r"attributes\.txt, line 2: .* not a finite"),
    ],
)
def test_a_bad_tu_folder_names_the_line(tmp_path, read, change, message):
    write_tu(tmp_path, TU | change)
    with pytest.raises(InvalidRequest, match=message):
        read("")


def test_a_few_bytes_that_declare_too_much_are_refused(tmp_path, read):
    sparse.save_npz(tmp_path / "tall.npz", sparse.coo_array((2**31, 2**31)))
    sparse.save_npz(tmp_path / "wide.npz", sparse.coo_array((2, 2**16 + 1)))
    for arguments, message in [
        (("m.mtx", BANNER + "3000000000 3000000000 1\n1 2 1\n"), "the limit is 2,147,483,647"),
        (("m.mtx", BANNER + f"9 9 {10**15}\n1 2 1\n"), "GB of memory"),
        (("tall.npz",), "the limit is 2,147,483,647"),
        (("e.csv", "0,1\n", "wide.npz"), "the limit is 65,536"),
    ]:
        with pytest.raises(TooLarge, match=message):
            read(*arguments)


def test_a_file_past_a_limit_is_refused_before_its_end_is_read(read, monkeypatch):
    monkeypatch.setattr(graphml, "MAX_BYTES", 100)
    monkeypatch.setattr(limits, "_memory", lambda: 100_000)
    monkeypatch.setattr(text, "BLOCK_CHARS", 10_000)
    with pytest.raises(TooLarge, match="GraphML is read up to"):
        read("g.graphml", document("<broken"))
    with pytest.raises(TooLarge, match=r"e\.csv, judged by its size"):
        read("e.csv", "1,2\n" * 100_000 + "broken\n")
