"""What each number of a traced tensor stands for: one column of one call's result, at one node or edge.

A tensor's *codes* say so, number by number. A function that only moves numbers is applied to the codes too,
so views, slices and concatenations need no rule. One that computes must do the same on every row.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from constgnn_models.importers.calls import Call, Meaning, Space, refusing
from constgnn_models.importers.probes import Probe
from constgnn_models.model.edge_forms import total
from constgnn_models.model.folding import Builder, Form
from constgnn_models.model.steps.joins import Concat
from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.errors import InvalidRequest

ROWS = 1 << 12
"""A code is a symbol times this, plus a row. -1 is a constant, and a lower code numbers a refusal."""
NUMBERS = "numbers"
"""The role of a call whose columns number nodes: each node itself, or the two ends of each edge or pair."""
NUMBERING = Meaning(
    "", refusing("cannot reproduce the use of nodes' numbers as values: load them as features"), NUMBERS
)


class Unfit(Exception):
    """Why a function cannot be imported. The tracer adds which function it was, and where."""


NOT_LOCAL = "it mixes the vectors of several nodes or edges, so no neighbourhood gives its result"
_UNEVEN = "it treats some nodes or edges otherwise than the rest: load what tells them apart as features"


class Cells(NamedTuple):
    """Some numbers: their codes or symbols, and their values."""

    codes: Ints
    values: Doubles

    def map(self, move: Callable[[Any], Any]) -> "Cells":
        return Cells(move(self.codes), move(self.values))

    @property
    def is_constant(self) -> bool:
        return bool((self.codes == -1).all())


class Group(NamedTuple):
    """The vectors of one space. Each of its `rows` has as many, and they are alike."""

    space: Space
    rows: Ints
    places: Ints
    """Of shape (rows, vectors): where they are in the operands."""
    patterns: list[Cells]
    """For each operand, of shape (vectors, width): symbols, and the values of constants."""


class Symbols:
    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.role: str | None = None
        """While `role` is not None, calls are inside a convolution, and have that role and no label."""
        self._calls, self._starts, self._refusals = list[Call](), [0], list[InvalidRequest]()
        self._spaces: list[Space] = [*probe.counts, *probe.edges, None]
        self._space_numbers = list[int]()
        # The tensor is kept so that its id is not used again.
        self._codes: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._chosen: dict[bytes, Call] = {}
        self.numbers = {
            name: self.start(torch.arange(count), NUMBERING, name) for name, count in probe.counts.items()
        }

    def __contains__(self, value: Any) -> bool:
        """Whether any of its numbers is traced."""
        return id(value) in self._codes and bool((self._codes[id(value)][1].numpy() != -1).any())

    def knows(self, tensor: torch.Tensor) -> bool:
        """Whether it has codes, if only as a view of constants in a traced tensor."""
        return id(tensor) in self._codes

    def shadow(self, tensor: torch.Tensor) -> torch.Tensor:
        """Its codes, laid out as it is, so that a change to a view reaches the same numbers."""
        return (
            self._codes[id(tensor)][1]
            if self.knows(tensor)
            else torch.full_like(tensor, -1, dtype=torch.int64)
        )

    def adopt(self, tensor: torch.Tensor, shadow: torch.Tensor) -> None:
        self._codes[id(tensor)] = tensor, shadow

    def assign(self, tensor: torch.Tensor, codes: Ints | InvalidRequest, in_place: bool = False) -> None:
        if isinstance(codes, InvalidRequest):
            self._refusals.append(codes)
            codes = np.array(-1 - len(self._refusals))
        if tensor.layout != torch.strided:
            return self.adopt(tensor, torch.tensor(codes.min()))
        shadow = self.shadow(tensor) if in_place else torch.empty_like(tensor, dtype=torch.int64)
        return self.adopt(
            tensor, shadow.copy_(torch.tensor(codes).reshape(tensor.shape if codes.ndim else ()))
        )

    def cells(self, value: Any) -> Cells:
        """Of a tensor or a number. It raises any refusal that one of its numbers stands for."""
        tensor = (
            value.detach() if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=torch.float64)
        )
        codes = self.shadow(value if value in self else tensor.to_dense()).numpy().copy()
        if codes.min(initial=0) < -1:
            raise self._refusals[-2 - codes[codes < -1].max()]
        return Cells(codes, tensor.to_dense().double().numpy().copy())

    def call(self, symbol: int) -> tuple[Call, int]:
        """With the symbol's column there."""
        number = int(np.searchsorted(self._starts, symbol, side="right")) - 1
        return self._calls[number], int(symbol - self._starts[number])

    def calls(self, symbols: Ints) -> list[Call]:
        numbers = np.searchsorted(self._starts, symbols[symbols >= 0], side="right") - 1
        return [self._calls[number] for number in dict.fromkeys(numbers.tolist())]

    def has_role(self, value: Any, role: str) -> bool:
        """Whether it has traced numbers, and all are of such calls."""
        if value not in self or (codes := self.shadow(value).numpy()).min(initial=0) < -1:
            return False
        return {call.meaning.role for call in self.calls(np.unique(codes // ROWS))} == {role}

    def new(self, meaning: Meaning, inputs: Sequence[Call], space: Space, width: int) -> Call:
        if self.role is not None and inputs and not meaning.convolves and meaning.role != NUMBERS:
            meaning = meaning._replace(label="", role=self.role)
        call = Call(
            meaning, tuple(inputs), torch.zeros(self.probe.size(space), width), space, self._starts[-1]
        )
        self._calls.append(call)
        self._starts.append(call.first + width)
        self._space_numbers.append(self._spaces.index(space))
        return call

    def start(self, tensor: torch.Tensor, meaning: Meaning, space: Space) -> torch.Tensor:
        """A tensor with a row for each of the space, which no other leads to."""
        call = self.new(meaning, (), space, tensor[0].numel())
        call.output[:] = tensor.detach().reshape(len(tensor), -1)
        self.assign(tensor, codes_of(call, np.arange(len(tensor))))
        return tensor

    def groups(self, *operands: Cells) -> Iterator[Group]:
        """Each operand has the shape (vectors, width). The numbers of one vector must be of one row."""
        codes, values = (np.hstack(each) for each in zip(*operands, strict=True))
        symbols, ends = codes // ROWS, np.cumsum([each.codes.shape[1] for each in operands])[:-1]
        spaces = np.take(self._space_numbers, np.searchsorted(self._starts, symbols, side="right") - 1)
        keys = np.where(codes >= 0, spaces * ROWS + codes % ROWS, -1)
        if ((keys != (leads := keys.max(axis=1, initial=-1))[:, None]) & (codes >= 0)).any():
            raise Unfit(NOT_LOCAL)
        values = np.where(codes >= 0, 0, values)
        for space in np.unique(leads[leads >= 0] // ROWS).tolist():
            places = np.flatnonzero(leads // ROWS == space)
            rows, counts = np.unique(leads[places] % ROWS, return_counts=True)
            if (counts != counts[0]).any():
                raise Unfit(_UNEVEN)
            places = places[leads[places].argsort(kind="stable")].reshape(len(rows), -1)
            if any((each[places] != each[places[0]]).any() for each in (symbols, np.nan_to_num(values))):
                raise Unfit(_UNEVEN)
            parts = (np.hsplit(each[places[0]], ends) for each in (symbols, values))
            yield Group(self._spaces[space], rows, places, list(map(Cells, *parts)))

    def whole(self, tensor: torch.Tensor) -> Call:
        """Of a tensor with one row for each node of a type, or for each edge or pair, in order."""
        found = list(self.groups(self.cells(tensor).map(lambda each: each.reshape(len(tensor), -1))))
        if len(found) != 1 or found[0].places.ravel().tolist() != [*range(self.probe.size(found[0].space))]:
            raise Unfit("it needs a row for each node, in their order")
        return self.chosen(found[0].patterns[0])

    def chosen(self, pattern: Cells) -> Call:
        """A call whose columns are these, among which one at least is no constant."""
        symbols, constants = pattern.map(np.ravel)
        first, *others = calls = self.calls(symbols)
        spans = [np.arange(call.first, call.first + call.output.shape[1]) for call in calls]
        whole = np.array_equal(symbols, np.concatenate(spans))
        if whole and not others:
            return first
        if not (call := self._chosen.get(key := symbols.tobytes() + constants.tobytes())):
            if whole and self.role is None and not isinstance(first.space, tuple):
                join = Meaning("concatenation", lambda builder, *forms: builder.through(Concat(), *forms))
                call = self.new(join, calls, first.space, len(symbols))
                call.output[:] = torch.cat([each.output for each in calls], dim=1)
            else:
                call = self.combined("some columns", pattern, sparse.eye_array(len(symbols), format="csr"))
                call.picks.extend(symbols.tolist() * (not others and bool(symbols.min() >= 0)))
            self._chosen[key] = call
        return call

    def combined(self, label: str, pattern: Cells, matrix: Any) -> Call:
        """A sparse matrix times these columns."""
        symbols, constants = pattern.map(np.ravel)
        calls, parts, bias = self.calls(symbols), [], matrix @ constants
        for call in calls:
            at = np.flatnonzero((symbols >= call.first) & (symbols < call.first + call.output.shape[1]))
            shape = len(symbols), call.output.shape[1]
            parts.append(matrix @ sparse.csr_array((np.ones(len(at)), (at, symbols[at] - call.first)), shape))

        def build(builder: Builder, *forms: Form) -> Form:
            return total([*(form.times(part) for form, part in zip(forms, parts, strict=True)), Form(bias)])

        made = self.new(Meaning(label, build), calls, calls[0].space, len(bias))
        outputs = (part @ call.output.numpy().T for call, part in zip(calls, parts, strict=True))
        made.output[:] = torch.tensor(sum(outputs, bias[:, None]).T)
        return made


def codes_of(call: Call, rows: Ints) -> Ints:
    """Of shape (rows, columns)."""
    return (call.first + np.arange(call.output.shape[1])) * ROWS + rows[:, None]


def columns_of(call: Call, columns: Ints) -> Cells:
    return Cells(call.first + columns, np.zeros(columns.shape))
