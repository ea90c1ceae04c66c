"""Staging, promoting and rolling back a model's versions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from constgnn import InvalidRequest, Local
from support import redis_servers
from support.processes import service
from support.pyg import data, nn


def two_versions(gnn):
    torch.manual_seed(0)
    gnn.load(data.Data(torch.randn(200, 4), torch.randint(200, (2, 2000))), duplicates="merge")
    old = gnn.import_module(nn.GraphSAGE(4, 8, 2, 2), head="classes", index=True)
    return old.version, gnn.import_module(nn.GraphSAGE(4, 8, 2, 2), head="classes", promote=False).version


def test_a_staged_version_is_listed_and_compared_before_it_is_served(cli, home):
    with Local(home) as gnn:
        old, new = two_versions(gnn)
        assert [(each["version"], each["served"]) for each in gnn.models()["default"].history] == [
            (old, True),
            (new, False),
        ]
        assert f"version {new}, saved" in cli("inspect").out
        said = cli("promote", f"default@{new}", "--dry-run").out
        assert "On 200 nodes" in said and "labels" in said and "typical norm" in said
        assert gnn.embed(0).model_version == old
        with pytest.raises(InvalidRequest, match=new):
            gnn.promote("default")
        wide = gnn.import_module(nn.GraphSAGE(5, 8, 2), promote=False, graph="none").version
        assert "not promoted, since the model takes 5 features" in cli("promote", f"default@{wide}").err
        assert "is indexed" in cli("promote", f"default@{new}").out
        assert [each.model_version for each in gnn.graphs()["default"].indexes] == [new]


@pytest.mark.parametrize("store", [nullcontext, redis_servers.single], ids=["embedded", "redis"])
def test_under_load_a_promotion_and_a_rollback_give_no_error_and_no_answer_without_an_index(home, store):
    done = threading.Event()

    def ask(path, body):
        replies = []
        while not done.is_set():
            replies.append(http.post(path, json=body))
        assert all(reply.is_success for reply in replies)
        return [each for reply in replies for each in reply.json().get("results", [reply.json()])]

    with store() as url, Local(home, store=url) as gnn, ThreadPoolExecutor() as pool:
        old, new = two_versions(gnn)
        with service("--home", home, "--store", url or "") as (_, http):
            asking = [
                pool.submit(ask, "/embed/0", {}),
                pool.submit(ask, "/classify-node", {"nodes": [*range(70)]}),
            ]
            writing = pool.submit(
                ask, "/graphs/default/changes", {"add_edges": [[0, 1]], "remove_edges": [[0, 1]]}
            )
            try:
                for version in new, old, new, old:
                    gnn.promote(f"default@{version}")
            finally:
                done.set()
            answers = [each for future in asking for each in future.result()]
            assert writing.result() and {each["model_version"] for each in answers} == {old, new}
    assert all(each["indexed"] and each["queries"]["total"] == 1 for each in answers)
