"""What a module does: each call that led from the features to a tensor, and what it means."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import torch

from constgnn_models.model.folding import Form
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.types import RelationKey

Space = str | RelationKey | None
"""What a call has a row for: the nodes of a type, the edges of a relation, or the pairs to score."""
Build = Callable[..., Form]
"""Takes a `Builder`, and the form of each input."""


class Meaning(NamedTuple):
    label: str
    build: Build
    role: str = ""
    """The kind of step, if a `state_dict` with its flags could hold it. It tells where a head begins."""
    shape: tuple[int, ...] = ()
    """The widths that it gives and takes, where its weights say."""
    convolves: bool = False
    lifts: int | None = None
    """For taking a node's vector to edges: 0 from their sources, and 1 from their targets."""
    tag: Any = None
    """See `scatters.Tag`."""
    end: int | None = None
    """For picking the rows of some pairs of nodes: 0 for their sources, and 1 for their targets."""


@dataclass(frozen=True, eq=False)
class Call:
    meaning: Meaning
    inputs: tuple["Call", ...]
    """Empty for the features, and for learned rows."""
    output: torch.Tensor = field(default_factory=torch.Tensor)
    """Empty where no module was run."""
    space: Space = ""
    first: int = 0
    """The symbol of its first column: see `symbols.py`."""
    picks: list[int] = field(default_factory=list)
    """Where it only picks columns of one call, their symbols."""
    number: int = field(default_factory=count().__next__)


def history(*calls: Call) -> list[Call]:
    """They and all that they depend on, in the order that they were made."""
    found, waiting = set[Call](), list(calls)
    while waiting:
        if (call := waiting.pop()) not in found:
            found.add(call)
            waiting += call.inputs
    return sorted(found, key=lambda call: call.number)


def refusing(message: str) -> Build:
    """For a call that has a meaning only in one place, such as at the end."""

    def build(*arguments: object) -> Form:
        raise InvalidRequest(message)

    return build
