"""What the Python API returns: the HTTP replies, frozen, with arrays for vectors and errors for problems."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, TypeVar, overload

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from constgnn.operations.schemas import classes as class_schemas
from constgnn.operations.schemas import edges as edge_schemas
from constgnn.operations.schemas import embeddings as schemas
from constgnn.operations.schemas import explanations as explanation_schemas
from constgnn.operations.schemas import problems
from constgnn.operations.schemas import scores as score_schemas
from constgnn.operations.schemas import stores as store_schemas
from constgnn_storage import errors
from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import BudgetExceeded, ConstgnnError

_Answer = TypeVar("_Answer")
_FROZEN = ConfigDict(frozen=True)
_ERRORS: dict[str, type[ConstgnnError]] = {
    kind.code: kind
    for module in (errors, problems)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, ConstgnnError) and ConstgnnError in kind.__bases__
}


def error_of(problem: dict[str, Any]) -> ConstgnnError:
    """The inverse of `problems.problem`. A code that this release lacks is told apart by its status."""
    if problem["code"] == BudgetExceeded.code:
        return BudgetExceeded(problem["detail"], problem.get("smallest_epsilon"))
    nearest = errors.InvalidRequest if problem["status"] < 500 else errors.Unavailable
    return _ERRORS.get(problem["code"], nearest)(problem["detail"])


def _vector(values: Sequence[float]) -> Floats:
    vector = np.array(values, np.float32)
    vector.flags.writeable = False
    return vector


class Queries(schemas.Queries):
    model_config = _FROZEN


class Embedding(schemas.EmbedReply):
    """With probability 1 - `delta`, `embedding` is within `error_bound` of the full-neighbourhood one."""

    model_config = _FROZEN

    embedding: Annotated[Floats, PlainValidator(_vector), PlainSerializer(lambda vector: vector.tolist())]  # type: ignore[assignment]
    queries: Queries

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Embedding) and self.model_dump() == other.model_dump()


def embedding_or_error(reply: dict[str, Any]) -> Embedding | ConstgnnError:
    return error_of(reply["error"]) if "error" in reply else Embedding.model_validate(reply)


@dataclass(frozen=True, repr=False)
class _Batch(Sequence[_Answer]):
    """Answers in the order asked. Reading that of a failed node raises its error."""

    nodes: tuple[str, ...]
    _outcomes: Sequence[_Answer | ConstgnnError]

    @property
    def errors(self) -> dict[str, ConstgnnError]:
        pairs = zip(self.nodes, self._outcomes, strict=True)
        return {node: outcome for node, outcome in pairs if isinstance(outcome, ConstgnnError)}

    def __len__(self) -> int:
        return len(self.nodes)

    @overload
    def __getitem__(self, index: int) -> _Answer: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: int | slice) -> _Answer | Self:
        if isinstance(index, slice):
            return type(self)(self.nodes[index], self._outcomes[index])
        if isinstance(outcome := self._outcomes[index], ConstgnnError):
            raise outcome
        return outcome

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} nodes, {len(self.errors):,} failed>"


@dataclass(frozen=True, repr=False)
class Embeddings(_Batch[Embedding]):
    """Answers in the order asked. Reading that of a failed node raises its error, as do the two arrays."""

    _arrays: tuple[Floats, Doubles] | None = field(default=None, compare=False)
    """The matrix and the bounds, where they are at hand and no node failed."""

    @property
    def errors(self) -> dict[str, ConstgnnError]:
        return {} if self._arrays else super().errors

    @property
    def matrix(self) -> Floats:
        """One row a node."""
        if self._arrays:
            return self._arrays[0].copy()
        return np.stack([answer.embedding for answer in self]) if self else np.empty((0, 0), np.float32)

    @property
    def error_bounds(self) -> Doubles:
        if self._arrays:
            return self._arrays[1].copy()
        return np.array([answer.error_bound for answer in self], np.float64)


class Scored(score_schemas.Scored):
    model_config = _FROZEN


class Scores(score_schemas.ScoreReply):
    """With probability 1 - `delta`, every score is within its bound, and `top_certified` is right."""

    model_config = _FROZEN

    results: list[Scored]  # type: ignore[assignment]
    queries: Queries


class Neighbors(store_schemas.NeighborsReply):
    model_config = _FROZEN


class Plan(schemas.PlanReply):
    model_config = _FROZEN


class GraphClassification(class_schemas.GraphReply):
    model_config = _FROZEN

    queries: Queries


class NodeClassification(class_schemas.NodeReply):
    model_config = _FROZEN

    queries: Queries


class NodeClassifications(_Batch[NodeClassification]):
    """Answers in the order asked. Reading that of a failed node raises its error."""


class EdgeClassification(edge_schemas.EdgeReply):
    model_config = _FROZEN

    queries: Queries


class EdgeClassifications(_Batch[EdgeClassification]):
    """Answers in the order asked. Reading that of a failed edge raises its error. `errors` goes by id."""


class Explanation(explanation_schemas.ExplainReply):
    model_config = _FROZEN

    queries: Queries


class Estimate(class_schemas.EstimateReply):
    model_config = _FROZEN

    queries: Queries


class Changed(store_schemas.ChangesReply):
    model_config = _FROZEN


class GraphEntry(store_schemas.GraphEntry):
    model_config = _FROZEN


class IndexEntry(store_schemas.IndexEntry):
    model_config = _FROZEN


class ModelEntry(BaseModel):
    """What every kind of model has. The other fields of `GET /models` are attributes too."""

    model_config = ConfigDict(frozen=True, extra="allow")

    name: str
    version: str
    versions: list[str]
    kind: str
    classes: list[str]


@dataclass(frozen=True)
class Saved:
    """A model's new version. `notes` say what it computes, and what else its user should know."""

    name: str
    version: str
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Trained(Saved):
    step: int
    """The one whose weights were kept."""
    held_out: int
    score: float | None
    """Accuracy, or from edges the area under the ROC curve, on the examples that also chose the step."""
    baseline: float | None
    """What the commonest label, or chance, scores there."""
