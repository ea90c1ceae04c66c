"""The row of a node of one type at one level, and the values that follow from it.

Level l works out the model's layer l. Exact answers make such rows and throw them away, and an index stores
them: "Indexes" in docs/reference/graph-format.md.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from constgnn_models.index.allowances import MOST_DRIFT, NONE, Allowance, portions
from constgnn_models.index.programs import add_programmed
from constgnn_models.model.model import Model
from constgnn_models.model.steps.aggregation import Aggregation, Arcs, Around, States
from constgnn_models.model.steps.linear import has_rounded_bias
from constgnn_models.model.steps.sources import Inputs, Source
from constgnn_models.model.steps.step import BOUND, ROUNDED, Bounded, lengths
from constgnn_storage.arrays import ROUNDING, Bools, Bytes, Doubles, Floats, Ints
from constgnn_storage.graph.events import ReadEvents, every_slot, numbers_in
from constgnn_storage.graph.relations import COPIES, PAIR, RELATION, WEIGHT
from constgnn_storage.graph.types import RelationKey
from constgnn_storage.jit import reordering_kernel

Values = dict[int, Bounded]
Records = NDArray[Any]
HEADER = [("degree", "<i8"), ("version", "<i8"), ("looped", "<i8")]
_FACTS = np.dtype(("<f8", (3,)))
_STALE = 4
"""A published bound or estimate of rounding that is off by this factor is published again."""
_RESTART = 2.0**-40
_NO_NUMBERS = np.empty(0)


class Numbers(Enum):
    SHARED_BOUND = "The rows share one bound and one estimate of rounding, and work in float32."
    SINGLE = "Each value has its own. It is worked out in float64, and held in float32."
    DOUBLE = "The same, held in float64."


class Links(NamedTuple):
    """Row `targets[i]` gains the messages in row `coming[i]` of a table, and loses `going[i]`'s."""

    targets: Ints
    coming: Ints
    loops: Bools
    """Which of them join a node to itself."""
    traits: Ints
    """As `graph/relations.py` has them."""
    events: ReadEvents | None = None
    going: Ints = np.empty(0, np.int64)
    """Empty if nothing goes. Otherwise -1 stands for no message, here and in `coming`."""

    def where(self, which: Bools) -> "Links":
        return self if which.all() else self._take(which)

    def one_by_one(self, width: int) -> tuple["Links", Floats]:
        """A link for each event in place of each pair, and so many of its features."""
        if self.traits.shape[1] <= PAIR:
            return self, np.empty((len(self.targets), 0), np.float32)
        assert self.events
        which, slots = every_slot(self.traits[:, COPIES])
        links = self._take(which)
        weights, features = numbers_in(self.events(links.traits[:, PAIR], slots), width)
        links.traits[:, COPIES], links.traits[:, WEIGHT] = 1, weights.astype(float).view(np.int64)
        return links, features

    def _take(self, which: Bools | Ints) -> "Links":
        going = self.going[which] if len(self.going) else self.going
        return Links(
            self.targets[which], self.coming[which], self.loops[which], self.traits[which], self.events, going
        )


class Message(NamedTuple):
    """As a node would publish it now."""

    rows: NDArray[Any]
    facts: Doubles
    """Its bound, with its allowance; its rounding; and its length."""
    carried: Doubles
    """Its bound without the allowance."""


