"""The short ways to a row give what the long way does, and see every write at once."""

import json
import subprocess
import sys

import httpx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from constgnn import Client, Local, TooLarge, UnknownNode
from constgnn.operations.schemas.embeddings import ARROW
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.stores.embedded import EmbeddedStore, id_table
from support import typed
from support.architectures import ARCHITECTURES, shaken
from support.processes import scrape, service

NODES = 600


def indexed(home, name="`GraphSAGE()`"):
    with EmbeddedStore(home / "graphs") as store:
        store.publish("default", hub_graph(NODES, 5000, 8), seed=1)
    gnn = Local(home)
    gnn.import_module(shaken(ARCHITECTURES[name], 8, 16, 2, 4), head="values")
    gnn.index()
    return gnn


@settings(max_examples=60)
@given(st.lists(st.text(min_size=1, max_size=20), unique=True), st.lists(st.text(max_size=20)))
def test_the_id_table_finds_what_a_dict_does(stored, others):
    encoded, asked = [node.encode() for node in stored], [*others, *stored, "\ud800", "a\0"]
    offsets, text = np.cumsum([0, *map(len, encoded)]), np.frombuffer(b"".join(encoded), np.uint8)
    marks, places = np.zeros(len(stored) + 1, np.uint8), {node: at for at, node in enumerate(stored)}
    for ids in asked, asked[:-1], asked[:1]:
        table, found = id_table.build(offsets, text), np.empty(len(ids), np.int64)
        sure = id_table.find(table, offsets, text, marks, 1, len(stored), *id_table.joined(ids), found)
        assert found.tolist() == [places.get(node, -1) for node in ids] and sure == (found >= 0).all()


@pytest.mark.parametrize("name", ["`GraphSAGE()`", "`GAT(heads=4)`"])
def test_a_reader_sees_each_write_in_its_next_answer(home, name):
    with indexed(home, name) as writer, Local(home) as reader:
        for step in range(12):
            gone, new = str(NODES - 1 - 7 * step), f"new {step}"
            reader.embed(gone, epsilon=1e3)
            batch = {"upsert_nodes": {new: np.full(8, 0.1)}, "add_edges": [(new, 0)], "remove_nodes": [gone]}
            version = writer.change(**batch).graph_version
            many = reader.embed_many(nodes := [new, "0", "5", "new 0"], epsilon=1e3)
            for node, answer, exact in zip(nodes, many, reader.embed_many(nodes, epsilon=0), strict=True):
                assert reader.embed(node, epsilon=1e3) == answer and answer.graph_version == version
                assert np.linalg.norm(answer.embedding - exact.embedding) <= answer.error_bound + 1e-5
            with pytest.raises(UnknownNode):
                reader.embed(gone, epsilon=1e3)


def test_a_new_version_of_the_model_answers_the_very_next_request(home):
    with indexed(home) as reader:
        for seed in range(5):
            reader.embed(0, epsilon=1e3)
            saved = Registry(home / "models").save("default", random_sage([8, 4], seed=seed))
            assert reader.embed(0, epsilon=1e3).model_version == saved.version


def test_a_scan_follows_writes_and_equals_a_fresh_one(home):
    random = np.random.default_rng(0)
    with indexed(home) as writer, Local(home) as reader:
        nodes = list(map(str, range(NODES)))
        for step in range(15):
            new = {f"new {step} {at}": random.normal(size=8) / 4 for at in range(random.integers(12))}
            nodes += new
            gone = [nodes.pop(random.integers(1, len(nodes))) for _ in range(random.integers(12))]
            writer.change(upsert_nodes=new, add_edges=random.choice(nodes, (20, 2)), remove_nodes=gone)
            scanned, listed = reader.score(0, epsilon=1e3), reader.score(0, nodes[1:], epsilon=1e3)
            assert {each.node: each.score for each in scanned.results} == pytest.approx(
                {each.node: each.score for each in listed.results}
            )
            top, exact = reader.score(0, top=5, epsilon=1.0), reader.score(0, top=5, epsilon=0)
            assert top.candidates == len(nodes) - 1 and top.top_certified
            assert {each.node for each in top.results} == {each.node for each in exact.results}


