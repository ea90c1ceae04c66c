"""Measure a model on a sample of a graph's nodes: what `verify` and `inspect` report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_softmax

from constgnn_models.answers import Answers, Ask
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.model import Model
from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import BudgetExceeded, InvalidRequest
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.oracles import sample_vertices

TOLERANCE = 1e-4
_BATCH = 16
_ENOUGH = 100
"""Fewer nodes may all be of a kind, such as isolated ones, that a wrong flag does not affect."""
_SPREADS, _LEAST_SHARE = 100, 0.05
_TINY = 1e-30
_CAUSES = (
    "The architecture may differ: a state_dict does not record a skip connection, jumping knowledge, or an "
    "activation such as LeakyReLU. Import the live module if it has any.\n"
    "Otherwise check --aggregator, --activation, --final-activation and --normalize at import; --directed, "
    "weights and duplicate edges at load; and that your model was in eval() mode, on the full graph."
)


@dataclass(frozen=True)
class Parity:
    """`worst_error` is a share of the typical norm, or of the row's own norm where that is larger."""

    compared: int
    skipped: int
    different: int
    worst_node: str
    worst_error: float
    nodes: int

    @property
    def enough(self) -> bool:
        return self.compared >= min(_ENOUGH, self.nodes)

    def __str__(self) -> str:
        lines = [
            f"{self.skipped:,} nodes were skipped: their exact answers need more than --max-queries."
        ] * bool(self.skipped)
        worst = (
            f"The largest difference is {self.worst_error:.2g} of the typical norm, at {self.worst_node!r}."
        )
        if not (self.different or self.enough):
            few = f"It matches on {self.compared:,} of {self.nodes:,} nodes, too few to verify it. {worst}"
            return "\n".join([*lines, few])
        if not self.different:
            return "\n".join([*lines, f"Verified on {self.compared:,} of {self.nodes:,} nodes. {worst}"])
        lines.append(
            f"{self.different:,} of {self.compared:,} nodes differ by more than {TOLERANCE:g}. {worst}"
        )
        return "\n".join([*lines, _CAUSES])


@dataclass(frozen=True)
class Scale:
    nodes: int
    typical_norm: float
    spread: float
    """The root mean square distance from the mean embedding."""


def compare(
    estimator: Estimator,
    expected: NDArray[Any],
    count: int,
    max_queries: int,
    progress: Progress = no_progress,
) -> Parity:
    """Exact answers against `expected`, whose row i is node `i` or, where ids are not 0, 1, 2, ..., the
    i-th node loaded. For a model that embeds one type, it is `type:i`.

    For a classifier it may hold any of `_readings`, and the closest counts."""
    graph, network = estimator.graph, estimator.network
    embedded = network.embedded
    lone = [each for each in graph.info.types if [each.name] == embedded]
    shape = (lone[0].nodes if lone else graph.info.nodes), network.widths[-1]
    blank = np.zeros((1, shape[1]), np.float32)
    widths = {reading.shape[1] for reading, _ in _readings(network.model, blank, blank)}
    if expected.shape not in [(shape[0], width) for width in widths]:
        raise InvalidRequest(
            f"the expected embeddings have shape {expected.shape}, but this graph and model give {shape}"
        )
    rows, prefix = sample_vertices(graph, count), f"{lone[0].name}:" if lone else ""
    if lone:
        rows = np.random.default_rng(0).permutation(shape[0])[:count]
    nodes = [f"{prefix}{row}" for row in rows.tolist()]
    if (graph.find([*nodes, f"{prefix}0", f"{prefix}{shape[0] - 1}"]) < 0).any():
        if lone:
            raise InvalidRequest(
                f"row i of the expected outputs is node {prefix}i, and the graph has other ids"
            )
        nodes = graph.ids(rows)
    wanted = expected[rows].astype(np.float64)
    if not np.isfinite(wanted).all():
        raise InvalidRequest("the expected embeddings hold NaN or infinite values")
    batches, answered = [], []
    for batch in _batches(estimator, nodes, Ask(0, max_queries=max_queries)):
        batches.append(batch.values)
        answered += [place not in batch.errors for place in range(len(batch))]
        progress("Comparing", len(answered), len(nodes))
    if not any(answered):
        raise BudgetExceeded(f"no exact answer fits max_queries = {max_queries}: raise --max-queries")
    readings = _readings(network.model, np.concatenate(batches)[answered], wanted[answered])
    errors = min(
        (_errors(ours, theirs) for ours, theirs in readings if ours.shape == theirs.shape), key=np.sum
    )
    worst, different = int(errors.argmax()), int((errors > TOLERANCE).sum())
    node = list(compress(nodes, answered))[worst]
    return Parity(len(errors), len(nodes) - len(errors), different, node, errors[worst], shape[0])


