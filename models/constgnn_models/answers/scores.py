"""From certified embeddings to certified scores, and to a certified top set. Proofs:
docs/reference/scores.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from constgnn_models.model.decoder import Decoder
from constgnn_models.model.steps.step import Bounded, lengths
from constgnn_storage.arrays import SAFE_SIDE, Bools, Doubles, Floats, Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.jit import borrowing_kernel, prefetch

_AHEAD_BYTES, _LINE = 2048, 64
_ARITHMETIC = SAFE_SIDE - 1
"""Far more than a float64 inner product loses, as a share of the product of the two lengths."""


class Vectors(NamedTuple):
    """Embeddings of shape (nodes, width), their lengths, and how far each may be from the true one."""

    rows: Floats
    lengths: Doubles
    radii: Doubles

    @staticmethod
    def of(rows: Floats, radii: Doubles) -> "Vectors":
        return Vectors(rows, lengths(rows), radii)

    def take(self, which: Ints | Bools | slice) -> "Vectors":
        return Vectors(self.rows[which], self.lengths[which], self.radii[which])

    def as_if_true(self) -> "Vectors":
        return self._replace(radii=np.zeros_like(self.radii))


Similarity = Callable[[Vectors, Vectors], tuple[Doubles, Doubles]]
"""From one source and some targets to a score for each target, and a bound on its error."""


def dot(source: Vectors, targets: Vectors) -> tuple[Doubles, Doubles]:
    errors = (SAFE_SIDE * source.radii + _ARITHMETIC * source.lengths) * targets.lengths
    errors += SAFE_SIDE * (source.radii + source.lengths) * targets.radii
    return _products(source, targets), errors


def cosine(source: Vectors, targets: Vectors) -> tuple[Doubles, Doubles]:
    """With a vector of zeros it is 0."""
    sizes, turn = source.lengths * targets.lengths, _turn(source) + _turn(targets)
    scores = np.clip(_products(source, targets) / np.where(sizes > 0, sizes, 1), -1, 1)
    sines = np.sqrt(1 - scores**2 + _ARITHMETIC)
    return scores, np.minimum(turn * sines + turn**2 / 2 + _ARITHMETIC, 2)


def decoded(decoder: Decoder, backwards: bool, source: Vectors, targets: Vectors) -> tuple[Doubles, Doubles]:
    """With `backwards`, the source is the decoder's second argument."""
    count, width = targets.rows.shape
    ends = [
        Bounded(
            np.broadcast_to(each.rows, (count, width)), np.outer([1, 0], np.broadcast_to(each.radii, count))
        )
        for each in ((targets, source) if backwards else (source, targets))
    ]
    scores, errors = decoder.scores(ends[0], ends[1])
    if not np.isfinite(scores).all():
        raise InvalidRequest("the link decoder overflows float32 on these embeddings")
    return scores[:, 0].astype(np.float64), np.fmin(SAFE_SIDE * errors.sum(axis=0), 1e300)


def _products(source: Vectors, targets: Vectors) -> Doubles:
    _multiply(
        np.ascontiguousarray(targets.rows), source.rows[0].astype(float), out := np.empty(len(targets.rows))
    )
    return out


@borrowing_kernel
def _multiply(rows: Floats, vector: Doubles, out: Doubles) -> None:
    """In float64, with no float64 copy of the rows."""
    for i in range(len(rows)):
        total, ahead = 0.0, rows.ctypes.data + rows.strides[0] * i + _AHEAD_BYTES
        for byte in range(0, rows.strides[0], _LINE):
            prefetch(ahead + byte)
        for j in range(len(vector)):
            total += rows[i, j] * vector[j]
        out[i] = total


def _turn(vectors: Vectors) -> Doubles:
    """The largest angle between each vector and the true one."""
    radii = SAFE_SIDE * vectors.radii
    clear = radii < vectors.lengths
    return np.where(clear, np.arcsin(np.where(clear, radii, 0) / np.where(clear, vectors.lengths, 1)), np.pi)


def bar_of(scores: Doubles, errors: Doubles, top: int) -> float:
    """A score that `top` of these are sure to reach."""
    return float(np.partition(scores - errors, -top)[-top]) if 0 < top <= len(scores) else -np.inf


def contenders(scores: Doubles, errors: Doubles, top: int) -> Bools:
    """All but those that `top` others are sure to beat."""
    return np.asarray(~(scores + errors < bar_of(scores, errors, top)))


def undecided(scores: Doubles, errors: Doubles, chosen: Bools) -> Bools:
    """Those whose interval meets one on the other side. If there are none, `chosen` is the true top set."""
    low, high = scores - errors, scores + errors
    clear = np.where(chosen, low > high[~chosen].max(initial=-np.inf), high < low[chosen].min(initial=np.inf))
    return np.asarray(~clear)
