"""How a text table is written: its separator, its comments, and the titles above it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from constgnn_storage.readers.table import HeaderRule, Row

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", SPACES: "spaces"}
COMMENT_MARKS = ("#", "%")
MAX_TITLE_LINES = 20

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# "1 2 0,5": the commas are inside cells.
_SPACED_WITH_COMMAS = re.compile(r"([^\s,]+ +[^\s,]+|\d+) +-?\d+,\d+|\S+( +-?\d+,\d+){2,}")
_NETWORKX_DATA = re.compile(r"(?m)^([^\s,;]+ [^\s,;]+) \{'.*\}$")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def tidied(lines: str) -> str:
    """Makes one cell of networkx's `1 2 {'a': 1, 'b': 2}`, and drops the BOMs of files that were joined."""
    lines = lines.replace("\ufeff", "")
    return _NETWORKX_DATA.sub(r"\1 {}", lines) if " {'" in lines else lines


def parse(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Rows of trimmed cells. A quoted cell may span lines."""
    if separator == SPACES:
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    mark = separator if len(separator) == 1 else "\0"  # `csv` takes one character, and no text holds this.
    marked = (line.replace(separator, mark) for line in lines)
    for row in csv.reader(marked, delimiter=mark, skipinitialspace=True):
        yield [cell.replace(mark, separator).strip() for cell in row]


def split(line: str, separator: str) -> Row:
    try:
        return next(parse([line], separator), [])
    except csv.Error:  # An overlong cell, which is reported with its line when the rows are read.
        return [line]


def filled(row: Row) -> int:
    """The row's length without trailing empty cells."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1]), 0)


def used_columns(rows: Sequence[Row], rule: HeaderRule) -> list[int]:
    """Leaves out a spreadsheet's empty margins. An empty column in between must have a header to show it
    is a spacer, or it could be missing data."""
    used = [column for column, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    if len(used) < 2 or len(rows) < 2:
        return list(range(max(used[-1] + 1, min(2, len(rows[0])))))
    if rule.recognises([rows[0][column] for column in used]):
        return used
    return list(range(used[0], used[-1] + 1))


def separators(lines: Sequence[str], rule: HeaderRule, given: str | None) -> list[str]:
    """The separators that fit, likeliest first. Later lines decide, since the first may be titles."""
    body = lines[-max(4, min(50, len(lines) // 2)) :]

    def fits(separator: str) -> bool:
        rows = [split(line, separator) for line in body]
        # In "a,<tab>b" the tab only aligns.
        return 2 * sum(len(row) > 1 and not row[0].endswith((",", ";")) for row in rows) >= len(rows)

    if given and fits(given):
        return [given]
    found = [separator for separator in SEPARATORS if separator != SPACES and fits(separator)]
    if found == [","] and any(_SPACED_WITH_COMMAS.fullmatch(line.strip()) for line in body):
        header = split(lines[0], ",")
        if len(header) < 2 or not rule.recognises(header):
            return [SPACES, ","]
    for line in lines[:MAX_TITLE_LINES]:
        for separator in found:
            if len(row := split(line, separator)) > 1 and rule.recognises(row):
                return [separator]
    return found or [SPACES]


def count_titles(rows: Sequence[Row], separator: str, rule: HeaderRule) -> int:
    """How many leading rows are prose. One that may be damaged data is kept, to be reported as such."""
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    for count, row in enumerate(rows[:MAX_TITLE_LINES]):
        if filled(row) > 1 and len(row) >= width - 1 and rule.recognises([cell for cell in row if cell]):
            return count
        if len(row) == width and all(row[:2]) and not any(" " in cell for cell in row):
            # Data, unless it is a title that happens to have as many words as the table has columns.
            others = {cell for other in rows[1:] for cell in other}
            if count or any(cell in others or re.search(r"\d", cell) for cell in row):
                break

    numbered = all(is_number(cell) for cell in rows[-1][:2])
    for count, row in enumerate(rows[:MAX_TITLE_LINES]):
        lone = filled(row) == 1 and not is_number(row[0]) and (len(row) == 1 or " " in row[0])
        # One cell short is how R writes a header above row names.
        sentence = separator == SPACES and numbered and len(row) not in (width, width - 1)
        if width == 1 or not (lone or (sentence and not any(map(is_number, row[:2])))):
            return count
    return 0
