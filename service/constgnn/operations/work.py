"""Work for the device: what a scheduler may know of it, and its results as arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic_core import to_json

from constgnn.operations.engine import Engine, Indexed
from constgnn.operations.schemas.problems import problem
from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.answers.estimator import Estimator
from constgnn_models.registry import ModelId
from constgnn_storage.arrays import Ints
from constgnn_storage.errors import ConstgnnError, Interrupted
from constgnn_storage.graph.oracles import ORACLES, Graph, GraphInfo

Reply = dict[str, Any]
Lone = tuple[Reply, Graph, Indexed]
"""The reply to one request, and what gave it."""
READINGS = 4


class Results(NamedTuple):
    """One row an item."""

    shared: Reply
    """The fields that are the same in every reply."""
    columns: Mapping[str, Any] = MappingProxyType({})
    """The others, each an array or a list. One of these overrides a shared field of its name."""
    counts: Ints | None = None
    """Queries, of shape (items, oracles). None for work that makes none."""
    errors: Mapping[int, ConstgnnError] = MappingProxyType({})
    """Of the items that failed alone."""
    embeddings: tuple[Estimator, Ask, Answers] | None = None
    """Those behind the replies, for the audit."""
    discarded: int = 0
    """The queries of earlier readings, which writes spoilt."""

    def column(self, name: str) -> Sequence[Any]:
        """One field of every row, as plain values. None where the replies have no such field."""
        if name in self.columns:
            return _plain(self.columns[name])
        return [self.shared.get(name)] * (1 if self.counts is None else len(self.counts))

    def replies(self, span: range) -> list[Reply]:
        """The fields of these rows. A vector stays an array, and a failed row has an `error`."""
        part = slice(span.start, span.stop)
        columns = {name: _plain(column[part]) for name, column in self.columns.items()}
        if self.counts is not None:
            counts = self.counts[part].tolist()
            columns["queries"] = [dict(zip(ORACLES, row, strict=True), total=sum(row)) for row in counts]
        own = zip(*columns.values(), strict=True) if columns else [()] * len(span)
        rows = [dict(zip(columns, values, strict=True)) for values in own]
        rows = [row | self.shared | row for row in rows]  # a row's own fields come first, and prevail
        named = ("id", "source", "target") if "target" in columns else ("node",)
        for index in self.errors.keys() & span:
            row = rows[index - span.start]
            error = problem(self.errors[index], queries=row["queries"])
            rows[index - span.start] = {name: row.get(name) for name in named} | {"error": error}
        return rows


def context(ask: Ask, info: GraphInfo, model: ModelId | None = None) -> Reply:
    """What every answer says of its request, and of the versions that it read."""
    fields = {"epsilon": ask.epsilon, "delta": ask.delta, "graph": info.name, "graph_version": info.version}
    return fields | {"model": model.name, "model_version": model.version} if model else fields


def to_text(reply: Reply) -> bytes:
    """As JSON. A float32 gets the fewest digits that give it back."""
    try:
        return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # a plan's counts can pass 64 bits
        return to_json(reply, fallback=np.ndarray.tolist)


def _plain(column: Any) -> Sequence[Any]:
    return column.tolist() if getattr(column, "ndim", 0) == 1 else column  # type: ignore[no-any-return]


class Task(ABC):
    """Tasks are hashable. Those that compare equal may have their items run as one batch."""

    @abstractmethod
    def cost(self, engine: Engine) -> float | None:
        """A cheap estimate of one item's queries. None if only running it can tell."""

    @abstractmethod
    def run(self, engine: Engine, items: Sequence[Any], limits: Limits) -> Results:
        """It calls the checkpoint often. One without a `cost` keeps to the other `limits` too."""

    def reads_rows(self, engine: Engine, item: Any) -> bool:
        """For a task without a `cost`: whether this item takes one query, for a row of an index."""
        return False

    def at_once(self, engine: Engine, items: Sequence[Any]) -> Results | None:
        """The results, if they need neither the device nor any wait. Then no worker has to be woken."""
        return None

    def one_row(self, engine: Engine, item: Any, *, wait: bool) -> Lone | None:
        """As `at_once`, for one embedding from one row. It may `wait` for a remote store."""
        return None


class Work(NamedTuple):
    task: Task
    items: Sequence[Any] = (None,)
    many: bool = False
    """Whether the reply is a list of `results`, and not the one item's."""

    def run(self, engine: Engine, limits: Limits = Limits()) -> Results:  # noqa: B008 (frozen)
        """A reading that a racing write spoilt or cut short is made again, on the newest version."""
        results, spent = None, 0
        for reading in range(1, READINGS + 1):
            try:
                results = _of_reading(self.task.run(engine, self.items, limits), reading, spent)
            except Postponed as error:  # of the work that all items share
                return Results({}, errors=dict.fromkeys(range(len(self.items)), error))
            except Interrupted:
                if reading == READINGS and results is None:
                    raise
                continue
            if False not in results.column("consistent"):
                break
            spent += 0 if results.counts is None else int(results.counts.sum())
        assert results
        return results

    def at_once(self, engine: Engine) -> Results | None:
        try:
            return self.task.at_once(engine, self.items)
        except Interrupted:
            return None

    def reply(self, results: Results, first: int = 0) -> Reply:
        """`first` is the row at which these items begin."""
        replies = results.replies(range(first, first + len(self.items)))
        return {"results": replies} if self.many else replies[0]


def _of_reading(results: Results, reading: int, spent: int) -> Results:
    """Each reading that samples is one more chance of a miss: "Reading again" in
    docs/reference/guarantee.md.
    """
    if reading == 1 or results.counts is None or "delta" not in results.shared:
        return results
    delta, forms = results.shared["delta"], zip(*map(results.column, ("exact", "query_budget")), strict=True)
    deltas = [delta if exact or budget == 1 else min(1.0, reading * delta) for exact, budget in forms]
    return results._replace(columns={**results.columns, "delta": deltas}, discarded=spent)
