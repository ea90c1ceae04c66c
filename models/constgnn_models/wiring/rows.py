"""The row of a node of one type, at one level of a wired model.

It is all that the node has worked out there. Exact answers make such rows and throw them away, and
an index stores them: "Wired indexes" in docs/graph-format.md.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constgnn_models.steps.aggregation import Aggregation, Arcs, Around
from constgnn_models.steps.linear import has_rounded_bias
from constgnn_models.steps.sources import Source
from constgnn_models.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_models.steps.wired import Wired
from constgnn_storage.arrays import ROUNDING, Bools, Bytes, Doubles, Ints
from constgnn_storage.graph.relations import COPIES, RELATION, WEIGHT
from constgnn_storage.graph.types import RelationKey

Values = dict[int, Bounded]
ALWAYS_PUBLISHES = 32
"""A node with no more neighbours than this may not drift. It is cheap to publish, and there are many."""
_STALE = 4
"""A published bound or estimate of rounding that is off by this factor is published again."""
_RESTART = 2.0**-40


class Links(NamedTuple):
    """Row `sources[i]` of a table sends to row `targets[i]` of a level."""

    targets: Ints
    sources: Ints
    loops: Bools
    """Which of them join a node to itself."""
    traits: Ints
    """As `graph/relations.py` has them."""

    def where(self, which: Bools) -> "Links":
        return self if which.all() else Links._make(column[which] for column in self)


class Row:
    """A row holds, as bytes:

    degree, looped   the node's number of neighbours, and whether it is one of them
    version          that of the batch which last wrote the row
    type             its number, in a graph with types
    state            of each aggregation that ends at this level
    kept             each value that the node itself needs later, with its errors
    sent             what it has published to each aggregation of the next level: a message, and its
                     bound, rounding and length
    """

    def __init__(
        self, model: Wired, number: int, node_type: str, below: Mapping[str, "Row"], precise: bool
    ) -> None:
        """`below` has the row of each type, one level down.

        Vectors are worked out in float64. They are kept and sent in float32, unless the row is `precise`.
        """
        self._number = np.dtype("<f8" if precise else "<f4")
        self._restarts = precise and not any(has_rounded_bias(step) for step, _ in model.wires)
        self.model, self._senders, self.below = model, below, below.get(node_type)
        depths, sizes, types = model.depths, model.sizes, model.node_types
        mine, needed = [value for value, each in enumerate(types) if each == node_type], _needed_until(model)
        self._own = [value for value in mine if value and depths[value] == number]
        self._gathered, self._sent = (
            {
                value: step
                for value, step in _aggregations(model, depth).items()
                if step.edges.relation[end] == node_type
            }
            for depth, end in ((number, 2), (number + 1, 0))
        )
        self.kept = [value for value in mine if depths[value] <= number < needed[value]]
        self._for_messages = _ancestors(model, (model.wires[value - 1].inputs[0] for value in self._sent))
        self._may_drift = _may_drift(model) & self._sent.keys()
        self.sends_by_degree = any(step.scales_by_degree for step in self._sent.values())

        doubles = [(f"state {v}", step.state_width(sizes[v])) for v, step in self._gathered.items()]
        doubles += [(f"errors {v}", 2) for v in self.kept] + [(f"facts {v}", 3) for v in self._sent]
        floats = [(f"kept {v}", sizes[v]) for v in self.kept] + [(f"sent {v}", sizes[v]) for v in self._sent]
        floats.append(("padding", sum(width for _, width in floats) % 2))
        self.type = np.dtype(
            header(bool(node_type))
            + [(name, "<f8", (width,)) for name, width in doubles]
            + [(name, self._number, (width,)) for name, width in floats]
        )

    @property
    def drifts(self) -> bool:
        return bool(self._may_drift)

    def pad(self, size: int) -> None:
        """To so many bytes, which the rows of all types share."""
        self.type = np.dtype([*self.type.descr, ("rest", "u1", (size - self.type.itemsize,))])

    def fields(self, rows: Bytes) -> NDArray[Any]:
        """A view of the same memory."""
        return rows.reshape(-1).view(self.type)

    def gather(
        self,
        rows: Bytes,
        own: Bytes,
        table: Bytes,
        terms: Iterable[tuple[Links, float]],
        relations: Mapping[RelationKey, int],
    ) -> None:
        """See `Level.gather`. Rows of other types are left as they are, since no link of ours leads there."""
        assert self.below
        records, floats = self.fields(rows), table.view(self._number)
        floats.flags.writeable = False  # kernels are compiled anew for a writable array
        for value, step in self._gathered.items():
            state, inputs = records[f"state {value}"].copy(), self.model.wires[value - 1].inputs
            queries = self.below.fields(own)[f"kept {inputs[1]}"] if inputs[1:] else None
            sent = self._senders[step.edges.relation[0]].type.fields
            assert sent
            place = (
                sent[f"sent {value}"][1] // floats.itemsize,
                self.model.sizes[value],
                sent[f"facts {value}"][1] // 8,
            )
            for links, sign in terms:
                links = (
                    links.where(links.traits[:, RELATION] == relations[step.edges.relation])
                    if relations
                    else links
                )
                targets, sources, loops, traits = links.where(~links.loops) if step.skips_loops else links
                copies = np.full(len(targets), sign) * (traits[:, COPIES] if traits.shape[1] else 1)
                factors = sign * traits[:, WEIGHT].view(np.float64) if step.edges.weighted else copies
                step.add(state, Arcs(targets, sources, factors, floats, *place, copies, loops), queries)
            records[f"state {value}"] = state

    def worn(self, rows: Bytes) -> Bools:
        """The nodes whose states must be made afresh from their lists."""
        states = (step.worn(self.fields(rows)[f"state {value}"]) for value, step in self._gathered.items())
        return np.asarray(np.any([np.zeros(len(rows), bool), *states], axis=0))

    def asks_anew(self, own: Bytes, own_before: Bytes) -> Bools:
        """So must those of nodes whose queries, in their rows one level down, have changed."""
        assert self.below
        out, (new, old) = np.zeros(len(own), bool), map(self.below.read, (own, own_before))
        for value in self._gathered:
            for query in self.model.wires[value - 1].inputs[1:]:
                out |= (new[query].rows != old[query].rows).any(axis=1)
        return out

    def empty(self, rows: Bytes) -> None:
        for value in self._gathered:
            self.fields(rows)[f"state {value}"] = 0

    def evaluate(self, rows: Bytes, own: Any, *, messages_only: bool = False) -> Values:
        """The nodes' values, from their states and `own`: their rows one level down, or their `Inputs`."""
        records, around = self.fields(rows), self._around(rows)
        given = (
            self.below.read(own) if self.below else {0: Bounded.exact(own.features[:, : self.model.features])}
        )
        values = {value: each.widened() for value, each in given.items()}
        with np.errstate(all="ignore"):
            for value in self._own:
                step, inputs = self.model.wires[value - 1]
                if messages_only and value not in self._for_messages:
                    continue
                if isinstance(step, Aggregation):
                    mine = [values[each] for each in inputs[not step.includes_self :]]
                    values[value] = step.finish(records[f"state {value}"], around, mine)
                elif isinstance(step, Source):
                    values[value] = Bounded.exact(step.read(own)).widened()
                else:
                    values[value] = step.apply([values[each] for each in inputs])
        return values

    def read(self, rows: Bytes) -> Values:
        """Those that the rows keep."""
        records = self.fields(rows)
        return {v: Bounded(records[f"kept {v}"], records[f"errors {v}"].T) for v in self.kept}

    def keep(self, rows: Bytes, values: Values) -> None:
        records = self.fields(rows)
        for value in self.kept:
            vectors, errors = self._held(values[value])
            records[f"kept {value}"], records[f"errors {value}"] = vectors, errors.T

    def drifted(self, rows: Bytes, values: Values, drift: float) -> Bools:
        """The nodes whose published bounds no longer hold, or have become far too large."""
        out = np.zeros(len(rows), bool)
        for value, (message, facts, carried) in self._messages(rows, values, drift).items():
            old = self.fields(rows)[f"facts {value}"]
            out |= ~(self._distance(rows, value, message) + carried <= old[:, BOUND])
            out |= (old[:, :2] > _STALE * facts[:, :2]).any(axis=1) | (
                facts[:, ROUNDED] > _STALE * old[:, ROUNDED]
            )
        return out

    def faults(self, stored: Bytes, fresh: Bytes, own: Any) -> Bools:
        """The `stored` rows that differ, by more than rounding, from those whose states are `fresh`."""
        true = self.evaluate(fresh, own)
        out = _differ(len(stored), self.evaluate(stored, own), true) | _differ(
            len(stored), self.read(stored), true
        )
        for value, (message, facts, carried) in self._messages(stored, true, 0).items():
            held = self.fields(stored)[f"facts {value}"]
            allowed = held[:, BOUND] * (1 + 1e-3) + 2 * (facts[:, ROUNDED] + held[:, ROUNDED])
            allowed += ROUNDING * lengths(message)
            out |= ~(self._distance(stored, value, message) + carried <= allowed)
        return out

    def publish(self, rows: Bytes, values: Values, drift: float, which: Bools | slice = slice(None)) -> None:
        """A message may then move by `drift` times its length before it must be published again."""
        records = self.fields(rows)
        for value, (message, facts, _) in self._messages(rows, values, drift).items():
            records[f"sent {value}"][which], records[f"facts {value}"][which] = message[which], facts[which]

    def _messages(
        self, rows: Bytes, values: Values, drift: float
    ) -> dict[int, tuple[NDArray[Any], Doubles, Doubles]]:
        """Each as it is now, the facts to publish with it, and the error that it carries."""
        around, out = self._around(rows), {}
        for value, step in self._sent.items():
            message, errors = values[self.model.wires[value - 1].inputs[0]]
            if step.scales_by_degree:
                scales = step.scales(around)
                message, errors = message * scales[:, None], errors * scales
            message, errors = self._held(Bounded(message, errors))
            sizes = lengths(message)
            allowance = drift * sizes * (around.degrees > ALWAYS_PUBLISHES) if value in self._may_drift else 0
            facts = np.column_stack([errors[BOUND] + allowance, errors[ROUNDED], sizes])
            out[value] = message, facts, errors[BOUND]
        return out

    def _held(self, value: Bounded) -> Bounded:
        """As a row holds it. "Rounding" in docs/proof-wired.md says why a tiny estimate starts again."""
        rows, errors = value.kept_as(self._number)
        if self._restarts:
            sizes, errors = lengths(rows), errors.copy()
            tiny = errors[ROUNDED] <= ROUNDING * sizes
            np.minimum(errors[ROUNDED], _RESTART * sizes, out=errors[ROUNDED], where=tiny)
        return Bounded(rows, errors)

    def _distance(self, rows: Bytes, value: int, message: NDArray[Any]) -> Doubles:
        return lengths(message - self.fields(rows)[f"sent {value}"])

    def _around(self, rows: Bytes) -> Around:
        records = self.fields(rows)
        return Around(records["degree"], records["looped"])


