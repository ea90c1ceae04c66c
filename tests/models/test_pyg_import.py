import copy
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch.nn import BatchNorm1d, Linear, ModuleDict, ModuleList

from constgnn.cli import app
from constgnn_models import codec
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.gradients import gradient
from constgnn_models.importers import from_module, from_state_dict, read_state_dict
from constgnn_models.importers.probes import Probe
from constgnn_models.network import Network
from constgnn_models.registry import Registry
from constgnn_models.sampler.approximability import view_of
from constgnn_models.synthetic import hub_graph
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.memory import MemoryGraph
from support.graphs import adjacency_matrix, mixed_graph
from support.pyg import embeddings, nn, utils

GRAPH = mixed_graph(directed=True, nodes=120)


class Stack(torch.nn.Module):
    def __init__(self, depth, loops=False, **options):
        super().__init__()
        self.loops = loops
        for number in range(1, depth + 1):
            self.add_module(f"conv{number}", nn.SAGEConv(5, 5, **options))

    def forward(self, x, edges):
        edges = utils.add_self_loops(edges, num_nodes=len(x))[0] if self.loops else edges
        for conv in self.children():
            x = torch.tanh(conv(x, edges))
        return x


class Written(torch.nn.Module):
    """A hand-written forward. Its layers are declared out of order."""

    def __init__(self, function, conv=nn.SAGEConv, options=(), **parts):
        super().__init__()
        self.function, self.conv2, self.conv1 = (
            function,
            conv(6, 4, **dict(options)),
            conv(5, 6, **dict(options)),
        )
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x, edges):
        return self.function(self, x, edges)


def body(m, x, e):
    return m.conv2(F.dropout(m.conv1(x, e).relu(), 0.5, m.training), e)


def normed_after(m, x, e):
    return m.conv2(m.bn1(m.conv1(x, e).sigmoid()), e)


def trained(build):
    """PyG starts biases at zero and BatchNorm as the identity, which would hide a wrong fold."""
    torch.manual_seed(0)
    module = build()
    for key, tensor in module.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(0.5 if key.endswith("running_var") else -1, 2)
    return module


def outputs(model, data=GRAPH):
    values = Estimator(MemoryGraph("g", data), Network(model)).embed(data.ids.to_pylist(), Ask(0)).values
    return values @ model.head.weight.T + model.head.bias if model.head else values


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=2e-5)


