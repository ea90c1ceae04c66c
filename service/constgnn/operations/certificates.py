"""What classes and scores share: naming a class, and when a certificate is withheld."""

from collections.abc import Sequence

import numpy as np

from constgnn.operations.schemas.classes import NodeBody
from constgnn.operations.work import Results
from constgnn_models.registry import ModelId, Registry
from constgnn_storage.errors import InvalidRequest

_CLASSES_SHOWN = 20
_CLAIMS = {"label_certified", "above_certified", "top_certified"}
_UNCHECKED = (
    "nothing shows that this model computes what your code does: a state_dict does not record skip "
    "connections, jumping knowledge or activations. Run `constgnn verify --expected Z.npy`"
)
_FAILED = (
    "`constgnn verify` found that this model differs from your outputs. Import it again with other flags, "
    "or as a live module"
)


def class_number(model: str, classes: Sequence[str], label: str) -> int:
    if label not in classes:
        known = ", ".join(map(repr, classes[:_CLASSES_SHOWN])) + ", ..." * (len(classes) > _CLASSES_SHOWN)
        raise InvalidRequest(f"model {model!r} has no class {label[:80]!r}: its classes are {known}")
    return classes.index(label)


def threshold_of(body: NodeBody) -> tuple[str, float] | None:
    if (body.threshold is None) != (body.label is None):
        raise InvalidRequest(
            "threshold and label go together: they ask whether that class is likelier than that"
        )
    return None if body.label is None or body.threshold is None else (body.label, body.threshold)


def doubt(registry: Registry, model: ModelId) -> str | None:
    """Why the model is not verified, if it is not."""
    if registry.verified(model):
        return None
    return _FAILED if registry.failed(model) else _UNCHECKED


def withholding(results: Results, not_verified: str | None = None) -> Results:
    """Nothing is certified by a read that mixed versions, or by a model that may not be its owner's."""
    if not (claims := _CLAIMS & {*results.shared, *results.columns}):
        return results
    sound = np.logical_and(results.column("consistent"), not not_verified)
    kept = {name: np.logical_and(results.column(name), sound).astype(bool) for name in claims}
    verdict = {"verified": not not_verified, "not_verified": not_verified}
    return results._replace(shared=results.shared | verdict, columns={**results.columns, **kept})
