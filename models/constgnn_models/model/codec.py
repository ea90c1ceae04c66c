"""A model as a header and named tensors. The names here are stored: docs/reference/model-format.md."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from constgnn_models.model.decoder import Decoder
from constgnn_models.model.model import Applied, Model, Needs
from constgnn_models.model.steps.aggregation import Aggregation, Edges
from constgnn_models.model.steps.kinds import STEPS
from constgnn_models.model.steps.linear import Linear
from constgnn_models.model.steps.program import INPUTS, Program
from constgnn_models.model.steps.step import Step
from constgnn_storage.formats import not_known, taking_all

FORMAT = 3
Tensors = dict[str, NDArray[Any]]
_USUAL = Edges()._asdict()
_DECODER: dict[str, Any] = {"outputs": 1, "classes": (), "multilabel": False, "added": False, "relation": ""}
_NEEDS = "weighs", "no_weights", "no_repeats", "numbered", "edges_as"


def encode_model(model: Model) -> tuple[dict[str, Any], Tensors]:
    tensors = _weights("head", model.head) if model.head else {}

    def listed(steps: Iterable[tuple[Step, tuple[int, ...]]], prefix: str, first: int) -> list[Any]:
        out = []
        for value, (step, inputs) in enumerate(steps, first):
            tensors.update(_weights(f"{prefix}{value}", step))
            over: dict[str, Any] = {}
            if isinstance(step, Aggregation):
                over = {name: part for name, part in step.edges._asdict().items() if part != _USUAL[name]}
                if program := step.program:
                    inner = listed(program.steps, f"{prefix}{value}.", INPUTS)
                    over["message"] = {"steps": inner, "outputs": program.outputs}
            usual = {name: _USUAL[name] for name in ("relation", "weighted")}
            out.append([step.name, inputs, *[usual | over] * bool(over)])
        return out

    header: dict[str, Any] = {
        "features": model.features,
        "steps": listed(model.steps, "", 1),
        "outputs": model.outputs,
    }
    header |= {"classes": model.classes, "multilabel": model.multilabel, "returns": model.returns}
    header["needs"] = {name: getattr(model.needs, name) for name in _NEEDS}
    if model.needs.no_edge_features:
        header["needs"]["no_edge_features"] = True
    if model.needs.names:
        header["needs"]["names"] = model.needs.names
    if decoder := model.decoder:
        ends: dict[str, Any] = {"source": decoder.source_type, "target": decoder.target_type}
        ends |= {name: part for name, usual in _DECODER.items() if (part := getattr(decoder, name)) != usual}
        header["decoder"] = ends | {"steps": listed(decoder.steps, "decoder.", 2)}
    return header, tensors


def decode_model(what: str, header: dict[str, Any], tensors: Tensors) -> Model:
    """It pops what it reads. `what` names the model in an error."""
    read = partial(_read, what, tensors)
    decoder = None
    if "decoder" in header:
        with taking_all(what, header.pop("decoder")) as parts:
            outputs, classes, *flags = (parts.pop(name, usual) for name, usual in _DECODER.items())
            ends, steps = (parts.pop("source"), parts.pop("target")), read(parts.pop("steps"), "decoder.", 2)
            decoder = Decoder(*ends, steps, outputs, tuple(classes), *flags)
    with taking_all(what, header.pop("needs")) as parts:
        weighs, no_weights, no_repeats, numbered, edges_as = map(parts.pop, _NEEDS)
        no_edge_features = parts.pop("no_edge_features", False)
        names = tuple((owner, tuple(own)) for owner, own in parts.pop("names", ()))
    if (returns := header.pop("returns")) not in ("", "logits", "probabilities"):
        raise not_known(what, returns)
    return Model(
        header.pop("features"),
        read(header.pop("steps"), "", 1),
        read_linear(tensors, "head"),
        tuple(header.pop("classes")),
        header.pop("multilabel"),
        tuple(header.pop("outputs")),
        decoder,
        returns,
        Needs(tuple(weighs), no_weights, no_repeats, tuple(numbered), edges_as, no_edge_features, names),
    )


def read_linear(tensors: Tensors, prefix: str) -> Linear | None:
    weight = tensors.pop(f"{prefix}.weight", None)
    return None if weight is None else Linear(weight, tensors.pop(f"{prefix}.bias"))


def read_step(what: str, tensors: Tensors, prefix: str, name: str) -> Any:
    if name not in STEPS:
        raise not_known(what, name)
    return STEPS[name](*(tensors.pop(f"{prefix}.{weight}") for weight in STEPS[name].weights))


def _read(what: str, tensors: Tensors, stored: list[Any], prefix: str, first: int) -> tuple[Any, ...]:
    return tuple(_applied(what, tensors, f"{prefix}{i}", *each) for i, each in enumerate(stored, first))


def _applied(what: str, tensors: Tensors, prefix: str, name: str, inputs: list[int], *over: Any) -> Applied:
    step, program = read_step(what, tensors, prefix, name), None
    for stored in over:
        with taking_all(what, stored) as parts:
            relation, *flags = (parts.pop(field, usual) for field, usual in _USUAL.items())
            if "message" in parts:
                with taking_all(what, parts.pop("message")) as message:
                    steps = _read(what, tensors, message.pop("steps"), f"{prefix}.", INPUTS)
                    program = Program(steps, tuple(message.pop("outputs")))
            step = step.over(Edges(tuple(relation), *flags), program)
    return Applied(step, tuple(inputs))


def _weights(prefix: str, step: Step) -> Tensors:
    return {f"{prefix}.{name}": getattr(step, name) for name in step.weights}
