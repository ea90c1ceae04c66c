"""The demo fills only a home that is empty or its own."""

from dataclasses import replace

import pytest

from constgnn.cli import demo
from constgnn.operations.engine import Engine
from constgnn.settings import read_settings
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import no_progress
from constgnn_storage.writes import Changes

WHOLE = (["default", "fraud", "payments", "ring"], ["default", "fraud", "rbs"])


@pytest.fixture
def engine(home, monkeypatch):
    sizes = {"_NODES": 300, "_EDGES": 900, "_LATE_EDGES": 9, "_RING_NODES": 50, "_EXAMPLES": 6}
    recipes = {"_RECIPE": replace(demo._RECIPE, epochs=1), "_SAGE": replace(demo._SAGE, steps=1)}
    for name, size in (sizes | recipes).items():
        monkeypatch.setattr(demo, name, size)
    monkeypatch.setattr(demo.fraud, "_STEPS", 1)
    with (engine := Engine(read_settings(home=home, store="", device="cpu"))).store:
        yield engine


def stored(engine):
    return engine.store.names(), engine.registry.names()


@pytest.mark.parametrize(
    "fill",
    [
        *(lambda engine, name=name: engine.store.create(name, 2) for name in ["payments", "ring", "other"]),
        lambda engine: engine.store.publish("default", hub_graph(300, 900, 32)),
        lambda engine: engine.registry.save("other", random_sage([2, 2])),
        lambda engine: (engine.folder / "notes").mkdir(parents=True),
    ],
)
def test_a_home_with_anything_of_the_users_is_refused_and_left_alone(engine, fill):
    fill(engine)
    before = stored(engine)
    with pytest.raises(InvalidRequest, match="another --home"):
        demo.create(engine, no_progress)
    assert stored(engine) == before


@pytest.mark.parametrize("step", ["install", "apply", "create"])
def test_an_interrupted_start_is_finished_by_the_next(engine, monkeypatch, step):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.store, step, interrupt)
        demo.create(engine, no_progress)
    demo.create(engine, no_progress)
    assert stored(engine) == WHOLE


def test_the_demos_own_home_is_known_after_changes_a_new_secret_or_a_drop(engine):
    demo.create(engine, no_progress)
    engine.store.publish("default", hub_graph(300, 900, 32), seed=5, replace=True)
    engine.store.apply("default", Changes(remove_nodes=["0"]))
    demo.create(engine, no_progress)
    assert engine.store.open("default").info.nodes == 299
    engine.store.drop("default")
    demo.create(engine, no_progress)
    assert stored(engine) == WHOLE


def test_a_home_that_an_earlier_demo_made_is_its_own(engine):
    engine.store.publish("default", hub_graph(300, 900, 32), seed=demo._SEED)
    demo.create(engine, no_progress)
    engine.store.apply("default", Changes(remove_nodes=["0"]))
    demo.create(engine, no_progress)
    assert stored(engine) == WHOLE
