"""A program that follows the manual of a released commit keeps working. A release's pins are never rewritten.

They hold what the manual promises: names, defaults, statuses, the fields of replies, and exact answers. Which
neighbours are drawn, how many queries an answer takes, models' hashes and the wording of errors may change.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from release import answers, names

HERE = Path(__file__).parent
RELEASES = ("3004970", "d9e027f")
CHANGED_ON_PURPOSE = ()
"""Each has its upgrade step in CHANGELOG.md."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("released")


@pytest.fixture(scope="module")
def gnn(folder):
    with answers.filled(folder) as local:
        yield local


@pytest.fixture(scope="module")
def client(folder, gnn):
    with answers.serving(folder) as running:
        yield running.client


def pins(release, part):
    return json.loads((HERE / release / f"{part}.json").read_text())


def differences(pinned, found, place):
    """A later release may add to an object, but not take from it."""
    if isinstance(pinned, dict) and isinstance(found, dict):
        for key in pinned:
            yield from differences(pinned[key], found.get(key, "absent"), f"{place} / {key}")
    elif isinstance(pinned, list) and isinstance(found, list) and len(pinned) == len(found):
        for index, pair in enumerate(zip(pinned, found, strict=True)):
            yield from differences(*pair, f"{place} / {index}")
    elif found != (pytest.approx(pinned, rel=1e-4, abs=2e-6) if isinstance(pinned, float) else pinned):
        yield f"{place}: {pinned!r:.200} is now {found!r:.200}"


@pytest.mark.parametrize(
    ("gather", "fixtures"),
    [
        (names.commands, []),
        (names.python, []),
        (names.routes, ["client"]),
        (names.metrics, ["client"]),
        (answers.exact, ["gnn"]),
        (answers.answered, ["gnn"]),
        (answers.replies, ["client"]),
    ],
)
def test_the_releases_are_kept(request, gather, fixtures):
    part, found = gather.__name__, json.loads(json.dumps(gather(*map(request.getfixturevalue, fixtures))))
    for release in RELEASES:
        changes = differences(pinned := pins(release, part), found, part)
        assert pinned and [each for each in changes if not each.startswith(CHANGED_ON_PURPOSE)] == []


@pytest.mark.parametrize(("graph", "model"), [*answers.PAIRS, ("indexed", "two")])
def test_answers_keep_their_bounds_and_budgets_and_repeat(gnn, graph, model):
    truths = pins(RELEASES[0], "exact")[f"{graph.replace('indexed', 'default')} {model}"]
    for ask in answers.ASKS.values():
        batch = gnn.embed_many(answers.NODES, graph=graph, model=model, **ask)
        assert {error.code for error in batch.errors.values()} <= {"budget_exceeded", "not_approximable"}
        for place, (node, truth) in enumerate(zip(answers.NODES, truths, strict=True)):
            if node not in batch.errors:
                answer = batch[place]
                assert np.linalg.norm(answer.embedding - truth) <= answer.error_bound + 1e-5
                assert answer.error_bound <= ask["epsilon"] or ask.get("best_effort")
                assert answer.queries.total <= min(
                    answer.query_budget or np.inf, ask.get("max_queries", np.inf)
                )
                again = gnn.embed(node, graph=graph, model=model, **ask | {"seed": answer.seed})
                np.testing.assert_allclose(again.embedding, answer.embedding, atol=1e-5)


def test_an_index_answers_from_one_row(gnn):
    batch = gnn.embed_many(answers.NODES, graph="indexed", model="two", epsilon=0.05)
    assert [(answer.indexed, answer.queries.total) for answer in batch] == [(True, 1)] * len(answers.NODES)
