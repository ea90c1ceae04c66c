"""Models as bytes. The names here are stored: docs/model-format.md."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from constgnn_models.balls.model import Inputs, Rbs, Shape
from constgnn_models.steps.aggregation import Aggregation, Edges
from constgnn_models.steps.decoder import Decoder
from constgnn_models.steps.kinds import STEPS
from constgnn_models.steps.linear import Linear
from constgnn_models.steps.model import Chain, Gnn, Stage
from constgnn_models.steps.needs import NO_NEEDS, Needs
from constgnn_models.steps.readout import Readout
from constgnn_models.steps.sage import Layer, Sage
from constgnn_models.steps.stage_aggregation import StageAggregation
from constgnn_models.steps.step import NodeStep, Step
from constgnn_models.steps.wired import Embedder, Wire, Wired
from constgnn_storage.formats import check_format, not_known, taking_all

Model = Gnn | Wired | Rbs
KINDS = {
    "sage": "a GraphSAGE or another GNN, which embeds nodes",
    "rbs": "an RBS-GNN, which classifies graphs",
    "rooted-rbs": "a rooted RBS-GNN, which classifies nodes",
}
_Tensors = dict[str, NDArray[Any]]
_FORMAT_1 = {"linear", "normalize", "relu", "sigmoid", "tanh", "none", "mean", "gcn", "pool", "symmetric"}

_NEEDS = "weighs", "no_weights", "no_repeats", "numbered"


def kind_of(model: Model) -> str:
    return model.shape.kind if isinstance(model, Rbs) else "sage"


def version_of(content: bytes) -> str:
    """A model's version is the hash of its file."""
    return hashlib.sha256(content).hexdigest()[:16]


