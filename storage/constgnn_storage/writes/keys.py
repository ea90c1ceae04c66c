"""Sets and maps of integers as arrays. numpy's own set functions take several times longer at these sizes."""

from collections.abc import Mapping

import numpy as np

from constgnn_storage.arrays import Bools, Ints

NONE = np.empty(0, np.int64)
_LOW_HALF = (1 << 32) - 1


def packed(first: Ints, second: Ints) -> Ints:
    """One key for each pair of numbers. Keys sort as their pairs do."""
    return first.astype(np.int64, copy=False) << 32 | second


def halves(keys: Ints) -> tuple[Ints, Ints]:
    return keys >> 32, keys & _LOW_HALF


def distinct(keys: Ints) -> Ints:
    """In rising order."""
    keys, first = np.sort(keys), np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    return keys[first]


def first_of_each(keys: Ints) -> Ints:
    """The distinct keys, in their given order."""
    return keys[np.sort(np.unique(keys, return_index=True)[1])]


def located(keys: Ints, rising: Ints) -> tuple[Ints, Bools]:
    """The place of each key in `rising`, and whether it is there."""
    places = rising.searchsorted(keys)
    return places, rising.take(places, mode="clip") == keys if len(rising) else np.zeros(keys.shape, bool)


def among(keys: Ints, rising: Ints) -> Bools:
    return located(keys, rising)[1]


def mapped(keys: Ints, moves: Mapping[int, int]) -> Ints:
    """A key that `moves` lacks stays as it is."""
    if not moves:
        return keys
    old, new = np.array(sorted(moves.items()), np.int64).T
    places, found = located(keys, old)
    return np.where(found, new.take(places, mode="clip"), keys)


def runs(starts: Ints | int, lengths: Ints) -> Ints:
    """The ranges with these starts and lengths, end to end."""
    firsts: Ints = np.repeat(starts + lengths - lengths.cumsum(), lengths)
    return firsts + np.arange(len(firsts))
