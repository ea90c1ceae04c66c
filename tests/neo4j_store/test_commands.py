import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from constgnn_models.importers import from_state_dict
from constgnn_models.registry import Registry
from support.graphs import full_forward, graph_data, mixed_graph
from support.processes import service
from support.pyg import embeddings, nn
from support.real_data import real_graph
from support.sage import random_sage

pytestmark = pytest.mark.neo4j
DATA, MODEL = mixed_graph(nodes=80), random_sage([5, 8, 4])


def options(name):
    return "--graph", name, "--label", name, "--type", f"{name}_TO", "--id-property", "uid", "--feature", "x"


def vectors(outcome):
    assert outcome.code == 0, outcome.err
    return np.array([json.loads(line)["embedding"] for line in outcome.out.splitlines()])


def test_attach_write_back_search_and_detach(cli, home, url, user, name):
    user.put(name, DATA)
    Registry(home / "models").save("default", MODEL)
    before, place = user.contents(name), ("--graph", name, "--store", url)
    plan = cli("neo4j", "attach", *options(name), "--store", url, "--dry-run")
    assert f"index constgnn_{name}_slot" in plan.out and user.contents(name) == before
    assert "80 nodes" in cli("neo4j", "attach", *options(name), "--store", url).out
    assert "Wrote to 0 nodes and 0 relationships" in cli("neo4j", "attach", *place).out
    assert cli("check", *place).code == 0

    assert "constgnn reads" in cli("embed", "--all", "--write-property", "x", *place).err
    user(f"MATCH (n:{name} {{uid: 3}}) SET n.z = 'mine'")
    assert "would be lost" in cli("embed", "--all", "--write-property", "z", *place).err
    user(f"MATCH (n:{name} {{uid: 3}}) SET n.z = [0.5]")
    wrote = cli("embed", "--all", "--epsilon", 0, "--write-property", "z", *place)
    assert "Wrote 80 embeddings" in wrote.out
    assert cli("embed", 3, "--epsilon", 0, "--write-property", "z", *place).code == 0
    stored = [row[0] for row in user(f"MATCH (n:{name}) RETURN n.z ORDER BY n.uid")]
    np.testing.assert_allclose(stored, full_forward(MODEL, DATA), atol=1e-5)
    user(wrote.out.splitlines()[-1])
    ((index,),) = user(
        "SHOW VECTOR INDEXES YIELD name, labelsOrTypes WHERE $l IN labelsOrTypes RETURN name", l=name
    )
    user("CALL db.awaitIndex($index)", index=index)
    search = "CALL db.index.vector.queryNodes($index, 3, $z) YIELD node RETURN node.uid"
    assert user(search, index=index, z=stored[7])[0] == [7]

    user(f"MATCH (n:{name}) REMOVE n.z")
    user(f"CREATE (:{name} {{uid: 80, x: [1, 1, 1, 1, 1]}})")
    checked = cli("check", *place)
    assert checked.code == 1 and "neo4j attach" in checked.out + checked.err
    user(f"MATCH (n:{name} {{uid: 80}}) DELETE n")
    assert cli("neo4j", "detach", *place).code == 0
    assert user.contents(name) == before


def test_a_mirror_writes_nothing_and_is_swapped_in_while_the_service_answers(cli, home, url, user, name):
    user.put(name, DATA)
    Registry(home / "models").save("default", MODEL)
    command = "neo4j", "mirror", "--from", url, *options(name)
    assert "names Neo4j" in cli(*command, "--store", url).err
    before = user.committed()
    assert cli(*command).code == 0
    assert user.committed() == before
    with service("--home", home) as (_, client):
        first = client.post("/embed/0", json={"graph": name, "epsilon": 0}).json()
        np.testing.assert_allclose(first["embedding"], full_forward(MODEL, DATA)[0], atol=1e-5)
        user(f"CREATE (:{name} {{uid: 80, x: [1, 1, 1, 1, 1]}})")
        assert user.committed() != before
        assert "pass --replace" in cli(*command).err
        assert client.post("/embed/80", json={"graph": name}).status_code == 404
        with ThreadPoolExecutor(1) as pool:
            mirroring = pool.submit(cli, *command, "--replace")
            while not mirroring.done():
                assert client.post("/embed/0", json={"graph": name}).status_code == 200
        assert mirroring.result().code == 0
        assert client.post("/embed/80", json={"graph": name}).json()["graph_version"] == 2


def test_mistakes_are_named(cli, url, user, name):
    user.put(name, DATA)
    assert (
        "no node has the label"
        in cli("neo4j", "attach", *options(name), "--label", "nope", "--store", url).err
    )
    assert (
        "has the property 'y'" in cli("neo4j", "attach", *options(name), "--feature", "y", "--store", url).err
    )
    assert "--store" in cli("neo4j", "detach").err
    assert "writes to Neo4j" in cli("embed", "--all", "--write-property", "z").err


@pytest.mark.slow
def test_tolokers_put_in_with_cypher_gives_pygs_answers(cli, home, url, user, name):
    edges, features, _ = real_graph("tolokers")
    data = graph_data(*edges, features)
    torch.manual_seed(0)
    module = nn.GraphSAGE(features.shape[1], 16, 2)
    Registry(home / "models").save("default", from_state_dict(module.state_dict(), "pyg", "mean", "relu")[0])
    user.put(name, data)
    assert "11,758 nodes, 519,000 undirected" in cli("neo4j", "attach", *options(name), "--store", url).out
    by_degree = np.argsort(np.bincount(edges.ravel()))
    nodes = np.append(by_degree[::600], by_degree[-1])
    found = vectors(cli("embed", *nodes, "--epsilon", 0, "--graph", name, "--store", url))
    expected = embeddings(module, data)[nodes]
    print(f"{len(nodes)} nodes differ from PyG by at most {np.abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_mirror_takes_ids_features_and_times_from_relationships(cli, home, url, user, name):
    user(
        f"CREATE (a:{name} {{uid: 'a'}}), (b:{name} {{uid: 'b'}}), "
        f"(a)-[:{name} {{tx: 1, amount: 2.5, more: [1, 2], at: datetime('2024-01-31T01:00+01:00')}}]->(b), "
        f"(a)-[:{name} {{tx: 2, amount: 3, more: [3, 4], at: date('2024-02-01')}}]->(b), "
        f"(a)-[:{name} {{tx: 3, amount: 4, more: [5, 6], at: '2023-01-01'}}]->(b)"
    )
    line = "neo4j", "mirror", "--from", url, "--label", name, "--type", name, "--id-property", "uid"
    line += "--edge-id-property", "tx", "--edge-feature", "amount", "--time-property", "at", "--window", "90d"
    assert "between 'a' and 'b', the features are" in cli(*line, "--edge-feature", "absent").err
    assert "2 undirected edges" in cli(*line, "--edge-feature", "more").out
    listed = sorted(json.loads(cli("neighbors", "b").out)["neighbors"], key=lambda each: each["id"])
    assert [(each["features"], each["time"]) for each in listed] == [
        ([2.5, 1, 2], 1706659200),
        ([3, 3, 4], 1706745600),
    ]
