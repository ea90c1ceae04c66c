"""Turn the calls of any module into a model: as stages where those can be sampled, and otherwise wired."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from constgnn_models.importers.calls import Call
from constgnn_models.importers.folding import Imported, checked_classes, two_or_more_logits
from constgnn_models.importers.steps import SOFTMAXES, Dense
from constgnn_models.steps.wired import Wired
from constgnn_models.wiring.forms import Builder, Form
from constgnn_models.wiring.stages import as_sampled

HEADS = ("classes", "labels", "values")
"""What a module's outputs stand for: one class of several, any number of labels, or just numbers."""


class Ending(NamedTuple):
    logits: Call
    """The output, before any function that turns it into probabilities."""
    head: str


def ending_of(output: Call, classes: Sequence[str], head: str | None) -> Ending:
    function = output.meaning.plain[0] if output.meaning.plain else None
    if function in SOFTMAXES and head in (None, "classes"):
        return Ending(output.inputs[0], "classes")
    if function == "sigmoid" and head != "values" and (head or classes or _dense(output.inputs[0])):
        return Ending(output.inputs[0], head or "labels")
    return Ending(output, head or ("classes" if classes or _dense(output) else "values"))


def lower(ending: Ending, classes: Sequence[str]) -> Imported:
    """A classifier's last linear layer is its head, and the embedding is the vector before that."""
    (last, kind), names = ending, checked_classes(classes)
    dense = None if kind == "values" else _dense(last)
    history = (last.inputs[0] if dense else last).history()
    builder, features = Builder(width := history[0].output.shape[1]), history[0]
    uses, forms = Counter(given for call in history for given in call.inputs), {features: Form.of(0, width)}
    for call in history[1:]:
        form = call.meaning.build(builder, *(forms[given] for given in call.inputs))
        forms[call] = builder.settled(form) if uses[call] > 1 else form
    builder.value(embedding := forms[history[-1]])

    outputs = len(dense.bias) if dense else embedding.width
    if kind != "values":
        dense = dense or (Dense("", np.ones((1, 1)), np.zeros(1)) if outputs == 1 else None)
        names = names or tuple(map(str, range(max(outputs, 2))))
    head = two_or_more_logits(dense) if dense else None
    model = Wired(width, tuple(builder.wires), head, names, kind == "labels" and outputs > 1)
    lines = _describe(history) + [f"Head: {last.meaning.label}"] * (last is not history[-1])
    return Imported(as_sampled(model) or model, lines)


def _dense(call: Call) -> Dense | None:
    """None too for a linear layer inside a convolution."""
    steps = call.meaning.plain
    return steps[0] if steps and isinstance(steps[0], Dense) else None


def _describe(history: Sequence[Call]) -> list[str]:
    depths, labels = {history[0]: 0}, dict[int, list[str]]()
    for call in history[1:]:
        depths[call] = max(depths[given] for given in call.inputs) + call.meaning.convolves
        labels.setdefault(depths[call], []).append(call.meaning.label)
    return [
        f"{f'Layer {depth}' if depth else 'Features'}: {', '.join(labels[depth])}" for depth in sorted(labels)
    ]