AFTER = {"batch_norm_at": "after"}
MODELS = [
    (lambda: nn.GraphSAGE(5, 8, 2, 3), "mean relu", {}),
    (lambda: nn.GraphSAGE(5, 8, 3, act="sigmoid", dropout=0.5), "mean sigmoid", {}),
    (lambda: nn.GraphSAGE(5, 8, 2, act=None, bias=False), "mean none", {}),
    (lambda: nn.SAGEConv(5, 2), "mean relu", {}),
    (lambda: Stack(11), "mean tanh tanh", {}),
    (lambda: Stack(2, root_weight=False), "mean tanh tanh", {}),
    (lambda: Stack(2, loops=True, root_weight=False), "gcn tanh tanh", {}),
    (lambda: nn.GraphSAGE(5, 8, 2, aggr="max", act="tanh"), "max tanh", {}),
    (lambda: nn.GraphSAGE(5, 8, 2, aggr="max", project=True), "pool relu", {}),
    (lambda: nn.GCNConv(5, 2), "symmetric relu", {}),
    (lambda: nn.GCN(5, 8, 3, 2, norm="batch_norm"), "symmetric relu", {}),
    (lambda: nn.GCN(5, 8, 2, 3, jk="last"), "symmetric relu relu", {}),
    (
        lambda: Written(lambda *a: a[0].lin(body(*a)), nn.GCNConv, lin=Linear(4, 3, False)),
        "symmetric relu",
        {},
    ),
    (
        lambda: nn.GraphSAGE(5, 8, 2, norm="batch_norm", norm_kwargs={"eps": 0.1}),
        "mean relu",
        {"batch_norm_eps": 0.1},
    ),
    (lambda: nn.GraphSAGE(5, 8, 2, norm="batch_norm", norm_kwargs={"affine": False}), "mean relu", {}),
    (lambda: nn.GraphSAGE(5, 8, 3, 3, norm="batch_norm", act_first=True, jk="last"), "mean relu relu", AFTER),
    (lambda: nn.GCN(5, 8, 2, norm="batch_norm", act="tanh", act_first=True), "symmetric tanh", AFTER),
    (lambda: Written(normed_after, bn1=BatchNorm1d(6)), "mean sigmoid", AFTER),
    (
        lambda: Written(normed_after, options={"aggr": "max", "project": True}, bn1=BatchNorm1d(6)),
        "pool sigmoid",
        AFTER,
    ),
    (lambda: Written(lambda *a: a[0].bn2(body(*a)), bn2=BatchNorm1d(4)), "mean relu", {}),
    (lambda: Written(lambda *a: a[0].bn2(body(*a).relu()), bn2=BatchNorm1d(4)), "mean relu relu", AFTER),
    (lambda: Written(normed_after, options={"aggr": "max"}, bn1=BatchNorm1d(6)), "max sigmoid", AFTER),
    (lambda: nn.GraphSAGE(5, 8, 2, norm="batch_norm", normalize=True), "mean relu", {"normalize": "all"}),
    (lambda: Stack(2, normalize=True), "mean tanh tanh", {"normalize": "all"}),
    (lambda: Written(lambda *a: F.normalize(body(*a))), "mean relu", {"normalize": "last"}),
    (
        lambda: Written(lambda *a: F.normalize(a[0].bn2(body(*a)).relu_(), dim=-1), bn2=BatchNorm1d(4)),
        "mean relu relu",
        {"normalize": "last", "normalize_at": "after"},
    ),
    (
        lambda: nn.Sequential(
            "x, e",
            [
                (nn.SAGEConv(5, 6), "x, e -> x"),
                BatchNorm1d(6),
                torch.nn.ReLU(inplace=True),
                (nn.SAGEConv(6, 4), "x, e -> x"),
                Linear(4, 3),
            ],
        ),
        "mean relu",
        {},
    ),
]


@pytest.mark.parametrize(("build", "flags", "options"), MODELS)
def test_a_file_and_a_live_module_both_give_pygs_outputs(tmp_path, build, flags, options):
    module = trained(build)
    safetensors.torch.save_file(module.state_dict(), tmp_path / "weights.safetensors")
    state = read_state_dict(tmp_path / "weights.safetensors")
    for imported in from_state_dict(state, "pyg", *flags.split(), **options), from_module(module):
        for data in GRAPH, mixed_graph(directed=False, nodes=120):
            assert_close(outputs(imported.model, data), embeddings(module, data))
        sampled = flags.startswith(("mean", "gcn")) and options.get("normalize") != "all"
        assert bool(view_of(imported.model)) == sampled


def test_batch_normalisation_of_the_features_and_a_second_l2_normalisation_are_folded():
    def forward(m, x, e):
        e = utils.add_self_loops(e)[0]
        return F.normalize(m.conv2(m.conv1(m.bn(x), e), e).relu())

    module = trained(
        lambda: Written(forward, options={"root_weight": False, "normalize": True}, bn=BatchNorm1d(5))
    )
    linked = mixed_graph(directed=False, nodes=120)
    linked.sources[0] = 119  # without num_nodes, add_self_loops stops at the last node that has an edge
    assert_close(outputs(from_module(module).model, linked), embeddings(module, linked))


