"""Make a model of one run of a module, and hold it to that run."""

from collections.abc import Sequence
from typing import NamedTuple

from constgnn_models.importers.lowering import Ending, ending_of, lower
from constgnn_models.importers.parity import check_parity
from constgnn_models.importers.probes import Probe
from constgnn_models.importers.running import Run, Runner
from constgnn_models.model.model import Model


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
            return self.make(
                runner.run(Probe(probe.widths, (), positive=probe.positive, both_ways=True), run.offer)
            )
        # A constant that the module works out from the graph shows only on another graph.
        other = runner.run(probe.larger(), run.offer)
        checks = [(probe, ending), (other.probe, ending_of(runner.outputs(other), classes, head))]
        made = Made(model, lines, checks, 0, run)
        return made._replace(worst=max(check_parity(model, *check, made.weighted) for check in checks))
