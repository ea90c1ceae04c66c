"""The columns that a table's features came from, by which a write may give them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

OTHER = "(other)"
_LARGEST = 1e300
"""A whole number may be too large for any float."""


class Field(NamedTuple):
    name: str
    width: int = 1
    values: tuple[str, ...] | None = None
    """A categorical column has a feature for each of these, and a last one for any other value."""

    def names(self) -> list[str]:
        if self.values is not None:
            return [f"{self.name}={value}" for value in (*self.values, OTHER)]
        return [self.name] if self.width == 1 else [f"{self.name}[{at}]" for at in range(self.width)]

    def numbers(self, given: Any) -> list[float]:
        if self.values is not None:
            if isinstance(given, list | dict):
                raise ValueError(f"several values as its {self.name!r}, which takes one value")
            place = _place(given, self.values)
            return [float(at == place % self.width) for at in range(self.width)]
        row = given if isinstance(given, list) else [given]
        if len(row) != self.width or not all(
            isinstance(each, int | float) and abs(each) < _LARGEST for each in row
        ):
            wanted = "a number" if self.width == 1 else f"{self.width} numbers"
            raise ValueError(f"{given!r:.80} as its {self.name!r}, which takes {wanted}")
        return row


Fields = tuple[Field, ...]
"""Empty where the features have no names."""


def names_of(fields: Fields) -> list[str]:
    return [name for field in fields for name in field.names()]


def row_of(fields: Fields, given: Mapping[str, Any]) -> list[float]:
    """Raises `ValueError` with what the node or the edge has."""
    names = [field.name for field in fields]
    if not names and given:
        raise ValueError("features by name, and the graph has no names for them: give a list")
    if odd := [
        *(name for name in given if name not in names),
        *(name for name in names if name not in given),
    ]:
        what = f"no {odd[0]!r}" if odd[0] in names else f"the unknown feature {odd[0]!r:.80}"
        raise ValueError(f"{what}: the names are {', '.join(names)[:400]}")
    return [number for field in fields for number in field.numbers(given[field.name])]


@lru_cache(64)
def as_text(every: tuple[Fields, ...]) -> str:
    """A description is written and read with each batch, and this part of it never changes."""
    return json.dumps(every) if any(every) else ""


@lru_cache(64)
def from_text(text: str) -> tuple[Fields, ...]:
    return tuple(
        tuple(Field(name, width, None if values is None else tuple(values)) for name, width, values in own)
        for own in json.loads(text or "[]")
    )


def _place(given: Any, values: tuple[str, ...]) -> int:
    """Text must match. A number or a truth value matches however the table wrote it. -1 if none does."""
    if isinstance(given, bool):
        spellings = [str(given), str(given).lower(), str(given).upper(), str(int(given))]
    else:
        spellings = [] if given is None else [str(given), str(given).strip()]
    for text in spellings:
        if text in values:
            return values.index(text)
    for at, text in enumerate(values if type(given) in (int, float) else ()):
        with suppress(ArithmeticError, ValueError):
            # A fraction may have been a float32 before it was sent.
            if Decimal(text) == Decimal(repr(given)) or (
                given % 1 and math.isclose(float(text), given, rel_tol=2**-24)
            ):
                return at
    return -1