@pytest.mark.parametrize(
    "ending",
    [
        lambda m, h: F.normalize(F.normalize(h)),
        lambda m, h: F.normalize(F.normalize(h).relu()).relu(),
        lambda m, h: m.fc(F.normalize(h)),
    ],
)
def test_what_follows_a_last_l2_normalisation_is_sampled(ending):
    module = trained(lambda: Written(lambda *a: ending(a[0], body(*a)), fc=Linear(4, 3)))
    model, _ = from_module(module)
    assert view_of(model).unit
    answers = Estimator(MemoryGraph("g", GRAPH), Network(model)).embed(GRAPH.ids.to_pylist(), Ask(0.1))
    errors = np.linalg.norm(answers.values - embeddings(module, GRAPH), axis=1)
    assert (errors <= answers.bounds + 1e-5).all()


def test_a_head_takes_in_the_batch_normalisation_after_the_last_activation():
    parts = {"bn2": BatchNorm1d(4), "fc": Linear(4, 3)}
    module = trained(lambda: Written(lambda *a: a[0].fc(a[0].bn2(body(*a).relu())), **parts))
    stored = from_state_dict(module.state_dict(), "pyg", "mean", "relu", "relu", classes=[*"abc"], **AFTER)
    for model, lines in stored, from_module(module, classes=[*"abc"]):
        assert "Head: bn2 (batch normalisation), fc (linear)" in lines and model.steps[-1].step.name == "relu"
        assert_close(outputs(model), embeddings(module, GRAPH))


def test_layers_with_no_activation_keep_their_own_gradients_and_a_head_has_none():
    module = trained(lambda: Written(lambda m, x, e: m.fc(m.conv2(m.conv1(x, e), e)), fc=Linear(4, 3)))
    graph, classifier = MemoryGraph("g", GRAPH), from_module(module, head="classes").model
    layers = gradient(graph, classifier, "0", np.ones(4), Ask(0)).layers
    assert [layer.neighbor.shape for layer in layers] == [(6, 5), (4, 6)]
    with pytest.raises(InvalidRequest, match="has other steps"):
        gradient(graph, from_module(module).model, "0", np.ones(3), Ask(0))


def test_classes_after_a_sigmoid_are_labels_without_a_head_too():
    module = trained(lambda: Written(lambda *a: body(*a).sigmoid()))
    model, _ = from_module(module, classes=[*"abcd"])
    assert model.multilabel
    assert_close(torch.tensor(outputs(model)).sigmoid(), embeddings(module, GRAPH))


def summed_in_place(m, x, e):
    total = torch.zeros_like(hidden := m.conv1(x, e))
    total += hidden
    total -= 0.5 * hidden.tanh()
    return m.conv2(2 - total / 3, e) @ m.fc.weight * -m.fc.bias[:1]


def looped(m, x, e):
    return body(m, x, utils.add_self_loops(e, num_nodes=len(x))[0])


