"""What only `Local` does: loading objects, importing, training and gradients."""

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import sparse

import constgnn
from support import pyg

NODES, RANDOM = 200, np.random.default_rng(0)
X = RANDOM.normal(size=(NODES, 4)).astype(np.float32)
PAIRS = np.unique(np.sort(RANDOM.integers(NODES - 5, size=(900, 2))), axis=0)
PAIRS = RANDOM.permutation(PAIRS[PAIRS[:, 0] != PAIRS[:, 1]])
BOTH_WAYS = np.concatenate([PAIRS, PAIRS[:, ::-1]]).T
Data, HeteroData = pyg.data.Data, pyg.data.HeteroData


@pytest.fixture
def module():
    torch.manual_seed(0)
    return pyg.nn.GraphSAGE(4, 6, num_layers=2)


@pytest.fixture
def gnn(home, module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("edges.csv", PAIRS, "%d", ",", header="source,target", comments="")
    np.save("x.npy", X)
    with constgnn.Local(home) as gnn:
        gnn.import_module(module)
        yield gnn


def outputs(module, edges):
    return module(torch.tensor(X), torch.tensor(edges)).detach().numpy()


def network(kind=nx.Graph):
    """Its nodes are in the order that the edges first name them."""
    graph = kind(PAIRS.tolist())
    graph.add_nodes_from((node, {"x": row}) for node, row in enumerate(X))
    return graph


def matrix(edges):
    return sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (NODES, NODES))


UNDIRECTED = {
    "edge_index": lambda gnn: gnn.load(BOTH_WAYS, X),
    "pairs": lambda gnn: gnn.load(PAIRS.astype(float), X.astype(float)),
    "zip": lambda gnn: gnn.load(zip(*PAIRS.T, strict=True), X.tolist()),
    "tensors": lambda gnn: gnn.load(torch.tensor(BOTH_WAYS), torch.tensor(X, requires_grad=True)),
    "text": lambda gnn: gnn.load(PAIRS.astype(str), X[::-1], ids=range(NODES)[::-1]),
    "renamed": lambda gnn: gnn.load(NODES - 1 - PAIRS, X[::-1], ids=range(NODES)[::-1]),
    "scipy": lambda gnn: gnn.load(matrix(BOTH_WAYS), sparse.csr_matrix(X)),
    "networkx attributes": lambda gnn: gnn.load(network(), feature_columns=["x"]),
    "networkx ids": lambda gnn: gnn.load(network(), X, ids=range(NODES)),
    "networkx both": lambda gnn: gnn.load(network(), feature_columns=["x"], ids=range(NODES)),
    "Data": lambda gnn: gnn.load(Data(torch.tensor(X), torch.tensor(BOTH_WAYS))),
    "files": lambda gnn: gnn.load("edges.csv", "x.npy"),
    "file and array": lambda gnn: gnn.load("edges.csv", X),
    "file and sparse": lambda gnn: gnn.load("edges.csv", sparse.lil_array(X)),
}
DIRECTED = {
    "edge_index": lambda gnn: gnn.load(PAIRS.T, X, directed=True),
    "scipy": lambda gnn: gnn.load(matrix(PAIRS.T), X, directed=True),
    "networkx": lambda gnn: gnn.load(network(nx.DiGraph), X, ids=range(NODES)),
    "Data": lambda gnn: gnn.load(Data(torch.tensor(X), torch.tensor(PAIRS.T))),
    "columns": lambda gnn: gnn.load(
        "edges.csv", X, directed=True, source_column="source", target_column="target"
    ),
}


@pytest.mark.parametrize(
    ("form", "directed"), [*((form, False) for form in UNDIRECTED), *((form, True) for form in DIRECTED)]
)
def test_every_form_of_a_graph_gives_the_embeddings_of_pyg(gnn, module, home, form, directed):
    info = (DIRECTED if directed else UNDIRECTED)[form](gnn).info
    assert (info.nodes, info.edges, info.directed) == (NODES, len(PAIRS), directed)
    expected = outputs(module, PAIRS.T if directed else BOTH_WAYS)
    np.testing.assert_allclose(gnn.embed_many(range(NODES), epsilon=0).matrix, expected, atol=1e-5)
    assert not list(home.glob(".scratch*"))


def test_nothing_is_dropped_or_guessed_in_silence(gnn):
    data = Data(
        torch.tensor(X), torch.tensor(PAIRS.T), edge_weight=torch.ones(len(PAIRS)), y=torch.ones(NODES)
    )
    report = str(gnn.load(data))
    assert "ignored y" in report and "one way only" in report
    with pytest.warns(UserWarning, match="one way only"):
        gnn.load(PAIRS.T, X, replace=True)
    with pytest.warns(UserWarning, match="1 duplicate"):
        assert gnn.load([("a", "b"), ("a", "b"), ("b", "b")], replace=True).self_loops == 1
    gaps = np.where(X > 2, np.nan, X)
    assert "Filled" in str(gnn.load(BOTH_WAYS, gaps, fill="mean", replace=True))
    for edges, side, target in (([(0, 1), (2, 3)], "row", 1), (np.array([[0, 1], [2, 3]]), "column", 2)):
        assert f"each {side}" in str(gnn.load(edges, X[:4], directed=True, replace=True))
        assert [gnn.embed(node).degree for node in (0, target, 3)] == [0, 1, 1]


