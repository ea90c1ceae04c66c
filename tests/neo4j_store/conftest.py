import secrets
from contextlib import closing

import pytest

from constgnn_storage.stores.neo4j import Neo4jStore
from constgnn_storage.stores.neo4j.connection import Connection
from support.neo4j_user import User


@pytest.fixture(scope="session")
def url(neo4j_url):
    return neo4j_url


@pytest.fixture(scope="session")
def user(url):
    with closing(User(url)) as user:
        yield user


@pytest.fixture(scope="session")
def store(url):
    with Neo4jStore(url) as store:
        yield store


@pytest.fixture
def name():
    """For a graph and for a label: the tests share one database."""
    return f"G{secrets.token_hex(4)}"


@pytest.fixture
def sent(monkeypatch):
    """The queries that are sent from now on, with their parameters."""
    queries, run = [], Connection.run

    def noting(self, query, /, **parameters):
        queries.append((query, parameters))
        return run(self, query, **parameters)

    monkeypatch.setattr(Connection, "run", noting)
    return queries