BEYOND_A_STATE_DICT = [
    lambda: Written(lambda m, x, e: body(m, x, e) + m.fc(x), fc=Linear(5, 4)),
    lambda: Written(lambda m, x, e: body(m, m.fc(x), e), fc=Linear(5, 5)),
    lambda: Written(lambda *a: a[0].fc(body(*a)).sigmoid(), fc=Linear(4, 2)),
    lambda: nn.GraphSAGE(5, 8, 2, jk="max"),
    lambda: nn.GraphSAGE(5, 8, 2, aggr="sum"),
    lambda: nn.GraphSAGE(5, 8, 2, project=True),
    lambda: nn.GraphSAGE(5, 8, 2, act="elu"),
    lambda: nn.GraphSAGE(5, 8, 2, norm="batch_norm", normalize=True, act_first=True),
    lambda: nn.GCN(5, 8, 2, add_self_loops=False),
    lambda: nn.GAT(5, 8, 2),
    lambda: Written(body, conv2=nn.GCNConv(6, 4)),
    lambda: Stack(2, loops=True),
    lambda: Written(lambda *a: body(*a).relu().tanh()),
    lambda: Written(lambda m, x, e: body(m, F.normalize(x), e)),
    lambda: nn.GraphSAGE(5, 8, 2, aggr=["mean", "max", "sum"], jk="cat"),
    lambda: nn.GCN(5, 8, 2, normalize=False, act="gelu", act_kwargs={"approximate": "tanh"}),
    lambda: nn.GIN(5, 8, 2, train_eps=True, eps=0.3, aggr="max"),
    lambda: nn.GAT(5, 8, 2, heads=2, add_self_loops=False, residual=True, negative_slope=0.5),
    lambda: nn.GAT(5, 8, 2, 3, heads=2, v2=True, share_weights=True, bias=False),
    lambda: nn.GATConv((5, 5), 3, heads=2),
    lambda: Written(looped, nn.GraphConv),
    lambda: Written(looped, nn.GATv2Conv),
    lambda: Written(summed_in_place, fc=Linear(4, 4)),
    lambda: Written(lambda m, x, e: torch.cat([x[:, 1:3], x[:, [0]], body(m, x, e)], -1)),
    lambda: Written(lambda m, x, e: torch.maximum(body(m, x, e), x[..., :4])),
    lambda: Written(
        lambda m, x, e: torch.stack([h := body(m, x, e), m.hop(h, e)]).sum(0), hop=nn.LGConv(False)
    ),
    lambda: Written(lambda m, x, e: m.conv2(m.act(m.conv1(x, e)), e), act=torch.nn.PReLU(6)),
    lambda: Written(lambda m, x, e: m.conv2(F.elu_(m.conv1(x, e), 2.0), e)),
]


@pytest.mark.parametrize("build", BEYOND_A_STATE_DICT)
@pytest.mark.slow
def test_a_live_module_may_join_its_steps_in_any_way(build):
    module = trained(build)
    model = codec.decode("it", codec.encode(from_module(module, head="values").model))
    for data in GRAPH, mixed_graph(directed=False, nodes=120):
        expected = embeddings(module, data)
        scale = np.abs(expected).max()
        assert_close(outputs(model, data) / scale, expected / scale)


class Dgl(torch.nn.Module):
    """DGL's SAGEConv by its documented formulas. `biases` says where a version of it keeps them."""

    def __init__(self, aggregator, biases):
        super().__init__()
        self.aggregator, self.fc_neigh = aggregator, Linear(5, 5, "fc_neigh" in biases)
        self.fc_self = None if aggregator == "gcn" else Linear(5, 5, "fc_self" in biases)
        self.fc_pool = Linear(5, 5) if aggregator == "pool" else None
        self.bias = torch.nn.Parameter(torch.zeros(5)) if "bias" in biases else 0

    def forward(self, linked, x):
        degrees = linked.sum(1, keepdim=True)
        if self.aggregator == "gcn":
            return self.fc_neigh((linked @ x + x) / (degrees + 1)) + self.bias
        if self.aggregator == "pool":
            joined = (linked[:, :, None] * self.fc_pool(x).relu()).amax(1)
        else:
            joined = linked @ x / degrees.clamp(min=1)
        return self.fc_self(x) + self.fc_neigh(joined) + self.bias


@pytest.mark.parametrize("aggregator", ["mean", "gcn", "pool"])
@pytest.mark.parametrize("biases", [("fc_self", "fc_neigh"), ("bias",), ("fc_self",)])
def test_dgls_weights_give_its_formulas(aggregator, biases):
    layers = trained(lambda: ModuleList([Dgl(aggregator, biases), Dgl(aggregator, biases)]))
    linked, x = torch.tensor(adjacency_matrix(GRAPH).toarray()).float(), torch.tensor(GRAPH.features)
    expected = F.normalize(layers[1](linked, F.normalize(layers[0](linked, x).tanh()))).detach()
    model, _ = from_state_dict(layers.state_dict(), "dgl", aggregator, "tanh", normalize="all")
    assert_close(outputs(model), expected)


