"""The README's and the tutorials' commands work as they are written."""

import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from constgnn_models.synthetic import hub_graph
from support import pyg
from support.manual import ROOT, blocks, follow
from support.real_data import real_graph, real_path


def replies(printed):
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


@pytest.mark.slow
def test_the_readme(tmp_path):
    torch.manual_seed(0)
    data, module = hub_graph(200, 2000, 4), pyg.nn.GraphSAGE(4, 8, 2)
    edges, rows = np.c_[data.sources, data.targets], np.c_[np.arange(200), data.features]
    np.savetxt(tmp_path / "edges.csv", edges, "%d", ",", header="source,target", comments="")
    np.savetxt(tmp_path / "features.csv", rows, "%.9g", ",", header="id,a,b,c,d", comments="")
    np.save(tmp_path / "z.npy", pyg.embeddings(module, data))
    torch.save(module.state_dict(), tmp_path / "sage.pt")

    printed = follow(blocks("README.md"), tmp_path)

    (row, sampled), shown = replies(printed), (ROOT / "README.md").read_text()
    assert row["queries"]["total"] == 1 < sampled["queries"]["total"] and not sampled["exact"]
    for hub in (row, sampled):
        assert hub["indexed"] and hub["error_bound"] <= hub["epsilon"]
        assert f'"degree":{hub["degree"]},' in shown and f'"total":{hub["queries"]["total"]}}}' in shown
    assert "200 nodes" in printed and re.search(r"\] [\d.]+ \d+\n$", printed)


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    (_, download), *steps = blocks("docs/tutorial.md")
    assert re.fullmatch(r"curl -LO \S+/tolokers.npz\n", download)
    edges, features, labels = real_graph("tolokers")
    np.savez(tmp_path / "tolokers.npz", edges=edges.T, node_features=features, node_labels=labels)

    printed = follow(steps, tmp_path)

    row, sampled, exact, classified, clustering, changed, new = replies(printed)
    assert "11,758 nodes, 519,000 undirected edges" in printed
    assert exact["exact"] and not sampled["exact"] and sampled["degree"] == 2138
    assert row["queries"]["total"] == 1 < sampled["queries"]["total"] < exact["queries"]["total"] / 10
    for answer in (row, sampled):
        assert np.linalg.norm(np.subtract(answer["embedding"], exact["embedding"])) <= answer["error_bound"]
    assert classified["label_certified"] and clustering["value"] == pytest.approx(0.53, abs=0.05)
    assert changed["nodes"] == 11_759 and (new["degree"], new["graph_version"]) == (2, 3)
    assert "0 misses in 100" in printed
    assert pq.read_metadata(tmp_path / "embeddings.parquet").num_rows == 11_759


def follow_on(files, page, folder):
    """With these files in place of the download that the page starts with."""
    (_, download), *steps = blocks(page)
    assert download.startswith("curl -L") and download.count("\n") == 1
    for name in files:
        shutil.copy(real_path(f"typed/{name}"), folder)
    return follow(steps, folder)


@pytest.mark.slow
def test_the_recommender_tutorial(tmp_path):
    files = "movielens/movies.csv", "movielens/ratings.csv"
    printed = follow_on(files, "docs/tutorial-recommender.md", tmp_path)

    known, changed, new, rated = replies(printed)
    assert "type movie: 9,125 nodes, 20 features" in printed and changed["nodes"] == 672 + 9125 + 1
    for reply, seen in (known, 20), (new, 2):
        assert reply["top_certified"] and len(reply["results"]) == 10 and reply["candidates"] == 9125 - seen
    assert [each["node"] for each in rated["neighbors"]] == ["movie:1", "movie:364"]


@pytest.mark.slow
def test_the_fraud_tutorial(tmp_path):
    printed = follow_on(["bitcoin_otc/ratings.csv"], "docs/tutorial-fraud.md", tmp_path)

    print(printed)
    batch, assumed = replies(printed)
    assert "AUC" in printed and [each["above"] for each in batch["results"]] == [False, False, True]
    assert all(each["above_certified"] and each["indexed"] for each in [*batch["results"], assumed])
    assert assumed["above"] and assumed["graph_version"] == batch["results"][0]["graph_version"]


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
                assert anchor in slugs, (page.name, name, anchor)
