import networkx as nx
import pytest

from constgnn_models.random_balls.families import family_graph
from constgnn_models.random_balls.model import Inputs, Shape
from constgnn_models.registry import Registry
from constgnn_models.synthetic import random_sage
from constgnn_storage.sampling.subgraphs import MOST_EDGES
from constgnn_storage.stores.embedded import EmbeddedStore
from support.graphs import graph_data, mixed_graph
from support.processes import service
from support.random_balls import family_model, from_networkx, untrained


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    home, mixed = tmp_path_factory.mktemp("home"), mixed_graph()
    store, registry = EmbeddedStore(home / "graphs"), Registry(home / "models")
    store.publish("default", family_graph("hubs", 5000, 5), seed=3)
    store.publish("mixed", mixed)
    store.publish("directed", mixed_graph(directed=True))
    store.publish("empty", from_networkx(nx.Graph()))
    store.publish("names", graph_data([0], [1], [[0] * 5] * 2, ids=["a/b", "Zoë"]))
    inputs = Inputs.fit("features", mixed.features)
    registry.save("rbs", family_model())
    registry.save("featured", untrained(inputs=inputs))
    registry.save("default", untrained(Shape(rooted=True), inputs))
    registry.save("sage", random_sage([5, 2]))
    with service("--home", home) as running:
        yield running.client


def post(client, route, **body):
    response = client.post(route, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def test_a_stored_graph_is_classified_repeatably(client):
    answer = client.post("/classify-graph").json()
    assert (answer["label"], answer["label_certified"]) == ("hubs", True)
    assert answer["error_bound"] <= 0.1
    assert 0 < answer["queries"]["total"] <= answer["query_budget"]
    assert (
        answer
        == post(client, "/classify-graph", seed=answer["seed"])
        != post(client, "/classify-graph", seed=4)
    )


@pytest.mark.parametrize("graph", ["mixed", "directed"])
def test_stored_part_and_inline_agree(client, graph):
    data, common = mixed_graph(graph == "directed"), {"model": "featured", "seed": 1, "epsilon": 0.3}
    pairs = list(zip(data.sources.tolist(), data.targets.tolist(), strict=True))
    for size, stored in ((400, {}), (60, {"nodes": list(range(60))[::-1]})):
        edges = [pair for pair in pairs if max(pair) < size]
        features = data.features[:size].tolist()
        inline = post(
            client, "/classify-graph", edges=edges, features=features, directed=data.directed, **common
        )
        answer = post(client, "/classify-graph", graph=graph, **stored, **common)
        assert answer["probabilities"] == inline["probabilities"]
        assert answer["queries"]["total"] <= answer["query_budget"]
        assert (inline["graph"], answer["graph"]) == (None, graph)


def test_one_node_is_a_graph(client):
    inline, part = (
        post(client, "/classify-graph", edges=[], nodes=["x"]),
        post(client, "/classify-graph", nodes=[7]),
    )
    assert inline["probabilities"] == pytest.approx(part["probabilities"])


def test_a_node_is_classified(client):
    one, two = (post(client, f"/classify-node/{node}", graph="names") for node in ("a/b", "Zoë"))
    assert (one["node"], two["node"], set(one["probabilities"])) == ("a/b", "Zoë", {"a", "b", "c"})
    assert one["queries"]["feature"] > 0


def test_a_parameter_is_estimated(client):
    answer = post(client, "/estimate/edge-density", graph="names", epsilon=0.02)
    assert abs(answer["value"] - 0.5) <= answer["error_bound"] <= 0.02


def test_refused_queries_are_counted(client):
    def counted():
        lines = client.get("/metrics").text.splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith("constgnn_oracle_queries_total")
        )

    before, refusal = counted(), client.post("/classify-graph", json={"max_queries": 30_000}).json()
    assert refusal["code"] == "budget_exceeded"
    assert 0 < refusal["queries"]["total"] == counted() - before <= 30_000
    post(client, "/classify-graph", max_queries=30_000, epsilon=refusal["smallest_epsilon"])
    assert post(client, "/classify-graph", max_queries=30_000, best_effort=True)["error_bound"] > 0.1