def header(typed: bool) -> list[tuple[str, str]]:
    return [(name, "<i8") for name in ("degree", "version", "looped", *["type"] * typed)]


def _differ(count: int, held: Values, true: Values) -> Bools:
    """By more than rounding, or by claiming a smaller bound."""
    out = np.zeros(count, bool)
    for value, (rows, errors) in held.items():
        right, (bound, rounding) = true[value]
        slack = 2 * (rounding + errors[ROUNDED]) + 1e-6 * lengths(right)
        out |= ~((lengths(rows - right) <= slack) & (errors[BOUND] * (1 + 1e-3) + slack >= bound))
    return out


def _aggregations(model: Wired, depth: int) -> dict[int, Aggregation]:
    steps = ((value, wire.step) for value, wire in enumerate(model.wires, 1) if model.depths[value] == depth)
    return {value: step for value, step in steps if isinstance(step, Aggregation)}


def _needed_until(model: Wired) -> list[int]:
    """The last level at which a node reads each of its own values. A message is made one level down."""
    needed = list(model.depths)
    for value in model.embeddings:
        needed[value] = max(model.depths) + 1
    for (step, inputs), depth in zip(model.wires, model.depths[1:], strict=True):
        for place, given in enumerate(inputs):
            only_sent = isinstance(step, Aggregation) and not (place or step.includes_self)
            needed[given] = max(needed[given], depth - only_sent)
    return needed


def _ancestors(model: Wired, values: Iterable[int]) -> set[int]:
    """With the values themselves."""
    found = set(values)
    for value in range(len(model.wires), 0, -1):
        if value in found:
            found.update(model.wires[value - 1].inputs)
    return found


def _may_drift(model: Wired) -> set[int]:
    """The aggregations whose messages may be stale: none that is or feeds one without an error rule.

    Nor those whose messages change only with the features, which is seldom.
    """
    steps = {value: step for value, (step, _) in enumerate(model.wires, 1) if isinstance(step, Aggregation)}
    exact = _ancestors(model, (value for value, step in steps.items() if not step.tolerant))
    return {
        value for value, step in steps.items() if model.depths[value] > 1 or step.scales_by_degree
    } - exact
