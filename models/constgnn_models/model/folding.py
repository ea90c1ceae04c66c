"""Putting a model together. Linear steps stay symbolic until something bends them, and so merge.

That folds batch normalisation, encoders and linear skips into the products beside them. It also moves a
product in front of the sum that it follows, so that an index holds narrow messages and no norm multiplies
their drift.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from scipy import sparse

from constgnn_models.model.model import AnyStep, Applied, width_of
from constgnn_models.model.steps.activations import Identity
from constgnn_models.model.steps.aggregation import Aggregation, Edges
from constgnn_models.model.steps.functions import Curve, Lookup
from constgnn_models.model.steps.joins import Add
from constgnn_models.model.steps.linear import LARGE_BIAS, Linear, Scale
from constgnn_models.model.steps.sources import Features
from constgnn_models.model.steps.step import Step
from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import InvalidRequest

Matrix = Any
"""float64, dense or sparse."""
_ALL = Edges()
_HUGE_BIAS = 2.0**16


class AtSource(Aggregation):
    """Only while a model is put together: a node's vector, on each edge that leaves it."""

    name = "source"


class AtTarget(Aggregation):
    name = "target"


END_KINDS = AtSource, AtTarget


@dataclass(frozen=True, eq=False)
class Form:
    """constant + each matrix times its value + each aggregation of its form."""

    constant: Doubles
    matrices: dict[int, Matrix] = field(default_factory=dict)
    aggregates: dict[tuple[type[Aggregation], Edges], "Form"] = field(default_factory=dict)

    @staticmethod
    def of(value: int, width: int) -> "Form":
        return Form(np.zeros(width), {value: sparse.eye_array(width, format="csr")})

    @property
    def width(self) -> int:
        return len(self.constant)

    def times(self, matrix: Matrix, bias: Doubles | float = 0.0) -> "Form":
        if matrix.shape[1] != self.width:
            raise InvalidRequest(f"a step takes {matrix.shape[1]} inputs, and is given {self.width}")
        return Form(
            matrix @ self.constant + bias,
            {value: matrix @ own for value, own in self.matrices.items()},
            {kind: form.times(matrix) for kind, form in self.aggregates.items()},
        )

    def scaled(self, scale: Doubles | float, bias: Doubles | float = 0.0) -> "Form":
        return self.times(
            sparse.diags_array(np.broadcast_to(scale, self.width).astype(float), format="csr"), bias
        )

    def aggregated(self, kind: type[Aggregation], edges: Edges = _ALL) -> "Form":
        """For the kinds that are linear."""
        return Form(np.zeros(self.width), {}, {(kind, edges): self})

    def at(self, end: int) -> "Form | None":
        """Of a form on edges: its part that is a vector of their sources, or with 1 of their targets."""
        return self.aggregates.get((END_KINDS[end], _ALL))

    def only_at(self, end: int) -> "Form | None":
        """The same, with the constant, if there is no other part."""
        inner = self.at(end)
        return (
            inner + Form(self.constant) if inner and len(self.aggregates) == 1 and not self.matrices else None
        )

    def __add__(self, other: "Form") -> "Form":
        if other.width != self.width:
            raise InvalidRequest(f"cannot add vectors of widths {self.width} and {other.width}")
        sums = _merged(self.matrices, other.matrices), _merged(self.aggregates, other.aggregates)
        return Form(self.constant + other.constant, *sums)