@pytest.mark.parametrize(
    ("route", "body", "code", "cause"),
    [
        ("/classify-graph", {"graph": "empty"}, "invalid_request", "no nodes"),
        ("/classify-graph", {"edges": []}, "invalid_request", "no nodes"),
        ("/classify-graph", {"nodes": []}, "invalid_request", "empty"),
        ("/classify-graph", {"nodes": ["x"]}, "unknown_node", "'x'"),
        ("/classify-graph", {"edges": [[1, 2]], "graph": "mixed"}, "invalid_request", "not both"),
        ("/classify-graph", {"edges": [[1, 2, 3]]}, "invalid_request", "edges.0"),
        ("/classify-graph", {"edges": [["", 2]]}, "invalid_request", "bytes"),
        ("/classify-graph", {"edges": [[1, 2]] * (MOST_EDGES + 1)}, "too_large", "at most"),
        ("/classify-graph", {"edges": [[0, 1]], "features": [[1]]}, "invalid_request", "no row"),
        ("/classify-graph", {"edges": [], "features": [[1], [1, 2]]}, "invalid_request", "length"),
        ("/classify-graph", {"edges": [], "features": [[1e300]]}, "invalid_request", "finite"),
        (
            "/classify-graph",
            {"edges": [], "nodes": [1, 1], "features": [[1], [2]]},
            "invalid_request",
            "once",
        ),
        ("/classify-graph", {"directed": True}, "invalid_request", "inline"),
        ("/classify-graph", {"model": "featured"}, "invalid_request", "5 features"),
        ("/classify-graph", {"model": "sage"}, "invalid_request", "/embed"),
        ("/classify-graph", {"model": "default"}, "invalid_request", "/classify-node"),
        ("/classify-graph", {"model": "gone"}, "unknown_model", "gone"),
        ("/classify-graph", {"epsilon": 0}, "invalid_request", "never exact"),
        ("/classify-graph", {"epsilon": 1e-300}, "budget_exceeded", "smallest epsilon"),
        ("/classify-graph", {"max_queries": 1, "best_effort": True}, "budget_exceeded", "no epsilon"),
        ("/classify-node/x", {"graph": "mixed"}, "unknown_node", "'x'"),
        ("/classify-node/1", {"model": "rbs"}, "invalid_request", "/classify-graph"),
        ("/embed/1", {"model": "rbs"}, "invalid_request", "/classify-graph"),
        ("/estimate/max-degree", {}, "not_estimable", "Proposition 21"),
        ("/estimate/connectivity", {}, "not_estimable", "Proposition 22"),
        ("/estimate/girth", {}, "invalid_request", "triangle-density"),
        ("/estimate/edge-density", {"graph": "directed"}, "invalid_request", "undirected"),
        ("/estimate/edge-density", {"graph": "empty"}, "invalid_request", "no nodes"),
    ],
)
def test_refusals(client, route, body, code, cause):
    refusal = client.post(route, json=body).json()
    assert (refusal["code"], cause in refusal["detail"]) == (code, True), refusal


def test_replies_and_listings_match_the_reference(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    models = {entry["name"]: entry for entry in client.get("/models").json()["models"]}
    for name, reply in (
        ("GraphReply", post(client, "/classify-graph")),
        ("NodeReply", post(client, "/classify-node/0", graph="mixed")),
        ("EstimateReply", post(client, "/estimate/local-clustering")),
        ("ClassifierEntry", models["rbs"]),
    ):
        assert set(reply) == set(schemas[name]["properties"]) - {"labels", "above", "above_certified"}
        # FastAPI leaves nulls out of the document.
        assert {key for key, value in reply.items() if value is not None} == set(schemas[name]["examples"][0])
