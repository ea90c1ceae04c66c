"""Tables that would read as an edge list, but hold something else."""

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.dialect import is_number
from constgnn_storage.readers.table import Table

_EVIDENT_ROWS = 10


def check_edge_list(table: Table) -> None:
    """For a table whose columns the user has not chosen."""
    if table.sample and (other := _other_reading(table)):
        raise InvalidRequest(
            f"{table.path}, line {table.top}: {other} If each row is one edge, say which columns hold its "
            "ends with --source-column and --target-column."
        )


def _other_reading(table: Table) -> str | None:
    rows, width = table.sample, table.width
    firsts = [row[0] for row in rows]
    cells = {cell for row in rows for cell in row}
    labelled = width > 2 and len(rows) > 1 and table.names[1 : len(rows) + 1] == firsts
    binary = len(rows) == width > 2 and cells <= {"0", "1", "0.0", "1.0"}
    wide = not table.names and width > max(4, len(rows) - 1) and all(map(is_number, cells))
    if labelled or binary or wide:
        return "this looks like a matrix. Save it with scipy.sparse.save_npz, or with one edge a row."
    if table.names or width < 3 or len(rows) < _EVIDENT_ROWS:
        return None
    counting = any(firsts == [str(start + i) for i in range(len(rows))] for start in (0, 1))
    seconds, thirds = ({row[column] for row in rows} for column in (1, 2))
    alike = (
        all(map(str.isdecimal, thirds)) if all(map(is_number, seconds)) else not any(map(is_number, thirds))
    )
    if counting and alike and len(thirds) > 2:
        return "column 1 counts the rows, so it may be an index, with the edge in columns 2 and 3."
    return None


def check_first_edge(table: Table, ends: tuple[str, str], nodes: int, edges: int) -> None:
    """Many programs write the number of nodes and of edges above the edges. `ends` is that first row."""
    if table.names or edges <= _EVIDENT_ROWS or not ends[0].isdecimal():
        return
    if ends[1] == str(edges - 1) and nodes - 2 <= int(ends[0]) <= 2 * nodes:
        raise InvalidRequest(
            f"{table.path}, line {table.top}: {ends[0]} and {ends[1]} may count the nodes and the edges below. "
            "Pass --header to skip the line, or --no-header if it is an edge."
        )