class Builder:
    def __init__(self, *inputs: int) -> None:
        """The widths of the first values: a node's features, or the two embeddings that a decoder takes."""
        self.steps: list[Applied] = []
        self._widths, self._inputs, self._shared = list(inputs), len(inputs), dict[object, Form]()
        self._values: dict[Form, int] = {}
        self._pooled: set[int] = set()
        """The values that a maximum or attention has made."""

    def features(self, node_type: str, width: int) -> Form:
        return self.through(Features.of(node_type, width)) if node_type else Form.of(0, width)

    def through(self, step: Step, *forms: Form) -> Form:
        """A step on one end of the edges alone is taken once for each node, if any number will do for it."""
        for end, kind in enumerate(END_KINDS if forms and not isinstance(step, Curve | Lookup) else ()):
            if len(inner := [each for form in forms if (each := form.only_at(end))]) == len(forms):
                return self.through(step, *inner).aggregated(kind)
        value = self._wire(step, *map(self.value, forms))
        if isinstance(step, Aggregation):
            self._pooled.add(value)
        return self.form(value)

    def form(self, value: int) -> Form:
        return Form.of(value, self._widths[value])

    def made(self, value: int) -> Applied:
        return self.steps[value - self._inputs]

    def once(self, key: object, make: Callable[[], Form]) -> Form:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def finished(self, values: Sequence[int]) -> tuple[tuple[Applied, ...], tuple[int, ...]]:
        """The steps that these values need, and their numbers among those. None is a step on edges."""
        needed = set(values)
        for value in range(len(self._widths) - 1, self._inputs - 1, -1):
            needed.update(self.made(value).inputs if value in needed else ())
        places = {old: new for new, old in enumerate(sorted(needed | {*range(self._inputs)}))}
        kept = (self.made(value) for value in places if value >= self._inputs)
        steps = tuple(Applied(step, tuple(map(places.__getitem__, inputs))) for step, inputs in kept)
        return steps, tuple(map(places.__getitem__, values))

    def settled(self, form: Form) -> Form:
        """For a form with several uses. One with several terms is computed once, and not again in each.

        So is a large shift, which must be taken off before any term is kept in float32.
        """
        once = form.aggregates or len(form.matrices) > 1 or needs_float64(form.constant)
        return Form.of(self.value(form), form.width) if once else form

    def layer_input(self, form: Form) -> Form:
        """For what a convolution reads. If no activation ends the one before, `Identity` keeps them apart."""
        if form.aggregates or self._pooled & form.matrices.keys():
            return self.through(Identity(), form)
        return self.settled(form)

    def value(self, form: Form) -> int:
        if form not in self._values:
            terms, constant = [], form.constant
            for value, matrix in form.matrices.items():
                terms.append(self._product(value, matrix, constant))
                constant = np.zeros_like(constant)
            for (kind, edges), inner in form.aggregates.items():
                terms.append(self._wire(kind().over(edges), self.value(inner)))
            total = terms[0] if len(terms) == 1 else self._wire(Add(), *terms)
            self._values[form] = self._product(total, sparse.eye_array(form.width), constant)
        return self._values[form]

    def _product(self, value: int, matrix: Matrix, bias: Doubles) -> int:
        square = sparse.issparse(matrix) and matrix.shape[0] == matrix.shape[1]
        if not (square and matrix.count_nonzero() == np.count_nonzero(diagonal := matrix.diagonal())):
            return self._wire(Linear(lossless(matrix), lossless(bias)), value)
        if (diagonal == 1).all() and not bias.any():
            return value
        return self._wire(Scale(lossless(diagonal), lossless(bias)), value)

    def _wire(self, step: Step, *inputs: int) -> int:
        self._widths.append(width_of(step, [self._widths[value] for value in inputs]))
        self.steps.append(Applied(cast(AnyStep, step), inputs))
        return len(self._widths) - 1


def single(array: Matrix) -> Floats:
    """In float32, as it is stored. The model names any step that overflows."""
    with np.errstate(over="ignore"):
        return np.array(array.toarray() if sparse.issparse(array) else array, np.float32, order="C", ndmin=1)


def lossless(array: Matrix) -> Any:
    """In float32 where that is the same, and otherwise in float64, which also marks a large bias as whole."""
    short = single(array)
    long = np.array(array.toarray() if sparse.issparse(array) else array, np.float64, order="C", ndmin=1)
    same = (short == long).all() and np.abs(long).max(initial=0) <= LARGE_BIAS
    return short if same or not np.isfinite(short).all() else long


def needs_float64(bias: Doubles) -> bool:
    """Whether a model with this bias is beyond the sampler, which computes in float32.

    A large bias that float32 cannot hold comes from folding a shift, such as the mean of a column of times.
    """
    return bool((np.abs(bias) > np.where(single(bias) == bias, _HUGE_BIAS, LARGE_BIAS)).any())


def _merged(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return first | {key: first[key] + part if key in first else part for key, part in second.items()}
