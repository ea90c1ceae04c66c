"""Graphs with types as PyG holds them, and PyG models for them."""

import csv
import warnings

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch.nn import Embedding, Linear

from support.pyg import data, nn, utils
from support.real_data import real_path

RATES, FOLLOWS = ("user", "rates", "movie"), ("user", "follows", "user")


def with_reverses(graph, *keys):
    for source, name, target in keys:
        own, reverse = graph[source, name, target], graph[target, f"rev_{name}", source]
        reverse.edge_index = own.edge_index.flip(0)
        if "edge_weight" in own:
            reverse.edge_weight = own.edge_weight
    return graph


def small(users=120, movies=50, *, weighted=False, user_features=5, seed=0):
    """Users rate movies, of which the first few are hubs, and follow users. No edge is repeated."""
    random, graph = np.random.default_rng(seed), data.HeteroData()
    graph["user"].node_id, graph["movie"].node_id = torch.arange(users), torch.arange(movies)
    graph["movie"].x = torch.tensor(random.normal(size=(movies, 3)), dtype=torch.float32)
    if user_features:
        graph["user"].x = torch.tensor(random.normal(size=(users, user_features)), dtype=torch.float32)
    graph["user"].num_nodes = users
    for key, shares in (RATES, 0.9 / np.arange(1, movies + 1) ** 0.7), (FOLLOWS, np.full(users, 3 / users)):
        edges = np.array(np.nonzero(random.random((users, len(shares))) < shares))
        graph[key].edge_index = torch.tensor(edges)
        if weighted:
            graph[key].edge_weight = torch.tensor(random.uniform(0.5, 5, edges.shape[1]), dtype=torch.float32)
    return with_reverses(graph, RATES)


def movielens():
    """As PyG's link-prediction example has it: users without features, and movies with their genres."""
    with real_path("typed/movielens/movies.csv").open(encoding="utf-8") as file:
        movies = {int(row["movieId"]): row["genres"].split("|") for row in csv.DictReader(file)}
    users, rated = np.loadtxt(
        real_path("typed/movielens/ratings.csv"), int, delimiter=",", skiprows=1, usecols=(0, 1)
    ).T
    genres, graph = sorted({genre for own in movies.values() for genre in own}), data.HeteroData()
    graph["user"].node_id, graph["movie"].node_id = torch.arange(users.max()), torch.arange(len(movies))
    graph["user"].num_nodes = int(users.max())
    graph["movie"].x = torch.tensor([[float(genre in own) for genre in genres] for own in movies.values()])
    graph[RATES].edge_index = torch.tensor(np.stack([users - 1, np.searchsorted(list(movies), rated)]))
    return with_reverses(graph, RATES)


def dblp():
    """Conferences and terms have no features, and get a constant, as in PyG's example."""
    graph, keys = data.HeteroData(), []
    for name in ("author", "paper"):
        features = scipy.sparse.load_npz(real_path(f"typed/dblp/{name[0]}_feat.npz")).toarray()
        graph[name].x = torch.tensor(features, dtype=torch.float32)
    graph["author"].y = torch.tensor(np.load(real_path("typed/dblp/labels.npy"))).long()
    for name in ("author", "conference", "term"):
        edges = torch.tensor(np.loadtxt(real_path(f"typed/dblp/p{name[0]}.txt"), np.int64).T.copy())
        keys.append(("paper", "to", name))
        graph[keys[-1]].edge_index = edges
        if name != "author":
            graph[name].x = torch.ones(int(edges[1].max()) + 1, 1)
    return with_reverses(graph, *keys)


