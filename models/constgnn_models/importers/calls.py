"""What a module does: each call that led from the features to a tensor, and what it means."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import torch

from constgnn_models.model.folding import Form
from constgnn_storage.errors import InvalidRequest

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
    stacked_on: int | None = None
    """For `torch.stack`, its dimension. Only a reduction along that can follow."""
    end: int | None = None
    """For picking the rows of some pairs of nodes: 0 for their sources, and 1 for their targets."""


@dataclass(frozen=True, eq=False)
class Call:
    meaning: Meaning
    inputs: tuple["Call", ...]
    """Empty for the features, and for learned rows."""
    output: torch.Tensor = field(default_factory=torch.Tensor)
    """Empty where no module was run."""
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
