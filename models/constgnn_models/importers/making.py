"""Make a model of one run of a module, and hold it to that run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from constgnn_models.importers.calls import Call, history
from constgnn_models.importers.folding import Imported, fold, logit_steps
from constgnn_models.importers.lowering import HEADS, Ending, ending_of, lower
from constgnn_models.importers.parity import check_parity
from constgnn_models.importers.probes import Probe
from constgnn_models.importers.running import Run, Runner
from constgnn_models.model.model import Model
from constgnn_storage.errors import InvalidRequest


class Made(NamedTuple):
    model: Model
    lines: list[str]
    checks: list[tuple[Probe, Ending]]
    worst: float
    """The largest difference in those."""
    run: Run

    @property
    def weighted(self) -> bool:
        return any(step.edges.weighted for step in self.model.aggregations)


class Maker(NamedTuple):
    runner: Runner
    classes: Sequence[str]
    head: str | None

    def make(self, run: Run) -> Made:
        (runner, classes, head), probe = self, run.probe
        ending = ending_of(outputs := runner.outputs(run), classes, head)
        if folded := (None if head in HEADS[1:] or probe.typed else _fold_chain(outputs[0], classes)):
            (model, lines), checks = folded[0], [(probe, ending._replace(logits=(folded[1],)))]
        else:
            model, lines = lower(ending, classes, probe.widths.get("", 0), probe.typed)
            # A constant that the module works out from the graph shows only on another graph.
            other = runner.run(probe.larger(), run.offer)
            checks = [(probe, ending), (other.probe, ending_of(runner.outputs(other), classes, head))]
        made = Made(model, lines, checks, 0, run)
        return made._replace(worst=max(check_parity(model, *check, made.weighted) for check in checks))


def _fold_chain(output: Call, classes: Sequence[str]) -> tuple[Imported, Call] | None:
    """If the module is a plain GraphSAGE or GCN: the model that its state_dict gives, and its logits."""
    calls = history(output)
    if any(call.meaning.plain is None for call in calls):
        return None
    made = [(step, call) for call in calls for step in call.meaning.plain or ()]
    with suppress(InvalidRequest):
        imported = fold(steps := [step for step, _ in made], classes)
        return imported, made[logit_steps(steps, imported.model.classes) - 1][1]
    return None
