"""The page at `/`, in headless Chromium, against a real service."""

import math
import re
from dataclasses import replace

import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

import constgnn
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.stores.embedded import EmbeddedStore
from support.processes import need, service

KEY = "a-read-key-for-the-tests"
AWKWARD = ["<img src=x onerror=alert(1)>", "..", "a/b?c#d", "Zoë ", "</script>", "007"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    home = tmp_path_factory.mktemp("page")
    store = EmbeddedStore(home / "graphs")
    store.publish("default", hub_graph(20_000, 200_000, 8), seed=1)
    store.publish("awkward", replace(hub_graph(6, 12, 8), ids=pa.array(AWKWARD, pa.large_string())), seed=1)
    store.publish("edgeless", hub_graph(3, 0, 8), seed=1)
    store.create("empty", 8)
    Registry(home / "models").save("default", random_sage([8, 8, 8]))
    Registry(home / "models").save("indexed", random_sage([8, 8, 8]))
    with constgnn.Local(home, device="cpu") as gnn:
        gnn.index(model="indexed", tolerance=0.1)
    with service("--home", home, "--device", "cpu", CONSTGNN_READ_KEYS=KEY) as served:
        served.client.headers["Authorization"] = f"Bearer {KEY}"
        yield served.client


@pytest.fixture(scope="module")
def browser():
    path = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def locked(browser, client):
    """The page before a key is given. It may ask nothing of another host, and break no policy."""
    expect.set_options(timeout=60_000)
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        page.on("request", lambda sent: sent.url.startswith(str(client.base_url)) or faults.append(sent.url))
        page.goto(str(client.base_url))
        expect(page.get_by_role("alert")).to_have_text("This server needs an access key.")
        yield page
    assert not faults


@pytest.fixture
def page(locked):
    submit(locked, "Connect", key=KEY)
    return locked


def settle(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def submit(page, button="Embed", **fields):
    for name, value in fields.items():
        page.fill(f"#{name}", value)
    page.get_by_role("button", name=button).click()
    settle(page)


def facts(page):
    names, values = (page.locator(f"#facts {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def test_it_opens_on_the_top_hub_and_a_plot(page, client):
    expect(page.locator("#title")).to_have_text("Node 0")
    expect(page.get_by_role("alert")).to_be_hidden()
    examples = client.get("/graphs/default/examples").json()["nodes"]
    titles = page.locator("circle").all_text_contents()
    assert [title.split(", ")[0] for title in titles] == [
        f"node {example['node']}: degree {example['degree']:,}" for example in examples
    ]
    across = page.locator("circle").evaluate_all("all => all.map(circle => circle.cx.baseVal.value)")
    assert across == sorted(across, reverse=True)
    assert page.locator("circle.sampled").count() and page.locator("circle.exact").count()


def test_it_shows_what_the_service_answered(page, client):
    page.check("#compare")
    submit(page, node="1", epsilon="0.3")
    answer, exact = (client.post("/embed/1", json={"epsilon": epsilon}).json() for epsilon in (0.3, 0))
    shown = facts(page)
    assert shown["Degree"] == f"{answer['degree']:,}"
    assert shown["Queries"] == f"{answer['queries']['total']:,}"
    assert shown["Query budget"] == f"{answer['query_budget']:,}"
    assert shown["Queries of the exact answer"] == f"{exact['queries']['total']:,}"
    error = math.dist(answer["embedding"], exact["embedding"])
    assert float(shown["True error"]) == pytest.approx(error, rel=0.01)
    bound = float(re.match(r"Within (\S+)", page.text_content("#promise"))[1])
    assert answer["error_bound"] <= bound <= 1.01 * answer["error_bound"]


def test_it_advises_an_index_and_shows_one(page, client):
    size = client.post("/plan").json()["index_bytes"] / 1e6
    expect(page.locator("#advice")).to_contain_text(f"{page.locator('circle.exact').count()} of ")
    expect(page.locator("#advice")).to_contain_text(
        f"`constgnn index` would answer any node from one row, and take {size:.2g} MB"
    )
    page.select_option("#model", "indexed")
    expect(page.locator("#advice")).to_contain_text("indexed, with a tolerance of 0.1.")
    expect(page.locator("#promise")).to_contain_text("for certain")
    assert facts(page)["Queries"] == "1"
    assert page.locator("circle.indexed").count() == page.locator("circle").count()
    submit(page, epsilon="0.01")
    assert "with probability" in page.text_content("#promise") and page.locator("circle.sampled").count()


def test_a_click_on_a_point_picks_its_node(page):
    point = page.locator("circle").last
    node = re.match(r"node (\d+)", point.text_content())[1]
    point.dispatch_event("click")
    expect(page.locator("#title")).to_have_text(f"Node {node}")
    expect(page.locator("#promise")).to_contain_text("Exact")


def test_ids_stay_text(page):
    page.select_option("#graph", "awkward")
    settle(page)
    for node in AWKWARD:
        submit(page, node=node)
        assert page.text_content("#title") == f"Node {node}"
    submit(page, node="<b>nobody</b>")
    expect(page.get_by_role("alert")).to_contain_text("<b>nobody</b>")
    expect(page.locator("#answer")).to_be_hidden()
    assert not page.locator("img, b").count()


def test_graphs_with_no_edges_or_no_nodes(page):
    page.select_option("#graph", "edgeless")
    settle(page)
    assert facts(page)["Degree"] == "0"
    page.select_option("#graph", "empty")
    expect(page.get_by_role("alert")).to_have_text("This graph has no nodes yet.")
    assert not page.locator("circle").count()


def test_a_wrong_key_is_named_and_can_be_corrected(locked):
    submit(locked, "Connect", key="wrong")
    expect(locked.get_by_role("alert")).to_have_text("The server does not know this access key.")
    submit(locked, "Connect", key=f" {KEY} ")
    expect(locked.locator("#answer")).to_be_visible()
    assert KEY not in locked.url


def test_examples_need_a_key_and_a_graph(client):
    assert client.get("/graphs/default/examples", headers={"Authorization": ""}).status_code == 401
    assert client.get("/graphs/absent/examples").json()["code"] == "unknown_graph"
