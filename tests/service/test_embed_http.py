"""The embedding routes of a real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph
from constgnn_storage.graph.oracles import ORACLES
from constgnn_storage.stores.embedded import EmbeddedStore
from support.graphs import full_forward, graph_data
from support.processes import scrape, service
from support.sage import random_sage

IDS = ["007", "a/b", "Zoë", "123456789012345678901", "5", "a b?#%"]


@pytest.fixture(scope="module")
def client(hub_home):
    with EmbeddedStore(hub_home / "graphs") as store:
        store.publish("named", graph_data([0, 1], [1, 2], np.eye(6, 8), ids=IDS))
    Registry(hub_home / "models").save("wide", random_sage([9, 2]))
    with service("--home", hub_home, CONSTGNN_MAX_BATCH="100", CONSTGNN_MAX_BODY_BYTES="10000") as running:
        yield running.client


def test_a_hub_is_sampled_within_its_bound_and_a_leaf_is_exact(client):
    expected = full_forward(random_sage([8, 8, 4]), hub_graph(20_000, 200_000, 8))
    hub, leaf = (client.post(f"/embed/{node}").json() for node in (0, 19999))
    assert np.linalg.norm(hub["embedding"] - expected[0]) <= hub["error_bound"] <= hub["epsilon"] == 0.1
    assert not hub["exact"] and hub["consistent"] and hub["queries"]["total"] <= hub["query_budget"]
    assert (hub["delta"], hub["graph"], hub["graph_version"]) == (0.05, "default", 1)
    assert leaf["exact"] and leaf["error_bound"] == 0
    np.testing.assert_allclose(leaf["embedding"], expected[19999], atol=1e-6)
    exact = client.post("/embed/0", json={"epsilon": 0}).json()
    assert (
        exact["exact"]
        and exact["query_budget"] is None
        and exact["queries"]["total"] > hub["queries"]["total"]
    )


def test_concurrent_requests_get_the_answers_they_would_get_alone(client):
    def ask(seed):
        return client.post(f"/embed/{seed % 7}", json={"seed": seed, "epsilon": 0.2 + seed % 2}).json()

    with ThreadPoolExecutor(16) as pool:
        for seed, together in enumerate(pool.map(ask, range(64))):
            alone = ask(seed)
            assert (together["node"], together["seed"]) == (str(seed % 7), seed)
            assert together["queries"] == alone["queries"]
            np.testing.assert_allclose(together["embedding"], alone["embedding"], atol=1e-6)


def test_ids_keep_every_character_and_digit(client):
    for path, node in [
        ("007", "007"),
        ("a/b", "a/b"),
        ("a%2Fb", "a/b"),
        ("Zoë", "Zoë"),
        ("a%20b%3F%23%25", IDS[5]),
    ]:
        assert client.post(f"/embed/{path}", json={"graph": "named"}).json()["node"] == node
    assert client.post("/embed/5%0A", json={"graph": "named"}).json()["code"] == "unknown_node"
    results = client.post(
        "/embed", json={"graph": "named", "nodes": [123456789012345678901, 7, "007"]}
    ).json()
    first, missing, last = results["results"]
    assert (first["node"], last["node"], missing["error"]["code"]) == (IDS[3], "007", "unknown_node")
    assert client.post("/embed", json={"nodes": []}).json() == {"results": []}


def test_the_plan_makes_no_query_and_the_counter_adds_up_the_replies(client):
    before = scrape(client)
    plan = client.post("/plan", content='{"epsilon": 0.1}').json()
    replies = client.post("/embed", json={"nodes": [0, 50, 19999]}).json()["results"]
    replies.append(client.post("/embed/0", json={"epsilon": 0}).json())
    replies.append(client.post("/embed/0", json={"max_queries": 2000}).json())
    after = scrape(client)
    for oracle in ORACLES:
        series = f'constgnn_oracle_queries_total{{oracle="{oracle}"}}'
        assert after[series] - before[series] == sum(reply["queries"][oracle] for reply in replies)
    assert plan["query_budget"] == replies[0]["query_budget"] < plan["paper_total"] / 1000
    assert plan["samples"] == [None, plan["checks"][-1]] and len(plan["paper_samples"]) == 2
    assert client.post("/plan", json={"epsilon": 0}).json()["exact"]


def test_a_refusal_names_an_epsilon_that_fits(client):
    body = {"epsilon": 0.001, "max_queries": 20_000}
    refusal = client.post("/embed/0", json=body).json()
    assert (refusal["status"], refusal["code"]) == (422, "budget_exceeded")
    assert client.post("/embed/0", json=body | {"epsilon": refusal["smallest_epsilon"]}).is_success
    assert client.post("/embed/0", json=body | {"best_effort": True}).json()["error_bound"] > 0.001


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/embed/nobody", "", 404, "nobody"),
        ("/embed/0", '{"graph": "other"}', 404, "default, named"),
        ("/embed/0", '{"model": "other"}', 404, "default, wide"),
        ("/embed/0", '{"model": "default@../x"}', 404, "no version"),
        ("/embed/0", '{"graph": "../models"}', 422, "cannot name a graph"),
        ("/embed/0", '{"model": "wide"}', 422, "takes 9 features"),
        ("/embed/0", '{"epsilon": NaN}', 422, "epsilon"),
        ("/embed/0", '{"epsilon": 1e999}', 422, "epsilon"),
        ("/embed/0", '{"epsilon": -1}', 422, "epsilon"),
        ("/embed/0", '{"epsilon": true}', 422, "epsilon"),
        ("/plan", '{"delta": 0}', 422, "delta"),
        ("/plan", '{"delta": 1}', 422, "delta"),
        ("/embed/0", '{"epsilom": 0.1}', 422, "epsilom"),
        ("/embed/0?epsilon=0.01", "", 422, "JSON body"),
        ("/embed/0", '{"seed": -1}', 422, "seed"),
        ("/embed/0", '{"max_queries": 10000001}', 422, "cap of 10000000"),
        ("/embed/0", '{"epsilon": ', 422, "Invalid JSON"),
        ("/embed/0", '{"graph": "\\ud800"}', 422, "Invalid JSON"),
        ("/embed", "{}", 422, "nodes"),
        ("/embed", '{"nodes": [1.5]}', 422, "nodes.0"),
        ("/embed", json.dumps({"nodes": [0] * 101}), 413, "limit of 100"),
        ("/embed", " " * 10_001, 413, "10000 bytes"),
        ("/embedding", "", 404, "/docs"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_a_problem_that_names_the_cause(client, path, body, status, cause):
    reply = client.post(path, content=body)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert cause in reply.json()["detail"]


@pytest.mark.parametrize(
    "body", [{"epsilon": 1e308}, {"epsilon": 5e-324}, {"delta": 5e-324}, {"seed": 2**64 - 1}]
)
def test_extreme_values_are_answered(client, body):
    assert client.post("/embed/0", json=body).is_success and client.post("/plan", json=body).is_success


def test_a_body_with_no_declared_length_is_limited_too(client):
    assert client.post("/embed", content=iter([b" " * 6000] * 2)).status_code == 413


def test_replies_and_examples_match_the_openapi_document(client):
    document = client.get("/openapi.json").json()
    for path in ("/embed/{node}", "/embed", "/plan"):
        content = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        assert client.post(path.format(node=0), json=content["schema"]["examples"][0]).is_success
    for name, reply in [
        ("EmbedReply", client.post("/embed/0").json()),
        ("PlanReply", client.post("/plan").json()),
        ("GraphEntry", client.get("/graphs").json()["graphs"][0]),
    ]:
        schema = document["components"]["schemas"][name]
        of_events = {"edge_features", "times", "clock", "window", "drop_idle"}
        assert set(reply) == set(schema["properties"]) - of_events >= set(schema["examples"][0])
    assert [model["name"] for model in client.get("/models").json()["models"]] == ["default", "wide"]
