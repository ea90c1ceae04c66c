"""The torch functions that compute, and what each means. Any other is refused by name."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from constgnn_models.importers.calls import Call, Meaning, refusing
from constgnn_models.importers.meanings import BENDS, SOFTMAXES, batch_norm, dense, through
from constgnn_models.importers.symbols import NOT_LOCAL, Cells, Symbols, Unfit, codes_of, columns_of
from constgnn_models.model.folding import Builder, Form, single
from constgnn_models.model.steps import functions as steps
from constgnn_models.model.steps.activations import Elu, LeakyRelu
from constgnn_models.model.steps.gated import Gelu, Silu, TanhGelu
from constgnn_models.model.steps.joins import Largest, Where
from constgnn_models.model.steps.layer_norm import LayerNorm
from constgnn_models.model.steps.products import Dot, Dots, Product
from constgnn_models.model.steps.step import LocalStep
from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.errors import InvalidRequest

PRODUCT = through("a product", Product())
_Make = Callable[..., Call]
"""From the patterns of a group to the call that gives its results, end to end."""
_NO_STEP = (
    "no step computes it, and docs/reference/models.md lists those that there are. "
    "If it only prepares the features, "
    "apply it before you load them"
)
_HUGE = 3e38


class Use(NamedTuple):
    """One call of a function."""

    name: str
    given: dict[str, Any]
    result: torch.Tensor
    symbols: Symbols
    layer: str
    """The name of the submodule that it ran in, or else its own."""
    what: str
    """The function and its place, for an error."""

    def constant(self, name: str, default: float | None = None) -> Doubles:
        cells = self.symbols.cells(default if self.given.get(name) is None else self.given[name])
        if not cells.is_constant:
            raise Unfit(f"no step takes a {name} that differs from node to node")
        return cells.values

    def each(self, make: _Make, *operands: Any) -> Ints:
        """The result's codes, where each number comes from one number of each operand."""
        cells = (each if isinstance(each, Cells) else self.symbols.cells(each) for each in operands)
        spread = [each.map(lambda a: np.broadcast_to(a, self.result.shape).reshape(-1, 1)) for each in cells]
        return self._codes(make, spread, self.result.reshape(-1, 1))

    def along(self, make: _Make, dims: Any = -1, *, reduces: bool = False) -> Ints:
        """The same where the input's vectors along these dimensions each give a vector, or one number."""
        cells = self.symbols.cells(self.given["input"])
        dims = np.atleast_1d(range(cells.codes.ndim) if dims is None else dims).tolist()
        last, width = range(-len(dims), 0), math.prod(cells.codes.shape[dim] for dim in dims)
        vectors = cells.map(lambda each: np.moveaxis(each, dims, last).reshape(-1, width))
        results = self.result if reduces else self.result.movedim(dims, tuple(last))
        codes = self._codes(make, [vectors], results.reshape(len(vectors.codes), -1))
        return codes if reduces else np.moveaxis(codes.reshape(results.shape), last, dims)

    def call(self, meaning: Meaning, *patterns: Cells, width: int = 0) -> Call:
        inputs = list(map(self.symbols.chosen, patterns))
        return self.symbols.new(meaning, inputs, inputs[0].space, width or patterns[0].codes.size)

    def by_vector(self, meaning: Meaning, pattern: Cells) -> Call:
        """For a step that takes one vector, where a node has several."""
        calls = [self.call(meaning, Cells(*vector)) for vector in zip(*pattern, strict=True)]
        columns = np.concatenate([call.first + np.arange(pattern.codes.shape[1]) for call in calls])
        return self.symbols.chosen(Cells(columns, np.zeros(len(columns))))

    def _codes(self, make: _Make, operands: list[Cells], results: torch.Tensor) -> Ints:
        codes = np.full(results.shape, -1)
        for _, rows, places, patterns in self.symbols.groups(*operands):
            call = make(*patterns)
            codes[places] = codes_of(call, rows).reshape(*places.shape, -1)
            call.output[rows] = results[places.ravel()].reshape(len(rows), -1).float()
        return codes


def codes_for(use: Use) -> Ints:
    if use.name in FUNCTIONS:
        return FUNCTIONS[use.name][0](use)
    if use.name not in BENDS:
        raise Unfit(NOT_LOCAL if use.name in ("instance_norm", "topk", "sort", "cumsum") else _NO_STEP)
    return _unary(BENDS[use.name], use)


def parameters(name: str) -> list[str]:
    return ["input", *(FUNCTIONS[name][1].split() if name in FUNCTIONS else ())]


def _unary(meaning: Meaning, use: Use) -> Ints:
    return use.each(partial(use.call, meaning), use.given["input"])