def encode(model: Model) -> bytes:
    """In the oldest format that can hold the model. Its hash depends on the order of the header's fields."""
    header: dict[str, Any] = {"format": 1, "kind": kind_of(model)}
    if isinstance(model, Rbs):
        shape = {name: getattr(model.shape, name) for name in ("radius", "branching", "balls", "rooted")}
        header |= {"shape": shape, "inputs": model.inputs.kind, "classes": model.classes}
        header |= {"hidden": model.hidden, "layers": model.layers}
        tensors = {"known": model.inputs.known} | {f"weights.{name}": w for name, w in model.weights.items()}
    elif isinstance(model, Wired):
        tensors, wires = _weights("head", model.head), list(map(_wire, model.wires))
        header |= {"format": 2, "features": model.features, "wires": wires, **_classes(model)}
        header |= {"outputs": model.outputs} if model.outputs else {}
        for value, wire in enumerate(model.wires, 1):
            tensors |= _weights(str(value), wire.step)
        if decoder := model.decoder:
            steps = [[step.name, inputs] for step, inputs in decoder.wires]
            header["decoder"] = {"source": decoder.source_type, "target": decoder.target_type, "wires": steps}
            for value, (local, _) in enumerate(decoder.wires, 2):
                tensors |= _weights(f"decoder.{value}", local)
    else:
        tensors, names = _weights("head", model.head), [[step.name for step in s.steps] for s in model.stages]
        if isinstance(model, Sage) and _FORMAT_1.issuperset(name for stage in names for name in stage):
            header["aggregator"] = model.aggregator
            header["activations"] = [layer.activation for layer in model.layers]
            header["normalize"] = [layer.normalize for layer in model.layers]
            for i, layer in enumerate(model.layers):
                tensors |= {f"{i}.root": layer.root, f"{i}.neighbor": layer.neighbor, f"{i}.bias": layer.bias}
                tensors |= _weights(f"{i}.projection", layer.projection)
        else:
            header |= {"format": 2, "stages": names}
            for i, stage in enumerate(model.stages):
                for place, step in enumerate(stage.steps):
                    tensors |= _weights(f"{i}.{place}", step)
                tensors |= {} if stage.shift is None else {f"{i}.shift": stage.shift}
        header |= _classes(model)
    if not isinstance(model, Rbs) and (model.returns or model.needs != NO_NEEDS):
        needs = {name: getattr(model.needs, name) for name in _NEEDS}
        needs |= {} if model.needs.edges_as == NO_NEEDS.edges_as else {"edges_as": model.needs.edges_as}
        header |= {"format": 2, "returns": model.returns, "needs": needs}
    if not isinstance(model, Rbs) and any(array.dtype == np.float64 for array in tensors.values()):
        header["float64"] = True  # so that a release which cannot compute with them refuses the model
    tensors["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in tensors.items()})


def decode(what: str, content: bytes) -> Model:
    """`what` names the model in an error."""
    with (
        taking_all(what, safetensors.numpy.load(content)) as tensors,
        taking_all(what, json.loads(tensors.pop("header").tobytes())) as header,
    ):
        number, kind = check_format(what, header.pop("format"), (1, 2)), header.pop("kind")
        if kind not in KINDS:
            raise not_known(what, kind)
        classes = tuple(header.pop("classes"))
        if kind != "sage":
            with taking_all(what, header.pop("shape")) as parts:
                shape = Shape(*map(parts.pop, ("radius", "branching", "balls", "rooted")))
            inputs = Inputs(header.pop("inputs"), tensors.pop("known"))
            names = [name for name in tensors if name.startswith("weights.")]
            weights = {name.removeprefix("weights."): tensors.pop(name) for name in names}
            return Rbs(shape, inputs, classes, header.pop("hidden"), header.pop("layers"), weights)
        header.pop("float64", None)
        model = _embedder(what, header, tensors, classes)
        if number == 1 or "needs" not in header:
            return model
        with taking_all(what, header.pop("needs")) as parts:
            weighs, no_weights, no_repeats, numbered = map(parts.pop, _NEEDS)
            edges_as = parts.pop("edges_as", NO_NEEDS.edges_as)
        if (returns := header.pop("returns")) not in ("", "logits", "probabilities"):
            raise not_known(what, returns)
        return replace(
            model,
            returns=returns,
            needs=Needs(tuple(weighs), no_weights, no_repeats, tuple(numbered), edges_as),
        )


def _embedder(what: str, header: dict[str, Any], tensors: _Tensors, classes: tuple[str, ...]) -> Embedder:
    if "aggregator" in header:
        forms = enumerate(zip(header.pop("activations"), header.pop("normalize"), strict=True))
        layers = tuple(_layer(tensors, i, *form) for i, form in forms)
        return Sage(layers, header.pop("aggregator"), _linear(tensors, "head"), classes)
    ending = _linear(tensors, "head"), classes, header.pop("multilabel", False)
    if "wires" in header:
        named = enumerate(header.pop("wires"), 1)
        wires = tuple(_decode_wire(what, tensors, i, *parts) for i, parts in named)
        decoder = _decoder(what, tensors, header.pop("decoder")) if "decoder" in header else None
        return Wired(header.pop("features"), wires, *ending, tuple(header.pop("outputs", ())), decoder)
    stages = tuple(_stage(what, tensors, i, names) for i, names in enumerate(header.pop("stages")))
    return Gnn(stages, *ending)


def _wire(wire: Wire) -> list[Any]:
    step, inputs = wire
    if not isinstance(step, Aggregation) or step.edges == Edges():
        return [step.name, inputs]
    return [step.name, inputs, {"relation": step.edges.relation, "weighted": step.edges.weighted}]


def _decode_wire(what: str, tensors: _Tensors, i: int, name: str, inputs: list[int], *edges: Any) -> Wire:
    step = _step(what, tensors, str(i), name)
    for stored in edges:
        with taking_all(what, stored) as parts:
            step = step.over(Edges(tuple(parts.pop("relation")), parts.pop("weighted")))
    return Wire(step, tuple(inputs))


def _decoder(what: str, tensors: _Tensors, stored: Any) -> Decoder:
    with taking_all(what, stored) as parts:
        named = enumerate(parts.pop("wires"), 2)
        wires = tuple(
            (_step(what, tensors, f"decoder.{i}", name), tuple(inputs)) for i, (name, inputs) in named
        )
        return Decoder(parts.pop("source"), parts.pop("target"), wires)


def _classes(model: Gnn | Wired) -> dict[str, Any]:
    return {"classes": model.classes} | ({"multilabel": True} if model.multilabel else {})


def _weights(prefix: str, step: Step | None) -> _Tensors:
    return {f"{prefix}.{name}": getattr(step, name) for name in step.weights} if step else {}


def _linear(tensors: _Tensors, prefix: str) -> Linear | None:
    weight = tensors.pop(f"{prefix}.weight", None)
    return None if weight is None else Linear(weight, tensors.pop(f"{prefix}.bias"))


def _layer(tensors: _Tensors, i: int, activation: str, normalize: str) -> Layer:
    root, neighbor, bias = (tensors.pop(f"{i}.{name}") for name in ("root", "neighbor", "bias"))
    return Layer(root, neighbor, bias, activation, normalize, _linear(tensors, f"{i}.projection"))


def _step(what: str, tensors: _Tensors, prefix: str, name: str) -> Any:
    if name not in STEPS:
        raise not_known(what, name)
    return STEPS[name](*(tensors.pop(f"{prefix}.{weight}") for weight in STEPS[name].weights))


def _stage(what: str, tensors: _Tensors, i: int, names: list[str]) -> Stage:
    def chain(steps: list[Any]) -> Chain:
        steps[1:] = (Readout(s.weight, s.bias) if isinstance(s, Linear) else s for s in steps[1:])
        if (
            not steps
            or not isinstance(steps[0], Linear)
            or not all(isinstance(s, NodeStep) for s in steps[1:])
        ):
            raise not_known(what, names)
        return Chain(steps[0], tuple(steps[1:]))

    steps = [_step(what, tensors, f"{i}.{place}", name) for place, name in enumerate(names)]
    for at, middle in enumerate(steps):
        if isinstance(middle, StageAggregation):
            return Stage(
                middle,
                chain(steps[at + 1 :]),
                chain(steps[:at]) if at else None,
                tensors.pop(f"{i}.shift", None),
            )
    raise not_known(what, names)
