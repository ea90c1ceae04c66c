"""The folder of models: immutable versions named by their content. docs/model-format.md has the layout."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from constgnn_models.balls.model import Inputs, Rbs, Shape
from constgnn_models.steps.sage import Layer, Linear, Sage
from constgnn_storage.durable import replace_file, sync_folder
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownModel
from constgnn_storage.names import check_name

FORMAT = 1
_NEWEST = "newest"
_VERSION = re.compile(r"[0-9a-f]{16}")
_PARTS = ("root", "neighbor", "bias")
_WEIGHTS = "weights."

Model = Sage | Rbs
KINDS = {
    "sage": "a GraphSAGE, which embeds nodes",
    "rbs": "an RBS-GNN, which classifies graphs",
    "rooted-rbs": "a rooted RBS-GNN, which classifies nodes",
}


def kind_of(model: Model) -> str:
    return "sage" if isinstance(model, Sage) else model.shape.kind


class ModelId(NamedTuple):
    name: str
    version: str


class Registry:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob(f"*/{_NEWEST}"))

    def versions(self, name: str) -> list[str]:
        return sorted(path.stem for path in (self._folder / name).glob("*.safetensors"))

    def resolve(self, reference: str) -> ModelId:
        """`name` means its newest version, and `name@hash` pins one."""
        name, pinned, version = reference.partition("@")
        check_name(name, "model")
        with _reaching(name):
            if pinned:
                if not _VERSION.fullmatch(version) or not self._path(ModelId(name, version)).exists():
                    raise UnknownModel(f"model {name!r} has no version {version[:80]!r}")
                return ModelId(name, version)
            try:
                # Joined as text, since pathlib would take longer than the read on every request.
                with open(f"{self._folder}{os.sep}{name}{os.sep}{_NEWEST}", "rb", buffering=0) as file:  # noqa: PTH123
                    return ModelId(name, file.read().decode(errors="replace").strip())
            except FileNotFoundError:
                known = ", ".join(self.names()) or "none"
                raise UnknownModel(f"no model is named {name!r}; there are: {known}") from None

    def check_kind(self, name: str, kind: str) -> None:
        """A new version of another kind would break every caller of the name, so it is refused."""
        check_name(name, "model")
        with suppress(UnknownModel, Unavailable):  # a new name is free, and a damaged model may be replaced
            if (held := kind_of(self.load(self.resolve(name)))) != kind:
                raise InvalidRequest(
                    f"model {name!r} is {KINDS[held]}: give this one another name with --model"
                )

    def save(self, name: str, model: Model) -> ModelId:
        self.check_kind(name, kind_of(model))
        content = _encode(model)
        saved = ModelId(name, _hash(content))
        with _reaching(name):
            self._path(saved).parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._path(saved), content)
            replace_file(self._path(saved).with_name(_NEWEST), f"{saved.version}\n".encode())
            sync_folder(self._folder)
        return saved

    def load(self, wanted: ModelId) -> Model:
        with _reaching(wanted.name):
            content = self._path(wanted).read_bytes() if _VERSION.fullmatch(wanted.version) else b""
        if _hash(content) != wanted.version:
            raise Unavailable(
                f"model {wanted.name!r} is damaged, as its hash shows: import or train it again"
            )
        tensors = safetensors.numpy.load(content)
        header = json.loads(tensors.pop("header").tobytes())
        if header["format"] != FORMAT:
            raise Unavailable(
                f"model {wanted.name!r} is stored in format {header['format']}, and this release reads "
                f"format {FORMAT}: upgrade constgnn"
            )
        if header["kind"] not in KINDS:
            raise Unavailable(f"model {wanted.name!r} is of kind {header['kind']!r}: upgrade constgnn")
        return _decode_sage(header, tensors) if header["kind"] == "sage" else _decode_rbs(header, tensors)

    def _path(self, model: ModelId) -> Path:
        return self._folder / model.name / f"{model.version}.safetensors"


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"cannot reach the files of model {name!r}: {error.strerror}") from error


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _encode(model: Model) -> bytes:
    header: dict[str, Any] = {"format": FORMAT, "kind": kind_of(model)}
    tensors: dict[str, NDArray[Any]] = {}
    if isinstance(model, Sage):
        header |= {
            "aggregator": model.aggregator,
            "activations": [layer.activation for layer in model.layers],
            "normalize": [layer.normalize for layer in model.layers],
            "classes": model.classes,
        }
        tensors = _linear_tensors("head", model.head)
        for index, layer in enumerate(model.layers):
            tensors |= {f"{index}.{part}": getattr(layer, part) for part in _PARTS}
            tensors |= _linear_tensors(f"{index}.projection", layer.projection)
    else:
        header |= {"shape": asdict(model.shape), "inputs": model.inputs.kind, "classes": model.classes}
        header |= {"hidden": model.hidden, "layers": model.layers}
        tensors = {"known": model.inputs.known} | {_WEIGHTS + name: w for name, w in model.weights.items()}
    tensors["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in tensors.items()})


def _decode_rbs(header: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> Rbs:
    inputs = Inputs(header["inputs"], tensors.pop("known"))
    weights = {name.removeprefix(_WEIGHTS): array for name, array in tensors.items()}
    return Rbs(
        Shape(**header["shape"]),
        inputs,
        tuple(header["classes"]),
        header["hidden"],
        header["layers"],
        weights,
    )


def _linear_tensors(name: str, linear: Linear | None) -> dict[str, NDArray[Any]]:
    return {f"{name}.weight": linear.weight, f"{name}.bias": linear.bias} if linear else {}


def _decode_sage(header: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> Sage:
    def linear(name: str) -> Linear | None:
        weight = tensors.get(f"{name}.weight")
        return None if weight is None else Linear(weight, tensors[f"{name}.bias"])

    layers = (
        Layer(
            activation=activation,
            normalize=header["normalize"][index],
            projection=linear(f"{index}.projection"),
            **{part: tensors[f"{index}.{part}"] for part in _PARTS},
        )
        for index, activation in enumerate(header["activations"])
    )
    return Sage(tuple(layers), header["aggregator"], linear("head"), tuple(header["classes"]))