def _readings(model: Model, values: Floats, wanted: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Ours beside theirs, for each thing that a module may return: embeddings, logits or probabilities.

    Probabilities are compared by their logarithms, since those near 0 would match whatever the logits were.
    """
    if model.returns or not (head := Head.of(model)):
        return [(values, wanted)]
    logits = head.logits(values)
    logs = [log_expit(logits) if model.multilabel else log_softmax(logits, axis=1)]
    plain: list[NDArray[Any]] = [values, logits, logs[0]]
    if logits.shape[1] == 2 and not model.multilabel:
        plain.append(logits[:, 1:] - logits[:, :1])
        logs.append(logs[0][:, 1:])
    readings = [(each, wanted) for each in plain]
    if ((wanted >= 0) & (wanted <= 1)).all():
        # One is taken off, since float32 holds a probability near 1, but not its logarithm, to many digits.
        readings += [
            (np.maximum(each, np.log(_TINY)) - 1, np.log(np.maximum(wanted, _TINY)) - 1) for each in logs
        ]
    return readings


def _errors(ours: NDArray[Any], theirs: NDArray[Any]) -> Doubles:
    """As shares of the norm. Outputs that are nearly all bias are held closer, as far as float32 allows."""
    typical, spread = _root_mean_square(theirs) or 1, _root_mean_square(theirs - theirs.mean(axis=0))
    share = np.clip(_SPREADS * spread / typical, _LEAST_SHARE, 1) if len(theirs) > 1 else 1
    norms = share * np.maximum(np.linalg.norm(theirs, axis=1), typical)
    return np.asarray(np.nan_to_num(np.linalg.norm(ours - theirs, axis=1) / norms, nan=np.inf))


def scale(estimator: Estimator, nodes: Sequence[str], max_queries: int) -> Scale:
    """From answers as tight as `max_queries` allows, for as many of `nodes` as ten times that pays for."""
    batches = _affordable(
        estimator, nodes, Ask(0, max_queries=max_queries, best_effort=True), 10 * max_queries
    )
    values = np.concatenate([batch.values[np.isfinite(batch.bounds)] for batch in batches]).astype(np.float64)
    if not len(values):
        raise BudgetExceeded(f"no answer fits max_queries = {max_queries}: raise --max-queries")
    return Scale(len(values), _root_mean_square(values), _root_mean_square(values - values.mean(axis=0)))


def costs(estimator: Estimator, nodes: Sequence[str], ask: Ask) -> Doubles:
    """The queries of as many of `nodes` as twice `max_queries` pays for. A refusal costs infinity."""
    batches = _affordable(estimator, nodes, ask, 2 * ask.max_queries)
    return np.concatenate(
        [np.where(np.isfinite(batch.bounds), batch.counts.sum(axis=1), np.inf) for batch in batches]
    )


def _affordable(estimator: Estimator, nodes: Sequence[str], ask: Ask, queries: int) -> Iterator[Answers]:
    for batch in _batches(estimator, nodes, ask):
        yield batch
        if (queries := queries - int(batch.counts.sum())) < 0:
            return


def _batches(estimator: Estimator, nodes: Sequence[str], ask: Ask) -> Iterator[Answers]:
    return (estimator.embed(nodes[start : start + _BATCH], ask) for start in range(0, len(nodes), _BATCH))


def _root_mean_square(rows: Doubles) -> float:
    return float(np.sqrt((rows**2).sum(axis=1).mean()))
