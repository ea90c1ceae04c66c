"""How a classifier does on some nodes at one epsilon: what `evaluate` and `inspect` report."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from constgnn.operations.classes import classify_nodes
from constgnn.operations.edges import classify_edges
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.classes import NodesBody
from constgnn.operations.schemas.edges import EdgesBody
from constgnn.operations.work import Reply
from constgnn_storage.arrays import Bools, Doubles
from constgnn_storage.errors import BudgetExceeded, NotApproximable
from constgnn_storage.graph.data import Progress, no_progress

_BATCH = 64


class Trial(NamedTuple):
    replies: list[Reply]
    """Of the nodes that were answered."""
    refused: int
    """How many needed more than `max_queries`."""

    def column(self, name: str) -> Doubles:
        return np.array([reply[name] for reply in self.replies], np.float64)

    def probabilities(self, label: str) -> Doubles:
        return np.array([reply["probabilities"][label] for reply in self.replies], np.float64)

    def certified(self, name: str = "label_certified") -> str:
        """A refused node is not certified."""
        return percent(self.column(name).sum(), len(self.replies) + self.refused)

    def costs(self) -> list[str]:
        """The median and the largest number of queries."""
        spent = [reply["queries"]["total"] for reply in self.replies] + [math.inf] * self.refused
        return [
            "refused" if np.isinf(each) else f"{each:,.0f}"
            for each in np.quantile(spent, [0.5, 1], method="lower")
        ]


def trial(
    engine: Engine, body: NodesBody | EdgesBody, queries: float = math.inf, progress: Progress = no_progress
) -> Trial:
    """Classify the body's nodes or edges, or as many as `queries` pays for. Each reply gains its `place`."""
    replies, refused = list[Reply](), 0
    whole = classify_nodes(engine, body) if isinstance(body, NodesBody) else classify_edges(engine, body)
    for start in range(0, len(whole.items), _BATCH):
        work = whole._replace(items=whole.items[start : start + _BATCH])
        results = work.run(engine)
        for error in results.errors.values():
            if not isinstance(error, BudgetExceeded | NotApproximable):
                raise error
        replies += [
            reply | {"place": at}
            for at, reply in enumerate(work.reply(results)["results"], start)
            if "error" not in reply
        ]
        refused += len(results.errors)
        progress(f"Epsilon {body.epsilon:g}", len(replies) + refused, len(whole.items))
        assert results.counts is not None
        if (queries := queries - int(results.counts.sum())) < 0:
            break
    return Trial(replies, refused)


def quality(found: Trial, truth: Sequence[str], positive: str | None, threshold: bool) -> dict[str, str]:
    """Figures by name, over the answered nodes. The AUC and any threshold are about the class `positive`."""
    labels: Sequence[str] = [truth[reply["place"]] for reply in found.replies]
    right = sum(reply["label"] == label for reply, label in zip(found.replies, labels, strict=True))
    figures, positives = (
        {"accuracy": percent(right, len(labels))},
        np.array([each == positive for each in labels], bool),
    )
    if positive is not None:
        area = area_under_curve(found.probabilities(positive), positives)
        figures["AUC"] = "-" if area is None else f"{area:.3f}"
    if threshold:
        above = found.column("above") > 0
        caught = int((above & positives).sum())
        figures |= {"precision": percent(caught, above.sum()), "recall": percent(caught, positives.sum())}
    return figures


def area_under_curve(scores: Doubles, positives: Bools) -> float | None:
    """The chance that a positive outscores a negative, with a tie as a half. None without both."""
    count = int(positives.sum())
    if not 0 < count < len(scores):
        return None
    return float(rankdata(scores)[positives].sum() - count * (count + 1) / 2) / (
        count * (len(scores) - count)
    )


def percent(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"
