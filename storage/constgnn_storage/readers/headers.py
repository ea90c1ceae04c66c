"""What column names mean, and whether a first row is made of them."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.dialect import is_number
from constgnn_storage.readers.table import Row, Table, UnclearHeader, excerpt

_SUFFIX = r"(n|node|vertex|user|account)?(id|idx|index|name|key)?"
_SOURCE = re.compile(rf"(node|id|edge)?(source|src|from|sender|origin|start(?=id|node)){_SUFFIX}")
_TARGET = re.compile(
    rf"(node|id|edge)?(target|tgt|trg|dst|dest|destination|to|receiver|recipient|end(?=id|node)){_SUFFIX}"
)
_PAIR = re.compile(r"(node|vertex|id|user)(id)?[1a] \1(id)?[2b]|u v|head tail|user(id)? item(id)?")
_ID = re.compile(r"(node|vertex|user|account|item|paper|n)?id|node|vertex|(node)?name")
_ROW_NUMBER = re.compile(r"|unnamed\d+|index|idx|indexlevel\d+|row(id|number)?|edge(id|index)")
_ATTRIBUTE = re.compile(r"(edge)?(weight|type|label)|time|timestamp|date|amount|rating|value|count")
_NO_VALUE = {"", "na", "n/a", "nan", "null", "none", "inf", "-inf", "infinity", "-infinity"}


def plain(name: str) -> str:
    """`Source_ID`, `:source id` and `sourceId` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def _matching(pattern: re.Pattern[str], row: Row) -> list[int]:
    return [column for column, name in enumerate(row) if pattern.fullmatch(plain(name))]


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


@dataclass(frozen=True)
class EdgeHeader:
    given: bool | None
    nodes: Container[str] | None
    """The ids that have features, where there are features."""

    def recognises(self, row: Row) -> bool:
        paired = _PAIR.fullmatch(" ".join(map(plain, row[:2])))
        return self.given is not False and bool(
            paired or (_matching(_SOURCE, row) and _matching(_TARGET, row))
        )

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        if self.given is not None:
            return self.given
        ends = row[:2]
        if not row[0] and len(row) > 2 and all(other[0] for other in below):
            return True  # pandas leaves its index unnamed.
        if self.nodes is not None and all(end in self.nodes for end in ends):
            return False
        ids = {cell for other in below if other != row for cell in other[:2]}
        recurs = any(end in ids for end in ends)
        # As n1 is to n27.
        alike = all(_shape(end) != end and _shape(end) in set(map(_shape, ids)) for end in ends)
        if self.recognises(row) and not recurs and not alike:
            return True
        if not all(ends) or any(map(is_number, row)) or (recurs and not _matching(_SOURCE, row)):
            return False
        if not recurs and not alike and below:
            numeric = [all(map(is_number, column)) for column in zip(*below, strict=True)]
            if all(numeric[:2]) or any(numeric[2:]):
                return True
            if self.nodes is not None and not any(end in self.nodes for end in ends):
                return True
        if alike and not self.recognises(row):
            return False
        raise UnclearHeader


@dataclass(frozen=True)
class FeatureHeader:
    given: bool | None
    """Consulted only where the file leaves it open."""

    def recognises(self, row: Row) -> bool:
        return bool(_matching(_ID, row[:1])) and not any(map(is_number, row[1:]))

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        name, *values = row
        named = bool(_matching(_ID, [name]) or _matching(_ROW_NUMBER, [name]))
        if not any(map(is_number, values)):
            return named or (not is_number(name) and not {value.lower() for value in values} <= _NO_VALUE)
        if named and not all(map(is_number, values)):
            return True
        # pandas numbers the columns that have no names.
        counting = any(values == [str(start + i) for i in range(len(values))] for start in (0, 1))
        if named and counting and (len(values) > 1 or plain(name) in ("", "id")):
            return True
        odd_id = bool(below) and all(is_number(other[0]) != is_number(name) for other in below)
        if not (name and named and all(map(str.isdigit, values))) and not (
            counting and odd_id and values[1:]
        ):
            return False
        if self.given is None:
            raise UnclearHeader
        return self.given


def edge_columns(table: Table) -> tuple[int, int]:
    """The source's column and the target's: the first two, unless the header says otherwise."""
    names = table.names
    sources, targets = _matching(_SOURCE, names), _matching(_TARGET, names)
    if not names or (0 in sources and 1 in targets):
        return 0, 1
    numbers, attributes = _matching(_ROW_NUMBER, names), _matching(_ATTRIBUTE, names)
    has_id = plain(names[0]) == "id"
    if len(sources) == len(targets) == 1:
        # In "user,item,from,to" the last two may well be dates.
        if has_id or {0, 1} & {*sources, *targets, *numbers, *attributes}:
            return sources[0], targets[0]
    else:
        start = int(0 in numbers and table.width > 2)
        reversed_ = start in targets or start + 1 in sources
        shifted = table.width > 2 and (has_id or 1 in attributes or 0 in attributes) and 2 not in attributes
        if not (reversed_ or shifted or start + 1 in sources + attributes or len(sources) > 1):
            return start, start + 1
    raise InvalidRequest(
        f"{table.path}: the header {excerpt(', '.join(names))} leaves it unclear which columns hold an "
        "edge's ends. Put those two first and name them source and target."
    )


def id_column(table: Table) -> int:
    """The first column, or the second if the first only numbers the rows."""
    ids = _matching(_ID, table.names)
    if not ids or ids[0] == 0:
        return 0
    if ids[0] == 1 and _matching(_ROW_NUMBER, table.names[:1]):
        return 1
    raise InvalidRequest(
        f"{table.path}: column {ids[0] + 1} is named {table.names[ids[0]]!r}, but the id must come first. "
        "Move that column to the front, or name the first column id."
    )
