"""The options of `attach` and `mirror`, turned into the `Source` that they describe."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.stores.neo4j.source import Kind, Source


class Choice(NamedTuple):
    """None for an option that was left out."""

    labels: Sequence[str] | None
    types: Sequence[str] | None
    direction: str | None
    ids: Sequence[str] | None
    features: Sequence[str] | None
    missing: float | None
    renames: Sequence[str] | None
    weight: str | None
    duplicates: str | None

    def source(self, known: Source | None = None) -> Source:
        """What is left out stays as in `known`. Several labels or types, or a new name, make node types."""
        old = {part.label: part for _, part in known.parts} if known else {}
        labels = list(dict.fromkeys(self.labels or old))
        types = list(dict.fromkeys(self.types or (known.every_type if known else ())))
        if not (labels and types and (self.ids or known)):
            raise InvalidRequest("say which graph is meant, with --label, --type and --id-property")
        if known and {*labels} == {*old} and {*types} == {*known.every_type}:  # their order is stored
            labels, types = list(old), list(known.every_type)
        renames = tuple(map(_rename, self.renames)) if self.renames else known.renames if known else ()
        counted = self.duplicates == "count" if self.duplicates else bool(known and known.counted)
        rest: dict[str, Any] = {"missing": self.missing, "weight": self.weight}
        rest = {name: getattr(known, name, None) if value is None else value for name, value in rest.items()}
        direction = self.direction or (known.direction if known else "both")
        if len(labels) == len(types) == 1 and not renames:
            node_id = self.ids[-1] if self.ids else known.id if known else ""
            features = tuple(self.features or (known.features if known else ()))
            return Source(labels[0], types[0], direction, node_id, features, counted=counted, **rest)
        kinds = [self._kind(label, labels, old.get(label)) for label in labels]
        return Source.typed(kinds, types, direction, counted=counted, renames=renames, **rest)

    def _kind(self, label: str, labels: Sequence[str], old: Source | None) -> Kind:
        ids, features = ([_split(text, labels) for text in each or ()] for each in (self.ids, self.features))
        fitting = [name for wanted in (None, label) for owner, name in ids if owner == wanted]
        if not (candidates := [old.id, *fitting] if old else fitting):
            raise InvalidRequest(
                f"say which property is the id of a {label!r} node: --id-property {label}.NAME"
            )
        own = tuple(name for owner, name in features if owner in (None, label))
        return Kind(label, candidates[-1], old.features if old and not features else own)


def _split(text: str, labels: Sequence[str]) -> tuple[str | None, str]:
    """A label and a property. One that does not start with a label and a dot is of every label."""
    owner = max((label for label in labels if text.startswith(f"{label}.")), key=len, default=None)
    return owner, text if owner is None else text[len(owner) + 1 :]


def _rename(text: str) -> tuple[str, str]:
    old, _, new = text.rpartition("=")
    if not old:
        raise InvalidRequest(f"--rename takes OLD=NEW, not {text!r}")
    return old, new
