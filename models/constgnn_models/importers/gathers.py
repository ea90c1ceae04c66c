"""Indexing a tensor by the numbers of nodes. By the ends of edges, it takes nodes' vectors to those edges."""

import numpy as np
import torch

from constgnn_models.importers.calls import Call, Meaning, refusing
from constgnn_models.importers.symbols import ROWS, Cells, Symbols, Unfit, codes_of
from constgnn_models.model.folding import END_KINDS, Builder, Form
from constgnn_models.model.steps.functions import Finite
from constgnn_storage.arrays import Ints


def gathered(symbols: Symbols, numbers: Ints, picked: Cells) -> Ints:
    """The result's codes. For each of its numbers, they have the code that picked it, and what was picked."""
    codes, values = picked.map(np.ravel)
    out = np.full(len(codes), -1)
    for space, rows, places, (index,) in symbols.groups(
        Cells(numbers.reshape(-1, 1), np.zeros((len(codes), 1)))
    ):
        for symbol in np.unique(index.codes).tolist():
            end, at = symbols.call(symbol)[1], places[:, index.codes[:, 0] == symbol]
            if (codes[at] == -1).all():
                continue
            nodes, pattern = (
                symbols.probe.ends(space)[end][rows],
                Cells(codes[at] // ROWS, values[at] * (codes[at] < 0)),
            )
            calls, own = (
                symbols.calls(pattern.codes[0]),
                (codes[at] % ROWS == nodes[:, None]) | (codes[at] < 0),
            )
            kinds = {call.space for call in calls}
            wanted = kinds if space is None else {space if isinstance(space, str) else space[2 * end]}
            if not own.all() or kinds != wanted or any((each != each[0]).any() for each in pattern):
                raise Unfit("it picks other rows than those of the nodes that it is given")
            call = symbols.chosen(pattern.map(lambda each: each[0]))
            if not isinstance(space, str):
                meaning = _end(end, bool(call.output.isfinite().all())) if space else _end_of_pairs(end)
                call = symbols.new(meaning, [call], space, at.shape[1])
                call.output[rows] = torch.tensor(values[at]).float()
            out[at] = codes_of(call, rows)
    return out


def _end(end: int, finite: bool) -> Meaning:
    def build(builder: Builder, form: Form) -> Form:
        return (form if finite else builder.through(Finite(), form)).aggregated(END_KINDS[end])

    return Meaning("", build, "convolution", lifts=end)


def _end_of_pairs(end: int) -> Meaning:
    twice = refusing("the ends of pairs can be picked only once")
    return Meaning(("source", "target")[end], twice, end=end)


def lifted_from(call: Call, end: int) -> Call | None:
    return call.inputs[0] if call.meaning.lifts == end else None
