"""The folder of models: immutable versions named by their content. docs/formats.md has the layout."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from constgnn_models.sage import Layer, Sage
from constgnn_storage.durable import replace_file, sync_folder
from constgnn_storage.errors import Unavailable, UnknownModel
from constgnn_storage.names import check_name

FORMAT = 1
_NEWEST = "newest"
_VERSION = re.compile(r"[0-9a-f]{16}")
_PARTS = ("root", "neighbor", "bias")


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

    def save(self, name: str, model: Sage) -> ModelId:
        content = _encode(model)
        saved = ModelId(check_name(name, "model"), _hash(content))
        with _reaching(name):
            self._path(saved).parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._path(saved), content)
            replace_file(self._path(saved).with_name(_NEWEST), f"{saved.version}\n".encode())
            sync_folder(self._folder)
        return saved

    def load(self, wanted: ModelId) -> Sage:
        with _reaching(wanted.name):
            content = self._path(wanted).read_bytes() if _VERSION.fullmatch(wanted.version) else b""
        if _hash(content) != wanted.version:
            raise Unavailable(f"model {wanted.name!r} is damaged, as its hash shows: import it again")
        tensors = safetensors.numpy.load(content)
        header = json.loads(tensors.pop("header").tobytes())
        if header["format"] != FORMAT:
            raise Unavailable(
                f"model {wanted.name!r} is stored in format {header['format']}, and this release reads "
                f"format {FORMAT}: upgrade constgnn"
            )
        return _decode(header, tensors)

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


def _encode(model: Sage) -> bytes:
    activations = [layer.activation for layer in model.layers]
    header = {"format": FORMAT, "kind": "sage", "aggregator": model.aggregator, "activations": activations}
    tensors: dict[str, NDArray[Any]] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for index, layer in enumerate(model.layers):
        tensors |= {f"{index}.{part}": np.ascontiguousarray(getattr(layer, part)) for part in _PARTS}
    return safetensors.numpy.save(tensors)


def _decode(header: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> Sage:
    layers = (
        Layer(activation=activation, **{part: tensors[f"{index}.{part}"] for part in _PARTS})
        for index, activation in enumerate(header["activations"])
    )
    return Sage(tuple(layers), header["aggregator"])
