"""The audit's verdicts, on answers made to deserve each."""

import pytest

from constgnn.operations.engine import Engine
from constgnn.scheduling.audit import Audit
from constgnn.scheduling.metrics import Metrics
from constgnn.settings import Settings
from constgnn_models.answers import Ask
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.writes import Changes
from support.redis_servers import single

FAR = Changes(upsert_nodes=[("0", [3.0] * 8)])


def verdicts(home, between, **settings):
    """Audit one sampled answer after `between(store, answers)` has had its way."""
    Registry(home / "models").save("default", random_sage([8, 8, 4]))
    engine = Engine(Settings(home=home, audit_share=1, **settings))
    with engine.store as store:
        store.publish("default", hub_graph(3000, 30_000, 8), seed=1)
        metrics, (estimator, _) = Metrics(store), engine.estimator("default", "default")
        audit, answers = Audit(engine.settings, metrics), estimator.embed(["0", "2999"], Ask(0.3))
        between(store, answers)
        audit.offer(estimator, Ask(0.3), answers)
        audit.step()
        lines = metrics.render().decode().splitlines()
    return [
        line.split('"')[1] for line in lines if line.startswith("constgnn_audits_total") and " 1.0" in line
    ]


@pytest.mark.parametrize(
    ("between", "settings", "verdict"),
    [
        (lambda store, answers: None, {}, "held"),
        (lambda store, answers: answers.bounds.fill(1e-4), {}, "missed"),
        (lambda store, answers: None, {"audit_max_queries": 1000}, "too_costly"),
        (lambda store, answers: store.apply("default", FAR), {}, "held"),
    ],
    ids=["a true bound", "a false bound", "past the cap", "the embedded store keeps the answer's version"],
)
def test_verdicts(home, between, settings, verdict):
    assert verdicts(home, between, **settings) == [verdict]


def test_an_answer_is_not_judged_on_a_later_version_of_a_remote_graph(home):
    with single() as url:
        assert verdicts(home, lambda store, answers: store.apply("default", FAR), store=url) == ["stale"]
