"""Every test in this folder runs on every store."""

import secrets
from contextlib import nullcontext

import pytest

from constgnn.operations.home import Home
from constgnn.settings import Settings
from support import redis_servers
from support.indexes import embedded

SERVERS = {
    "embedded": lambda request: nullcontext(),
    "redis": lambda request: redis_servers.single(),
    "cluster": lambda request: redis_servers.cluster(),
    "neo4j": lambda request: nullcontext(request.getfixturevalue("neo4j_url")),
}


@pytest.fixture(
    scope="session",
    params=[pytest.param(kind, marks=[pytest.mark.neo4j] * (kind == "neo4j")) for kind in SERVERS],
)
def settings(request, tmp_path_factory):
    with SERVERS[request.param](request) as url:
        yield Settings(home=tmp_path_factory.mktemp("home"), store=url)


@pytest.fixture(scope="session")
def store(settings):
    with Home(settings).store as opened:
        yield opened


@pytest.fixture(scope="session")
def replica(settings):
    """The same graphs, as another process reaches them."""
    with Home(settings).store as opened:
        yield opened


@pytest.fixture
def reference(tmp_path):
    with embedded(tmp_path / "reference") as opened:
        yield opened


@pytest.fixture
def name(store):
    """A name that no graph has had. The graph is dropped afterwards."""
    chosen = f"graph-{secrets.token_hex(6)}"
    yield chosen
    if chosen in store.names():
        store.drop(chosen)
