"""Aggregating vectors on edges into nodes: a sum, a mean, an extreme, or a sum that a softmax weighs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from constgnn_models.importers.calls import Call, Meaning, refusing
from constgnn_models.importers.functions import PRODUCT
from constgnn_models.importers.gathers import lifted_from
from constgnn_models.importers.symbols import NOT_LOCAL, NUMBERS, Cells, Symbols, Unfit, codes_of, columns_of
from constgnn_models.model import edge_forms
from constgnn_models.model.edge_forms import Share
from constgnn_models.model.folding import Builder, Form
from constgnn_models.model.steps.aggregation import Aggregation, Edges
from constgnn_models.model.steps.means import MeanWithSelf
from constgnn_storage.arrays import Ints

WEIGHTS = "weights"
"""The role of the call that gives the edges' weights."""
CHANGED_EDGES = (
    "edge_index has been changed, other than by sorting, flipping, choosing relations, or adding or removing "
    "self-loops: make the change before you load the graph"
)


class Part(NamedTuple):
    """The edges of one relation that a scatter runs over, or with no `edges` a self-loop at each node."""

    node_type: str
    edges: Edges | None
    offset: int
    """Where the nodes of that type start in the result."""
    places: Ints
    rows: Ints
    pattern: Cells


class Tag(NamedTuple):
    """Marks a factor that is not worked out on each edge: a softmax, or GCN's normalisation."""

    kind: type[Aggregation] | None
    """None for a softmax, whose call has the scores as its input."""
    parts: tuple[Edges | None, ...]
    weighted: bool = False


def parts_of(symbols: Symbols, source: Cells, index: torch.Tensor) -> list[Part]:
    """`source` has a row for each number of `index`."""
    numbers = symbols.cells(index).map(lambda each: each.reshape(-1, 1))
    if not symbols.has_role(index, NUMBERS) or numbers.codes.min() < 0:
        raise Unfit(f"{NOT_LOCAL}. Or else {CHANGED_EDGES}")
    parts = []
    for space, rows, places, (ends, patterns) in symbols.groups(numbers, source):
        if space is None:
            raise Unfit("no step aggregates over the pairs that are to be scored")
        both = symbols.probe.ends(space)
        loops = len(rows) == len(both[0])
        if not loops and (
            isinstance(space, str) or not np.array_equal(rows, np.flatnonzero(both[0] != both[1]))
        ):
            raise Unfit(CHANGED_EDGES)
        for at, symbol in enumerate(ends.codes[:, 0].tolist()):
            end = symbols.call(symbol)[1]
            if len(offsets := set(numbers.values[places[:, at], 0] - both[end][rows])) > 1:
                raise Unfit(CHANGED_EDGES)
            key = None if isinstance(space, str) else space if end else space[::-1]
            edges = key and Edges(key, False, loops, not end)
            pattern = Cells(patterns.codes[at], patterns.values[at])
            parts.append(
                Part(key[2] if key else str(space), edges, int(offsets.pop()), places[:, at], rows, pattern)
            )
    return parts


def softmax(symbols: Symbols, scores: Cells, index: torch.Tensor, what: str) -> Ints:
    parts, codes = parts_of(symbols, scores, index), np.full(scores.codes.shape, -1)
    alone = refusing(f"cannot reproduce {what}: no step takes its weights, other than a sum that they weigh")
    for own in _by_type(parts):
        tag = Tag(None, tuple(part.edges for part in own))
        for part in own:
            call = symbols.chosen(part.pattern)
            call = symbols.new(Meaning("", alone, tag=tag), [call], call.space, part.pattern.codes.size)
            codes[part.places] = codes_of(call, part.rows)
    return codes


def scatter(
    symbols: Symbols, source: Cells, index: torch.Tensor, out: torch.Tensor, how: str, layer: str
) -> Ints:
    """The codes of `out`, which has the shape (rows, width). `how` is a key of `edge_forms.REDUCTIONS`."""
    codes = np.full(out.shape, -1)
    for parts in _by_type(parts_of(symbols, source, index)):
        build, inputs, name = _meaning(symbols, parts, how, out.shape[1])
        node_type, rows = parts[0].node_type, np.arange(symbols.probe.counts[parts[0].node_type])
        if len({part.offset for part in parts}) > 1 or (codes[rows + parts[0].offset] >= 0).any():
            raise Unfit(CHANGED_EDGES)
        meaning = Meaning(layer.format(name), build, symbols.role or "", convolves=not source.is_constant)
        call = symbols.new(meaning, inputs, node_type, out.shape[1])
        call.output[:], codes[rows + parts[0].offset] = out[rows + parts[0].offset], codes_of(call, rows)
    return codes


