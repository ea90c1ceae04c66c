"""Events over HTTP and from the command line, and two public streams replayed against a server."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress

import numpy as np
import pytest
import torch

from constgnn import Client, Local
from constgnn_storage.errors import ConstgnnError
from constgnn_storage.graph.events import in_blocks, unpacked
from constgnn_storage.graph.snapshot import take_snapshot
from constgnn_storage.stores.check import check_graph
from support import redis_servers
from support.event_streams import CLASSES, spelt, stream
from support.events import Judge
from support.processes import service

PAYMENTS = "tx,payer,payee,amount,fee,at,label\n" + "".join(
    f"t{at},a{at % 5},a{at % 3},{at},0.5,2024-01-{at + 1:02},{CLASSES[at % 2]}\n" for at in range(20)
)
ENDS = "--source-column", "payer", "--target-column", "payee", "--edge-feature-columns", "amount,fee"


@pytest.fixture
def payments(cli, home, tmp_path):
    (path := tmp_path / "payments.csv").write_text(PAYMENTS)
    (tmp_path / "accounts.csv").write_text("id,age\n" + "".join(f"a{at},{at}\n" for at in range(5)))
    options = "--edge-id-column", "tx", "--time-column", "at", "--window", "10d", "--directed"
    assert (
        "5 nodes, 10 directed edges"
        in cli("load", path, "--features", tmp_path / "accounts.csv", *ENDS, *options).out
    )
    with Local(home) as gnn:
        gnn.import_module(Judge(inputs=1), classes=CLASSES, index=True)
    return path


def test_the_commands(cli, payments):
    reply = json.loads(cli("classify-edge", "a1", "new", "--features", "120.5,0.3", "--create-nodes").out)
    assert reply["label"] in CLASSES and reply["queries"]["total"] == 2
    assert "no node 'new'" in cli("classify-edge", "a1", "new", "--features", "1,2").err
    table = cli("evaluate", "--labels", payments, *ENDS, "--label", "fraud", "--threshold", 0.5).out
    assert "20 of 20 labelled edges" in table and "AUC" in table
    assert "has 2 edges" in cli("window", "2d", "--drop-idle").out and not cli("check").code
    typed = "--features", "user=2,shop=0", "--relation", "user:pays:shop", "--edge-features", 1, "--window", 5
    assert "0 nodes" in cli("create", "shops", *typed).out


def test_the_routes(home, payments):
    edge = {"id": "tx9", "source": "a1", "target": "b", "features": [120.5, 0.3], "time": "2024-01-22"}
    with service("--home", home) as (_, http):
        body = {"edges": [edge, edge | {"target": "a2"}], "label": "fraud", "threshold": 0.5}
        failed, decided = http.post("/classify-edge", json=body).json()["results"]
        assert (failed["id"], failed["error"]["code"]) == ("tx9", "unknown_node")
        assert decided["above_certified"] and decided["queries"]["total"] == 2
        exact = http.post("/classify-edge", json=body | {"epsilon": 0}).json()["results"][1]
        assert (
            abs(exact["probabilities"]["fraud"] - decided["probabilities"]["fraud"])
            <= decided["error_bound"] + 1e-6
        )
        batch = {"add_edges": [edge], "remove_edges": [{"id": "t19"}], "create_nodes": True}
        reply = http.post("/graphs/default/changes", json=batch).json()
        assert [reply[key] for key in ("nodes", "edges", "expired", "late")] == [6, 8, 2, 0]
        entry = http.patch("/graphs/default", json={"window": 1, "drop_idle": True}).json()
        assert (entry["nodes"], entry["edges"], entry["window"], entry["drop_idle"]) == (2, 1, 1, True)
        assert http.patch("/graphs/default", json={"window": "soon"}).status_code == 422


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layer", "store"),
    [
        ("amlsim", "GINE", nullcontext),
        ("amlsim", "GAT", nullcontext),
        ("bitcoin_otc", "GINE", redis_servers.cluster),
        ("bitcoin_otc", "GAT", nullcontext),
    ],
)
def test_a_stream_is_decided_and_written_across_a_kill(home, name, layer, store):
    own, random, rows = stream(name), np.random.default_rng(0), []
    module, size = own.trained(layer, 25), len(own.table) // 400
    starts = list(range(own.cut, len(own.table), size))

    def replay(client, starts):
        for start in starts:
            edges = spelt(asked := own.table[start : start + size])
            decisions = client.classify_edges(edges, create_nodes=True, threshold=0.5, label="fraud")
            with torch.no_grad():
                chances = own.logits(module, start, asked).softmax(1)[:, 1].tolist()
            for each, chance in zip(decisions, chances, strict=True):
                assert abs(each.probabilities["fraud"] - chance) <= each.error_bound + 1e-5
                assert not each.above_certified or each.above == (chance > 0.5)
                rows.append((each.queries.total == 2, each.above_certified))
            again = own.table.iloc[random.integers(start - 3 * size, start + len(edges), size // 10)]
            client.change(add_edges=edges + spelt(again), create_nodes=True)

    with store() as url, Local(home, store=url) as gnn:
        own.load(gnn)
        gnn.import_module(module, classes=CLASSES, index=True)
        where, middle = ("--home", home, "--store", url or ""), len(starts) // 2
        with service(*where) as (process, http), Client(str(http.base_url)) as client:
            replay(client, starts[:middle])
            unsure = spelt(own.table[starts[middle] :][:size])
            with ThreadPoolExecutor() as pool, suppress(ConstgnnError):
                sending = pool.submit(client.change, add_edges=unsure, create_nodes=True)
                wait([sending], 0.015)
                process.kill()
                sending.result()
        with service(*where) as (_, http), Client(str(http.base_url)) as client:
            client.change(add_edges=unsure, create_nodes=True)
            replay(client, starts[middle + 1 :])
        entries = take_snapshot(gnn._store.open("default"), None, lambda *_: None).entries
        held = [value for block in in_blocks(entries, 10**6) for key, value in block.items() if key[0] != "#"]
        found = sorted(
            (int(each.id), int(each.source), int(each.target), each.time) for each in unpacked(held, 1)
        )
        expected = own.held(len(own.table))[["id", "source", "target", "time"]]
        assert found == list(expected.itertuples(index=False, name=None))
        assert not check_graph(gnn._store, "default").findings
    two_rows, certified = np.mean(rows, axis=0)
    print(
        f"{name}, {layer}: {len(rows):,} decisions, {two_rows:.2%} from two rows, {certified:.2%} certified"
    )
    assert two_rows >= 0.99
