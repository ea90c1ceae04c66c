import itertools
import os
from typing import NamedTuple

import pytest
from hypothesis import settings

from constgnn.cli import main
from constgnn_storage.stores.embedded import EmbeddedStore
from support import neo4j_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A developer's own settings must not reach the tests, nor the tests their graphs.
for name in [name for name in os.environ if name.startswith("CONSTGNN_") and "_TEST_" not in name]:
    del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Settles which tests are slow, and sends those that share a server to one worker."""
    # Each of these leaves indexes behind, which slow Neo4j down for all that follow.
    items.sort(key=lambda item: item.path.parent.name == "neo4j_store")
    for item in items:
        if item.get_closest_marker("slow_on_neo4j") and item.get_closest_marker("neo4j"):
            item.add_marker(pytest.mark.slow)
        shared = item.path.parent if item.path.parent.name == "stores" else item.path
        group = "neo4j" if item.get_closest_marker("neo4j") else shared.stem
        # The slow tests on Neo4j take long enough to pay for a second server.
        if group == "neo4j" and item.get_closest_marker("slow") and item.path.parent.name == "neo4j_store":
            group = "neo4j-second"
        item.add_marker(pytest.mark.xdist_group(group))


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session")
def neo4j_url():
    with neo4j_server.running() as url:
        yield url


@pytest.fixture
def publish(tmp_path):
    """Store a graph in a fresh embedded store, and open it."""
    store, numbers = EmbeddedStore(tmp_path / "published"), itertools.count()

    def run(data, **options):
        name = f"graph{next(numbers)}"
        store.publish(name, data, **{"seed": 1} | options)
        return store.open(name)

    return run


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def cli(home, capfd, monkeypatch):
    """Run the command line in this process, on `home`."""
    monkeypatch.setenv("CONSTGNN_HOME", str(home))

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return Outcome(stop.value.code, *capfd.readouterr())

    return run
