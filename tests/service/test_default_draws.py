"""A request without a seed gets draws that no earlier reply gives away."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import constgnn
from constgnn_models.registry import Registry
from constgnn_storage.stores.embedded import EmbeddedStore
from support.random_balls import untrained

LEAVES = 1500


@pytest.fixture
def gnn(home):
    """The hub's embedding is the mean of its neighbours' features, which is sampled."""
    one, zero = torch.ones(1, 1), torch.zeros(1, 1)
    weights = {"0.lin_l": zero, "0.lin_r": one, "1.lin_l": one, "1.lin_r": zero}
    state = {f"convs.{name}.weight": weight for name, weight in weights.items()}
    features = np.zeros((LEAVES + 2, 1))
    features[-1] = 1
    with constgnn.Local(home) as local:
        local.load([(leaf, 0) for leaf in range(1, LEAVES + 1)], features, directed=True, seed=5)
        local.import_state_dict(state, source="pyg", aggregator="mean", activation="relu")
        yield local


def test_writes_that_avoid_the_draws_of_an_earlier_reply_do_not_make_requests_miss(gnn):
    first, undrawn = gnn.embed(0), []

    def keep_undrawn(leaves):
        moved = gnn.embed(0, seed=first.seed, assume={"upsert_nodes": {leaf: [1] for leaf in leaves}})
        if not moved.embedding[0]:
            undrawn.extend(leaves)

    for start in range(1, LEAVES, 3):
        keep_undrawn(range(start, start + 3))
    aimed, truth = {leaf: [1] for leaf in undrawn}, len(undrawn) / LEAVES
    assumed = gnn.embed(0, assume={"upsert_nodes": aimed})
    gnn.change(upsert_nodes=aimed)
    fooled, answer = gnn.embed(0, seed=first.seed), gnn.embed(0)
    assert abs(fooled.embedding[0] - truth) > fooled.error_bound
    for each in (assumed, answer):
        assert not each.exact and abs(each.embedding[0] - truth) <= each.error_bound


def test_draws_repeat_at_one_version_and_change_with_it(gnn, home, tmp_path):
    seeds = []
    for step in range(3):
        gnn.change(upsert_nodes={leaf: [1] for leaf in range(1 + step, LEAVES, 7)})
        answer = gnn.embed(0)
        assert answer == gnn.embed(0) == gnn.embed(0, seed=answer.seed) == gnn.embed_many([1, 0])[1]
        assert gnn.score(0, [1]).seed == answer.seed
        seeds += [gnn.gradient(1, [1]).seed, gnn.gradient(1, [2]).seed, answer.seed]
    assert len({5, *seeds}) == 10
    with EmbeddedStore(home / "graphs") as store, EmbeddedStore(tmp_path / "other") as other:
        assert store.copy("default", other).default_seed == store.compact("default").default_seed == seeds[-1]


def test_a_graph_in_the_request_has_draws_of_its_own(gnn, home):
    Registry(home / "models").save("rbs", untrained())
    requests = [{"edges": [(1, 2)]}, {"edges": [(1, 3)]}, {"nodes": [0, 1]}, {"nodes": [0, 2]}, {}]
    answers = [gnn.classify_graph(epsilon=0.5, **each) for each in requests]
    assert len({answer.seed for answer in answers}) == len(requests)
    for each, answer in zip(requests, answers, strict=True):
        assert answer == gnn.classify_graph(epsilon=0.5, **each)
        assert answer == gnn.classify_graph(epsilon=0.5, seed=answer.seed, **each)


def test_a_seed_that_an_earlier_release_showed_is_replaced_by_the_next_write(tmp_path):
    seeds = set()
    for home in (tmp_path / "one", tmp_path / "two"):
        shutil.unpack_archive(Path(__file__).parents[1] / "formats/format-1.zip", home)
        with constgnn.Local(home) as gnn:
            gnn.change("directed", add_edges=[(1, 39)])
            seeds.add(gnn.embed(0, graph="directed", model="mean").seed)
    assert len(seeds) == 2
