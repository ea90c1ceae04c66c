"""A label is certified only from a read of one version."""

from dataclasses import replace

import pytest

import constgnn
from constgnn_models.registry import Registry
from constgnn_models.synthetic import random_sage
from constgnn_storage.writes import Changes
from support.balls import untrained
from support.graphs import mixed_graph


@pytest.mark.parametrize("kind", ["sage", "rbs"])
def test_a_racing_write_takes_the_certificate_away(settings, store, name, kind, monkeypatch):
    store.publish(name, mixed_graph(), seed=1)
    models = {"sage": replace(random_sage([5, 6, 2]), classes=("a", "b")), "rbs": untrained(scale=20)}
    Registry(settings.home / "models").save(kind, models[kind])
    real = type(store).open

    def open_then_write(self, graph):
        handle = real(self, graph)
        if self is not store:
            store.apply(name, Changes([(f"new {handle.info.version}", [0.0] * 5)]))
        return handle

    with constgnn.Local(settings.home, store=settings.store, device="cpu") as gnn:

        def ask():
            terms = {"graph": name, "model": kind}
            return gnn.classify_node(0, epsilon=0, **terms) if kind == "sage" else gnn.classify_graph(**terms)

        calm = ask()
        monkeypatch.setattr(type(store), "open", open_then_write)
        raced = ask()
    assert calm.consistent and calm.label_certified
    assert raced.label_certified == raced.consistent == (not settings.store)
