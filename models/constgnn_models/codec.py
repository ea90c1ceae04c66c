"""Models of every kind as bytes. The names here are stored: docs/reference/model-format.md."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors.numpy

from constgnn_models.model.codec import FORMAT, decode_model, encode_model
from constgnn_models.model.model import Model
from constgnn_models.model.old_formats import decode_old_model
from constgnn_models.random_balls.model import Inputs, Rbs, Shape
from constgnn_storage.formats import check_format, not_known, taking_all

AnyModel = Model | Rbs
KINDS = {
    "gnn": "a GraphSAGE or another GNN, which embeds nodes",
    "rbs": "an RBS-GNN, which classifies graphs",
    "rooted-rbs": "a rooted RBS-GNN, which classifies nodes",
}
_SHAPE = "radius", "branching", "balls", "rooted"


def kind_of(model: AnyModel) -> str:
    return model.shape.kind if isinstance(model, Rbs) else "gnn"


def version_of(content: bytes) -> str:
    """A model's version is the hash of its file."""
    return hashlib.sha256(content).hexdigest()[:16]


def encode(model: AnyModel) -> bytes:
    header: dict[str, Any]
    if isinstance(model, Rbs):
        header = {"shape": {name: getattr(model.shape, name) for name in _SHAPE}, "inputs": model.inputs.kind}
        header |= {"classes": model.classes, "hidden": model.hidden, "layers": model.layers}
        tensors = {"known": model.inputs.known} | {f"weights.{name}": w for name, w in model.weights.items()}
    else:
        header, tensors = encode_model(model)
    header = {"format": FORMAT, "kind": kind_of(model)} | header
    tensors["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in tensors.items()})


def decode(what: str, content: bytes) -> AnyModel:
    """`what` names the model in an error."""
    with (
        taking_all(what, safetensors.numpy.load(content)) as tensors,
        taking_all(what, json.loads(tensors.pop("header").tobytes())) as header,
    ):
        number, kind = check_format(what, header.pop("format"), (1, 2, FORMAT)), header.pop("kind")
        if number < FORMAT and kind == "sage":
            return decode_old_model(what, header, tensors)
        if kind not in KINDS:
            raise not_known(what, kind)
        if kind == "gnn":
            return decode_model(what, header, tensors)
        with taking_all(what, header.pop("shape")) as parts:
            shape = Shape(*map(parts.pop, _SHAPE))
        inputs, classes = Inputs(header.pop("inputs"), tensors.pop("known")), tuple(header.pop("classes"))
        names = [name for name in tensors if name.startswith("weights.")]
        weights = {name.removeprefix("weights."): tensors.pop(name) for name in names}
        return Rbs(shape, inputs, classes, header.pop("hidden"), header.pop("layers"), weights)
