"""A `state_dict`, and the user's word on what it does not record, as a chain of calls."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch

from constgnn_models.importers.calls import Call, Meaning
from constgnn_models.importers.convolutions import convolution
from constgnn_models.importers.keys import sort_keys
from constgnn_models.importers.lowering import Ending, Imported, lower
from constgnn_models.importers.meanings import BENDS, SOFTMAXES, batch_norm, features, linear
from constgnn_models.importers.outputs import LINE, uncut
from constgnn_models.model.model import Needs
from constgnn_models.model.steps.kinds import ACTIVATIONS, AGGREGATORS
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.names import check_choice

_PLACES = ("before", "after")


def from_state_dict(
    state: Mapping[str, torch.Tensor],
    source: str,
    aggregator: str,
    activation: str,
    final_activation: str = "none",
    *,
    normalize: str = "none",
    normalize_at: str | None = None,
    batch_norm_at: str = "before",
    batch_norm_eps: float = 1e-5,
    classes: Sequence[str] = (),
) -> Imported:
    """`normalize_at` and `batch_norm_at` are `before` or `after` the activation.

    `final_activation` follows the last convolution, except that a softmax follows the head if there is one.
    """
    source = _choice("source", source, ("pyg", "dgl"))
    aggregator = _choice("aggregator", aggregator, (*AGGREGATORS, "max")).replace("max", "pool")
    activation = _choice("activation", activation, ACTIVATIONS)
    final = _choice("final activation", final_activation, (*ACTIVATIONS, *SOFTMAXES))
    normalize = _choice("normalize", normalize, ("none", "last", "all"))
    l2_at = _choice("place of L2 normalisation", normalize_at or _PLACES[source == "dgl"], _PLACES)
    norm_at = _choice("place of batch normalisation", batch_norm_at, _PLACES)
    if not 0 <= batch_norm_eps < math.inf:
        raise InvalidRequest(f"the eps of batch normalisation is a number from 0, not {batch_norm_eps}")

    found = sort_keys(state)
    if found.kind.source != source:
        raise InvalidRequest(f"these are weights of {found.kind.title}: import them from {found.kind.source}")
    names = _ordered(list(found.convolutions))
    norms = _norm_of_each(names, list(found.norms))
    steps: list[Meaning] = []
    for name in names:
        is_last = name == names[-1]
        function = final if is_last else activation
        after = [BENDS[function]] if function in BENDS else []
        if (norm := norms.get(name)) is not None:
            after.insert(0 if norm_at == "before" else 1, batch_norm(norm, found.norms[norm], batch_norm_eps))
        if normalize == "all" or (normalize == "last" and is_last):
            after.insert(0 if l2_at == "before" else len(after), BENDS["normalize"])
        steps += [convolution(found.kind, name or "the layer", found.convolutions[name], aggregator), *after]
    steps += [linear(name, parts["weight"], parts.get("bias")) for name, parts in found.heads.items()]
    (output, width), said = _chained(steps), bool(classes) or final in SOFTMAXES
    if (
        classes and width == 1 and output.meaning.role == "sigmoid"
    ):  # it only turns a logit into a probability
        output = output.inputs[0]
    ending = Ending((output,), "classes" if said or found.heads else "values")
    model, lines = lower(ending, classes, steps[0].shape[1], typed=False)
    lines[-1] += f", {final}" * (final in SOFTMAXES)
    if aggregator == "symmetric":  # GCNConv takes weights, and PyG's GCN passes them on
        model = replace(model, needs=Needs(weighs=tuple(range(len(names)))))
    if found.heads and not said:
        return Imported(uncut(model, sigmoid=False), [*lines, LINE.format("logits")])
    return Imported(model, lines)


def _chained(steps: Sequence[Meaning]) -> tuple[Call, int]:
    """The last of their calls, and its width."""
    call = Call(source := features("", steps[0].shape[1]), ())
    for step in steps:
        if step.shape and step.shape[1] != source.shape[0]:
            hint = ": for jumping knowledge or an input layer, import the live module"
            raise InvalidRequest(
                f"{step.label} takes {step.shape[1]} inputs, but {source.label} gives {source.shape[0]}"
                + hint * (step.role == "linear")
            )
        call, source = Call(step, (call,)), step if step.shape else source
    return call, source.shape[0]


def _choice(what: str, value: str, choices: Collection[str]) -> str:
    return check_choice(what, value.lower(), choices)


def _ordered(names: list[str]) -> list[str]:
    """A file's key order says nothing (safetensors sorts it), so the names must differ in one number."""
    if len({re.sub(r"\d+", "#", name) for name in names}) > 1:
        raise InvalidRequest(
            f"cannot tell the order of the layers {', '.join(sorted(names))}: they must be one stack, "
            "numbered like conv1, conv2 or convs.0, convs.1"
        )
    if sum(len(set(column)) > 1 for column in zip(*map(_numbers, names), strict=True)) > 1:
        raise InvalidRequest(f"the layers {', '.join(sorted(names))} are not one numbered stack")
    return sorted(names, key=_numbers)


def _norm_of_each(convolutions: list[str], norms: list[str]) -> dict[str, str]:
    """By number where both are numbered alike. Otherwise each layer has one, save perhaps the last."""
    norms = _ordered(norms)
    numbered = {_numbers(name): name for name in convolutions}
    if all(_numbers(norm) in numbered for norm in norms):
        return {numbered[_numbers(norm)]: norm for norm in norms}
    if len(convolutions) - len(norms) not in (0, 1):
        raise InvalidRequest(
            f"cannot tell which of {', '.join(convolutions)} is followed by {', '.join(norms)}"
        )
    return dict(zip(convolutions, norms, strict=False))


def _numbers(name: str) -> tuple[tuple[bool, int], ...]:
    """Each with whether it is a place in a list, which counts from 0 where `conv1` counts from 1."""
    return tuple((not letter, int(digits)) for letter, digits in re.findall(r"([^.\d]?)(\d+)", name))
