"""What column names mean, and whether a first row is made of them."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.columns import (
    NUMBER_TYPES,
    Columns,
    are_named,
    field,
    find_column,
    numbered,
    of_kind,
    plain,
)
from constgnn_storage.readers.dialect import is_number
from constgnn_storage.readers.numbers import NO_VALUE
from constgnn_storage.readers.table import Row, Table, UnclearHeader, excerpt

_SUFFIX = r"(n|node|vertex|user|account)?(id|idx|index|name|key)?"
_SOURCE = re.compile(rf"(node|id|edge)?(source|src|from|sender|origin|start(?=id|node)){_SUFFIX}")
_TARGET = re.compile(
    rf"(node|id|edge)?(target|tgt|trg|dst|dest|destination|to|receiver|recipient|end(?=id|node)){_SUFFIX}"
)
_TRIPLE = (_SOURCE, re.compile(r"head|h|subject")), (_TARGET, re.compile(r"tail|t|object"))
_PAIR = re.compile(r"(node|vertex|id|user)(id)?[1a] \1(id)?[2b]|u v|head tail|user(id)? item(id)?")
_ID = re.compile(r"(node|vertex|user|account|item|paper|n)?id|node|vertex|(node)?name")
_ROW_NUMBER = re.compile(r"|unnamed\d+|index|idx|indexlevel\d+|row(id|number)?|edge(id|index)")
_ATTRIBUTE = re.compile(
    r"(edge)?(weight|type|label)|time|timestamp|date|amount|rating|value|count|rel(ation)?|predicate"
)
_EDGE_ID = re.compile(r"id|(tx|txn|transaction|payment|event)(id|hash|no|number)")
_NODE_ID = re.compile(r"(node|vertex)?id|node|vertex")
_ENTITY = re.compile(r"(?i:user|account|item|paper|customer|.*[ _.-]id)|.*[a-z]I[dD]")
_NO_FEATURE = re.compile(r"label|timeset|unnamed\d+|indexlevel\d+")
"""Gephi's own columns, and the indexes that pandas leaves behind."""
_VALUE_WORDS = {*NO_VALUE, "inf", "-inf", "infinity", "-infinity", "true", "false"}


def _matching(pattern: re.Pattern[str], row: Row) -> list[int]:
    return [column for column, name in enumerate(row) if pattern.fullmatch(plain(name))]


def names_ids(name: str) -> bool:
    """Whether a column of this name usually holds the ids or the row numbers."""
    return bool(_matching(_ID, [name]) or _matching(_ROW_NUMBER, [name])) or field(name).kind == "id"


def names_ends(row: Row) -> bool:
    """Whether two of these names usually mean an edge's ends."""
    paired = _PAIR.fullmatch(" ".join(map(plain, row[:2])))
    return bool(paired or _typed_ends(row) or (_matching(_SOURCE, row) and _matching(_TARGET, row)))


def _counts(cells: Row) -> bool:
    """pandas numbers the columns that have no names."""
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def _to_front(row: Row, columns: list[int]) -> Row:
    return [row[column] for column in columns] + [cell for i, cell in enumerate(row) if i not in columns]


def _heads_numbers(row: Row, below: Sequence[Row], column: int) -> bool:
    """Whether the cell is text above numbers. A bad value among them is reported later, with its own line."""
    numeric = [is_number(other[column]) for other in below if other[column].lower() not in NO_VALUE]
    is_text = not is_number(row[column]) and row[column].lower() not in _VALUE_WORDS
    return is_text and any(numeric) and 2 * sum(numeric) >= len(numeric)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


@dataclass(frozen=True)
class EdgeHeader:
    given: bool | None
    columns: Columns
    nodes: Container[str] | None
    """The ids that have features, where there are features."""
    gaps: bool
    """Whether there may be other nodes too."""

    def recognises(self, row: Row) -> bool:
        chosen = are_named(
            [
                self.columns.source,
                self.columns.target,
                self.columns.weight,
                self.columns.relation,
                *self.columns.of_events,
            ],
            row,
        )
        return self.given is not False and (chosen or names_ends(row))

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        if self.given is not None:
            return self.given
        choices = [self.columns.source, self.columns.target]
        if any(choice and not choice.isdecimal() for choice in choices) or _typed_ends(row):
            return True
        if are_named([self.columns.weight, self.columns.relation, *self.columns.of_events], row):
            return True
        weight = numbered(self.columns.weight, len(row))
        if weight is not None and _matching(_ATTRIBUTE, [row[weight]]):
            return True
        if weight is not None and row[weight].lower() in _VALUE_WORDS:
            return False
        if chosen := [column for choice in choices if (column := numbered(choice, len(row))) is not None]:
            row, *below = (_to_front(each, chosen) for each in (row, *below))
        ends = row[:2]
        if not row[0] and len(row) > 2 and all(other[0] for other in below):
            return True  # pandas leaves its index unnamed.
        if self.nodes is not None and all(end in self.nodes for end in ends):
            return False
        ids = {cell for other in below if other != row for cell in other[:2]}
        recurs = any(end in ids for end in ends)
        # Both cells look like ids further down but for their digits, as "n1" looks like "n27".
        alike = all(_shape(end) != end and _shape(end) in set(map(_shape, ids)) for end in ends)
        if self.recognises(row) and not recurs and not alike:
            return True
        if _counts(row) and ids and not any(map(is_number, ids)):
            raise UnclearHeader
        if not all(ends) or any(map(is_number, row)) or (recurs and not _matching(_SOURCE, row)):
            return False
        if not recurs and not alike and below:
            if all(map(is_number, (cell for other in below for cell in other[:2]))) or any(
                _heads_numbers(row, below, column) for column in range(2, len(row))
            ):
                return True
            if self.nodes is not None and not self.gaps and not any(end in self.nodes for end in ends):
                return True
        if alike and not self.recognises(row):
            return False
        raise UnclearHeader


