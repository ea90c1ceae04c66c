"""Aggregating a vector on each edge. What is linear goes to a fused kernel, and the rest to a program."""

import math
from functools import partial, reduce
from operator import add
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from constgnn_models.model.folding import END_KINDS, Builder, Form, single
from constgnn_models.model.steps.aggregation import Aggregation, Edges
from constgnn_models.model.steps.deviation import Deviation
from constgnn_models.model.steps.functions import Above, AtLeast, Power, ZeroUpTo
from constgnn_models.model.steps.joins import Columns, Concat, Largest, Where
from constgnn_models.model.steps.maximum import Maximum
from constgnn_models.model.steps.means import Mean
from constgnn_models.model.steps.products import Product
from constgnn_models.model.steps.program import INPUTS, SOURCE, TARGET, WEIGHT, Program
from constgnn_models.model.steps.softmax import Blend, Softmax
from constgnn_models.model.steps.sources import EdgeWeight, One, stored
from constgnn_models.model.steps.step import LocalStep
from constgnn_models.model.steps.total import Sum
from constgnn_storage.arrays import Doubles, Ints
from constgnn_storage.errors import InvalidRequest

REDUCTIONS: dict[str, type[Aggregation]] = {
    "sum": Sum,
    "mean": Mean,
    "max": Maximum,
    "min": Maximum,
    "std": Deviation,
}


class Share(NamedTuple):
    """Some of the edges that one aggregate runs over. Without `edges`, it is a self-loop at each node."""

    edges: Edges | None
    factors: int
    constant: Doubles
    """The message is the product of so many forms, and of this."""


def ones(builder: Builder, node_type: str) -> Form:
    return builder.once(("one", node_type), lambda: builder.through(One(stored(node_type))))


def count(builder: Builder, kind: type[Aggregation], edges: Edges) -> Form:
    """The aggregate of ones: a degree, or with a mean whether there is any edge."""
    source = ones(builder, edges.relation[0])
    return builder.once((kind, edges), lambda: builder.settled(source.aggregated(kind, edges)))


def scaled_by(builder: Builder, form: Form, number: Form) -> Form:
    return builder.through(Product(), form, number.times(np.ones((form.width, 1))))


def aggregated(builder: Builder, kind: type[Aggregation], edges: Edges, form: Form) -> Form:
    """`kind` is `Sum`, `Mean`, `Maximum` or `Deviation`."""
    if form.matrices:
        return programmed(builder, kind(), edges, form)
    sent, own = (form.at(end) for end in ((1, 0) if edges.reversed else (0, 1)))
    constant = Form(form.constant)
    if not sent:
        sent = ones(builder, edges.relation[0]).times(np.zeros((form.width, 1)))
        if not own and kind in (Sum, Mean):
            return count(builder, kind, edges).times(form.constant[:, None])
    if kind is Deviation:  # what all of a node's messages share does not count
        return builder.through(kind().over(edges), sent)
    if kind is Maximum:
        out = builder.through(kind().over(edges), sent + constant)
    else:
        out = (sent + constant).aggregated(kind, edges)
    return out + scaled_by(builder, own, count(builder, Sum if kind is Sum else Mean, edges)) if own else out


def programmed(builder: Builder, step: Aggregation, edges: Edges, *forms: Form) -> Form:
    """The builder's steps on edges become the program, and the node values that they read its inputs."""
    outputs = [builder.value(form) for form in forms]
    needed, waiting = set[int](), list(outputs)
    while waiting:
        if (value := waiting.pop()) not in needed:
            needed.add(value)
            waiting += () if type(builder.made(value).step) in END_KINDS else builder.made(value).inputs
    steps, places, inputs = list[tuple[LocalStep, tuple[int, ...]]](), dict[int, int](), list[Form]()
    for place, kind in zip((SOURCE, TARGET), END_KINDS[:: -1 if edges.reversed else 1], strict=True):
        ends = {
            value: builder.made(value).inputs[0] for value in needed if type(builder.made(value).step) is kind
        }
        own = [builder.form(value) for value in sorted(set(ends.values()))]
        starts = dict(
            zip(sorted(set(ends.values())), np.cumsum([0, *(each.width for each in own)]), strict=False)
        )
        for value, read in sorted(ends.items()):
            span = starts[read] + np.array([0, builder.form(read).width])
            steps += [(Columns(span), (place,))] * (len(own) > 1)
            places[value] = INPUTS + len(steps) - 1 if len(own) > 1 else place
        if own or place == SOURCE:
            inputs.append(
                builder.through(Concat(), *own) if own[1:] else (*own, ones(builder, edges.relation[0]))[0]
            )
    for value in sorted(needed - places.keys()):
        inner, given = builder.made(value)
        if not isinstance(inner, EdgeWeight):
            steps.append((cast(LocalStep, inner), tuple(places[each] for each in given)))
        places[value] = WEIGHT if isinstance(inner, EdgeWeight) else INPUTS + len(steps) - 1
    program = Program(tuple(steps), tuple(places[value] for value in outputs))
    return builder.through(step.over(edges, program), *inputs)


