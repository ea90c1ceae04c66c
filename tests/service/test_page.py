"""The page at `/` and the reference at `/docs`, in headless Chromium with no network.

One server answers all: `constgnn demo` with keys, started again on a small home of its own that was changed.
"""

import json
import math
import re
from contextlib import nullcontext
from dataclasses import replace

import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

from constgnn import Local
from constgnn.cli import demo
from constgnn.operations.engine import Engine
from constgnn.operations.table import OPERATIONS
from constgnn.settings import read_settings
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.graph.data import no_progress
from constgnn_storage.writes import Changes
from support import redis_servers
from support.processes import need, service

KEY, WRITE_KEY = "a-read-key-for-the-tests", "a-write-key-for-the-tests"
AWKWARD = ["<img src=x onerror=alert(1)>", "..", "a/b?c#d", "Zoë ", "</script>", "007"]
QUESTIONS = "Node embedding", "Node class", "Graph class", "Graph parameters", "Top ten", "Explanation"
QUESTIONS += ("New edge's class",)
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

pytestmark = pytest.mark.xdist_group("page")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("page")
    engine = Engine(read_settings(home=home, store="", device="cpu"))
    with pytest.MonkeyPatch.context() as patch, engine.store as store:
        for name, size in {
            "_NODES": 20_000,
            "_EDGES": 200_000,
            "_LATE_EDGES": 1000,
            "_LABELLED": 3000,
        }.items():
            patch.setattr(demo, name, size)
        demo.create(engine, no_progress)
        store.apply("default", Changes(remove_nodes=["100"]))
        ids = pa.array(AWKWARD, pa.large_string())
        store.publish("awkward", replace(hub_graph(6, 12, 32), ids=ids), seed=1)
        store.publish("edgeless", hub_graph(3, 0, 32), seed=1)
        store.publish("live", hub_graph(50, 200, 32), seed=1)
        store.publish("narrow", hub_graph(20_000, 200_000, 8), seed=1)
        store.create("empty", 32)
        engine.registry.save("plain", random_sage([8, 8, 8]))
    return home


@pytest.fixture(scope="module")
def client(home):
    keys = {"CONSTGNN_READ_KEYS": KEY, "CONSTGNN_WRITE_KEYS": WRITE_KEY}
    with (
        (home / "printed").open("w") as file,
        service("--home", home, "--device", "cpu", command="demo", stdout=file, **keys) as served,
    ):
        served.client.headers["Authorization"] = f"Bearer {WRITE_KEY}"
        yield served.client


@pytest.fixture(scope="module")
def browser():
    path = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture(scope="module")
def window(browser, client):
    """One tab for all tests, since a new one costs more than most of them."""
    expect.set_options(timeout=60_000)
    faults = []
    with browser.new_context(base_url=str(client.base_url)) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        own = (str(client.base_url), "data:", "blob:")
        tab.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        yield tab, faults


@pytest.fixture
def tab(window):
    """It may ask nothing of another host, and break no policy."""
    tab, faults = window
    faults.clear()
    tab.set_viewport_size({"width": 1200, "height": 900})
    yield tab
    assert not faults


@pytest.fixture
def locked(tab):
    tab.goto("/")
    expect(tab.get_by_role("alert")).to_have_text("This server needs an access key.")
    return tab


@pytest.fixture
def page(locked):
    submit(locked, "key", key=KEY)
    return locked


def settle(page):
    page.wait_for_selector("main[aria-busy=false]")


def submit(page, field="epsilon", **fields):
    for name, value in fields.items():
        page.fill(f"#{name}", value)
    page.press(f"#{field}", "Enter")
    settle(page)


def choose(page, question=None, **options):
    for name, value in options.items():
        page.select_option(f"#{name}", value)
        settle(page)
    if question:
        page.get_by_role("radio", name=question).check()
        settle(page)