@dataclass(frozen=True)
class FeatureHeader:
    given: bool | None
    """Consulted only where the file leaves it open."""
    columns: Columns

    def recognises(self, row: Row) -> bool:
        categories = any(are_named([name], row) for name in self.columns.categorical)
        if categories or are_named([self.columns.id, *self.columns.features], row) or of_kind("id", row):
            return True
        return bool(_matching(_ID, row[:1]) or _matching(_NODE_ID, row)) and not any(map(is_number, row))

    def is_header(self, row: Row, below: Sequence[Row]) -> bool:
        choices = [self.columns.id, *self.columns.features]
        if self.recognises(row) or any(choice and not choice.isdecimal() for choice in choices):
            return True
        key = numbered(self.columns.id, len(row)) or 0
        chosen = [numbered(choice, len(row)) for choice in self.columns.features]
        used = [
            key,
            *(column for column in chosen or range(len(row)) if column is not None and column != key),
        ]
        (name, *values), *below = ([each[column] for column in used] for each in (row, *below))
        named = names_ids(name)
        if not any(is_number(value) or value.startswith("[") for value in values):
            return named or (not is_number(name) and not {value.lower() for value in values} <= _VALUE_WORDS)
        if named and not all(map(is_number, values)):
            return True
        counting = _counts(values)
        if named and counting and (len(values) > 1 or plain(name) in ("", "id")):
            return True
        odd_id = bool(below) and all(is_number(other[0]) != is_number(name) for other in below)
        numbered_names = _counts(row) if self.columns.no_id else counting and odd_id and values[1:]
        if not (numbered_names or (name and named and all(map(str.isdigit, values)))):
            return False
        if self.given is None:
            raise UnclearHeader
        return self.given


def _typed_ends(row: Row) -> tuple[int, int] | None:
    starts, ends = of_kind("start_id", row), of_kind("end_id", row)
    return (starts[0], ends[0]) if len(starts) == len(ends) == 1 else None


def edge_columns(table: Table, columns: Columns) -> tuple[int, int]:
    """The source's column and the target's: the first two, unless the user or the header says otherwise."""
    if columns.source is not None and columns.target is not None:
        source, target = find_column(table, columns.source), find_column(table, columns.target)
        if source == target:
            raise InvalidRequest(f"{table.path}: the source and the target are both column {source + 1}.")
        return source, target
    if columns.relation is not None:
        heads, tails = (_matching(one, table.names) + _matching(other, table.names) for one, other in _TRIPLE)
        if len(heads) == len(tails) == 1:
            return heads[0], tails[0]
    if columns.relation is not None and table.width == 3:
        source, target = sorted({0, 1, 2} - {find_column(table, columns.relation)})
        return source, target
    names = table.names
    if typed := _typed_ends(names):
        return typed
    sources, targets = _matching(_SOURCE, names), _matching(_TARGET, names)
    if taken := {find_column(table, choice) for choice in columns.of_events} & {0, 1}:
        if len(sources) == len(targets) == 1:
            return sources[0], targets[0]
        if (
            taken == {0}
            and columns.edge_id
            and find_column(table, columns.edge_id) == 0
            and not sources + targets
        ):
            return 1, 2 % table.width
    if not names or (0 in sources and 1 in targets):
        return 0, 1
    numbers, attributes = _matching(_ROW_NUMBER, names), _matching(_ATTRIBUTE, names)
    has_id = bool(_matching(_EDGE_ID, names[:1]))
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
        "edge's ends. Pass --source-column and --target-column, or name them source and target."
    )


def id_column(table: Table, choice: str | None = None) -> int:
    """The first column, unless the user or the header says otherwise."""
    if choice is not None:
        return find_column(table, choice)
    if not (names := table.names):
        return 0
    typed, certain, likely = of_kind("id", names), _matching(_NODE_ID, names), _matching(_ID, names)
    if len(typed) == 1:
        return typed[0]
    start = int(table.width > 2 and bool(_matching(_ROW_NUMBER, names[:1])))
    if start in likely or _ENTITY.fullmatch(names[start]):
        if not typed and (start in certain or not certain):
            return start
    elif len(certain) == 1:
        return certain[0]
    elif not likely:
        return 0
    raise InvalidRequest(
        f"{table.path}: the header {excerpt(', '.join(names))} leaves it unclear which column holds the ids. "
        "Pass --id-column, or put that one first and name it id."
    )


def feature_columns(table: Table, ids: int | None, choices: Sequence[str]) -> list[int]:
    """Those chosen, or else all that the header does not mark as something other than numbers."""
    if chosen := [find_column(table, choice) for choice in choices]:
        if len({ids, *chosen}) <= len(chosen):
            raise InvalidRequest(f"{table.path}: --feature-columns repeats a column, or names the ids.")
        return chosen
    others = {
        ids,
        table.index,
        *_matching(_NO_FEATURE, table.names),
        *_matching(_ROW_NUMBER, table.names[:1]),
    }
    kinds = [field(name).kind for name in table.names]
    # Beside declared types, a column without one is text.
    numeric = NUMBER_TYPES if NUMBER_TYPES.intersection(kinds) else {""}
    others |= {column for column, kind in enumerate(kinds) if kind not in numeric}
    return [column for column in range(table.width) if column not in others]