class TwoLayers(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def to_hetero(module, graph, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it uses parts of torch that are deprecated
        return nn.to_hetero(module, graph.metadata(), **options)


def hetero_sage(graph, hidden=16, outputs=4):
    """Called as module(graph.x_dict, graph.edge_index_dict). It gives an output for every type."""
    torch.manual_seed(0)
    module = to_hetero(TwoLayers(nn.SAGEConv((-1, -1), hidden), nn.SAGEConv((-1, -1), outputs)), graph)
    with torch.no_grad():
        module(graph.x_dict, graph.edge_index_dict)
    return module.eval()


def dblp_classifier(graph, steps=30):
    """Trained on the authors' labels."""
    module, graph = hetero_sage(graph, 64, 4), graph.clone()
    optimizer = torch.optim.Adam(module.parameters(), 0.005)
    with warnings.catch_warnings(action="ignore"):  # sparse products spare a gigabyte of messages a step
        edges = {
            key: utils.to_torch_csr_tensor(
                index.flip(0), size=(graph[key[2]].num_nodes, graph[key[0]].num_nodes)
            )
            for key, index in graph.edge_index_dict.items()
        }
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(module(graph.x_dict, edges)["author"], graph["author"].y).backward()
        optimizer.step()
    return module


class Recommender(torch.nn.Module):
    """Learned rows for users and movies, a heterogeneous GraphSAGE, and a dot product."""

    def __init__(self, graph, hidden=64):
        super().__init__()
        self.users, self.movies = (Embedding(graph[name].num_nodes, hidden) for name in ("user", "movie"))
        self.genres = Linear(graph["movie"].x.shape[1], hidden)
        self.gnn = to_hetero(TwoLayers(nn.SAGEConv(hidden, hidden), nn.SAGEConv(hidden, hidden)), graph)

    def embed(self, graph):
        movies = self.genres(graph["movie"].x) + self.movies(graph["movie"].node_id)
        return self.gnn({"user": self.users(graph["user"].node_id), "movie": movies}, graph.edge_index_dict)

    def forward(self, graph):
        z, (users, movies) = self.embed(graph), graph[RATES].edge_label_index
        return (z["user"][users] * z["movie"][movies]).sum(dim=-1)


def recommender(graph, hidden=64, steps=0):
    """Trained for `steps` on the whole graph, to tell ratings from random pairs."""
    torch.manual_seed(0)
    module, graph = Recommender(graph, hidden), graph.clone()
    optimizer, edges = torch.optim.Adam(module.parameters(), 0.005), graph[RATES].edge_index
    for _ in range(steps):
        rated = edges[:, torch.randint(edges.shape[1], (4096,))]
        others = torch.stack([rated[0], torch.randint(graph["movie"].num_nodes, (4096,))])
        graph[RATES].edge_label_index = torch.cat([rated, others], dim=1)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(module(graph), (torch.arange(8192) < 4096).float()).backward()
        optimizer.step()
    return module.eval()


def ids_of(graph, node_type):
    return [f"{node_type}:{at}" for at in range(graph[node_type].num_nodes)]


def change_at_random(graph, random, edges=30, counted=True):
    """Changes the HeteroData, and returns the same change as arguments for `Local.change`.

    A removed node stays in the HeteroData with no edges, and is listed in its `gone`.
    """
    gone, upserts, added, removed = graph.get("gone", []), {}, [], []
    for name in graph.node_types:
        if (
            "x" in graph[name]
            and (node := f"{name}:{(at := random.integers(len(graph[name].x)))}") not in gone
        ):
            graph[name].x[at] = torch.tensor(random.normal(size=graph[name].x.shape[1]))
            upserts[node] = graph[name].x[at].numpy()
    leaving = f"{random.choice(['user', 'movie'])}:{random.integers(10, 50)}"
    leaving = [leaving] if leaving not in [*gone, *upserts] else []
    graph.gone = gone = [*gone, *leaving]
    for key in RATES, FOLLOWS:
        own, weighted = graph[key], "edge_weight" in graph[key]
        weights = own.edge_weight.tolist() if weighted else [1.0] * own.edge_index.shape[1]
        held = {}
        for pair, weight in zip(map(tuple, own.edge_index.T.tolist()), weights, strict=True):
            held.setdefault(pair, []).append(weight)

        def edge(pair, key=key):
            return {"source": f"{key[0]}:{pair[0]}", "target": f"{key[2]}:{pair[1]}", "relation": key[1]}

        held = {pair: copies for pair, copies in held.items() if not {*edge(pair).values()} & {*gone}}
        sizes = [graph[key[0]].num_nodes, graph[key[2]].num_nodes]
        for pair in dict.fromkeys(map(tuple, (random.random((edges, 2)) ** 2 * sizes).astype(int).tolist())):
            # GCN has no meaning for a self-loop whose copies differ in weight.
            if pair in held and (random.random() < 0.6 or (key == FOLLOWS and pair[0] == pair[1])):
                del held[pair]
                removed.append(edge(pair))
            elif not {*edge(pair).values()} & {*gone}:
                weight = float(np.float32(random.uniform(0.5, 5)))
                held[pair] = [*held.get(pair, []), weight] if counted else [weight]
                added.append(edge(pair) | ({"weight": weight} if weighted else {}))
        own.edge_index = torch.tensor([pair for pair, copies in held.items() for _ in copies]).T
        if weighted:
            own.edge_weight = torch.tensor([weight for copies in held.values() for weight in copies])
    with_reverses(graph, RATES)
    return {"upsert_nodes": upserts, "add_edges": added, "remove_edges": removed, "remove_nodes": leaving}


def excess(local, truth, epsilon, gone=(), **options):
    """The answers for each type in `truth`, and the most by which one passes its bound and rounding."""
    ids = [f"{name}:{at}" for name, rows in truth.items() for at in range(len(rows))]
    kept = [at for at, node in enumerate(ids) if node not in gone]
    rows = torch.cat(list(truth.values())).detach().numpy()[kept]
    answers = local.embed_many([ids[at] for at in kept], epsilon=epsilon, **options)
    norms, bounds = np.linalg.norm(rows, axis=1), np.array([each.error_bound for each in answers])
    errors = np.linalg.norm(np.array([each.embedding for each in answers]) - rows, axis=1)
    return answers, (errors - bounds - 2e-5 * np.maximum(norms, norms.mean())).max()