@pytest.mark.parametrize(
    ("build", "classes", "names", "width"),
    [
        (lambda: Written(lambda *a: F.log_softmax(body(*a), dim=1)), (), "0123", 4),
        (lambda: Written(lambda *a: a[0].fc(body(*a)).softmax(-1), fc=Linear(4, 3)), list("abc"), "abc", 4),
        (
            lambda: Written(lambda *a: a[0].fc(body(*a)).squeeze(-1).sigmoid(), fc=Linear(4, 1)),
            [0, 1],
            "01",
            4,
        ),
        (
            lambda: nn.Sequential("x, e", [(nn.SAGEConv(5, 1), "x, e -> x"), torch.nn.Sigmoid()]),
            ["n", "y"],
            "ny",
            1,
        ),
    ],
)
def test_a_classifier_gives_the_modules_probabilities(build, classes, names, width):
    module = trained(build)
    model, _ = from_module(module, classes=classes)
    assert (model.classes, model.widths[-1]) == (tuple(names), width)
    expected = embeddings(module, GRAPH).reshape(120, -1)
    expected = np.exp(expected) if (expected < 0).all() else expected
    assert_close(torch.tensor(outputs(model)).softmax(1)[:, -expected.shape[1] :], expected)


def test_the_command_passes_every_flag_on_and_says_what_it_understood(tmp_path, capsys):
    def forward(m, x, e):
        return m.fc(F.normalize(normed_after(m, x, e).tanh()))

    module = trained(lambda: Written(forward, bn1=BatchNorm1d(6, eps=0.5), fc=Linear(4, 1)))
    torch.save(module.state_dict(), tmp_path / "w.pt")
    flags = (
        "--from PyG --aggregator mean --activation Sigmoid --final-activation tanh --normalize last "
        "--normalize-at after --batch-norm-at after --batch-norm-eps 0.5"
    )
    more = ["--classes", 'fine, "fraud, surely"', "--home", str(tmp_path)]
    app(["import-model", str(tmp_path / "w.pt"), *flags.split(), *more], standalone_mode=False)
    assert capsys.readouterr().out.splitlines()[1:4] == [
        "Layer 1: conv1 (mean), sigmoid, bn1 (batch normalisation)",
        "Layer 2: conv2 (mean), tanh, L2 normalisation",
        "Head: fc (linear)",
    ]
    registry = Registry(tmp_path / "models")
    model = registry.load(registry.resolve("default"))
    assert model.classes == ("fine", "fraud, surely")
    assert_close(outputs(model) @ [[-1], [1]], embeddings(module, GRAPH))


