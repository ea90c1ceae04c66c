"""Train an RBS-GNN on fresh balls each epoch, and keep the weights that did best on held-out examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from constgnn_models.device import pick_device
from constgnn_models.random_balls.classifier import Classifier, read_inputs
from constgnn_models.random_balls.gnn import RbsGnn, make_batch
from constgnn_models.random_balls.model import Inputs, Rbs, Shape
from constgnn_models.random_balls.sampling import Draws, ball_words, grow
from constgnn_models.training.labels import hold_out, majority_score, number_classes
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.collection import Collection
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.streams import each_below
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.sampling.meter import Meter

_VALIDATIONS, _VALIDATION_DRAWS = 10, 8
_RANGE_ROWS = 20_000
_FEWEST_EXAMPLES = 16


@dataclass(frozen=True)
class Examples:
    """Example i's balls start among `sizes[i]` vertices from `firsts[i]` on, and at `roots[i]` if any."""

    graph: Graph
    firsts: Ints
    sizes: Ints
    roots: Ints | None
    labels: Sequence[str]

    @staticmethod
    def of_graphs(collection: Collection) -> "Examples":
        graph, offsets = MemoryGraph("training", collection.data), collection.offsets
        return Examples(graph, offsets[:-1], np.diff(offsets), None, collection.labels)

    @staticmethod
    def of_nodes(graph: Graph, roots: Ints, labels: Sequence[str]) -> "Examples":
        graph.info.require_simple("random balls")
        return Examples(graph, np.zeros_like(roots), np.full_like(roots, graph.info.nodes), roots, labels)

    def draw(self, model: Rbs, which: Ints, random: np.random.Generator) -> tuple[Draws, Floats]:
        """One fresh draw for each of these examples, with its vertices' inputs."""
        meter, keys = Meter(self.graph, 1), random.integers(2**64, size=len(which), dtype=np.uint64)
        words = ball_words(keys, model.shape.balls + model.shape.rooted)
        places = each_below(words.ravel(), np.repeat(self.sizes[which], words.shape[1]))
        centres = self.firsts[which, None] + places.reshape(words.shape)
        if self.roots is not None:
            centres[:, 0] = self.roots[which]
        draws = grow(meter, model.shape, keys, centres)
        return draws, read_inputs(meter, model.inputs, draws)


@dataclass(frozen=True)
class RbsRecipe:
    epochs: int = 60
    hidden: int = 64
    layers: int = 3
    batch: int = 64
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    dropout: float = 0.1
    validation: float = 0.1
    seed: int = 0
    draws: int = 1
    """How many draws of an example the loss averages, as a served answer does."""

    @property
    def examples_a_step(self) -> int:
        """`batch` counts draws, but batch normalisation needs several different examples."""
        return min(self.batch, max(self.batch // self.draws, _FEWEST_EXAMPLES))


class Trained(NamedTuple):
    model: Rbs
    epoch: int
    """The one whose weights were kept."""
    held_out: int
    accuracy: float | None
    """On the held-out examples, which also chose the epoch."""
    majority: float | None
    """What always answering the commonest label scores there."""


def train(
    examples: Examples,
    shape: Shape,
    inputs: str,
    recipe: RbsRecipe,
    device: str = "cpu",
    progress: Progress = no_progress,
    among: Ints | None = None,
) -> Trained:
    """Only the examples `among` are looked at, or all."""
    random, where = np.random.default_rng(recipe.seed), pick_device(device)
    classes, targets = number_classes(examples.labels)
    fit, held = hold_out(
        np.arange(len(targets)) if among is None else among, targets, recipe.validation, random
    )
    model = Rbs(shape, _fit_inputs(examples.graph, inputs, random), classes, recipe.hidden, recipe.layers, {})
    torch.manual_seed(int(random.integers(2**63)))
    module, steps = RbsGnn(model, recipe.dropout).to(where), math.ceil(len(fit) / recipe.examples_a_step)
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=recipe.weight_decay, fused=True)
    best, least, total = Trained(model, 0, 0, None, None), math.inf, recipe.epochs * steps
    for epoch in range(1, recipe.epochs + 1):
        for step, which in enumerate(np.array_split(random.permutation(fit), steps), (epoch - 1) * steps):
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * _pace((step + 0.5) / total)
            drawn = examples.draw(model, np.repeat(which, recipe.draws), random)
            logits = pooled(module(make_batch(*drawn, where, training=True)), recipe.draws)
            wanted = torch.from_numpy(targets[which]).to(where, non_blocking=True)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, wanted).backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimizer.step()
            progress("Training", step + 1, total)
        if (recipe.epochs - epoch) % math.ceil(recipe.epochs / _VALIDATIONS):
            continue
        weights = {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}
        model = replace(model, weights=weights)
        if not len(held):
            best = Trained(model, epoch, 0, None, None)
            continue
        # The same balls each time, so that epochs differ only by their weights.
        draws = round(_VALIDATION_DRAWS * math.sqrt(recipe.draws))
        means = predict(Classifier(model, device), examples, held, draws, recipe.seed) ** _power(recipe.draws)
        right = means[np.arange(len(held)), targets[held]] / means.sum(axis=1)
        if (loss := -np.log(right + 1e-9).mean()) < least:
            accuracy = float((means.argmax(axis=1) == targets[held]).mean())
            majority = majority_score(targets, fit, held)
            best, least = Trained(model, epoch, len(held), accuracy, majority), loss
    if not best.model.weights or not all(np.isfinite(array).all() for array in best.model.weights.values()):
        raise InvalidRequest("training diverged: lower the learning rate")
    return best


def pooled(logits: torch.Tensor, draws: int) -> torch.Tensor:
    """One row of logits for each run of `draws` rows: their mean probabilities, raised to a power.

    The power lets a lead count as sure once it stands out from the noise of the mean. Without it the loss
    would want every draw sure of the label, which one that sees little can be only by memorising.
    """
    if draws == 1:
        return logits
    return _power(draws) * logits.log_softmax(dim=1).view(-1, draws, logits.shape[1]).logsumexp(dim=1)


def predict(classifier: Classifier, examples: Examples, which: Ints, draws: int, seed: int) -> Doubles:
    """Each example's probabilities, averaged over a fixed number of draws. They carry no bound."""
    random, repeated = np.random.default_rng([seed, 1]), np.repeat(which, draws)
    rows = [
        classifier.forward(*examples.draw(classifier.model, part, random))
        for part in np.array_split(repeated, math.ceil(len(repeated) / 256))
    ]
    means: Doubles = np.concatenate(rows).reshape(len(which), draws, -1).mean(axis=1)
    return means


def _power(draws: int) -> float:
    """1 for one draw, and growing as the mean's noise falls. The factor is empirical."""
    return 2 * math.sqrt(draws) - 1


def _pace(done: float) -> float:
    """A short linear rise, then half a cosine down to zero."""
    return min(done / 0.05, (1 + math.cos(math.pi * done)) / 2)


def _fit_inputs(graph: Graph, kind: str, random: np.random.Generator) -> Inputs:
    rows = graph.info.nodes if kind == "labels" and isinstance(graph, MemoryGraph) else _RANGE_ROWS
    vertices = random.choice(graph.info.nodes, min(rows, graph.info.nodes), replace=False)
    return Inputs.fit(kind, graph.feature(vertices if kind in ("labels", "features") else vertices[:0]))
