"""Testing a stored index against the graph, row by row, from the features and the edges upwards."""

from collections.abc import Sequence

import numpy as np

from constgnn_models.index.allowances import Allowance
from constgnn_models.index.build import count_lists, first_inputs, parts
from constgnn_models.index.layout import Row, Values
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.linear import Linear, product_rounding
from constgnn_models.model.steps.sources import Inputs
from constgnn_models.model.steps.step import BOUND, ROUNDED, lengths
from constgnn_storage.arrays import ROUNDING, Bools, Bytes, Doubles, Ints
from constgnn_storage.graph.data import Progress
from constgnn_storage.stores.indexing import Whole


def faults(
    levels: Sequence[Level], allowance: Allowance, graph: Whole, columns: Sequence[Bytes], progress: Progress
) -> Ints:
    """The vertices that break the invariant."""
    wrong = np.zeros(graph.info.nodes, bool)
    for at, level in enumerate(levels):
        for part in parts(level, graph.info.nodes, "Checking", progress):
            stored, inputs = np.array(columns[at][part]), None
            fresh = stored.copy()
            level.fields(fresh)["degree"] = level.fields(fresh)["looped"] = 0
            if at:
                level.restart(fresh, columns[at - 1], count_lists(level, fresh, graph, part), None)
            else:
                inputs = first_inputs(level, fresh, graph, part)
            records, true = level.fields(stored), level.fields(fresh)
            bad = records["version"] > graph.info.version
            for name in true.dtype.names or ():
                bad |= records[name] != true[name]
            if level.is_last:
                handed = np.array(stored[:, :0])
            else:
                handed = np.array(levels[at + 1].given(columns[at + 1][part], level))
            if "type" in (true.dtype.names or ()):
                known = (true["type"] >= 0) & (true["type"] < len(level.rows))
                bad |= ~known if level.is_last else handed.view(np.int64)[:, 0] != true["type"]
            for kind, which, rows in level.by_type(fresh, write=False):
                own = inputs and inputs.take(which)
                bad[which] |= _faulty(kind, stored[which], rows, handed[which], own, allowance)
            wrong[part] |= bad
    return np.flatnonzero(wrong)


def _faulty(
    kind: Row, stored: Bytes, fresh: Bytes, handed: Bytes, inputs: Inputs | None, allowance: Allowance
) -> Bools:
    """`fresh` are the same rows with their states made anew, and `handed` is what the next level holds."""
    held, true, records = kind.evaluate(stored, inputs), kind.evaluate(fresh, inputs), kind.fields(stored)
    slack = _float32_slack(kind, true, len(stored))
    out = kind.outdated(stored) & ~kind.worn(fresh)
    out |= _differ({value: held[value] for value in kind.gathered}, true, np.zeros(len(stored)))
    if handed.size or "handed" in (records.dtype.names or ()):
        upper = handed.view(kind.handed_type)[:, 0] if handed.size else records["handed"]
        out |= _differ(kind.read(upper, kind.handed), true, slack)
    for value, (message, facts, carried) in kind.messages(stored, true).items():
        published = records[f"facts {value}"]
        allowed = (published[:, BOUND] + allowance.distance(kind.number)) * (1 + 1e-3) + slack
        allowed += 2 * (facts[:, ROUNDED] + published[:, ROUNDED]) + ROUNDING * lengths(message)
        out |= ~(lengths(message - records[f"sent {value}"]) + carried <= allowed)
    return out


def _differ(held: Values, true: Values, slack: Doubles) -> Bools:
    """By more than rounding, or by claiming a smaller bound."""
    out = np.zeros(len(slack), bool)
    for value, (rows, errors) in held.items():
        right, (bound, rounding) = true[value]
        room = slack + 2 * (rounding + errors[ROUNDED]) + ROUNDING * lengths(right)
        out |= ~((lengths(rows - right) <= room) & (errors[BOUND] * (1 + 1e-3) + room >= bound))
    return out


def _float32_slack(kind: Row, values: Values, count: int) -> Doubles:
    """What the products may have lost, in rows that work in float32 and keep no estimate of that."""
    slack = np.zeros(count)
    for value in filter(None, () if kind.bounded else values):
        step, given = kind.model.steps[value - 1]
        if isinstance(step, Linear) and given[0] in values:
            rows = values[given[0]].rows
            slack += (
                2 * product_rounding(rows.shape[1]) * (step.slope * lengths(rows) + lengths(step.bias[None]))
            )
    return slack
