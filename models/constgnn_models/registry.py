"""The folder of models: immutable versions named by their content. docs/reference/model-format.md has
the layout.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from constgnn_models.codec import KINDS, AnyModel, decode, encode, kind_of, version_of
from constgnn_storage.durable import replace_file, sync_folder
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownModel
from constgnn_storage.names import check_name
from constgnn_storage.stores.embedded.pulse import TRUST_SECONDS, Pulse

_NEWEST, _VERIFIED, _FAILED = "newest", ".verified", ".failed"
_LOCKS = ".locks"
_UNKNOWN = (1, 0.0, None)
_VERSION = re.compile(r"[0-9a-f]{16}")


class ModelId(NamedTuple):
    name: str
    version: str


class Registry:
    def __init__(self, folder: Path) -> None:
        self._folder, self._prefix = folder, f"{folder}{os.sep}"
        self._pulse = Pulse(folder / _LOCKS)
        self._resolved: dict[str, tuple[int, float, ModelId]] = {}
        """A pulse, a time, and the newest version for as long as both hold."""

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob(f"*/{_NEWEST}"))

    def versions(self, name: str) -> list[str]:
        return sorted(path.stem for path in (self._folder / name).glob("*.safetensors"))

    def served(self, name: str) -> ModelId | None:
        """None while all its versions are only staged."""
        with suppress(UnknownModel):
            return self.resolve(name)
        return None

    def saved_at(self, model: ModelId) -> float:
        with _reaching(model.name):
            return self._path(model).stat().st_mtime

    def resolve(self, reference: str) -> ModelId:
        """`name` means the version that was last promoted, and `name@hash` pins one."""
        pulse, until, known = self._resolved.get(reference, _UNKNOWN)
        if known and pulse == self._pulse.read() and time.monotonic() < until:
            return known
        self._pulse.find()
        pulse, found = self._pulse.read(), self._look_up(reference)
        if not pulse % 2:
            self._resolved[reference] = pulse, time.monotonic() + TRUST_SECONDS, found
        return found

    def _look_up(self, reference: str) -> ModelId:
        name, pinned, version = reference.partition("@")
        check_name(name, "model")
        if pinned:
            with _reaching(name):
                if not _VERSION.fullmatch(version) or not self._path(ModelId(name, version)).exists():
                    raise UnknownModel(f"model {name!r} has no version {version[:80]!r}")
            return ModelId(name, version)
        try:
            return ModelId(name, (self._folder / name / _NEWEST).read_text(errors="replace").strip())
        except FileNotFoundError:
            if staged := self.versions(name):
                advice = f"run `constgnn promote {name}@{staged[0]}`"
                raise UnknownModel(f"no version of model {name!r} is served yet: {advice}") from None
            known = ", ".join(self.names()) or "none"
            raise UnknownModel(f"no model is named {name!r}; there are: {known}") from None
        except OSError as error:
            raise _unreachable(name, error) from error

    def check_kind(self, name: str, kind: str) -> None:
        """A new version of another kind would break every caller of the name, so it is refused."""
        check_name(name, "model")
        with suppress(UnknownModel, Unavailable):  # a new name is free, and a damaged model may be replaced
            if (held := kind_of(self.load(self.resolve(name)))) != kind:
                raise InvalidRequest(
                    f"model {name!r} is {KINDS[held]}: give this one another name with --model"
                )

    def save(self, name: str, model: AnyModel) -> ModelId:
        """A model that was made here, and so is verified."""
        self.vouch(saved := self.put(name, model))
        self.promote(saved)
        return saved

    def put(self, name: str, model: AnyModel) -> ModelId:
        """Store a version, which only `name@hash` reaches until it is promoted."""
        self.check_kind(name, kind_of(model))
        content = encode(model)
        saved = ModelId(name, version_of(content))
        with _reaching(name):
            self._path(saved).parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._path(saved), content)
        return saved

    def promote(self, saved: ModelId) -> None:
        """Make it the version that its name stands for."""
        with self.locked("registry", ["pulse"]), _reaching(saved.name), self._pulse.beating():
            replace_file(self._path(saved).with_name(_NEWEST), f"{saved.version}\n".encode())
            sync_folder(self._folder)

    def vouch(self, model: ModelId) -> None:
        """Record that this version computes what its owner's code does, or was made here."""
        with _reaching(model.name):
            replace_file(self._path(model).with_suffix(_VERIFIED), b"")

    def revoke(self, model: ModelId) -> None:
        """Record that this version differs from its owner's code."""
        with _reaching(model.name):
            self._path(model).with_suffix(_VERIFIED).unlink(missing_ok=True)
            replace_file(self._path(model).with_suffix(_FAILED), b"")

    def verified(self, model: ModelId) -> bool:
        """It is never remembered, since another process may change it."""
        return os.access(f"{self._prefix}{model.name}/{model.version}{_VERIFIED}", os.F_OK)

    def failed(self, model: ModelId) -> bool:
        """Of a version that is not verified: whether that is because a check has failed."""
        return os.access(self._path(model).with_suffix(_FAILED), os.F_OK)

    @contextmanager
    def locked(self, kind: str, names: Iterable[str]) -> Iterator[None]:
        """Wait for these models or graphs, among all who share the folder. Take a model before any graph."""
        with ExitStack() as held:
            for name in sorted(names):
                path = self._folder / _LOCKS / f"{kind}-{check_name(name, kind)}"
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    held.enter_context(FileLock(path))
                except OSError as error:
                    raise Unavailable(f"cannot write in {self._folder}: {error.strerror}") from error
            yield

    def load(self, wanted: ModelId) -> AnyModel:
        return decode(f"model {wanted.name!r}", self.content(wanted))

    def content(self, wanted: ModelId) -> bytes:
        with _reaching(wanted.name):
            content = self._path(wanted).read_bytes() if _VERSION.fullmatch(wanted.version) else b""
        if version_of(content) != wanted.version:
            raise Unavailable(
                f"model {wanted.name!r} is damaged, as its hash shows: import or train it again"
            )
        return content

    def _path(self, model: ModelId) -> Path:
        return self._folder / model.name / f"{model.version}.safetensors"


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unreachable(name, error) from error


def _unreachable(name: str, error: OSError) -> Unavailable:
    return Unavailable(f"cannot reach the files of model {name!r}: {error.strerror}")
