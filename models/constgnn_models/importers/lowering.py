"""Turn the calls of a module, or of a `state_dict`, into a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from constgnn_models.importers.calls import Call, history
from constgnn_models.importers.edge_heads import EdgeHead
from constgnn_models.importers.meanings import BENDS, SOFTMAXES
from constgnn_models.model.folding import Builder, Form, lossless
from constgnn_models.model.model import Model
from constgnn_models.model.steps.linear import Linear
from constgnn_storage.errors import InvalidRequest

HEADS = ("classes", "labels", "values")
"""What a module's outputs stand for: one class of several, any number of labels, or just numbers."""


class Imported(NamedTuple):
    model: Model
    steps: list[str]
    """How the model was understood, a line each, for the user to check."""


class Ending(NamedTuple):
    logits: tuple[Call, ...]
    """The output of each type, before any function that turns it into probabilities or into scores."""
    head: str
    edges: EdgeHead | None = None
    """If the output is about edges. `logits` then has the sources' embeddings, and last the targets'."""
    outputs: tuple[Call, ...] = ()
    """Only where the `head` is a guess from the last steps. Then these are the embeddings."""


def ending_of(outputs: Sequence[Call], classes: Sequence[str], head: str | None) -> Ending:
    if not all(isinstance(call.space, str) for call in outputs):
        if len(outputs) > 1:
            raise InvalidRequest("the module returns several outputs, and some are about edges: choose one")
        edges = EdgeHead.of(outputs[0], head)
        return Ending(edges.embeddings, "values", edges)
    logits, heads = zip(*(_logits(each, classes, head, len(outputs) == 1) for each in outputs), strict=True)
    if len(set(heads)) > 1:
        raise InvalidRequest(
            "only some of the module's outputs end in a softmax or a sigmoid: choose among them"
        )
    said = classes or head or any(each.meaning.label in SOFTMAXES for each in outputs)
    return Ending(logits, heads[0], None, () if said or heads[0] == "values" else tuple(outputs))


def _logits(output: Call, classes: Sequence[str], head: str | None, alone: bool) -> tuple[Call, str]:
    function = output.meaning.role
    if function in SOFTMAXES and head in (None, "classes"):
        return output.inputs[0], "classes"
    if function == "sigmoid" and head != "values" and (head or classes or _head(output.inputs[0])):
        return output.inputs[0], head or "labels"
    return output, head or ("classes" if classes or (alone and _head(output)) else "values")


def lower(ending: Ending, classes: Sequence[str], features: int, typed: bool) -> Imported:
    """A classifier's last linear layer is its head, and the embedding is the vector before that.

    With outputs of several types there is no such one layer, and the embeddings are the logits.
    """
    if isinstance(classes, str) or "" in list(classes):
        raise InvalidRequest(f"the classes must be a list of names, none of them empty, not {classes!r}")
    (lasts, kind, edges, _), names = ending, () if ending.edges else tuple(map(str, classes))
    closing = _head(lasts[0]) if kind != "values" and len(lasts) == 1 else []
    calls = history(*(embeddings := closing[0].inputs if closing else lasts))
    features *= any(call.meaning.role == "features" for call in calls)
    builder = Builder(features)
    forms = _forms(builder, calls, {})
    (steps, values), lines = (
        builder.finished([builder.value(forms[call]) for call in embeddings]),
        _describe(calls),
    )

    logits, head = Form.of(0, width := forms[embeddings[0]].width), None
    if closing:
        logits = _forms(builder, closing, {embeddings[0]: logits})[lasts[0]]
        lines.append(f"Head: {', '.join(call.meaning.label for call in closing)}")
    multilabel = kind == "labels" and logits.width > 1
    if kind != "values" and (closing or width == 1):
        # The softmax of (0, z) is (1 - sigmoid(z), sigmoid(z)), so one output makes two classes.
        logits = logits.times(np.array([[0.0], [1.0]])) if logits.width == 1 else logits
        head = Linear(lossless(logits.matrices[0]), lossless(logits.constant))
    names = names or tuple(map(str, range(logits.width * (kind != "values"))))
    model = Model(features, steps, head, names, multilabel, values if typed else ())
    if edges:
        types = model.node_types[values[0]], model.node_types[values[-1]]
        model = replace(model, decoder=edges.decoder(types, classes))
        lines.append(f"Link decoder: {', '.join(filter(None, (call.meaning.label for call in edges.calls)))}")
    return Imported(model, lines)


def _forms(builder: Builder, calls: Sequence[Call], known: dict[Call, Form]) -> dict[Call, Form]:
    uses, forms = Counter(given for call in calls for given in call.inputs), dict(known)
    for call in calls:
        if call not in forms:
            form = call.meaning.build(builder, *(forms[given] for given in call.inputs))
            forms[call] = (
                builder.settled(form) if uses[call] > 1 and not isinstance(call.space, tuple) else form
            )
    return forms


def _head(logits: Call) -> list[Call]:
    """The linear layer that makes the logits, if there is one outside any convolution.

    In a module that a `state_dict` could hold, it takes in a batch normalisation that no convolution can.
    """
    if logits.meaning.role != "linear":
        return []
    roles = [call.meaning.role for call in history(logits)[:-1]]
    if roles[-1] == "batch_norm" and roles[-2] in BENDS and {"", "linear"}.isdisjoint(roles):
        return [logits.inputs[0], logits]
    return [logits]


def _describe(calls: Sequence[Call]) -> list[str]:
    depths, labels = dict[Call, int](), dict[int, list[str]]()
    for call in calls:
        depths[call] = max((depths[given] for given in call.inputs), default=0) + call.meaning.convolves
        if call.meaning.label and not (
            call.meaning.convolves and call.meaning.label in labels.get(depths[call], ())
        ):
            labels.setdefault(depths[call], []).append(call.meaning.label)
    return [
        f"{f'Layer {depth}' if depth else 'Features'}: {', '.join(labels[depth])}" for depth in sorted(labels)
    ]
