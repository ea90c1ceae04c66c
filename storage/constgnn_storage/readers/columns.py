"""Column names: how they are compared, neo4j-admin's and Neptune's types in them, and the options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.limits import check_width
from constgnn_storage.readers.table import Row, Table, listing

NUMBER_TYPES = {"int", "long", "short", "byte", "float", "double", "bool", "boolean", "vector"}
_OTHER_TYPES = r"string|char|point|duration|(local)?(date|time|datetime)|ignore"
_ROLES = "id|start_id|end_id|label|type"
_TYPED = re.compile(
    rf"(?P<name>.*?):\s*(?P<kind>{'|'.join(NUMBER_TYPES)}|{_OTHER_TYPES}|{_ROLES})"
    r"\s*(\((?P<space>.*)\))?(?P<array>\[\])?(\{.*\})?",
    re.IGNORECASE,
)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_NEPTUNE = {"~id": "id", "~from": "start_id", "~to": "end_id", "~label": "label"}

Weighting = str | Literal[False] | None
"""The name of the weights, False for none, or None for those that PyG would take from the source."""


@dataclass(frozen=True)
class Columns:
    """What the user says of a table. A column goes by name or by number from 1. The rest is detected."""

    source: str | None = None
    target: str | None = None
    id: str | None = None
    features: Sequence[str] = ()
    """`2..9` stands for those eight numbers."""
    weight: str | None = None
    label: str | None = None
    no_id: bool = False
    """Row i of the features is node i."""
    separator: str | None = None
    decimal: str | None = None
    """"point", with which commas part the items of a list, or "comma"."""
    no_weights: bool = False
    """Leaves out the weights that a matrix or one of PyG's objects brings by itself."""
    skip_empty: bool = False
    """Leaves out the edges whose source or target is empty."""
    shared_ids: bool = False
    """An id is the same node as a source and as a target, whatever the two columns are called."""
    relation: str | None = None
    """Of a table of triples. If it is the second, the ends are the first and the third."""
    edge_id: str | None = None
    edge_features: Sequence[str] | None = None
    """None takes a PyG object's `edge_attr`."""
    time: str | None = None
    """None takes a PyG object's own times, and the empty name leaves them out."""
    categorical: Sequence[str] = ()
    """Features of nodes or of edges whose values are categories."""

    @property
    def of_events(self) -> list[str]:
        return [name for name in (self.edge_id, *(self.edge_features or ()), self.time) if name]

    @property
    def weighting(self) -> Weighting:
        return False if self.no_weights else self.weight

    def __post_init__(self) -> None:
        separator = _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        if separator is not None and not re.fullmatch(r'[^"\r\n\0]{1,8}', separator):
            raise InvalidRequest(f"the separator {separator!r:.80} must be 1 to 8 characters, and no quote")
        if self.decimal not in (None, "point", "comma"):
            raise InvalidRequest(f"the decimal mark is 'point' or 'comma', not {self.decimal!r:.80}")
        if (self.source is None) != (self.target is None):
            raise InvalidRequest("--source-column and --target-column go together")
        if self.no_id and self.id is not None:
            raise InvalidRequest("pass --id-column or --no-id-column, not both")
        if self.no_weights and self.weight is not None:
            raise InvalidRequest("pass --weight-column or --no-weights, not both")
        if self.relation == "2" and self.source is None:
            object.__setattr__(self, "source", "1")
            object.__setattr__(self, "target", "3")
        object.__setattr__(self, "separator", separator)
        object.__setattr__(self, "features", [each for choice in self.features for each in _expanded(choice)])
        if self.edge_features:
            chosen = [each for choice in self.edge_features for each in _expanded(choice)]
            object.__setattr__(self, "edge_features", chosen)


def _expanded(choice: str) -> list[str]:
    if not (span := re.fullmatch(r"([0-9]{1,18})\.\.([0-9]{1,18})", choice)):
        return [choice]
    if not (numbers := range(int(span[1]), int(span[2]) + 1)):
        raise InvalidRequest(f"the columns {choice} run backwards")
    check_width(f"the range {choice}", len(numbers))
    return list(map(str, numbers))


class Field(NamedTuple):
    """`age:int`, `vector:float[]`, `:START_ID(Person)` or `~from`, taken apart. A bare name has no kind."""

    name: str
    kind: str = ""
    space: str = ""
    array: bool = False


def field(name: str) -> Field:
    if typed := _TYPED.fullmatch(name):
        kind = typed["kind"].lower()
        return Field(typed["name"], kind, typed["space"] or "", bool(typed["array"]) or kind == "vector")
    return Field(name, _NEPTUNE.get(name.lower(), ""))


def of_kind(kind: str, row: Row) -> list[int]:
    return [column for column, name in enumerate(row) if field(name).kind == kind]


def plain(name: str) -> str:
    """`Source_ID`, `:source id` and `sourceId` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def named(choice: str, row: Row) -> list[int]:
    """The columns of that name. Letter case and a declared type count only where they tell columns apart."""
    for spelling in (str, str.casefold, lambda name: field(name).name.casefold() or name):
        if found := [column for column, name in enumerate(row) if spelling(name) == spelling(choice)]:
            return found
    return []


def are_named(choices: Sequence[str | None], row: Row) -> bool:
    """Whether the row holds the names that were chosen, which makes it the header."""
    names = [choice for choice in choices if choice and not choice.isdecimal()]
    return bool(names) and all(named(name, row) for name in names)


def numbered(choice: str | None, width: int) -> int | None:
    return int(choice) - 1 if choice and choice.isdecimal() and 1 <= int(choice) <= width else None


def find_column(table: Table, choice: str) -> int:
    found = [] if choice.isdecimal() and choice not in table.names else named(choice, table.names)
    if len(found) == 1:
        return found[0]
    if found:
        raise InvalidRequest(
            f"{table.path}: {len(found)} columns are named {choice!r}. Give the number of one."
        )
    if (column := numbered(choice, table.width)) is not None:
        return column
    has = f"Its header has {listing(map(repr, table.names))}" if table.names else "It has no header"
    raise InvalidRequest(
        f"{table.path}: there is no column {choice!r}. {has}, and its columns count from 1 to {table.width}."
    )
