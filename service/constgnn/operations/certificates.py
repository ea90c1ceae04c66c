"""What the classifiers of all kinds share: naming a class, and when a certificate is withheld."""

from collections.abc import Sequence

import numpy as np

from constgnn.operations.work import Results
from constgnn_storage.errors import InvalidRequest

_CLASSES_SHOWN = 20


def class_number(model: str, classes: Sequence[str], label: str) -> int:
    if label not in classes:
        known = ", ".join(map(repr, classes[:_CLASSES_SHOWN])) + ", ..." * (len(classes) > _CLASSES_SHOWN)
        raise InvalidRequest(f"model {model!r} has no class {label[:80]!r}: its classes are {known}")
    return classes.index(label)


def withholding(results: Results) -> Results:
    """No bound is proved of a read that mixed versions, so it certifies nothing."""
    claims = {"label_certified", "above_certified"} & {*results.shared, *results.columns}
    kept = {name: np.logical_and(results.column(name), results.column("consistent")) for name in claims}
    return results._replace(
        columns={**results.columns, **{name: each.astype(bool) for name, each in kept.items()}}
    )
