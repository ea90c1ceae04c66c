"""The README's and the guide's code runs as it is written, and prints what the pages show."""

import json
import re
import shutil
from contextlib import closing

import numpy as np
import pytest

from support import reference
from support.manual import ROOT, assert_shown, blocks, follow
from support.neo4j_user import User
from support.processes import need
from support.real_data import real_graph, real_path

GUIDE = sorted(path.stem for path in ROOT.glob("docs/guide/*.md"))
WITH_DATA = {"train", "fraud", "recommend", "neo4j"}


def followed(page, folder, downloads=False, **options):
    """With `downloads`, the files that the first block fetches are in the folder already."""
    steps = blocks(page if page.endswith(".md") else f"docs/guide/{page}.md")
    if downloads:
        (_, download), *steps = steps
        assert download.startswith("curl -L") and download.count("\n") == 1
    assert_shown(steps, printed := follow(steps, folder, **options))
    return printed


def replies(printed):
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


@pytest.mark.slow
def test_the_readme(tmp_path):
    (hub,) = replies(printed := followed("README.md", tmp_path))
    assert hub["queries"]["total"] == 1 and hub["error_bound"] <= hub["epsilon"] and "(16,)" in printed
    assert f'"degree":{hub["degree"]},' in (ROOT / "README.md").read_text()
    assert int(re.search(r"It is right on (\d+)%", printed)[1]) >= 80


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in GUIDE if page not in WITH_DATA])
def test_a_page_that_makes_its_own_data(tmp_path, page):
    need("openssl")
    assert followed(page, tmp_path)


@pytest.mark.slow
def test_training_without_pyg(tmp_path):
    edges, features, labels = real_graph("tolokers")
    np.savez(tmp_path / "tolokers.npz", edges=edges.T, node_features=features, node_labels=labels)
    printed = followed("train", tmp_path, downloads=True)
    sampled, exact = map(int, re.search(r"(\d+) queries, against (\d+)", printed).groups())
    assert 1 < sampled < exact / 10 and "\n0 misses" in printed
    assert float(printed.split()[-1]) == pytest.approx(0.53, abs=0.03)


@pytest.mark.slow
def test_recommending(tmp_path):
    for name in "movies.csv", "ratings.csv":
        shutil.copy(real_path(f"typed/movielens/{name}"), tmp_path)
    known, changed, new, rated = replies(printed := followed("recommend", tmp_path, downloads=True))
    assert "type movie: 9,125 nodes, 20 features" in printed and changed["nodes"] == 672 + 9125 + 1
    for reply, seen in (known, 20), (new, 2):
        assert reply["top_certified"] and len(reply["results"]) == 10 and reply["candidates"] == 9125 - seen
    assert [each["node"] for each in rated["neighbors"]] == ["movie:1", "movie:364"]


AGAINST_PYG = """
graph, found = gnn.to_pyg(), gnn.explain(payment, label="fraud", top=10_000)
ends = torch.tensor([[graph.ids.index(str(payment[end]))] for end in ("source", "target")])
model, amount = models[0].double(), torch.tensor([[15.0]]).double()

def chance(without):
    kept = torch.tensor([name != without for name in graph.edge_id])
    given = graph.x.double(), graph.edge_index[:, kept], graph.edge_attr[kept].double()
    return model(*given, ends, amount).softmax(1)[0, 1].item()

whole = chance(None)
for each in [*found.results[:5], *found.results[-2:]]:
    assert abs(each.effect - whole + chance(each.id)) <= each.error_bound + 1e-6
print("The effects equal PyG's.")
"""


@pytest.mark.slow
def test_detecting_fraud(tmp_path):
    for name in "nodes.csv", "transactions.csv":
        shutil.copy(real_path(f"events/amlsim/{name}"), tmp_path)
    _, *steps = blocks("docs/guide/fraud.md")
    keeping = "models, own = [], train\ndef train(data):\n    models.append(own(data))\n    return models[-1]"
    printed = follow([steps[0], ("python", keeping), *steps[1:], ("python", AGAINST_PYG)], tmp_path)
    assert_shown(steps, printed)
    assert "True True 2\n" in printed and "The effects equal PyG's." in printed


@pytest.mark.slow
@pytest.mark.neo4j
def test_serving_from_neo4j(tmp_path, neo4j_url):
    with closing(User(neo4j_url)) as user:
        user(
            "UNWIND range(40, 45) AS n CREATE (a:Account {number: n, age: n, profile: [n % 2, 0.5]}) "
            "WITH collect(a) AS all UNWIND range(0, 4) AS i WITH all[i] AS a, all[i + 1] AS b "
            "CREATE (a)-[:PAID]->(b)"
        )
        followed("neo4j", tmp_path, replacing={"bolt://neo4j:PASSWORD@localhost:7687": neo4j_url})
        assert user("MATCH (a:Account) RETURN size(a.embedding)") == [[64]] * 6
        user("MATCH (a:Account) DETACH DELETE a")


def test_the_guide_stays_short():
    assert sum(len(path.read_text().split()) for path in ROOT.glob("docs/guide/*.md")) < 14_000


@pytest.mark.parametrize("page", reference.PAGES)
def test_a_generated_page_is_up_to_date(page):
    assert (ROOT / f"docs/reference/{page}.md").read_text() == reference.text(page), "run `make reference`"


def test_every_link_leads_to_a_file_and_a_heading_and_the_first_page_leads_to_all():
    pages, listed = [*ROOT.glob("docs/**/*.md")], {ROOT / "docs/README.md"}
    for page in [*ROOT.glob("*.md"), *pages]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = (page.parent / name if name else page).resolve()
            assert target.exists(), (page.name, name)
            listed |= {target} if page == ROOT / "docs/README.md" else set()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
                assert anchor in slugs, (page.name, name, anchor)
    assert not set(pages) - listed


def test_every_page_that_the_source_names_exists():
    files = (path for folder in ("storage", "models", "service") for path in (ROOT / folder).rglob("*.py"))
    named = {page for path in files for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named and not [page for page in named if not (ROOT / page).exists()]
