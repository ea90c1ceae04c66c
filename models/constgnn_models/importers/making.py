"""Make a model of one run of a module, and hold it to that run."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from constgnn_models.importers.lowering import Ending, ending_of, lower
from constgnn_models.importers.parity import check_parity
from constgnn_models.importers.probes import Probe
from constgnn_models.importers.running import Run, Runner
from constgnn_models.model.model import Model
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.types import RelationKey

_OUT_OF_ORDER = (
    "the module depends on the order of its relations, and the graph has another order than its metadata. "
    "Give it the order that it was trained with, as in forward=lambda module, x_dict, edge_index_dict: "
    "module(x_dict, {key: edge_index_dict[key] for key in order})"
)


class Made(NamedTuple):
    model: Model
    lines: list[str]
    checks: list[tuple[Probe, Ending]]
    worst: float
    """The largest difference in those."""
    run: Run

    @property
    def weighted(self) -> bool:
        return any(step.reads_weights for step in self.model.aggregations)


class Maker(NamedTuple):
    runner: Runner
    classes: Sequence[str]
    head: str | None

    def make(self, run: Run) -> Made:
        (runner, classes, head), probe = self, run.probe
        ending = ending_of(runner.outputs(run), classes, head)
        model, lines = lower(ending, classes, probe.widths.get("", 0), probe.typed)
        if not (probe.typed or probe.both_ways) and any(step.edges.reversed for step in model.aggregations):
            # A graph without types has the reverse of its edges only if it is undirected.
            return self.make(runner.run(probe.but(both_ways=True), run.offer))
        # A constant that the module works out from the graph shows only on another graph.
        order = _own_order(runner.module, probe.relations)
        other = runner.run(probe.but(nodes=97, relations=order), run.offer)
        checks = [(probe, ending), (other.probe, ending_of(runner.outputs(other), classes, head))]
        made = Made(model, lines, checks, 0, run)
        worst = check_parity(model, *checks[0], made.weighted)
        try:
            return made._replace(worst=max(worst, check_parity(model, *checks[1], made.weighted)))
        except InvalidRequest as error:
            raise InvalidRequest(_OUT_OF_ORDER if order != probe.relations else str(error)) from error


def _own_order(module: torch.nn.Module, relations: tuple[RelationKey, ...]) -> tuple[RelationKey, ...]:
    """That of the metadata which a layer was made with. HGTConv computes something else in any other."""
    listed = [key for part in module.modules() for key in getattr(part, "edge_types", None) or ()]
    return tuple(sorted(relations, key=[*listed, *relations].index))
