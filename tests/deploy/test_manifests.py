"""The deployment files, as far as they can be checked without a container engine."""

import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from constgnn.settings import PREFIX, Settings
from support.processes import need

ROOT = Path(__file__).parents[2]
SECRETS = {
    name: f"{name.lower()}-0123456789abcdef"
    for name in (
        "READ_KEY",
        "WRITE_KEY",
        "METRICS_KEY",
        "REDIS_PASSWORD",
        "NEO4J_PASSWORD",
        "GRAFANA_PASSWORD",
    )
}
SETTINGS = {PREFIX + name.upper() for name in Settings.model_fields}


def compose(*options, **variables):
    line = [need("docker-compose"), "--env-file", os.devnull, *options, "config", "--format", "json"]
    return subprocess.run(line, cwd=ROOT, env=variables, capture_output=True, text=True)


def services(*options, **variables):
    outcome = compose(*options, **SECRETS, **variables)
    assert (outcome.returncode, outcome.stderr) == (0, "")
    return json.loads(outcome.stdout)["services"]


@pytest.fixture(scope="module")
def cluster():
    line = [need("kubectl"), "kustomize", ROOT / "deploy/kubernetes"]
    return list(yaml.safe_load_all(subprocess.check_output(line)))


def pods(cluster):
    return {
        item["metadata"]["name"]: item["spec"]["template"] for item in cluster if item["kind"] == "Deployment"
    }


def test_the_gpu_replica_starts_only_with_its_profile():
    assert set(services()) == {"constgnn", "redis", "neo4j", "prometheus", "grafana"}
    gpu = services("--profile", "gpu")["constgnn-gpu"]
    assert gpu["environment"]["CONSTGNN_DEVICE"] == "cuda"
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    outcome = compose(**SECRETS | {secret: ""})
    assert outcome.returncode and secret in outcome.stderr


def test_the_store_is_redis_unless_another_is_named():
    store = services()["constgnn"]["environment"]["CONSTGNN_STORE"]
    assert store == f"redis://:{SECRETS['REDIS_PASSWORD']}@redis:6379"
    assert services(STORE="bolt://neo4j")["constgnn"]["environment"]["CONSTGNN_STORE"] == "bolt://neo4j"


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    for service in services("--profile", "gpu").values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")


def test_every_variable_is_a_setting():
    files = [ROOT / "docker-compose.yml", ROOT / "deploy/Dockerfile", *ROOT.glob("deploy/kubernetes/*")]
    named = {name for file in files for name in re.findall(r"CONSTGNN_\w+", file.read_text())}
    assert "CONSTGNN_STORE" in named and named <= SETTINGS


@pytest.mark.parametrize("version", ["1.32", "1.37"])
def test_the_manifests_fit_the_kubernetes_schemas(cluster, version):
    for item in cluster:
        kubernetes_validate.validate(item, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(cluster[0] | {"spec": {"misspelt": 1}}, version, strict=True)


def test_services_select_the_replicas_alone(cluster):
    for selector in [item["spec"]["selector"] for item in cluster if item["kind"] == "Service"]:
        chosen = [
            name
            for name, pod in pods(cluster).items()
            if selector.items() <= pod["metadata"]["labels"].items()
        ]
        assert chosen == ["constgnn"]


def test_pods_are_not_root_and_get_no_service_variables(cluster):
    for pod in pods(cluster).values():
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert pod["spec"]["enableServiceLinks"] is False
        assert (
            f"USER {pod['spec']['securityContext']['runAsUser']}:" in (ROOT / "deploy/Dockerfile").read_text()
        )


def test_a_replica_has_time_to_drain(cluster):
    longest = Settings().timeout_seconds
    pod = pods(cluster)["constgnn"]["spec"]
    pause = int(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + longest
    assert int(services()["constgnn"]["stop_grace_period"].removesuffix("s")) > longest


def test_prometheus_finds_the_replicas_in_both_deployments(cluster):
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())["scrape_configs"]
    (name,) = job["dns_sd_configs"][0]["names"]
    stack = services("--profile", "gpu")
    assert all(name in stack[each]["networks"]["default"]["aliases"] for each in ("constgnn", "constgnn-gpu"))
    assert [item["metadata"]["name"] for item in cluster if item["spec"].get("clusterIP") == "None"] == [name]
    (secret,) = stack["prometheus"]["secrets"]
    assert job["authorization"]["credentials_file"] == f"/run/secrets/{secret['source']}"
    assert SECRETS["METRICS_KEY"] in stack["constgnn"]["environment"]["CONSTGNN_READ_KEYS"].split(",")
