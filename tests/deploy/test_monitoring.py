"""A real Prometheus scrapes a real service, with the configuration, rules and dashboard that are shipped."""

import json
import math
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.multiprocess import MultiProcessCollector

from constgnn import Local
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.graph.oracles import ORACLES
from constgnn_storage.stores.embedded import EmbeddedStore
from support.processes import free_port, need, service, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus/alerts.yml"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/query-budget.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
KEY = "a-write-key-for-the-tests"


@contextmanager
def prometheus(folder, port):
    """Yields a function from PromQL to its series. Only the target, the paths and the limits are changed."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "1s")
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
    job["authorization"]["credentials_file"] = "key"
    (folder / "key").write_text(KEY)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        f"--web.listen-address={address}",
    ]
    with (
        subprocess.Popen([need("prometheus"), *options], cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
    ):

        def query(expression):
            expression = re.sub(r"\$__(rate_interval|range)", "10m", expression)
            found = client.get("/api/v1/query", params={"query": expression})
            assert found.is_success, found.text
            return [
                (series["metric"], float(series["value"][1])) for series in found.json()["data"]["result"]
            ]

        try:
            wait_until(lambda: client.get("/-/ready").is_success)
            wait_until(lambda: query('up{job="constgnn"} == 1'))
            yield query
        finally:
            process.terminate()


def traffic(client, seed):
    """Hubs and leaves, alone and in a batch, and two refusals. Returns the answers."""
    # A connection for each request, so that every worker gets some.
    headers = {"Authorization": f"Bearer {KEY}", "Connection": "close"}

    def post(path, **body):
        return client.post(path, json={"epsilon": 0.3, "seed": seed} | body, headers=headers).json()

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(post, [f"/embed/{node}" for node in (0, 1, 2, 30, 400, 5000, 19999, 0)]))
    answers += post("/embed", nodes=["0", "3", "700"])["results"]
    answers.append(post("/embed/0", model="indexed"))
    changes = {"upsert_nodes": [{"id": "19998", "features": [0.1 + seed % 2 / 10] * 8}]}
    changes["remove_edges" if seed % 2 else "add_edges"] = [["19997", "19998"]]
    assert client.post("/graphs/default/changes", json=changes, headers=headers).is_success
    assert post("/embed/nobody")["code"] == "unknown_node"
    assert client.post("/embed/0").status_code == 401
    return answers


@pytest.fixture(scope="module", params=[1, 2], ids=["one worker", "two workers"])
def scraped(request, tmp_path_factory):
    """PromQL, and every answer given, once the traffic has ended and been scraped."""
    need("prometheus")
    home = tmp_path_factory.mktemp("monitored")
    EmbeddedStore(home / "graphs").publish("default", hub_graph(20_000, 200_000, 8), seed=1)
    Registry(home / "models").save("default", random_sage([8, 8, 8]))
    Registry(home / "models").save("indexed", random_sage([8, 8, 8]))
    with Local(home, device="cpu") as gnn:
        gnn.index(model="indexed")
    variables = {"CONSTGNN_WRITE_KEYS": KEY, "CONSTGNN_AUDIT_SHARE": "1", "CONSTGNN_DEVICE": "cpu"}
    with (
        service("--home", home, "--workers", request.param, TMPDIR=str(home), **variables) as served,
        prometheus(home, served.client.base_url.port) as query,
    ):
        answers = []
        for seed in range(200):
            answers += traffic(served.client, seed)
            next_scrape(query)
            if seed >= 2 and busy_workers(home) == request.param:
                break
        assert busy_workers(home) == request.param
        yield query, answers


def busy_workers(temporary):
    """How many processes have counted queries. Only where there are several do they keep files."""
    files = list(temporary.glob("constgnn-metrics-*/counter_*.db"))
    counters = [counter for file in files for counter in MultiProcessCollector.merge([str(file)])]
    spent = [counter.samples for counter in counters if counter.name == "constgnn_oracle_queries"]
    return sum(any(sample.value for sample in samples) for samples in spent) if files else 1


def next_scrape(query):
    now = query("vector(time())")[0][1]
    wait_until(lambda: query(f"timestamp(up) > {now} and up == 1"))


@pytest.mark.slow
def test_the_counters_equal_the_sum_of_the_replies(scraped):
    query, answers = scraped
    spent = {oracle: sum(answer["queries"][oracle] for answer in answers) for oracle in ORACLES}
    assert {labels["oracle"]: value for labels, value in query("constgnn_oracle_queries_total")} == spent
    assert query("sum(constgnn_answer_queries_sum)") == [({}, sum(spent.values()))]
    kinds = Counter("indexed" if a["indexed"] else "exact" if a["exact"] else "sampled" for a in answers)
    assert {labels["kind"]: value for labels, value in query("constgnn_answers_total")} == kinds


@pytest.mark.slow
def test_every_query_of_the_dashboard_returns_data(scraped):
    query, _ = scraped
    wait_until(lambda: query("constgnn:audit_misses_allowed:increase6h > 0"))
    for panel in PANELS:
        for target in panel["targets"]:
            series = [labels for labels, value in query(target["expr"]) if math.isfinite(value)]
            assert series, (panel["title"], target["expr"])
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= series[0].keys()


@pytest.mark.slow
def test_the_rules_read_series_that_exist_and_are_quiet(scraped):
    query, _ = scraped
    # A series that first appears at 1 has no increase, so a first miss would go unseen.
    for selector in {
        found for rule in RULES for found in re.findall(r'constgnn_\w+(?:{\w+="\w+"})?', rule["expr"])
    }:
        assert query(selector), selector
    assert query("ALERTS{alertname!='ConstgnnDown'}") == []


def test_promtool_accepts_the_configuration():
    config = DEPLOY / "prometheus/prometheus.yml"
    subprocess.run([need("promtool"), "check", "config", "--syntax-only", config], check=True)


def test_every_alert_fires_when_it_should_and_not_before():
    cases = Path(__file__).with_name("alert_cases.yml")
    subprocess.run([need("promtool"), "test", "rules", cases], check=True)
    checks = [
        check for case in yaml.safe_load(cases.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    tried = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert tried == {(rule["alert"], fires) for rule in RULES if "alert" in rule for fires in (True, False)}


def test_panels_use_the_provisioned_source():
    provisioned = yaml.safe_load((DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text())
    assert {panel["datasource"]["uid"] for panel in PANELS} == {provisioned["datasources"][0]["uid"]}