def total(forms: list[Form]) -> Form:
    return reduce(add, forms)


def reduced(
    builder: Builder, node_type: str, shares: list[Share], factors: list[list[Form]], how: str
) -> Form:
    """One of the `REDUCTIONS` over all the shares together. Each has the factors of its message."""
    kind, sign = REDUCTIONS[how], -1 if how == "min" else 1
    if len(shares) > 1 and kind is Deviation:
        raise InvalidRequest(
            "no step takes a standard deviation over several relations, or over added self-loops"
        )
    parts = [
        _of_share(builder, node_type, share, own, Sum if kind is Mean and shares[1:] else kind, sign)
        for share, own in zip(shares, factors, strict=True)
    ]

    def counts(kind: type[Aggregation]) -> list[Form]:
        every = (share.edges and share.edges._replace(weighted=False) for share in shares)
        return [count(builder, kind, edges) if edges else ones(builder, node_type) for edges in every]

    if kind is Deviation:
        return builder.through(ZeroUpTo(single(math.sqrt(1e-5))), parts[0])
    if kind is Sum or not shares[1:]:
        return total(parts).scaled(sign) if sign < 0 else total(parts)
    if kind is Mean:
        degree = builder.through(AtLeast(single(1)), total(counts(Sum)))
        return scaled_by(builder, total(parts), builder.through(Power(single(-1)), degree))
    # A share without edges must not count, so it takes the place of one that has some.
    present, some = [each.times(np.ones((parts[0].width, 1))) for each in counts(Mean)], parts[0]
    present = [builder.through(Above(single(0.5)), each) for each in present]
    for part, has in zip(parts[1:], present[1:], strict=True):
        some = builder.through(Where(), has, part, some)
    filled = (builder.through(Where(), has, part, some) for part, has in zip(parts, present, strict=True))
    return builder.through(Largest(), *filled).scaled(sign)


def attended(
    builder: Builder, node_type: str, shares: list[Share], factors: list[list[Form]], heads: Ints
) -> Form:
    """A sum under a softmax. A share's last factor is its scores, and `heads` has each column's."""
    order, number, parts = (
        sparse.eye_array(len(heads), format="csr")[heads.argsort(kind="stable")],
        heads.max() + 1,
        [],
    )
    for share, (*own, scores) in zip(shares, factors, strict=True):
        values = _product(builder, own, share.constant, scores).times(order)
        if share.edges:
            step = Softmax(np.array([number, len(heads) // number, len(shares) > 1]))
            parts.append(programmed(builder, step, share.edges, values, scores))
        else:
            parts.append(builder.through(Concat(), values, scores, ones(builder, node_type)))
    alone = len(shares) == 1 and shares[0].edges
    return (parts[0] if alone else builder.through(Blend(np.array([number])), *parts)).times(order.T)


def _of_share(
    builder: Builder, node_type: str, share: Share, factors: list[Form], kind: type[Aggregation], sign: int
) -> Form:
    if not (edges := share.edges):
        return _product(builder, factors, sign * share.constant, ones(builder, node_type))
    # A factor that is the target's alone is the same on all its edges, and so can follow the sum.
    own = [each.only_at(int(not edges.reversed)) if kind in (Sum, Mean) else None for each in factors]
    rest = [factor for factor, taken in zip(factors, own, strict=True) if not taken]
    form = _product(builder, rest, sign * share.constant, None)
    return _product(builder, [aggregated(builder, kind, edges, form), *filter(None, own)], np.ones(1), None)


def _product(builder: Builder, factors: list[Form], constant: Doubles, like: Form | None) -> Form:
    if not factors:
        return like.times(np.zeros((len(constant), like.width)), constant) if like else Form(constant)
    product = reduce(partial(builder.through, Product()), factors)
    return product if (constant == 1).all() else product.scaled(constant)
