"""Classes from labels, and the examples that validate. Every classifier's training starts here."""

from collections.abc import Sequence

import numpy as np

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest

_MOST_CLASSES = 1000


def number_classes(labels: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
    """The classes in order, and the place among them of each label."""
    classes = tuple(sorted(set(labels), key=lambda label: (len(label) if label.isdigit() else 0, label)))
    if not 2 <= len(classes) <= _MOST_CLASSES:
        found = f"every label is {classes[0][:80]!r}" if len(classes) == 1 else f"there are {len(classes):,}"
        raise InvalidRequest(f"a classifier needs 2 to {_MOST_CLASSES} different labels, and {found}")
    numbers = {label: number for number, label in enumerate(classes)}
    return classes, np.array([numbers[label] for label in labels], np.int64)


def hold_out(among: Ints, targets: Ints, share: float, random: np.random.Generator) -> tuple[Ints, Ints]:
    """The same share of each class, rounded so that every class keeps an example to learn from."""
    held = np.zeros(len(among), np.bool_)
    for target in np.unique(targets[among]):
        members = random.permutation(np.flatnonzero(targets[among] == target))
        held[members[: min(round(share * len(members)), len(members) - 1)]] = True
    return among[~held], among[held]


def majority_score(targets: Ints, fit: Ints, held: Ints) -> float:
    """What always answering the commonest label scores on the held-out examples."""
    return float((targets[held] == np.bincount(targets[fit]).argmax()).mean())