def _with_numbers(kind: Callable[[Any], LocalStep], name: str, default: float | None, use: Use) -> Ints:
    """For a step that has a constant for each coordinate."""

    def make(x: Cells, numbers: Cells) -> Call:
        values = single(numbers.values.ravel().clip(-_HUGE, _HUGE))
        return use.call(through(use.name, kind(values[:1] if (values == values[0]).all() else values)), x)

    numbers = use.constant(name, default)
    numbers = numbers.reshape(-1, *[1] * (use.result.dim() - 2)) if use.name == "prelu" else numbers
    return use.each(make, use.given["input"], numbers)


def _gelu(use: Use) -> Ints:
    return _unary(through("gelu", TanhGelu() if use.given.get("approximate") == "tanh" else Gelu()), use)


def _affine(use: Use, x: Cells, scale: Any, shift: Any) -> Call:
    scale, shift = np.ravel(scale), np.ravel(shift)
    return use.call(Meaning(f"{use.name} by a constant", lambda _, form: form.scaled(scale, shift)), x)


def _add(use: Use) -> Ints:
    alpha = use.constant("alpha", 1).item()
    first, second = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[use.name]

    def make(x: Cells, y: Cells) -> Call:
        if x.is_constant or y.is_constant:
            return _affine(
                use, *((y, second, first * x.values) if x.is_constant else (x, first, second * y.values))
            )
        return use.call(
            Meaning("a skip connection", lambda _, a, b: a.scaled(first) + b.scaled(second)), x, y
        )

    return use.each(make, use.given["input"], use.given["other"])


def _multiply(use: Use) -> Ints:
    def make(x: Cells, y: Cells) -> Call:
        if x.is_constant or y.is_constant:
            return _affine(use, *((y, x.values) if x.is_constant else (x, y.values)), 0)
        return use.call(PRODUCT, x, y)

    return use.each(make, use.given["input"], use.given["other"])


def _larger(use: Use) -> Ints:
    """Of two tensors, or along a dimension. A minimum is the maximum of the negatives."""
    sign, other = 1 if "max" in use.name else -1, use.given.get("other", use.given.get("dim"))

    def make(*branches: Cells) -> Call:
        fixed = [sign * each.values.ravel() for each in branches if each.is_constant]
        least = single(np.max(fixed, axis=0).clip(-_HUGE, _HUGE)) if fixed else None

        def build(builder: Builder, *forms: Form) -> Form:
            first, *others = (form.scaled(sign) if sign < 0 else form for form in forms)
            out = builder.through(Largest(), first, *others) if others else first
            out = out if least is None else builder.through(steps.AtLeast(least), out)
            return out.scaled(sign) if sign < 0 else out

        label = f"the {'maximum' if sign > 0 else 'minimum'} of branches"
        return use.call(Meaning(label, build), *(each for each in branches if not each.is_constant))

    if isinstance(other, torch.Tensor):
        return use.each(make, use.given["input"], other)
    return use.along(lambda x: make(*map(Cells, x.codes.T, x.values.T)), other, reduces=True)


def _where(use: Use) -> Ints:
    def make(test: Cells, *branches: Cells) -> Call:
        if test.is_constant:
            return use.symbols.chosen(
                Cells(*(np.where(test.values, *both) for both in zip(*branches, strict=True)))
            )

        def build(builder: Builder, chooser: Form, *forms: Form) -> Form:
            given = iter(forms)
            both = (
                chooser.scaled(0, each.values.ravel()) if each.is_constant else next(given)
                for each in branches
            )
            return builder.through(Where(), chooser, *both)

        return use.call(
            Meaning("a choice", build), test, *(each for each in branches if not each.is_constant)
        )

    return use.each(make, use.given["input"], use.given["first"], use.given["other"])


def _sum(use: Use) -> Ints:
    def make(x: Cells) -> Call:
        (count, size), (first, *others) = x.codes.shape, use.symbols.calls(x.codes)
        if first.meaning.build is PRODUCT.build and not others and size > 1 and x.codes.min() >= 0:
            step, share = (
                Dot() if count == 1 else Dots(np.array([size])),
                1 / size if use.name == "mean" else 1,
            )
            dots = Meaning("a dot product", lambda builder, *ends: builder.through(step, *ends).scaled(share))
            return use.call(
                dots, *(columns_of(each, x.codes - first.first) for each in first.inputs), width=count
            )
        adding = sparse.kron(
            sparse.eye_array(count), np.full((1, size), 1 / size if use.name == "mean" else 1)
        )
        return use.symbols.combined(f"the {use.name} of branches", x, sparse.csr_array(adding))

    return use.along(make, use.given.get("dim", use.given.get("axis")), reduces=True)