def test_the_module_is_left_as_it_was():
    class Tutorial(Written):
        def forward(self, data):
            self.hidden = self.bn(self.conv1(data.x, data.edge_index, data.edge_weight))
            return self.conv2(self.hidden.relu(), data.edge_index)

    def call(module, x, edges):
        return module(type("Data", (), {"x": x, "edge_index": edges, "edge_weight": None}))

    module = trained(lambda: Tutorial(None, nn.GCNConv, {"cached": True}, bn=BatchNorm1d(6))).double()
    x, edges = torch.tensor(GRAPH.features).double(), torch.tensor(np.stack([GRAPH.sources, GRAPH.targets]))
    edges = utils.coalesce(edges.long())
    call(module, x, edges)
    module.conv2.eval()
    kept = module.hidden, module.conv1._cached_edge_index
    state, random = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    models = [from_module(module).model, from_module(module, forward=call).model]
    assert module.hidden is kept[0] and module.conv1._cached_edge_index is kept[1]
    assert module.training and module.bn.training and not module.conv2.training
    assert not module._forward_hooks and torch.equal(random, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    for model in models:
        assert_close(outputs(model), call(module.eval(), x, edges).detach())


def test_the_probe_has_every_kind_of_node():
    linked = adjacency_matrix(Probe({"": 3}, ()).graph()).toarray() > 0
    incoming, outgoing = linked.sum(1), linked.sum(0)
    assert (incoming + outgoing == 0).any() and ((incoming == 0) & (outgoing > 0)).any()
    assert {1, 2} <= set(incoming[linked.diagonal()]) and not linked.diagonal().all()
    assert (linked & ~linked.T).any() and (linked & linked.T).sum() > linked.trace()
    assert incoming.max() > 50 and len(set(incoming)) > 10


def hooked(register):
    """The hook changes nothing on a small graph with small features."""
    module = Written(body)
    getattr(module.conv1, register)(lambda conv, inputs, output: output.clamp(-1e3, 1e3))
    return module


def clamped_slice(module, x, edges):
    x[:, :2].clamp_(-1e3, 1e3)
    return body(module, x, edges)


def small(x, edges):
    return utils.degree(edges[1], len(x)) < 1e4


class Subclass(nn.SAGEConv):
    def message(self, x_j):
        return x_j.clamp(max=1e3)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Subclass(5, 2),
        lambda: Written(looped, options={"aggr": "max"}),
        lambda: Written(lambda *a: (h := body(*a)) * h),
        lambda: Written(lambda m, x, e: body(m, x, e) + utils.degree(e[1], len(x))[:, None]),
        lambda: Written(lambda m, x, e: m.conv2(m.conv1(x, e).softmax(1), e)),
        lambda: Written(lambda m, x, e: m.conv1((x, torch.ones(x.shape)), e)),
        lambda: Written(lambda *a: (h := body(*a), h.data.mul_(2))[0]),
        lambda: hooked("register_forward_hook"),
        lambda: hooked("register_message_forward_hook"),
        lambda: Written(clamped_slice),
        lambda: Written(lambda m, x, e: body(m, x, e) * (utils.degree(e[1], len(x)) < 70)[:, None]),
    ],
)
def test_what_changes_nothing_on_a_probe_is_reproduced_where_it_does(build):
    data = hub_graph(300, 3000, 5)
    data, module = replace(data, features=data.features * 1e4), build().eval()
    model, truth = from_module(module, head="values").model, embeddings(module, data)
    found = Estimator(MemoryGraph("g", data), Network(model)).embed(data.ids.to_pylist(), Ask(0))
    assert np.linalg.norm(found.values - truth, axis=1).max() <= 1e-3 * np.linalg.norm(truth, axis=1).max()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: nn.GraphSAGE(5, 8, 2, norm="layer_norm"), "LayerNorm"),
        (
            lambda: nn.GraphSAGE(5, 8, 2, norm="batch_norm", norm_kwargs={"track_running_stats": False}),
            "whole graph",
        ),
        (lambda: nn.GraphSAGE(-1, 8, 2), "run the model once"),
        (
            lambda: nn.GIN(5, 8, 2, norm="graph_norm"),
            r"convs.0.nn.norms.0 \(GraphNorm\).*whole graph.*Train with",
        ),
        (lambda: nn.GCN(5, 8, 2, norm="instance_norm"), "norms.0 .InstanceNorm"),
        (lambda: nn.GCN(5, 8, 2, jk="lstm"), "jk.lstm .LSTM.*no step computes it"),
        (
            lambda: Written(lambda *a: (h := body(*a)) - h.mean(0)),
            r"`mean` in Written, at line \d+ of test_pyg_import.py: it mixes",
        ),
        (lambda: Written(lambda m, x, e: body(m, x, e) / len(x)), "size of the graph"),
        (lambda: Written(lambda m, x, e: m.fc(x).relu(), fc=Linear(5, 2)), "no convolution"),
        (lambda: Written(lambda m, x, e: m.conv2(m.conv1(x, e).log_softmax(1), e)), "can only end"),
        (lambda: nn.GraphSAGE(5, 8, 2, aggr="median"), "cannot reproduce"),
        (lambda: Written(lambda *a: F.dropout(body(*a))), "training=self.training"),
        (lambda: Written(lambda *a: F.normalize(body(*a), dim=0)), "`normalize`.*several nodes"),
        (lambda: Written(lambda *a: F.normalize(body(*a), p=1)), "another p"),
        (lambda: Written(lambda *a: (body(*a), 1)), "returns a tuple"),
        (lambda: Written(lambda *a: body(*a).reshape(4, -1)), "returns shape"),
        (lambda: Written(lambda m, x, e: x.labels), "cannot run"),
        (lambda: Written(lambda m, x, e: body(m, x, e[:, small(x, e)[e[1]]])), "by their values"),
        (lambda: Written(lambda *a: (h := body(*a), h.detach().numpy().fill(2))[0]), "in place"),
    ],
)
def test_a_module_that_would_not_be_reproduced_is_refused_by_name(build, cause):
    with pytest.raises(InvalidRequest, match=cause):
        from_module(build())


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: nn.GraphSAGE(5, 8, 2, norm="layer_norm"), "normalisation layer"),
        (lambda: nn.GraphSAGE(5, 8, 2, jk="cat"), "jumping knowledge"),
        (lambda: nn.GraphSAGE(5, 8, 2, project=True), "project=True"),
        (lambda: nn.GraphSAGE(5, 8, 2, aggr="lstm"), "learned aggregator"),
        (lambda: nn.GraphSAGE(5, 8, 2, act="prelu"), "activation with parameters"),
        (lambda: nn.GraphSAGE(5, 8, 2, aggr=["mean", "max"]), "shapes that do not fit"),
        (lambda: nn.GraphSAGE(-1, 8, 2), "run the model once"),
        (lambda: nn.GAT(5, 8, 2), "attention"),
        (lambda: nn.GCN(5, 8, 2), "GCNConv, .* symmetric"),
        (lambda: Dgl("mean", ()), "import them from dgl"),
        (lambda: ModuleDict({"fc_neigh": Linear(5, 5), "lstm": torch.nn.LSTM(5, 5)}), "lstm"),
        (lambda: Linear(5, 2), "other than SAGEConv"),
        (lambda: Written(None, fc1=Linear(4, 4), fc2=Linear(4, 2)), "one linear head"),
        (lambda: Written(None, skip=Linear(4, 4)), "skip connection"),
        (lambda: Written(None, emb=torch.nn.Embedding(9, 4)), "embedding table"),
        (lambda: Written(None, conv3=nn.SAGEConv(4, 4), bn=BatchNorm1d(4)), "cannot tell which"),
        (lambda: ModuleDict({"top": nn.SAGEConv(5, 5), "low": nn.SAGEConv(5, 5)}), "the order"),
        (lambda: ModuleList([nn.SAGEConv(5, 4), nn.SAGEConv(5, 5)]), "takes 5 inputs"),
        (lambda: ModuleList([Stack(2), Stack(2)]), "not one numbered stack"),
        (torch.nn.ReLU, "no SAGEConv"),
    ],
)
def test_weights_that_cannot_be_reproduced_are_refused_by_name(build, cause):
    with pytest.raises(InvalidRequest, match=cause):
        from_state_dict(build().state_dict(), "pyg", "mean", "relu")


@pytest.mark.parametrize(
    ("flags", "options", "cause"),
    [
        ("pyg sum relu", {}, "'sum'"),
        ("pyg mean gelu", {}, "'gelu'"),
        ("pyg gcn relu", {}, "root weight"),
        ("pyg mean relu", {"normalize": "first"}, "'first'"),
        ("pyg mean relu", {"classes": ["a", "b"]}, "5 outputs, but 2 classes"),
        ("pyg mean relu", {"classes": "abcde"}, "list of names"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        from_state_dict(Stack(2).state_dict(), *flags.split(), **options)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (Linear(2, 2), "not unpickled"),
        ({"epoch": 3, "model": {}}, "checkpoint"),
        ({"model": {"a": torch.ones(1)}, "average": {"a": torch.ones(1)}}, "checkpoint"),
        (torch.zeros(2), "not a state_dict"),
    ],
)
def test_a_file_that_is_no_state_dict_is_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(InvalidRequest, match=cause):
        read_state_dict(tmp_path / "weights.pt")
