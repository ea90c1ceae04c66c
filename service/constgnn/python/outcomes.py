"""A batch's answers as arrays, with an object made only for an answer that is read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from constgnn import results
from constgnn.operations.schemas.embeddings import ONE_ROW
from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import ConstgnnError

Outcome = results.Embedding | ConstgnnError
_ONE_ROW = results.Queries(**ONE_ROW)
_STATE = {
    "__pydantic_fields_set__": set(results.Embedding.model_fields),
    "__pydantic_extra__": None,
    "__pydantic_private__": None,
}


class Part(NamedTuple):
    """The answers of one request."""

    reply: Callable[[int], dict[str, Any]]
    """The fields of one of them."""
    arrays: tuple[Floats, Doubles] | None = None
    """The embeddings and their bounds, if no node failed."""


def from_one_row(reply: dict[str, Any]) -> results.Embedding:
    """The reply is ours and is well formed. Validating it would take as long as the rest of the answer."""
    reply["embedding"].setflags(False)
    reply["queries"], answer = _ONE_ROW, object.__new__(results.Embedding)
    answer.__setstate__({"__dict__": reply, **_STATE})
    return answer


def embeddings_of(nodes: list[str], parts: list[Part], batch_size: int) -> results.Embeddings:
    found, arrays = [part.arrays for part in parts if part.arrays], None
    if found and len(found) == len(parts):
        matrices, bounds = zip(*found, strict=True)
        arrays = (np.concatenate(matrices), np.concatenate(bounds)) if found[1:] else found[0]
    return results.Embeddings(tuple(nodes), _Outcomes(parts, batch_size, len(nodes)), arrays)


class _Outcomes(Sequence[Outcome]):
    """It compares and pickles as the tuple that it stands for."""

    def __init__(self, parts: list[Part], batch_size: int, count: int) -> None:
        self._parts, self._batch_size, self._made = parts, batch_size, list[Outcome | None]([None]) * count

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
            part, row = divmod(index % len(self), self._batch_size)
            made = self._made[index] = results.embedding_or_error(self._parts[part].reply(row))
        return made

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self[:] == tuple(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)