def table(page):
    """The answer's rows, by their first cell."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return {name: rest for name, *rest in page.locator("#answer tbody tr").evaluate_all(cells)}


def legend(page):
    return [entry.partition(":")[0] for entry in page.locator("#legend li:visible").all_text_contents()]


def check_share(cells, value, bound):
    """The range on show holds the proven one, and little more."""
    low, high = map(float, cells[2].split(" to "))
    assert float(cells[1]) == pytest.approx(value, abs=bound / 10)
    assert max(value - 1.1 * bound, 0) <= low <= max(value - bound, 0)
    assert min(value + bound, 1) <= high <= min(value + 1.1 * bound, 1)


def test_the_demo_starts_again_without_a_node_that_it_showed(home, client):
    assert client.post("/embed/100").json()["code"] == "unknown_node"
    assert re.findall(r"(?m)^ +(\d+) +[\d,]+ +one row", (home / "printed").read_text()) == ["101", "0"]


def test_the_page_opens_on_the_top_hub_with_three_costs_side_by_side(page, client):
    tolerance = client.post("/plan").json()["tolerance"]
    asked = {"indexed (yours)": 0.1, "sampled": float(f"{tolerance / 4:.3g}"), "exact": 0}
    answers = {way: client.post("/embed/0", json={"epsilon": each}).json() for way, each in asked.items()}
    shown, exact = table(page), answers["exact"]
    assert page.text_content("#title") == f"Node 0, with {exact['degree']:,} neighbours"
    assert page.text_content("#promise") == f"Within {tolerance} of the exact embedding, for certain."
    assert list(shown) == list(asked)
    for way, answer in answers.items():
        epsilon, queries, bound, error = shown[way]
        assert (float(epsilon), queries) == (asked[way], f"{answer['queries']['total']:,}")
        assert answer["error_bound"] <= float(bound) <= 1.01 * answer["error_bound"]
        assert float(error) == pytest.approx(math.dist(answer["embedding"], exact["embedding"]), rel=0.01)
    assert page.locator("dfn:visible").all_text_contents() == ["Epsilon", "Delta", "query"]
    submit(page, epsilon="0.001", delta="0.01")
    assert list(table(page)) == ["indexed", "sampled (yours)", "exact"]
    assert page.text_content("#promise").endswith("The chance that this fails is at most 1%.")


def test_each_point_is_named_for_how_it_was_answered(page, client):
    nodes = [example["node"] for example in client.get("/graphs/default/examples").json()["nodes"]]
    pattern = r"node (\d+): degree ([\d,]+), ([\d,]+) quer\w+, (\w+) at epsilon (\S+)"
    points = [re.fullmatch(pattern, text).groups() for text in page.locator("circle").all_text_contents()]
    assert len(points) == 3 * len(nodes) and legend(page) == ["indexed", "refined", "sampled", "exact"]
    for epsilon in {point[-1] for point in points}:
        for answer in client.post("/embed", json={"nodes": nodes, "epsilon": float(epsilon)}).json()[
            "results"
        ]:
            total, whole = answer["queries"]["total"], "refined" if answer["indexed"] else "exact"
            kind = "indexed" if total == 1 else whole if answer["exact"] else "sampled"
            assert (answer["node"], f"{answer['degree']:,}", f"{total:,}", kind, epsilon) in points
    across = page.locator("circle").evaluate_all("all => all.map(circle => circle.cx.baseVal.value)")
    assert across == sorted(across)
    page.uncheck("#compare")
    settle(page)
    assert legend(page) == ["indexed"] and list(table(page)) == ["indexed (yours)"]


def test_without_an_index_it_picks_a_model_that_fits_and_advises_one(page, client, home):
    choose(page, graph="narrow")
    assert page.input_value("#model") == "plain"
    size = client.post("/plan", json={"graph": "narrow", "model": "plain"}).json()["index_bytes"] / 1e6
    expect(page.locator("#advice")).to_contain_text(
        f"constgnn index --graph narrow --model plain --home {home} would answer any node from one row, "
        f"and take {size:.2g} MB"
    )
    assert list(table(page)) == ["indexed", "sampled (yours)", "exact"]
    assert "no index" in table(page)["indexed"][1] and legend(page) == ["sampled", "exact"]


def test_the_classes_of_a_node_and_of_a_graph(page, client):
    for question, graph, path, title in [
        ("Node class", "default", "/classify-node/0", "Class of node 0: {label}"),
        ("Graph class", "default", "/classify-graph", "Class of graph default: hubs"),
        ("Graph class", "ring", "/classify-graph", "Class of graph ring: ring"),
    ]:
        choose(page, question, graph=graph)
        body = {"graph": graph, "epsilon": float(page.input_value("#epsilon"))}
        answer, shown = client.post(path, json=body).json(), table(page)
        assert page.text_content("#title") == title.format(**answer)
        assert page.text_content("#verdict").startswith("Certified") == answer["label_certified"]
        assert f"It took {answer['queries']['total']:,} quer" in page.text_content("#cost")
        assert list(shown) == sorted(answer["probabilities"], key=answer["probabilities"].get, reverse=True)
        for name, value in answer["probabilities"].items():
            check_share(shown[name], value, answer["error_bound"])
    assert page.is_hidden("#node") and page.is_hidden("#costs")
    submit(page, epsilon="0.9")
    assert page.text_content("#verdict").startswith("Not certified")


def test_graph_parameters(page, client):
    choose(page, "Graph parameters", graph="ring")
    shown = table(page)
    assert list(shown) == ["local-clustering", "edge-density", "triangle-density"] and page.is_hidden(
        "#model"
    )
    for name, cells in shown.items():
        answer = client.post(f"/estimate/{name}", json={"graph": "ring", "epsilon": 0.01}).json()
        check_share(cells, answer["value"], answer["error_bound"])
    assert float(shown["local-clustering"][1]) == pytest.approx(2 / 3, abs=0.01)  # five links to each side


def test_numbers_are_read_as_people_type_them(page):
    for typed, read in [("0,2", "0.2"), (" ,05 ", "0.05"), ("1e-2", "0.01"), ("0,010", "0.01")]:
        submit(page, epsilon=typed)
        assert page.text_content(".asked td") == read
    for field, typed, cause in [
        ("epsilon", "1,000", "write 1.000 or 1000"),
        ("epsilon", "0.1.2", "Epsilon must be a number"),
        ("epsilon", "", "Epsilon must be a number"),
        ("delta", "5", "between 0 and 1"),
    ]:
        submit(page, **{"epsilon": "0.1", field: typed})
        assert cause in page.text_content("#problem") and page.is_hidden("#answer")


def test_arrow_keys_step_by_a_fitting_amount_and_ask(page):
    steps = [("epsilon", "Down", "0.05"), ("epsilon", "Down", "0.02"), ("epsilon", "Up", "0.05")]
    for field, key, value in steps + [("delta", "Up", value) for value in ("0.1", "0.2", "0.5", "0.5")]:
        page.press(f"#{field}", f"Arrow{key}")
        assert page.input_value(f"#{field}") == value
    settle(page)
    assert table(page)["indexed (yours)"][0] == "0.05"


def test_nothing_stays_that_the_input_or_the_graph_has_outdated(page, client):
    choose(page, graph="live")
    before = table(page)
    page.fill("#node", "1")
    assert page.is_hidden("#answer") and page.is_hidden("#costs")
    submit(page, node="0")
    assert table(page) == before and page.is_hidden("#notice")
    changed = client.post("/graphs/live/changes", json={"remove_nodes": ["1", "2"]}).json()
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#notice")).to_contain_text("has changed since this answer")
    assert page.text_content("#size") == f"48 nodes, {changed['edges']} edges, version 2"
    submit(page)
    assert table(page) != before and page.is_hidden("#notice")
    assert not page.locator("circle", has_text=re.compile("node [12]:")).count()


def test_a_slow_request_shows_and_can_be_cancelled(page):
    held = []
    with page.expect_request("**/embed"):
        page.route("**/embed", lambda route: held.append(route))
        page.press("#node", "Enter")
    expect(page.get_by_text("Waiting for the server")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    page.unroute("**/embed")
    assert "Cancelled" in page.text_content("#notice") and page.is_hidden("#waiting")
    submit(page)
    assert page.is_visible("#answer")


def test_points_are_picked_by_keyboard_and_by_mouse(page, client):
    nodes = [example["node"] for example in client.get("/graphs/default/examples").json()["nodes"]]
    page.focus("#answer summary")
    for key in ("Tab", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    settle(page)
    assert page.text_content("#title").startswith(f"Node {nodes[1]},")
    assert page.text_content("#readout") == page.text_content("circle:focus")
    for key in ("Home", "Space"):
        page.keyboard.press(key)
    settle(page)
    assert page.input_value("#node") == nodes[-1]
    page.get_by_role("button", name="node 0:").last.click()
    expect(page.locator("#title")).to_contain_text("Node 0,")


def test_a_phone_shows_all_of_it_in_readable_text(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function(
        "() => document.querySelector('circle.picked').getBoundingClientRect().right < 390"
    )
    boxes = page.locator("svg text").evaluate_all("all => all.map(text => text.getBoundingClientRect())")
    assert all(box["height"] >= 12 and 0 <= box["left"] < box["right"] <= 390 for box in boxes)
    assert page.eval_on_selector("#ways td + td", "cell => getComputedStyle(cell).borderLeftWidth") == "1px"
    for question in QUESTIONS:
        choose(page, question)
        assert page.is_visible("#answer") and page.evaluate("document.documentElement.scrollWidth") == 390


def test_ids_stay_text(page):
    choose(page, graph="awkward")
    for question, title in [("Node embedding", "Node {},"), ("Node class", "Class of node {}:")]:
        choose(page, question)
        for node in AWKWARD:
            submit(page, node=node)
            assert page.text_content("#title").startswith(title.format(node))
        assert not page.locator("img").count()
    submit(page, node="<b>nobody</b>")
    assert "<b>nobody</b>" in page.text_content("#problem") and page.is_hidden("#answer")
    assert not page.locator("b").count()


def test_graphs_with_no_edges_or_no_nodes(page):
    choose(page, graph="edgeless")
    assert page.text_content("#title").endswith("with 0 neighbours")
    choose(page, graph="empty")
    assert page.text_content("#problem") == "This graph has no nodes yet."
    assert page.text_content("#size") == "0 nodes, 0 edges, version 1" and page.is_hidden("#costs")


def test_a_wrong_key_is_named_and_can_be_corrected(locked):
    locked.set_viewport_size({"width": 390, "height": 600})
    submit(locked, "key", key="wrong")
    expect(locked.get_by_role("alert")).to_have_text("The server does not know this access key.")
    expect(locked.get_by_role("alert")).to_be_in_viewport(ratio=1)
    submit(locked, "key", key=f" {KEY} ")
    assert locked.is_visible("#answer") and KEY not in locked.url


def test_an_id_that_was_pasted_with_a_space_is_found(page):
    submit(page, node="7 ")
    assert page.text_content("#title").startswith("Node 7,") and "rounding" in page.text_content("#rounding")


def test_the_question_is_still_the_one_asked_after_a_visit_to_the_reference(page):
    choose(page, "Graph parameters")
    page.get_by_role("link", name="API reference").click()
    page.wait_for_selector(".opblock")
    page.go_back()
    submit(page, "key", key=KEY)
    assert page.get_by_label("Graph parameters").is_checked()
    assert page.text_content("#title") == "Parameters of graph default"


def test_a_top_ten_an_explanation_and_a_new_edges_class(page, client):
    choose(page, "Top ten")
    body = {"source": page.input_value("#node"), "top": 10, "exclude_neighbors": True}
    assert list(table(page)) == [each["node"] for each in client.post("/score", json=body).json()["results"]]
    choose(page, "Explanation")
    found = client.post("/explain", json={"node": body["source"]}).json()
    effects = [float(cells[0]) for cells in table(page).values()]
    assert effects == pytest.approx([each["effect"] for each in found["results"]], rel=0.01)
    choose(page, "New edge's class")
    assert page.input_value("#graph") == page.input_value("#model") == "fraud"
    for node, amount, label in ("0", "900", "fraud"), ("0", "20,5", "honest"), ("500", "900", "honest"):
        submit(page, node=node, target="42", features=amount)
        assert page.text_content("#title") == f"Class of a new edge from {node} to 42: {label}"
        assert page.text_content("#verdict").startswith("Certified") and "2 queries" in page.text_content(
            "#cost"
        )
    choose(page, "Explanation")
    assert "a new edge from 500 to 42 is honest" in page.text_content("#title") and "(tx" in min(table(page))


def add_edge(page, source):
    page.fill("#write-source", source)
    page.click("#add")
    expect(page.locator("#add")).to_be_enabled()


def test_adding_an_edge_needs_a_write_key_and_shows_its_cost(page, client):
    submit(page, node="19999")
    before = client.post("/embed/19999").json()
    add_edge(page, "19998")
    assert "may read but not write" in page.text_content("#write-problem")
    submit(page, "key", key=WRITE_KEY)
    add_edge(page, "19998 ")
    after = client.post("/embed/19999").json()
    assert page.text_content("#title") == f"Node 19999, with {before['degree'] + 1} neighbours"
    said = re.fullmatch(
        r"Added .* ms, and rewrote \d+ rows of the index. It moved .* by (\S+)\.",
        page.text_content("#notice"),
    )
    assert float(said[1]) == pytest.approx(math.dist(before["embedding"], after["embedding"]), rel=0.01)


@pytest.mark.parametrize("store", [nullcontext, redis_servers.single], ids=["embedded", "redis"])
def test_an_empty_server_names_its_home_and_answers_once_it_has_a_graph(browser, tmp_path, store):
    with (
        store() as url,
        Local(home := tmp_path / "a home", store=url) as gnn,
        service("--home", home, "--store", url or "") as (_, http),
        browser.new_page() as page,
    ):
        page.goto(str(http.base_url))
        expect(page.locator("#problem code")).to_have_text(f"constgnn load edges.csv --home '{home}'")
        assert "`" not in page.text_content("#problem")
        gnn.load([(0, 1), (1, 2)], [[1.0], [2], [3]])
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#problem")).to_contain_text("no node model yet")
        gnn._registry.save("default", random_sage([1, 4, 4]))
        gnn.index()
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#title")).to_have_text("Node 1, with 2 neighbours")
        submit(page, node="0")
        add_edge(page, "2")
        assert page.text_content("#title") == "Node 0, with 2 neighbours" and "rows" in page.text_content(
            "#notice"
        )


def test_a_comparison_that_times_out_leaves_the_answer(page):
    def hurry(route):
        """The server's own deadline passes for the exact answers alone."""
        exact = route.request.post_data_json["epsilon"] == 0
        route.continue_(headers=route.request.headers | ({"request-timeout": "0.000001"} if exact else {}))

    page.route("**/embed", hurry)
    submit(page, delta="0.04")
    page.unroute("**/embed")
    assert page.is_hidden("#problem") and table(page)["indexed (yours)"][1] == "1"
    assert len(table(page)["exact"]) == 2 and "Points are missing" in page.text_content("#omitted")


