"""A batch's answers as `Local` holds them: arrays, with an object made only for an answer that is read."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from constgnn import results
from constgnn.operations.embeddings import ONE_ROW
from constgnn.operations.work import Reply, Results
from constgnn_storage.errors import ConstgnnError

Outcome = results.Embedding | ConstgnnError
_ONE_ROW, _FIELDS = results.Queries(**ONE_ROW), set(results.Embedding.model_fields)
_NO_EXTRAS = {"__pydantic_extra__": None, "__pydantic_private__": None}


def outcome_of(batch: Results, row: int) -> Outcome:
    return results.embedding_or_error(batch.replies(range(row, row + 1))[0])


def from_one_row(reply: Reply) -> results.Embedding:
    """The reply is ours and is well formed. Validating it would take as long as the rest of the answer."""
    reply["embedding"].flags.writeable = False
    reply["queries"], answer = _ONE_ROW, results.Embedding.__new__(results.Embedding)
    answer.__setstate__({"__dict__": reply, "__pydantic_fields_set__": _FIELDS, **_NO_EXTRAS})
    return answer


def embeddings_of(nodes: list[str], batches: list[Results], batch_size: int) -> results.Embeddings:
    arrays = None
    if batches and not any(batch.errors for batch in batches):
        matrix, bounds = ([batch.columns[name] for batch in batches] for name in ("embedding", "error_bound"))
        arrays = (np.concatenate(matrix), np.concatenate(bounds)) if batches[1:] else (matrix[0], bounds[0])
    return results.Embeddings(tuple(nodes), _Outcomes(batches, batch_size, len(nodes)), arrays)


class _Outcomes(Sequence[Outcome]):
    """It compares and pickles as the tuple that it stands for."""

    def __init__(self, batches: list[Results], batch_size: int, count: int) -> None:
        self._batches = [
            batch._replace(embeddings=None) for batch in batches
        ]  # which would hold the graph open
        self._batch_size, self._made = batch_size, list[Outcome | None]([None]) * count

    def __len__(self) -> int:
        return len(self._made)

    @overload
    def __getitem__(self, index: int) -> Outcome: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Outcome, ...]: ...
    def __getitem__(self, index: int | slice) -> Outcome | tuple[Outcome, ...]:
        if isinstance(index, slice):
            return tuple(self[place] for place in range(len(self))[index])
        if (made := self._made[index]) is None:
            batch, row = divmod(index % len(self), self._batch_size)
            made = self._made[index] = outcome_of(self._batches[batch], row)
        return made

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self[:] == tuple(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)
