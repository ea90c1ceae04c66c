"""Python numbers that a module reads from its input, such as a size, and that report how they are used."""

import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

import torch
from torch.utils._pytree import tree_map

_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)


class Witness(Protocol):
    def decide(self, what: str, outcome: bool) -> bool:
        """The answer to give to a test of such a number."""

    def lose(self, what: str, as_index: bool = False) -> None:
        """It has become a plain number, whose uses cannot be seen."""


class Watched(complex):
    """Of the kinds of number that torch takes for an argument, Python reads only a complex one by asking it.

    `1e6 < n` and `math.log(n)` would read a subclass of int unseen.
    """

    value: float
    what: str
    witness: Witness
    is_size: bool

    def __new__(cls, value: float, what: str, witness: Witness, is_size: bool = False) -> Self:
        vars(number := super().__new__(cls, value)).update(
            value=value, what=what, witness=witness, is_size=is_size
        )
        return number

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        self.witness.lose(self.what)
        return getattr(function, method)(*plain(inputs), **options)

    def __bool__(self) -> bool:
        return self.witness.decide(self.what, bool(self.value))

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


class Shape(tuple[Any, ...]):
    """`torch.Size` holds only plain numbers."""

    __slots__ = ()

    def numel(self) -> Any:
        return self[0] * Shape(self[1:]).numel() if self else 1


def plain(value: Any) -> Any:
    """With each watched number in it replaced by its value."""
    if watched_in(value) is None:
        return value
    return tree_map(lambda each: each.value if type(each) is Watched else _plain_part(each), value)


def watched_in(value: Any) -> Watched | None:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list | dict):
        found = map(watched_in, value.values() if isinstance(value, dict) else value)
        return next((each for each in found if each is not None), None)
    return value if type(value) is Watched else None


def _plain_part(value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*plain((value.start, value.stop, value.step)))
    return plain(tuple(value)) if isinstance(value, Shape) else value


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(own: Watched, *others: Any) -> Any:
        if any(isinstance(other, torch.Tensor) for other in others):
            return NotImplemented
        return Watched(function(own.value, *plain(others)), own.what, own.witness)

    return method


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(own: Watched, other: Any) -> Any:
        if isinstance(other, torch.Tensor) or other is None:
            return NotImplemented
        outcome = bool(function(own.value, plain(other)))
        # No two different counts of a probe are equal, so these are one count, on any graph.
        if type(other) is Watched and own.is_size and other.is_size and own.value == other.value:
            return outcome
        return own.witness.decide(own.what, outcome)

    return method


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(own: Watched) -> Any:
        own.witness.lose(own.what, function is operator.index)
        return function(own.value)

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda own, other: function(other, own)


for _name in _ARITHMETIC:
    setattr(Watched, f"__{_name}__", _arithmetic(_function := getattr(operator, f"__{_name}__")))
    setattr(Watched, f"__r{_name}__", _arithmetic(_reflected(_function)))
for _function in operator.neg, operator.pos, abs, round:
    setattr(Watched, f"__{_function.__name__}__", _arithmetic(_function))
for _function in operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge:
    setattr(Watched, f"__{_function.__name__}__", _comparison(_function))
for _function in int, float, hash, operator.index:
    setattr(Watched, f"__{_function.__name__}__", _conversion(_function))