def _linear(use: Use) -> Ints:
    """`matmul` comes here only with a fixed matrix on its right."""
    weight, bias = use.given["weight"], use.given.get("bias")
    if not all(use.symbols.cells(each).is_constant for each in (weight, bias) if each is not None):
        raise Unfit("no step takes weights that differ from node to node")
    matrix, offset = dense(use.layer, weight, bias)

    def make(x: Cells) -> Call:
        count = len(x.codes)
        whole, biases = (
            sparse.block_diag([matrix] * count, "csr") if count > 1 else matrix,
            np.tile(offset, count),
        )
        role = "linear" * (count == 1)
        meaning = Meaning(
            f"{use.layer} (linear)", lambda _, form: form.times(whole, biases), role, matrix.shape
        )
        return use.call(meaning, x, width=len(biases))

    return use.along(make)


def _batch_norm(use: Use) -> Ints:
    if use.given["training"]:
        raise Unfit("it uses the statistics of the whole graph. Train it with track_running_stats=True")
    names = (name for name in parameters(use.name)[1:5] if use.given.get(name) is not None)
    meaning = batch_norm(use.layer, {name: use.given[name] for name in names}, use.given["eps"])
    return use.along(partial(use.by_vector, meaning), 1)


def _layer_norm(use: Use) -> Ints:
    step = LayerNorm(single(use.constant("eps", 1e-5)))
    ending = use.constant("weight", 1).ravel(), use.constant("bias", 0).ravel()
    label, dims = f"{use.layer} (layer normalisation)", range(-len(use.given["normalized_shape"]), 0)
    meaning = Meaning(label, lambda builder, x: builder.through(step, x).scaled(*ending))
    return use.along(partial(use.by_vector, meaning), dims)


def _normalize(use: Use) -> Ints:
    if (use.given["p"], use.given["eps"]) != (2, 1e-12):
        raise Unfit("no step has another p or eps than the default")
    return use.along(partial(use.by_vector, BENDS["normalize"]), use.given["dim"])


def _softmax(use: Use) -> Ints:
    only_last = refusing(f"cannot reproduce {use.what}: it can only end a classifier")
    meaning = through(use.name, steps.Shares(), use.name)
    meaning = meaning if use.name == "softmax" else meaning._replace(build=only_last)
    return use.along(partial(use.by_vector, meaning), 1 if use.given.get("dim") is None else use.given["dim"])


def lookup(use: Use, table: torch.Tensor, index: torch.Tensor) -> Ints:
    """The result has a row of the table for each number of the index, which comes from the features."""
    meaning = through(f"{use.layer} (a lookup)", steps.Lookup(single(table.detach().flatten(1).numpy())))
    rows = use._replace(given={"input": index[..., None]}, result=use.result.reshape(*index.shape, -1))
    use.symbols.adopt(rows.given["input"], use.symbols.shadow(index)[..., None])
    return rows.along(lambda x: use.call(meaning, x, width=x.codes.size * table[0].numel()))


def _dropout(use: Use) -> Ints:
    if use.given.get("p", 0.5) and use.given.get("training", use.given.get("train")):
        raise InvalidRequest(f"{use.what} stays on in eval() mode: give it training=self.training")
    return use.symbols.cells(use.given["input"]).codes


_STEPS: dict[str, LocalStep] = {
    **{step.name: step for step in (Silu(), steps.Sin(), steps.Exp(), steps.Log(), steps.Floor())},
    **dict.fromkeys(["trunc", "long", "int"], steps.Truncate()),
    "abs": LeakyRelu(single(-1)),
    "soft_plus": steps.Softplus(),
}
FUNCTIONS: dict[str, tuple[Callable[[Use], Ints], str]] = {
    **{name: (partial(_unary, through(name, step)), "") for name, step in _STEPS.items()},
    "leaky_relu": (partial(_with_numbers, LeakyRelu, "negative_slope", 0.01), "negative_slope"),
    "prelu": (partial(_with_numbers, LeakyRelu, "weight", None), "weight"),
    "elu": (partial(_with_numbers, Elu, "alpha", 1.0), "alpha"),
    "pow": (partial(_with_numbers, steps.Power, "exponent", None), "exponent"),
    "gt": (partial(_with_numbers, steps.Above, "other", None), "other"),
    "gelu": (_gelu, ""),
    "linear": (_linear, "weight bias"),
    **dict.fromkeys(["dropout", "alpha_dropout"], (_dropout, "p training")),
    "batch_norm": (_batch_norm, "running_mean running_var weight bias training momentum eps"),
    "layer_norm": (_layer_norm, "normalized_shape weight bias eps"),
    "normalize": (_normalize, "p dim eps"),
    **dict.fromkeys(SOFTMAXES, (_softmax, "dim")),
    **dict.fromkeys(["add", "sub", "rsub"], (_add, "other")),
    "mul": (_multiply, "other"),
    **dict.fromkeys(["max", "maximum", "amax", "min", "minimum", "amin"], (_larger, "other")),
    **dict.fromkeys(["sum", "mean"], (_sum, "dim")),
    "where": (_where, "first other"),
}
"""Each with the names of its arguments after the first. `rewrites.py` has those that are made of these."""
