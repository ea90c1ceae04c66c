"""Tables that would read as an edge list, but hold something else."""

import re

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.dialect import is_number
from constgnn_storage.readers.headers import names_ends
from constgnn_storage.readers.table import Row, Table

_EVIDENT_ROWS = 10
_CHOOSE = "Pass --source-column and --target-column."
_OPEN_BRACKET = re.compile(r"[(\[][^)\]]*")


def check_edge_list(table: Table, ends: tuple[int, int]) -> None:
    """For a table whose columns the user has not chosen. `ends` are the two that would be read."""
    if not table.sample or names_ends(table.names):
        return
    other = _other_reading(table)
    if not other and table.width > 2 and ends == (0, 1):
        other = _other_columns(table.sample)
    if other:
        raise InvalidRequest(f"{table.path}, line {table.top}: {other}")


def _other_reading(table: Table) -> str | None:
    rows, width = table.sample, table.width
    firsts = [row[0] for row in rows]
    cells = {cell for row in rows for cell in row}
    labelled = width > 2 and len(rows) > 1 and table.names[1 : len(rows) + 1] == firsts
    binary = len(rows) == width > 2 and cells <= {"0", "1", "0.0", "1.0"}
    wide = not table.names and width > max(4, len(rows) - 1) and all(map(is_number, cells))
    if labelled or binary or wide:
        return f"this looks like a matrix. Save it with scipy.sparse.save_npz. Is each row an edge? {_CHOOSE}"
    if all(_OPEN_BRACKET.fullmatch(cell) for cell in firsts):
        return "the brackets round each row would become part of the ids. Remove them."
    if all(cell.endswith(":") for cell in firsts):
        return "this looks like lists of neighbours. Save one edge a row."
    return None


def _other_columns(rows: list[Row]) -> str | None:
    """A graph's two ends share ids. Here the first two columns do not, or not as the third does."""
    firsts, seconds, thirds = ({row[column] for row in rows} for column in range(3))
    evident, apart = len(rows) >= _EVIDENT_ROWS, firsts.isdisjoint(seconds)
    numeric = all(map(is_number, seconds))
    few = evident and 2 * len(seconds) <= len(thirds) if numeric else len(seconds) <= len(thirds)
    if (apart and few and firsts & thirds) or not any(map(str.isalnum, "".join(seconds))):
        return f"column 2 may name a relation, with the edge in columns 1 and 3. {_CHOOSE}"
    if not (all(map(str.isdecimal, thirds)) if numeric else not any(map(is_number, thirds))):
        return None
    counting = any(all(row[0] == str(i) for i, row in enumerate(rows, start)) for start in (0, 1))
    keys = evident and len(thirds) > 2 and len(firsts) == len(rows)
    if (keys and counting) or (apart and seconds & thirds and (keys or not numeric)):
        return f"column 1 may be an index or a date, with the edge in columns 2 and 3. {_CHOOSE}"
    return None


def check_first_edge(table: Table, ends: tuple[str, str], nodes: int, edges: int) -> None:
    """Many programs write the number of nodes and of edges above the edges. `ends` is that first row."""
    if table.names or edges <= _EVIDENT_ROWS or not ends[0].isdecimal():
        return
    if ends[1] == str(edges - 1) and nodes - 2 <= int(ends[0]) <= 2 * nodes:
        raise InvalidRequest(
            f"{table.path}, line {table.top}: {ends[0]} and {ends[1]} may count the nodes and edges below. "
            "Pass --header to skip the line, or --no-header if it is an edge."
        )