def test_a_scan_of_a_type_follows_nodes_that_take_the_numbers_of_another(home):
    from torch_geometric.data import HeteroData
    from torch_geometric.nn import GraphSAGE, to_hetero

    torch, data = typed.torch, HeteroData()
    torch.manual_seed(0)
    data["a"].x, data["b"].x = torch.randn(30, 4), torch.randn(30, 4)
    data["a", "to", "b"].edge_index, data["b", "back", "a"].edge_index = torch.randint(30, (2, 2, 200))
    with Local(home) as gnn:
        gnn.load(data)
        gnn.import_module(to_hetero(GraphSAGE(4, 8, 2), data.metadata()), head="values", index=True)
        for step in range(1, 12):
            kinds = "ab" if step % 2 else "ba"
            gnn.change(upsert_nodes={f"{kinds[0]}:new{step}": [0.5] * 4}, remove_nodes=[f"{kinds[1]}:{step}"])
            for kind in kinds:
                scanned, exact = (gnn.score("a:0", target_type=kind, epsilon=each) for each in (1e3, 0))
                true = {each.node: each.score for each in exact.results}
                assert sorted(each.node for each in scanned.results) == sorted(true)
                assert all(abs(each.score - true[each.node]) <= each.error_bound for each in scanned.results)


def test_only_a_top_set_from_an_index_has_the_higher_limit(home, monkeypatch):
    monkeypatch.setattr("constgnn.operations.candidates._MOST_READ", 100)
    with indexed(home) as gnn:
        assert len(gnn.score(0, top=3).results) == 3
        for options in {}, {"top": 3, "epsilon": 0}:
            with pytest.raises(TooLarge, match="2,000,000 for a top set"):
                gnn.score(0, **options)


def test_an_arrow_reply_holds_what_the_json_one_does(home):
    indexed(home).close()
    with service("--home", home) as (_, http), Client(str(http.base_url)) as client, Local(home) as local:
        for epsilon in 1e3, 1e-3, 0:
            body = {"nodes": ["0", "nobody", "7", "0"], "epsilon": epsilon}
            reply = http.post("/embed", json=body, headers={"Accept": ARROW})
            table = pa.ipc.open_stream(reply.content).read_all()
            shared = json.loads(table.schema.metadata[b"constgnn"])
            for row, plain in zip(
                table.to_pylist(), http.post("/embed", json=body).json()["results"], strict=True
            ):
                if error := row.pop("error"):
                    assert {"node": row["node"], "error": json.loads(error)} == plain
                else:
                    assert row.pop("embedding") == np.float32(plain.pop("embedding")).tolist()
                    assert shared | row == plain
            remote, own = (each.embed_many(body["nodes"], epsilon=epsilon) for each in (client, local))
            assert list(remote[2:]) == list(own[2:]) and list(remote.errors) == ["nobody"]
        before, nodes = scrape(http), range(NODES)
        assert (client.embed_many(nodes, batch_size=256).matrix == local.embed_many(nodes).matrix).all()
        assert [http.post(f"/embed/{node}").status_code for node in range(9)] == [200] * 9
        after = scrape(http)
        for series in 'constgnn_answers_total{kind="indexed"}', "constgnn_budget_share_count":
            assert after[series] - before[series] == NODES + 9
        assert httpx.head(f"{http.base_url}/openapi.json", trust_env=False, timeout=5).is_success


def test_no_answer_of_a_gnn_on_the_cpu_imports_torch(home):
    indexed(home).close()
    script = """
import sys, constgnn, constgnn.http.server
from constgnn_models.warmup import warm_up
with constgnn.Local(sys.argv[1], device="cpu") as gnn:
    models = gnn._registry
    warm_up("cpu", [models.load(models.resolve("default"))])
    for epsilon in 1e3, 1e-3, 0:
        gnn.embed(0, epsilon=epsilon), gnn.embed_many(range(300), epsilon=epsilon), gnn.score(0, top=3)
    gnn.change(add_edges=[(0, 5)]), gnn.index()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, home], check=True)
