"""/classify-node with a GraphSAGE, and models with no bound, on a real server and the command line."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from constgnn.operations.schemas.classes import NodeReply
from constgnn_models.model.steps.linear import Linear
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph
from support.graphs import full_forward
from support.processes import service
from support.sage import random_sage

PLAIN = random_sage([8, 8, 4])
HEAD = Linear(np.random.default_rng(0).normal(0, 3, (3, 4)).astype(np.float32), np.ones(3, np.float32))
EMBEDDINGS = full_forward(PLAIN, hub_graph(20_000, 200_000, 8))
LOGITS = EMBEDDINGS @ HEAD.weight.T + HEAD.bias


@pytest.fixture(scope="module")
def home(hub_home):
    registry, last = Registry(hub_home / "models"), replace(PLAIN.plain[1], normalize="before")
    registry.save("headed", replace(PLAIN, head=HEAD, classes=("a", "b", "c")))
    registry.save("logits", replace(PLAIN, classes=tuple("wxyz")))
    registry.save("pool", random_sage([8, 8, 4], aggregator="pool"))
    registry.save("unit", replace(PLAIN, plain=(PLAIN.plain[0], last)))
    return hub_home


@pytest.fixture(scope="module")
def client(home):
    with service("--home", home) as running:
        yield running.client


@pytest.mark.parametrize(("model", "logits"), [("headed", LOGITS), ("logits", EMBEDDINGS)])
def test_probabilities_lie_within_their_bound(client, model, logits):
    for node, epsilon in ((0, 0.3 if model == "headed" else 0.03), (19999, 0.1)):
        reply = client.post(f"/classify-node/{node}", json={"model": model, "epsilon": epsilon}).json()
        assert set(reply) == set(NodeReply.model_fields) - {"labels", "above", "above_certified"}
        assert NodeReply(**reply).exact == bool(node)
        error = np.abs(list(reply["probabilities"].values()) - softmax(logits[node])).max()
        assert error - 1e-6 <= reply["error_bound"] <= epsilon
        assert reply["queries"]["total"] <= reply["query_budget"]
    assert reply["label_certified"] and list(reply["probabilities"])[logits[node].argmax()] == reply["label"]


def test_a_refusal_names_an_epsilon_for_probabilities(client):
    body = {"model": "headed", "epsilon": 0.001, "max_queries": 20_000}
    refusal = client.post("/classify-node/0", json=body).json()
    assert refusal["code"] == "budget_exceeded" and "at epsilon 0.001" in refusal["detail"]
    reply = client.post("/classify-node/0", json=body | {"epsilon": refusal["smallest_epsilon"]}).json()
    assert 15_000 < reply["query_budget"] <= 20_000
    assert client.post("/classify-node/x", json=body).json()["code"] == "unknown_node"
    assert "no classes" in client.post("/classify-node/0").json()["detail"]


def test_models_with_no_bound_say_so(client):
    refusal = client.post("/embed/0", json={"model": "pool", "max_queries": 1000})
    assert (refusal.status_code, refusal.json()["code"]) == (422, "not_approximable")
    pool, unit = (client.post("/plan", json={"model": model}).json() for model in ("pool", "unit"))
    assert "Theorem 8" in pool["not_approximable"] and pool["exact"] and not unit["exact"]
    assert pool["query_budget"] is unit["query_budget"] is pool["paper_samples"] is None
    assert client.post("/embed/0", json={"model": "pool"}).json()["exact"]
    reply = client.post("/embed/0", json={"model": "unit", "epsilon": 0.5}).json()
    truth = EMBEDDINGS[0] / np.linalg.norm(EMBEDDINGS[0])
    assert not reply["exact"] and np.linalg.norm(reply["embedding"] - truth) <= reply["error_bound"] <= 0.5


def test_inspect_gives_the_reason(cli):
    assert "Theorem 8" in (out := cli("inspect", "--model", "pool", "--nodes", 20).out) and "20 of 20" in out
    assert "still certified" in cli("inspect", "--model", "unit", "--nodes", 20).out


def test_verify_takes_what_a_classifier_returns(cli, tmp_path):
    readings = EMBEDDINGS, LOGITS, softmax(LOGITS, axis=1), log_softmax(LOGITS, axis=1), 1.01 * LOGITS
    for expected, code in zip(readings, (0, 0, 0, 0, 1), strict=True):
        np.save(tmp_path / "z.npy", expected)
        assert (
            cli("verify", "--expected", tmp_path / "z.npy", "--model", "headed", "--nodes", 20).code == code
        )
