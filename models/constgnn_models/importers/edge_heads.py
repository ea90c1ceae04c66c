"""A module whose output is about edges: where its embeddings end, and its decoder begins."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from scipy import sparse

from constgnn_models.importers.calls import Call, Meaning, history
from constgnn_models.importers.meanings import SOFTMAXES
from constgnn_models.model.decoder import Decoder
from constgnn_models.model.folding import Builder, Form
from constgnn_models.model.steps.joins import Concat
from constgnn_models.model.steps.step import LocalStep
from constgnn_storage.errors import InvalidRequest


class EdgeHead(NamedTuple):
    output: Call
    """Before any softmax, or any sigmoid of several labels."""
    calls: list[Call]
    """All that lead to it from the two ends, and are about the same edges."""
    embeddings: tuple[Call, ...]
    """The sources', and the targets' if those have another type. Each has all that is read of such a node."""
    starts: dict[Call, int]
    """Where each of the vectors that are read begins in its embedding."""
    kind: str

    @staticmethod
    def of(output: Call, head: str | None) -> "EdgeHead":
        function, kind = output.meaning.role, head or "classes"
        if kind != "values" and (
            function in SOFTMAXES or (function == "sigmoid" and output.output.shape[1] > 1)
        ):
            output, kind = output.inputs[0], "labels" if function == "sigmoid" else kind
        found, waiting = set[Call](), [output]
        while waiting:
            if (call := waiting.pop()) not in found:
                found.add(call)
                waiting += call.inputs if _end(call) is None else ()
        calls = [call for call in history(output) if call in found]
        if any(call.space != output.space for call in calls):
            raise InvalidRequest(
                "the head reads more than an edge's features and the embeddings of its two ends"
            )
        picks = sorted((call for call in calls if _end(call) is not None), key=lambda call: _end(call) or 0)
        types = [{call.inputs[0].space for call in picks if _end(call) == end} for end in (0, 1)]
        if any(len(each) != 1 for each in types):
            raise InvalidRequest(
                "a head on edges must read an embedding of each end, as in z[edge_label_index[0]]"
            )
        read = list(dict.fromkeys(call.inputs[0] for call in picks))
        groups = [
            [call for call in read if call.space == space] for space in dict.fromkeys(c.space for c in read)
        ]
        widths = [[call.output.shape[1] for call in group] for group in groups]
        starts = {
            call: sum(own[:at])
            for group, own in zip(groups, widths, strict=True)
            for at, call in enumerate(group)
        }
        embeddings = tuple(_joined(group, max(map(sum, widths))) for group in groups)
        return EdgeHead(output, calls, embeddings, starts, kind)

    def decoder(self, types: tuple[str, str], classes: Sequence[str]) -> Decoder:
        builder = Builder(width := self.embeddings[0].output.shape[1], width)
        forms: dict[Call, Form] = {}
        for call in self.calls:
            if (end := _end(call)) is None:
                forms[call] = call.meaning.build(builder, *(forms[given] for given in call.inputs))
                forms[call] = builder.settled(forms[call]) if _uses(call, self.calls) > 1 else forms[call]
            else:
                shape, start = (call.output.shape[1], width), self.starts[call.inputs[0]]
                forms[call] = Form.of(end, width).times(sparse.eye_array(*shape, k=start, format="csr"))
        builder.value(forms[self.output])
        steps = tuple((cast(LocalStep, step), inputs) for step, inputs in builder.steps)
        count = max(2, forms[self.output].width) * (self.kind != "values")
        names, added = tuple(map(str, classes or range(count))), isinstance(space := self.output.space, tuple)
        relation = space[1] if isinstance(space, tuple) else ""
        return Decoder(
            *types,
            steps,
            forms[self.output].width,
            names,
            self.kind == "labels" and forms[self.output].width > 1,
            added,
            relation,
        )


def _end(call: Call) -> int | None:
    return call.meaning.lifts if call.meaning.end is None else call.meaning.end


def _uses(call: Call, calls: list[Call]) -> int:
    return sum(each.inputs.count(call) for each in calls)


def _joined(calls: list[Call], width: int) -> Call:
    """All embeddings have one width, so a narrower one ends in zeros."""
    output = torch.cat([call.output for call in calls], dim=1)
    if len(calls) == 1 and output.shape[1] == width:
        return calls[0]

    def build(builder: Builder, *forms: Form) -> Form:
        whole = builder.through(Concat(), *forms) if forms[1:] else forms[0]
        return whole.times(sparse.eye_array(width, whole.width, format="csr"))

    padded = torch.nn.functional.pad(output, (0, width - output.shape[1]))
    return Call(Meaning("concatenation", build), tuple(calls), padded, calls[0].space)