def test_only_fixed_text_needs_no_key(client):
    for path in ("/graphs/default/examples", "/static/absent.js", "/docs/files/absent.js"):
        assert client.get(path, headers={"Authorization": ""}).status_code == 401
    assert client.get("/static/absent.js").json()["code"] == "unknown_route"
    assert client.get("/graphs/absent/examples").json()["code"] == "unknown_graph"


def open_docs(tab):
    tab.goto("/docs")
    tab.get_by_role("button", name="Authorize", exact=True).click()
    tab.fill(".modal-ux input", WRITE_KEY)
    tab.click(".modal-ux button.authorize")
    tab.click(".modal-ux button.btn-done")


def execute(tab, route):
    """Press Execute on a route's example as it stands, and return the status and the text on show."""
    method, path = route.split()
    block = tab.locator(f".opblock-{method.lower()}", has=tab.locator(f"[data-path='{path}']"))
    block.locator(".opblock-summary-control").click()
    block.locator("button.execute").click()
    reply = block.locator(".live-responses-table tbody")
    shown = (
        int(reply.locator(".response-col_status").inner_text()[:3]),
        reply.locator("pre").first.inner_text(),
    )
    assert not tab.locator(".errors-wrapper").count() and "Undocumented" not in reply.inner_text()
    block.locator(".opblock-summary-control").click()
    return shown


@pytest.mark.slow
def test_the_reference_executes_a_request(tab, client):
    open_docs(tab)
    status, text = execute(tab, "POST /embed/{node}")
    assert status == 200 and json.loads(text) == client.post("/embed/0").json()
    assert (
        execute(tab, "DELETE /graphs/{graph}")[0] == 404 and execute(tab, "PATCH /graphs/{graph}")[0] == 200
    )


@pytest.mark.slow
def test_every_example_of_the_reference_works_on_the_demo(tab):
    open_docs(tab)
    outcomes = {route: execute(tab, route) for route in OPERATIONS}
    assert not {
        route: text for route, (status, text) in outcomes.items() if status >= 300 or '"error"' in text
    }