def _by_type(parts: Sequence[Part]) -> Iterator[list[Part]]:
    for node_type in dict.fromkeys(part.node_type for part in parts):
        yield [part for part in parts if part.node_type == node_type]


def _factors(symbols: Symbols, pattern: Cells) -> list[Cells]:
    """Of a product, through any products that it is made of."""
    calls = symbols.calls(pattern.codes)
    if len(calls) == 1 and pattern.codes.min() >= 0:
        call, columns = calls[0], pattern.codes - calls[0].first
        if call.picks:
            return _factors(symbols, Cells(np.array(call.picks)[columns], pattern.values))
        if call.meaning.build is PRODUCT.build:
            return [each for given in call.inputs for each in _factors(symbols, columns_of(given, columns))]
    return [pattern]


def _marked(
    symbols: Symbols, factors: list[Cells], test: Callable[[Meaning], Any]
) -> tuple[Call, Cells] | None:
    """Takes out the first factor that is all of one such call."""
    for at, factor in enumerate(factors):
        if (
            len(calls := symbols.calls(factor.codes)) == 1
            and factor.codes.min() >= 0
            and test(calls[0].meaning)
        ):
            return calls[0], factors.pop(at)
    return None


def _meaning(symbols: Symbols, parts: list[Part], how: str, width: int) -> tuple[Any, list[Call], str]:
    """How to build the aggregate, of which calls, and its name."""
    factors = [
        _factors(symbols, part.pattern) if how in ("sum", "mean") else [part.pattern] for part in parts
    ]
    rest, edges = [list(each) for each in factors], [part.edges for part in parts]
    marks = [mark for each in rest if (mark := _marked(symbols, each, lambda meaning: meaning.tag))]
    tag = marks[0][0].meaning.tag if len(marks) == len(parts) and how == "sum" else None
    if not (tag and all(call.meaning.tag is tag for call, _ in marks) and tag.parts == tuple(edges)):
        tag, rest = None, [list(each) for each in factors]
    if (kind := tag.kind if tag else MeanWithSelf if how == "mean" else None) and (
        call := _plain_source(symbols, parts, rest)
    ):
        one = next(filter(None, edges))
        if tag or (len(parts) == 2 and None in edges and one.loops):
            one = one._replace(weighted=bool(tag and tag.weighted), loops=True)
            return lambda _, form: form.aggregated(kind, one), [call], ", edge weights" * one.weighted
    if tag and tag.kind:
        tag, rest = None, factors
    shares, inputs, heads = [], list[Call](), None
    for at, (own, over) in enumerate(zip(rest, edges, strict=True)):
        if over and not tag and how in ("sum", "mean") and _marked(symbols, own, lambda m: m.role == WEIGHTS):
            over = over._replace(weighted=True)
        calls = [symbols.chosen(each) for each in own if not each.is_constant]
        constant = np.prod([np.ones(width), *(each.values for each in own if each.is_constant)], axis=0)
        shares.append(Share(over, len(calls), constant))
        inputs += [*calls, *(marks[at][0].inputs if tag else ())]
        columns: Any = marks[at][1].codes - marks[at][0].first if tag else None
        if tag and (len(set(np.bincount(columns))) > 1 or (heads is not None and (columns != heads).any())):
            raise Unfit("no step takes attention whose heads differ in width")
        heads = columns
    name = (
        ", attention"
        if tag
        else f", {how}" + ", edge weights" * any(each.edges and each.edges.weighted for each in shares)
    )
    return partial(_build, parts[0].node_type, shares, how, heads), inputs, name


def _plain_source(symbols: Symbols, parts: list[Part], factors: list[list[Cells]]) -> Call | None:
    """The one vector of a node that is sent as it is, along one relation and any added self-loops."""
    found = set()
    for part, own in zip(parts, factors, strict=True):
        if len(own) != 1 or len(calls := symbols.calls(own[0].codes)) != 1 or own[0].codes.min() < 0:
            return None
        sent = lifted_from(calls[0], int(part.edges.reversed)) if part.edges else calls[0]
        found.add(sent and symbols.chosen(columns_of(sent, own[0].codes - calls[0].first)))
    return found.pop() if len(found) == 1 and sum(part.edges is not None for part in parts) == 1 else None


def _build(
    node_type: str, shares: list[Share], how: str, heads: Ints | None, builder: Builder, *forms: Form
) -> Form:
    given = iter(forms)
    factors = [[next(given) for _ in range(share.factors + (heads is not None))] for share in shares]
    if heads is not None:
        return edge_forms.attended(builder, node_type, shares, factors, heads)
    return edge_forms.reduced(builder, node_type, shares, factors, how)
