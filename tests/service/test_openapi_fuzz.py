"""schemathesis against the OpenAPI document of a real service."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from constgnn.cli.demo import fraud
from constgnn_models.random_balls.model import Shape
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.graph.data import no_progress
from constgnn_storage.stores.embedded import EmbeddedStore
from support.processes import service
from support.random_balls import untrained

SCHEMATHESIS = [sys.executable, "-m", "schemathesis.cli"]
CONFIG = Path(__file__).with_name("schemathesis.toml")
CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"
OPTIONS = ["--phases=examples,coverage,fuzzing", f"--checks={CHECKS}"]
VARIABLES = {"CONSTGNN_WRITE_KEYS": "a-write-key-for-the-tests", "CONSTGNN_MAX_QUERIES": "200000"}


@pytest.mark.slow
def test_no_request_gets_a_server_error_or_an_undocumented_body(home, tmp_path):
    for name in ("default", "written", "dropped"):
        EmbeddedStore(home / "graphs").publish(name, hub_graph(300, 3000, 2), seed=1)
    registry = Registry(home / "models")
    registry.save("default", replace(random_sage([2, 4, 4]), classes=tuple("abcd")))
    registry.save("rbs", untrained(Shape()))
    registry.save("rooted", untrained(Shape(rooted=True)))
    EmbeddedStore(home / "graphs").publish("fraud", fraud.graph())
    registry.save("fraud", fraud.trained(EmbeddedStore(home / "graphs").open("fraud"), no_progress))
    log = tmp_path / "log"
    with log.open("w") as errors, service("--home", home, stderr=errors, **VARIABLES) as served:
        document = served.client.get("/openapi.json")
        line = [*SCHEMATHESIS, "--config-file", CONFIG, "run", str(document.url), *OPTIONS]
        assert subprocess.run(line, cwd=tmp_path).returncode == 0
        assert served.client.get("/readyz").is_success

    # Refusals alone would show little: every route with a body must have done its work too.
    records = map(json.loads, log.read_text().splitlines())
    done = {(each["method"].lower(), each["path"]) for each in records if each.get("status", 500) < 300}
    for path, operations in document.json()["paths"].items():
        pattern = re.sub(r"{\w+}", "[^/]+", path)
        for method in operations.keys() - {"get"}:
            assert any(verb == method and re.fullmatch(pattern, seen) for verb, seen in done), (method, path)
