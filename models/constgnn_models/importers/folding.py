"""Turn a chain of steps into a `Sage` that computes the same on every graph, or say why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from constgnn_models.importers.steps import L2, SOFTMAXES, BatchNorm, Convolution, Dense, Step, label
from constgnn_models.model.folding import lossless
from constgnn_models.model.model import Model
from constgnn_models.model.stack import Stack, Stage
from constgnn_models.model.steps.kinds import ACTIVATIONS
from constgnn_models.model.steps.linear import Linear
from constgnn_storage.errors import InvalidRequest


class Imported(NamedTuple):
    model: Model
    steps: list[str]
    """How the model was understood, a line each, for the user to check."""


@dataclass
class _Draft:
    conv: Convolution
    activation: str = "none"
    normalize: str = "none"


def fold(steps: Sequence[Step], classes: Sequence[str]) -> Imported:
    classes = checked_classes(classes)
    _check_widths(steps)
    chain = list(steps[: logit_steps(steps, classes)])
    classifies = bool(classes) or len(chain) < len(steps)
    head = chain.pop() if chain and isinstance(chain[-1], Dense) else None
    drafts, waiting = _layers(chain)
    lines = _describe(steps, head)
    if isinstance(head, Dense):
        if waiting:
            head = _after(waiting, head)
            lines.append(f"The head includes {waiting.name}, so the embedding is the vector before both.")
    elif waiting:
        raise _unfoldable(
            waiting, "it follows the last activation or L2 normalisation, and no head follows it"
        )
    elif classifies and len(drafts[-1].conv.bias) == 1:
        head = Dense("", np.ones((1, 1)), np.zeros(1))
    dense = head if isinstance(head, Dense) else None
    layers, linear = tuple(map(_layer, drafts)), two_or_more_logits(dense) if dense else None
    names = classes or tuple(
        map(str, range(len((linear or layers[-1].update.linear).bias) if dense or classifies else 0))
    )
    return Imported(Stack(layers).model(head=linear, classes=names), lines)


def checked_classes(classes: Sequence[str]) -> tuple[str, ...]:
    if isinstance(classes, str) or "" in list(classes):
        raise InvalidRequest(f"the classes must be a list of names, none of them empty, not {classes!r}")
    return tuple(map(str, classes))


def logit_steps(steps: Sequence[Step], classes: Sequence[str]) -> int:
    """How many steps precede a last one that only turns logits into probabilities."""
    *_, before, last = None, None, *steps
    if last in SOFTMAXES:
        return len(steps) - 1
    has_one_logit = isinstance(before, Dense | Convolution) and len(before.bias) == 1
    return len(steps) - (last == "sigmoid" and has_one_logit and (isinstance(before, Dense) or bool(classes)))


def _layers(chain: Sequence[Step]) -> tuple[list[_Draft], BatchNorm | None]:
    """The layers, and a last batch normalisation that is left for the head to take."""
    drafts: list[_Draft] = []
    waiting: BatchNorm | None = None
    for step in chain:
        last = drafts[-1] if drafts else None
        if isinstance(step, Convolution):
            if last and last.conv.aggregator != step.aggregator:
                raise InvalidRequest(f"cannot mix aggregators: {label(last.conv)} and {label(step)}")
            drafts.append(_Draft(_fold_forward(waiting, last, step) if waiting else step))
            waiting = None
        elif isinstance(step, Dense):
            raise InvalidRequest(
                f"cannot reproduce the linear layer {step.name}: only one is possible, as a head that comes "
                "last, or before a softmax, or with one output before a sigmoid"
            )
        elif waiting:
            raise _unfoldable(
                waiting, f"it lies between {_last_function(last)} and {label(step)}, and neither is linear"
            )
        elif isinstance(step, BatchNorm):
            if last and last.activation == last.normalize == "none":
                last.conv = _fold_back(last.conv, step)
            else:
                waiting = step
        elif last:
            _apply(last, step)
        else:
            raise InvalidRequest(f"cannot reproduce {step} of the features: apply it before you load them")
    if not drafts:
        raise InvalidRequest("the output passes through no SAGEConv or GCNConv")
    return drafts, waiting


def _apply(draft: _Draft, function: str) -> None:
    # relu commutes with a positive factor, so a second normalisation makes the first void.
    if function == L2 and (draft.normalize != "before" or draft.activation in ("none", "relu")):
        draft.normalize = "before" if draft.activation == "none" else "after"
    elif function in ACTIVATIONS and draft.activation == "none":
        draft.activation = function
    elif not function == draft.activation == "relu":
        raise InvalidRequest(
            f"cannot reproduce {function} after {draft.conv.name} and its {_last_function(draft)}: "
            "a layer has one activation and one L2 normalisation, and a softmax comes last"
        )


def _fold_back(conv: Convolution, norm: BatchNorm) -> Convolution:
    rows = norm.scale[:, None]
    return replace(
        conv, root=rows * conv.root, neighbor=rows * conv.neighbor, bias=norm.scale * conv.bias + norm.shift
    )


def _fold_forward(norm: BatchNorm, previous: _Draft | None, conv: Convolution) -> Convolution:
    """`conv` as it acts on the vectors before `norm`. It may widen `previous`."""
    conv = replace(conv, root=conv.root * norm.scale, bias=conv.bias + conv.root @ norm.shift)
    if conv.projection:
        return replace(conv, projection=_after(norm, conv.projection))
    neighbor, shift = conv.neighbor * norm.scale, conv.neighbor @ norm.shift
    if conv.aggregator == "gcn":
        return replace(conv, neighbor=neighbor, bias=conv.bias + shift)
    if conv.aggregator == "pool" and (norm.scale < 0).any():
        raise _unfoldable(norm, f"its negative scale turns the maximum of {conv.name} into a minimum")
    if not previous or previous.normalize != "none":
        raise _unfoldable(
            norm, f"it follows {_last_function(previous)}, and what its shift adds depends on the neighbours"
        )
    # An isolated node gets none of the neighbours' shift, and GCN's weights do not sum to one, so it is no
    # bias. One more hidden unit, which is constant, carries it through the aggregator.
    previous.conv = _with_constant_unit(previous.conv)
    return replace(
        conv,
        root=np.column_stack([conv.root, np.zeros_like(shift)]),
        neighbor=np.column_stack([neighbor, shift / ACTIVATIONS[previous.activation].on_host(np.ones(1))]),
    )


def _with_constant_unit(conv: Convolution) -> Convolution:
    root, neighbor = (np.pad(matrix, ((0, 1), (0, 0))) for matrix in (conv.root, conv.neighbor))
    return replace(conv, root=root, neighbor=neighbor, bias=np.append(conv.bias, 1))


def _after(norm: BatchNorm, dense: Dense) -> Dense:
    return Dense(dense.name, dense.weight * norm.scale, dense.bias + dense.weight @ norm.shift)


def two_or_more_logits(head: Dense) -> Linear:
    """The softmax of (0, z) is (1 - sigmoid(z), sigmoid(z)), so one output makes two classes."""
    more = int(len(head.bias) == 1)
    return Linear(lossless(np.pad(head.weight, ((more, 0), (0, 0)))), lossless(np.pad(head.bias, (more, 0))))


def _layer(draft: _Draft) -> Stage:
    conv, dense = draft.conv, draft.conv.projection
    projection = Linear(lossless(dense.weight), lossless(dense.bias)) if dense else None
    root, neighbor, bias = map(lossless, (conv.root, conv.neighbor, conv.bias))
    return Stage.of(conv.aggregator, root, neighbor, bias, draft.activation, draft.normalize, projection)


def _check_widths(steps: Sequence[Step]) -> None:
    source, width = "", 0
    for step in steps:
        if isinstance(step, str):
            continue
        if isinstance(step, BatchNorm):
            outputs = inputs = len(step.scale)
        else:
            outputs, inputs = (step.weight if isinstance(step, Dense) else step.neighbor).shape
        if width not in (0, inputs):
            hint = ": for jumping knowledge or an input layer, import the live module" * isinstance(
                step, Dense
            )
            raise InvalidRequest(f"{label(step)} takes {inputs} inputs, but {source} gives {width}{hint}")
        source, width = step.name, outputs


def _describe(steps: Sequence[Step], head: Step | None) -> list[str]:
    lines: list[str] = []
    layers = 0
    for step in steps:
        layers += isinstance(step, Convolution)
        if isinstance(step, Convolution):
            lines.append(f"Layer {layers}: {label(step)}")
        elif step is head or not lines:
            lines.append(f"{'Head' if lines else 'Features'}: {label(step)}")
        else:
            lines[-1] += f", {label(step)}"
    return lines


def _last_function(draft: _Draft | None) -> str:
    if not draft:
        return "the features"
    return L2 if draft.normalize == "after" or draft.activation == "none" else draft.activation


def _unfoldable(norm: BatchNorm, reason: str) -> InvalidRequest:
    return InvalidRequest(f"cannot fold the batch normalisation {norm.name} into the weights: {reason}")
