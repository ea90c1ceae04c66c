import pytest

from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from support.sage import random_sage


@pytest.fixture(scope="module")
def hub_home(tmp_path_factory):
    """A home with the graph and the model `default`. Node 0 is a hub, and node 19999 a leaf."""
    home = tmp_path_factory.mktemp("home")
    with EmbeddedStore(home / "graphs") as store:
        store.publish("default", hub_graph(20_000, 200_000, 8), seed=1)
    Registry(home / "models").save("default", random_sage([8, 8, 4]))
    return home