class Row:
    """A row holds all that its level needs of the node itself:

    degree, looped   the node's number of neighbours, and whether it is one of them
    version          that of the batch which last wrote the row
    given            what the level below has handed up: the node's type, and those of its own values that
                     this level or a later one reads
    state            of each aggregation of this layer, and any query that it was made with
    sent             each message that it has published to the next layer, with its `Message.facts`
    """

    def __init__(
        self, model: Model, number: int, node_type: str, below: Mapping[str, "Row"], numbers: Numbers
    ) -> None:
        """`below` has the row of each type, one level down. `lay_out` must follow."""
        self.model, self.number, self._senders = model, number, below
        self.bounded = numbers != Numbers.SHARED_BOUND
        self._held_as: np.dtype[Any] = np.dtype("<f8" if numbers == Numbers.DOUBLE else "<f4")
        self._worked_as = np.float64 if self.bounded else np.float32
        self._restarts = numbers == Numbers.DOUBLE and not any(has_rounded_bias(s) for s, _ in model.steps)
        layer, *later = model.layers[number:]
        mine, needed = (
            {v for v, each in enumerate(model.node_types) if each == node_type},
            _needed_until(model),
        )
        self._own = sorted(mine.intersection([*layer.aggregate, *layer.update]))
        self.gathered = {value: step for value, step in layer.aggregate.items() if value in mine}
        self._asking = {v: inputs[1] for v in self.gathered if (inputs := model.steps[v - 1].inputs)[1:]}
        self.sent = {
            value: step
            for value, step in (later[0].aggregate if later else {}).items()
            if step.edges.relation[0] == node_type
        }
        self._for_messages = set(later[0].message if later else ())
        self.given = below[node_type].handed if below else []
        self.handed: list[int] = [v for v in sorted(mine) if model.depths[v] <= number < needed[v]]
        """To the next level. At the last, this is the embedding."""
        self._portions = portions(model)
        self.drifts = bool(self._portions.keys() & self.sent.keys())
        self.sends_by_degree = any(step.scales_by_degree for step in self.sent.values())
        self._type_field = [("type", "<i8")] * bool(node_type)
        fields: list[Any] = [(f"errors {value}", "<f8", (2,)) for value in self.handed if self.bounded]
        fields += [(f"vector {value}", self._held_as, (model.sizes[value],)) for value in self.handed]
        self.handed_type = np.dtype([*self._type_field, *fields], align=True)
        self._node_type = node_type

    def lay_out(self, keeps_embedding: bool) -> None:
        sizes, below = self.model.sizes, self._senders.get(self._node_type)
        fields: list[Any] = [*HEADER, ("given", below.handed_type if below else self._type_field)]
        fields += [(f"state {v}", "<f8", (step.state_width(sizes[v]),)) for v, step in self.gathered.items()]
        for value, query in self._asking.items():
            fields += [(f"slack {value}", "<f8"), (f"query {value}", self._held_as, (sizes[query],))]
            fields += [(f"rounding {value}", "<f8")] * bool(self.gathered[value].program)
        for value in self.sent:
            fields += [
                (f"facts {value}", _FACTS),
                (f"sent {value}", self._held_as, (self._sent_width(value),)),
            ]
        self.type = np.dtype(fields + [("handed", self.handed_type)] * keeps_embedding, align=True)
        self._places = {name: place for name, (_, place, *_) in (self.type.fields or {}).items()}
        self.first_sent = min((self._places[f"facts {value}"] for value in self.sent), default=None)

    def fields(self, rows: Bytes) -> Records:
        """A view of the same memory."""
        return np.frombuffer(rows, self.type)

    def place(self, *names: str) -> int:
        """The byte at which a field starts, or a field of that."""
        record: Any = self.type
        place = 0
        for name in names:
            record, offset = record.fields[name][:2]
            place += offset
        return place

    def gather(self, rows: Bytes, table: Bytes, links: Links, relations: Mapping[RelationKey, int]) -> None:
        """See `Level.gather`. Rows of other types are left as they are, since no link of ours leads there."""
        messages, facts = table.view(self._held_as), table.view(np.float64)
        messages.flags.writeable = facts.flags.writeable = False  # or kernels would be compiled twice
        for value, step in self.gathered.items():
            own = (
                links.where(links.traits[:, RELATION] == relations[step.edges.relation])
                if relations
                else links
            )
            own, program = own.where(~own.loops) if step.skips_loops else own, step.program
            features = np.empty((len(own.targets), 0), np.float32)
            if program and step.reads_each_edge:
                own, features = own.one_by_one(program.features)
            targets, coming, loops, traits, _, going = own
            copies = traits[:, COPIES].astype(float) if traits.shape[1] else _NO_NUMBERS
            factors = traits[:, WEIGHT].copy().view(float) if step.edges.weighted else copies
            sender = self._senders[step.edges.relation[0]]
            fact = sender._places[f"facts {value}"] - sender.type.itemsize + table.shape[1]
            message = messages, (fact + _FACTS.itemsize) // messages.itemsize, self._sent_width(value)
            arcs = Arcs(targets, coming, going, copies, factors, loops, *message, facts, fact // 8)
            if step.program:
                add_programmed(
                    step, self.states(rows, value), arcs, self._queries(rows, value), traits, features
                )
                continue
            with np.errstate(invalid="ignore"):  # the rows of other types hold no query
                asked = self.fields(rows)[f"query {value}"].astype(float) if value in self._asking else None
            step.add(self.states(rows, value), arcs, asked)

    def states(self, rows: Bytes, value: int) -> States:
        name = f"state {value}"
        return States(rows.view(np.float64), self._places[name] // 8, self.type[name].shape[0])

    def ask(self, rows: Bytes, allowance: Allowance) -> None:
        """Publish the nodes' queries to their own states, which must then be made afresh."""
        records = self.fields(rows)
        for value, query in self._asking.items():
            share = self._share(value, records, allowance)
            vectors, errors = self.read(records["given"], [query])[query]
            records[f"query {value}"] = vectors
            if self.gathered[value].program:  # each edge's bound counts the query's, so that is published too
                records[f"slack {value}"] = errors[BOUND] + share * lengths(vectors)
                records[f"rounding {value}"] = errors[ROUNDED]
            else:
                records[f"slack {value}"] = self.gathered[value].query_allowance * share

    def empty(self, rows: Bytes) -> None:
        for value in self.gathered:
            self.fields(rows)[f"state {value}"] = 0

    def worn(self, rows: Bytes) -> Bools:
        out = np.zeros(len(rows), bool)
        for value, step in self.gathered.items():
            out |= step.worn(self.states(rows, value))
        return out

    def outdated(self, rows: Bytes) -> Bools:
        """The nodes whose states must be made afresh: they are worn, or a query has left its allowance."""
        out, records = self.worn(rows), self.fields(rows)
        for value, query in self._asking.items():
            moved = self._moved(rows, f"query {value}", records["given"][f"vector {query}"])
            if self.gathered[value].program:
                (bound, rounding), old = records["given"][f"errors {query}"].T, records[f"rounding {value}"]
                out |= (rounding > _STALE * old) | (old > _STALE * rounding)
                room = bound + MOST_DRIFT * lengths(records[f"query {value}"])
                out |= records[f"slack {value}"] > _STALE * room
                moved = moved + bound
            out |= ~(moved <= records[f"slack {value}"])
        return out

    def evaluate(self, rows: Bytes, inputs: Inputs | None = None, *, messages_only: bool = False) -> Values:
        """The nodes' values. Only level 0 takes `inputs`."""
        records, none = self.fields(rows), np.zeros((2, len(rows)))
        around, values = Around(records["degree"], records["looped"]), self.read(records["given"], self.given)
        if inputs:
            values[0] = Bounded(inputs.features[:, : self.model.features], none)
        if self.bounded:
            values = {value: each.widened() for value, each in values.items()}
        for value in self._own:
            if messages_only and value not in self._for_messages:
                continue
            step, given = self.model.steps[value - 1]
            if isinstance(step, Aggregation):
                own = [values[given[0]]] if step.includes_self else []
                if given[1:] and not step.program:
                    errors = values[given[1]].errors + np.outer([1, 0], records[f"slack {value}"])
                    own.append(Bounded(records[f"query {value}"].astype(float), errors))
                values[value] = step.finish(self.states(rows, value), around, own, self._worked_as)
            elif isinstance(step, Source):
                assert inputs
                values[value] = Bounded(step.read(inputs), none).widened()
            elif self.bounded:
                values[value] = step.apply([values[each] for each in given])
            else:
                values[value] = Bounded(step.vectors(*[values[each].rows for each in given]), none)
        return values

    def read(self, records: Records, held: list[int]) -> Values:
        """These values, from records that some level has handed up."""
        if not self.bounded:
            return {value: Bounded.exact(records[f"vector {value}"]) for value in held}
        return {value: Bounded(records[f"vector {value}"], records[f"errors {value}"].T) for value in held}

    def hand(self, records: Records, values: Values) -> None:
        for value in self.handed:
            records[f"vector {value}"], errors = self._held(values[value])
            if self.bounded:
                records[f"errors {value}"] = errors.T

    def messages(self, rows: Bytes, values: Values, allowance: Allowance = NONE) -> dict[int, Message]:
        records, out = self.fields(rows), {}
        for value, step in self.sent.items():
            message, errors = values[self.model.steps[value - 1].inputs[0]]
            if step.scales_by_degree:
                scales = step.scales(Around(records["degree"], records["looped"]))
                message, errors = message * scales[:, None], errors * scales
            message, errors = self._held(Bounded(message, errors))
            facts = np.column_stack([*errors, lengths(message)])
            facts[:, BOUND] += self._share(value, records, allowance) * facts[:, -1]
            out[value] = Message(message, facts, errors[BOUND])
        return out

    def drifted(self, rows: Bytes, messages: Mapping[int, Message], allowance: Allowance) -> Bools:
        """The nodes whose published bounds no longer hold, or have become far too large."""
        out, records = np.zeros(len(rows), bool), self.fields(rows)
        for value, (message, facts, carried) in messages.items():
            old, moved = records[f"facts {value}"], self._moved(rows, f"sent {value}", message)
            out |= ~(moved + carried <= old[:, BOUND] + allowance.distance(self.number))
            if self.bounded:
                out |= (old[:, :2] > _STALE * facts[:, :2]).any(axis=1)
                out |= facts[:, ROUNDED] > _STALE * old[:, ROUNDED]
        return out

    def publish(self, rows: Bytes, messages: Mapping[int, Message], which: Bools | slice) -> None:
        records = self.fields(rows)
        for value, (message, facts, _) in messages.items():
            records[f"sent {value}"][which], records[f"facts {value}"][which] = message[which], facts[which]

    def allow(self, rows: Bytes, old: Allowance, new: Allowance) -> None:
        """Change the allowance of messages that have not drifted, and that nobody has received yet."""
        records = self.fields(rows)
        for value in self.sent:
            facts = records[f"facts {value}"]
            facts[:, BOUND] -= self._share(value, records, old) * facts[:, -1]
            facts[:, BOUND] += self._share(value, records, new) * facts[:, -1]

    def _sent_width(self, value: int) -> int:
        return self.model.sizes[self.model.steps[value - 1].inputs[0]]

    def _queries(self, rows: Bytes, value: int) -> Bounded:
        """As they were published, for a program."""
        if value not in self._asking:
            return Bounded.exact(np.empty((len(rows), 0)))
        records = self.fields(rows)
        errors = np.stack([records[f"slack {value}"], records[f"rounding {value}"]])
        return Bounded(records[f"query {value}"], errors)

    def _moved(self, rows: Bytes, name: str, vectors: NDArray[Any]) -> Doubles:
        """How far each of these is from the row's vector of that name."""
        place = self._places[name] // self._held_as.itemsize
        return _distances(rows.view(self._held_as), place, np.ascontiguousarray(vectors))

    def _share(self, value: int, records: Records, allowance: Allowance) -> Doubles | float:
        portion = self._portions.get(value)
        return allowance.drift * portion.at(records["degree"]) if portion and allowance.drift else 0.0

    def _held(self, value: Bounded) -> Bounded:
        """As a row holds it. "Rounding" in docs/design/proof-index.md says why a tiny estimate starts
        again.
        """
        rows, errors = value.kept_as(self._held_as)
        if self._restarts:
            tiny = errors[ROUNDED] <= ROUNDING * (sizes := lengths(rows))
            np.minimum(errors[ROUNDED], _RESTART * sizes, out=errors[ROUNDED], where=tiny)
        return Bounded(rows, errors if self.bounded else np.zeros_like(errors))


@reordering_kernel
def _distances(rows: NDArray[Any], place: int, vectors: NDArray[Any]) -> Doubles:
    out, first = np.empty(len(rows)), np.uint64(place)
    for i in range(len(rows)):
        square = 0.0
        for j in range(np.uint64(vectors.shape[1])):
            square += (np.float64(rows[i, first + j]) - vectors[i, j]) ** 2
        out[i] = np.sqrt(square)
    return out


def _needed_until(model: Model) -> list[int]:
    """The last level at which a node reads each of its own values. A message is made one level down."""
    needed = list(model.depths)
    for value in model.embeddings:
        needed[value] = len(model.layers)
    for (step, inputs), depth in zip(model.steps, model.depths[1:], strict=True):
        for place, given in enumerate(inputs):
            only_sent = isinstance(step, Aggregation) and not (place or step.includes_self)
            needed[given] = max(needed[given], depth - only_sent)
    return needed
