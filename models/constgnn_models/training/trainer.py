"""Train a GraphSAGE through the oracles. Neither a step nor a validation depends on the graph's size."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from constgnn_models.device import pick_device
from constgnn_models.model.model import Model
from constgnn_models.training.blocks import Block, Sampler, Task
from constgnn_models.training.module import SageModule
from constgnn_models.training.objectives import Examples, Labels, Links, Objective
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.scaling import Scaling
from constgnn_storage.arrays import Ints
from constgnn_storage.errors import Interrupted, InvalidRequest
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.types import relation_named
from constgnn_storage.sampling.meter import Meter

STEPS_A_CHECK = 50
_AVERAGED_STEPS = 50
_SCALING_ROWS = 2048
_RETRIES = 8
_MOST_BYTES = 4 << 30
_DIVERGED = 10.0
_IMPROVEMENT = 0.998
_LOOSE_BALL = 30.0
_SMALL_SPREAD = 0.3
_FAR_COLUMN = (
    "A column of the features lies far from zero for its spread, so the model is never sampled. "
    "Index it for cheap answers, or centre the column, then load and train again."
)
_DEFAULT = Recipe()
_Result = TypeVar("_Result")


class Validation(NamedTuple):
    examples: int
    loss: float
    score: float


class Trained(NamedTuple):
    model: Model
    step: int
    """The one whose weights were kept."""
    steps: int
    held_out: int
    loss: float | None
    score: float | None
    """Accuracy, or from edges the area under the ROC curve, on the examples that also chose the step."""
    baseline: float | None
    """What the commonest label, or chance, scores there."""
    notes: tuple[str, ...]
    """What the user should know of this model, one sentence each."""


def train(
    open_graph: Callable[[], Graph],
    labels: Mapping[str, str] | None = None,
    recipe: Recipe = _DEFAULT,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> Trained:
    """From `labels`, which map node ids to classes, or without them from edges. Nothing is saved."""
    try:
        return Trainer(open_graph, labels, recipe, device).run(progress)
    except torch.OutOfMemoryError as error:
        raise InvalidRequest(f"device {device} has no room for a step: lower batch or fanout") from error


class Trainer:
    """Each batch is read through a new handle, so the graph may be written to meanwhile."""

    def __init__(
        self, open_graph: Callable[[], Graph], labels: Mapping[str, str] | None, recipe: Recipe, device: str
    ) -> None:
        where, graph = pick_device(device), open_graph()
        _check(graph.info, recipe, from_edges=labels is None)
        self._open, self._recipe, self._info = open_graph, recipe, graph.info
        self.task = Task.of(graph.info, labels, recipe.relation)
        self._random = random = np.random.default_rng(recipe.seed)
        self._updates = self.queries = 0
        self.objective: Objective = (
            Links(recipe, random) if labels is None else Labels(graph, labels, recipe, random)
        )
        scalings, self._notes = self._fit_scalings(), tuple[str, ...]()
        if graph.info.simple:
            far = scalings[""].needs_float64 and recipe.aggregator == "mean"
            self.task = self.task._replace(raw=not far)
            self._notes = (_FAR_COLUMN,) if far else tuple(_notes(graph.info, scalings[""], recipe))
        self._module = SageModule(recipe, self.task, scalings, self.objective.classes, random).to(where)
        self.average = copy.deepcopy(self._module)
        """A running mean of the weights, which is what is validated and kept. It obeys the same bound."""
        self._dropout = torch.Generator(where).manual_seed(int(random.integers(2**63)))
        groups = [
            {"params": self._module.matrices(), "weight_decay": recipe.weight_decay},
            {"params": [*self._module.biases, self._module.head_bias], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, recipe.learning_rate, fused=True)

    def _fit_scalings(self) -> dict[str, Scaling]:
        # Dividing by a unit below one would take the saved first layer past the bound that was asked for.
        least_unit = 0.0 if self._recipe.max_norm in (None, math.inf) else 1.0
        # A rare type is found among the neighbours. One that is not found even there is scaled by its ball.
        hops, scalings = int(bool(self._info.types)), {}
        block = self._read(self._random, lambda _, draws: draws.block(draws.vertices(_SCALING_ROWS), hops, 2))
        for name, each in self.task.types.items():
            if each.features:
                ball = np.outer([0, each.radius], np.ones(each.features)).astype(np.float32)
                rows = block.features.get(name, ball)
                scalings[name] = Scaling.fit(rows if len(rows) else ball, least_unit)
        return scalings

    def run(self, progress: Progress) -> Trained:
        recipe, losses, first_loss = self._recipe, list[float](), None
        best, model, kept, to_beat, stale = None, None, 0, math.inf, 0
        for step in range(1, recipe.steps + 1):
            if (loss := self.step()) is not None:
                losses.append(loss)
                first_loss = first_loss or loss
            progress("Training", step, recipe.steps)
            if step % STEPS_A_CHECK and step < recipe.steps:
                continue
            if first_loss is None or not losses:
                raise InvalidRequest(
                    f"found nothing to learn from in graph {self._info.name!r}: "
                    + (
                        "its labelled nodes are gone"
                        if self.objective.classes
                        else "too few nodes have edges"
                    )
                )
            if median(losses) > _DIVERGED * first_loss:
                raise self._divergence(median(losses))
            losses.clear()
            check = self.validate()
            if not check or not best or check.loss < best.loss:
                best, model, kept = check, self.average.export(), step
            if not check or check.loss < to_beat:
                to_beat, stale = _IMPROVEMENT * check.loss if check else math.inf, 0
            elif (stale := stale + 1) == recipe.patience:
                progress("Training", step, step)
                break
        assert model
        if self._info.adj_t:  # no module of PyG's stands behind it, to read that form in its own way
            model = replace(model, needs=model.needs._replace(edges_as="either"))
        if not best:
            return Trained(model, kept, step, 0, None, None, None, self._notes)
        return Trained(model, kept, step, *best, self.objective.baseline, self._notes)

    def step(self) -> float | None:
        """One update. Returns its loss, or None if the draws found no example."""
        batch = self._batch(self._random, partial(self.objective.batch, random=self._random))
        if batch is None:
            return None
        module, (block, targets) = self._module, batch
        loss, _ = self.objective.judge(module, module(block, self._dropout), targets)
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        size = torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        if not math.isfinite(loss.item() + size.item()):
            raise self._divergence(math.inf)
        self._optimizer.step()
        module.bound_norms()
        self._updates += 1
        with torch.no_grad():
            for mean, weights in zip(self.average.parameters(), module.parameters(), strict=True):
                mean.lerp_(weights, max(1 / _AVERAGED_STEPS, 4 / (3 + self._updates)))
        return loss.item()

    @torch.no_grad()
    def validate(self) -> Validation | None:
        """With the same draws each time, so that checks differ only by their weights."""
        random, totals = np.random.default_rng([self._recipe.seed, 1]), np.zeros(3)
        for part in range(self.objective.parts):
            if batch := self._batch(random, partial(self.objective.held_out, part=part)):
                block, targets = batch
                loss, score = self.objective.judge(self.average, self.average(block), targets)
                totals += len(targets) * np.array([1, loss.item(), score.item()])
        if not np.isfinite(totals).all():
            raise self._divergence(math.inf)
        return Validation(int(totals[0]), *(totals[1:] / totals[0]).tolist()) if totals[0] else None

    def _batch(
        self, random: np.random.Generator, choose: Callable[[Graph, Sampler], Examples]
    ) -> tuple[Block, Ints] | None:
        def read(graph: Graph, sampler: Sampler) -> tuple[Block, Ints] | None:
            roots, targets = choose(graph, sampler)
            if not len(targets):
                return None
            return sampler.block(roots, self._recipe.layers, self._recipe.fanout), targets

        return self._read(random, read)

    def _read(self, random: np.random.Generator, read: Callable[[Graph, Sampler], _Result]) -> _Result:
        def attempt() -> _Result:
            graph = self._open()
            if _shape(graph.info) != _shape(self._info) or not graph.info.nodes:
                raise InvalidRequest(f"graph {self._info.name!r} was replaced or emptied during training")
            meter = Meter(graph, 1)
            result = read(graph, Sampler(meter, random, self.task))
            self.queries += int(meter.counts.sum())
            return result

        for _ in range(_RETRIES):
            with suppress(Interrupted):
                return attempt()
        return attempt()

    def _divergence(self, loss: float) -> InvalidRequest:
        return InvalidRequest(
            f"training diverged, to a loss of {loss:.3g} at step {self._updates}: lower the learning rate "
            f"from {self._recipe.learning_rate:g}, or look for extreme values among the features"
        )


def _notes(info: GraphInfo, scaling: Scaling, recipe: Recipe) -> Iterator[str]:
    if (looseness := info.ball.radius / scaling.unit.min() / scaling.spread) > _LOOSE_BALL:
        yield (
            "The features' columns differ in scale, or some rows lie far out. Bounds hold them all in one "
            f"ball, here {looseness:,.0f} times too wide, so certified answers will read most neighbours. "
            "For cheap answers, standardise and clip the columns, then load and train again."
        )
    if recipe.max_norm not in (None, math.inf) and scaling.spread < _SMALL_SPREAD:
        yield (
            f"The features vary by only {scaling.spread:.2g}, too little for weights within a norm of "
            f"{recipe.max_norm:g} to tell nodes apart: scale the features up, or leave max_norm out."
        )


def _shape(info: GraphInfo) -> object:
    return info.width, [each[:2] for each in info.types], [each.key for each in info.relations]


def _check(info: GraphInfo, recipe: Recipe, from_edges: bool) -> None:
    if recipe.relation is not None:
        relation_named(recipe.relation, info.relations)
        if not from_edges:
            raise InvalidRequest("a model learns from labels or from a relation, not from both")
    if recipe.aggregator != "mean":
        info.require_simple("aggregators other than mean")
    if not info.width:
        raise InvalidRequest(
            f"graph {info.name!r} has no features, and GraphSAGE needs them: load it again with --features, "
            "or use `constgnn train rbs`, which learns from structure alone"
        )
    if not info.edges:
        raise InvalidRequest(f"graph {info.name!r} has no edges, so no node has neighbours to learn from")
    if not info.ball.radius:
        raise InvalidRequest(
            f"all nodes of graph {info.name!r} have the same features: nothing can be learnt"
        )
    rows = recipe.batch * (1 + from_edges) * (1 + recipe.fanout) ** (recipe.layers - info.simple)
    if (size := 8 * min(rows, info.nodes) * max(info.width, recipe.hidden)) > _MOST_BYTES:
        raise InvalidRequest(f"a step could need {size / 2**30:,.0f} GiB: lower batch, fanout or layers")