@pytest.mark.parametrize(
    ("source", "features", "options", "cause"),
    [
        (PAIRS, X, {"replace": False}, "replace=True"),
        (PAIRS, X[:50], {}, "from 0 to 49"),
        (PAIRS + 0.5, None, {}, "edge 0: .* not a node number"),
        (PAIRS - 1, None, {}, "-1 is not a node number"),
        (np.eye(3), None, {}, "csr_array"),
        ({0: [1]}, None, {}, "a dict"),
        (torch.eye(3).to_sparse(), None, {}, "sparse tensor"),
        ([], None, {}, "no nodes"),
        ([(0, 1), (2,)], None, {}, "different lengths"),
        ([("a", "b"), ("b", np.nan)], None, {}, "nan cannot be a node id"),
        ([("a", "b")], X[:2], {}, "pass ids="),
        ([("a", "b")], X[:2], {"ids": ["a", "c"]}, "'b', which is not in ids"),
        ([(0, 1)], X[:2], {"ids": [1, "1"]}, "given 2 times"),
        ([(0, 1)], X[:2], {"ids": ["a", "b", "c"]}, "3 ids for 2 nodes"),
        ([(0, 1)], X[:2], {"ids": ["a", "b" * 513]}, "512 bytes"),
        (PAIRS, X[:, 0], {}, "one row a node"),
        (PAIRS, np.where(X > 2, np.nan, X), {}, "finite"),
        (PAIRS, np.ma.masked_greater(X, 2), {}, "masked"),
        (PAIRS, pa.table({"id": range(1, NODES), "age": X[1:, 0]}), {}, "node '0' has no row"),
        (PAIRS, "x.npy", {}, "edges in a file"),
        (PAIRS, X, {"feature_columns": ["age"]}, "feature_columns goes with"),
        (PAIRS, X, {"seed": -1}, "seed"),
        (network(), X, {}, "ids=sorted"),
        (network(), X, {"ids": range(1, NODES + 1)}, "only one of"),
        (network(), None, {"feature_columns": "x"}, "is a list"),
        (HeteroData(), None, {}, "at least one relation"),
        ("missing.csv", None, {}, "missing.csv"),
    ],
)
def test_a_bad_graph_is_named_and_replaces_nothing(gnn, source, features, options, cause):
    before = gnn.create(features=4)
    with pytest.raises(constgnn.InvalidRequest, match=cause):
        gnn.load(source, features, **{"replace": True} | options)
    assert gnn.graphs() == {"default": before}


def test_huge_node_numbers_are_refused_at_once(gnn):
    with pytest.raises(constgnn.TooLarge, match="count nodes from 0"):
        gnn.load([(0, 10**12)])


def test_a_module_its_weights_and_their_file_are_one_model(gnn, module):
    flags = {"source": "pyg", "aggregator": "mean", "activation": "relu", "model": "weights"}
    torch.save(module.state_dict(), "sage.pt")
    for state in (module.state_dict(), "sage.pt", {"model": module.state_dict(), "epoch": 3}):
        assert gnn.import_state_dict(state, **flags).version == gnn.models()["default"].version
    with pytest.raises(constgnn.InvalidRequest, match="state_dict"):
        gnn.import_state_dict({"model": module.state_dict(), "average": module.state_dict()}, **flags)
    with pytest.raises(constgnn.InvalidRequest, match="import_state_dict"):
        gnn.import_module(module.state_dict())


def test_training_learns_from_a_dict_or_a_file(gnn):
    gnn.load(BOTH_WAYS, X)
    labels, recipe = (X[:, 0] > 0).astype(float), constgnn.Recipe(steps=60, hidden=16, learning_rate=0.03)
    with torch.no_grad():
        trained = gnn.train(dict(enumerate(torch.tensor(labels))), recipe)
    assert trained.score > 0.8 > trained.baseline and gnn.models()["default"].version == trained.version
    assert gnn.classify_node(X[:, 0].argmax()).label == "1"
    np.savetxt("labels.csv", list(enumerate(labels)), "%d", ",", header="id,label", comments="")
    assert gnn.train("labels.csv", recipe).version == trained.version
    for wrong, cause in ((labels, "dict"), ({0: np.nan}, "node '0'"), ({0: "a", "0": "b"}, "two labels")):
        with pytest.raises(constgnn.InvalidRequest, match=cause):
            gnn.train(wrong)
    assert gnn.train(None, constgnn.Recipe(steps=2, hidden=4), model="edges").baseline == 0.5


def test_a_gradient_is_that_of_autograd(gnn, module):
    gnn.load(BOTH_WAYS, X)
    cotangent = torch.arange(6.0)
    module(torch.tensor(X), torch.tensor(BOTH_WAYS))[7].dot(cotangent).backward()
    gradient = gnn.gradient(7, cotangent, epsilon=0)
    for layer, convolution in zip(gradient.layers, module.convs, strict=True):
        np.testing.assert_allclose(layer.neighbor, convolution.lin_l.weight.grad, atol=1e-5)
    with pytest.raises(constgnn.NotApproximable, match="ReLU"):
        gnn.gradient(7, cotangent, max_queries=3)


def test_the_callers_torch_settings_reach_no_answer_and_are_kept(gnn, module, home):
    gnn.load(BOTH_WAYS, X)
    expected, threads = outputs(module, BOTH_WAYS), torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        with torch.autocast("cpu", torch.bfloat16), torch.device("meta"), constgnn.Local(home) as other:
            answers = other.embed_many(range(NODES), epsilon=0)
            other.train(None, constgnn.Recipe(steps=1, hidden=4), model="edges")
        kept = torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.get_default_dtype()
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert kept == (2, "medium", torch.float64)
    np.testing.assert_allclose(answers.matrix, expected, atol=1e-5)
