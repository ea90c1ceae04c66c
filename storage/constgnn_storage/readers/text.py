"""Delimited text, plain or gzipped, as a table of strings.

pyarrow's CSV reader knows neither comments, runs of spaces nor line numbers, so blocks of lines are cut
up with its string kernels instead. Blocks with comments or real quoting go through the `csv` module.
"""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Ints
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers import dialect
from constgnn_storage.readers.dialect import COMMENT_MARKS, SEPARATORS, SPACES, filled
from constgnn_storage.readers.files import MAX_LINE_CHARS, check_text, open_text
from constgnn_storage.readers.table import Chunk, HeaderRule, Row, UnclearHeader, excerpt, first

BLOCK_CHARS = 1 << 22
SAMPLE_LINES = 1000

_OTHER_FORMATS = re.compile(r"<\?xml|<graphml|<gexf|\*vertices|graph *\[|[\[{]\s*([\[{\"]|$)", re.I)
_FORMATS = "JSON, GEXF, GML and Pajek are not read. Save CSV, Parquet, .npy, .npz, .mtx or .graphml."
_NAME_SEPARATOR = "Name the columns' separator with --separator."
_DECLARED = re.compile(r'"?sep=([\t;,|])"?[;,]*', re.I)
"""A first line that tells Excel the separator."""
_RULE = re.compile(r"[-+|=:,;\s]*(--|==)[-+|=:,;\s]*")
"""What psql, sqlcmd and Markdown draw under a header."""

_TAG = re.compile(r"(?!%(a?sym|bip)\s)[#%][^\s#%]")
"""Could be an id, such as a hashtag. KONECT's first line is not."""


class TextTable:
    index: int | None = None

    def __init__(self, path: Path, rule: HeaderRule, separator: str | None = None) -> None:
        self.path, self._skipped_comments = path, 0
        self.notes: list[str] = []
        self.names: Row = []
        lines, comments = self._sample()
        if declared := len(lines) > 1 and _DECLARED.fullmatch(lines.get(1, "")):
            del lines[1]
        fitting = [declared[1]] if declared else dialect.separators(list(lines.values()), rule, separator)
        self.separator: str = fitting[0]
        if len(fitting) > 1:
            self._note(f"split at {SEPARATORS[fitting[0]]}, not at {SEPARATORS[fitting[1]]}")
        rows = {place: dialect.split(line, self.separator) for place, line in lines.items()}
        places = [place for place, row in rows.items() if any(row)]
        if not places:
            raise InvalidRequest(f"{path}: the file has no rows.")

        titles = dialect.count_titles([rows[place] for place in places], self.separator, rule)
        for place in places[:titles]:
            self._note(f"skipped line {place} as a title: {excerpt(lines[place])}")
        self.top = self._start = places[titles]
        underlined = len(places) > titles + 1 and bool(_RULE.fullmatch(lines[places[titles + 1]]))
        underlined = underlined and not any(map(dialect.is_number, rows[self.top]))
        last = places.pop(titles + 1) if underlined else self.top
        top, *below = (rows[place] for place in places[titles:])
        below = [row for row in below if len(row) == len(top)]
        self._columns = dialect.used_columns([top, *below], rule)
        self.width = len(self._columns)
        self._gaps = sorted(set(range(self._columns[-1])) - set(self._columns))
        if self._gaps:
            self._note(f"ignored empty column(s) {', '.join(str(gap + 1) for gap in self._gaps)}")
        top, *below = ([row[column] for column in self._columns] for row in [top, *below])
        if self.width < 2:
            raise self._error(self.top, f"{excerpt(lines[self.top])} is one column. {_NAME_SEPARATOR}")
        try:
            has_header = underlined or rule.is_header(top, below)
        except UnclearHeader as advice:
            unclear = f"cannot tell whether {excerpt(lines[self.top])} is a header. {advice}"
            raise self._error(self.top, unclear) from None
        self.sample = below if has_header else [top, *below]
        if has_header:
            self._take_header(self.top, top)
            self._start = last + 1
        self._read_preamble({place: line for place, line in comments.items() if place < self.top}, rule)
        self._repeatable = not all(map(dialect.is_number, self.names[:2]))

    def batches(self) -> Iterator[tuple[Chunk, int, int]]:
        with open_text(self.path) as (text, raw):
            size = self.path.stat().st_size
            for _ in range(self._start - 1):
                text.readline()
            place = self._start
            while block := text.read(BLOCK_CHARS) + text.readline(MAX_LINE_CHARS):
                # An odd count of quotes may be a cell that goes on in the next line.
                quotes, limit = block.count('"'), len(block) + csv.field_size_limit()
                while quotes % 2 and len(block) < limit and (line := text.readline(MAX_LINE_CHARS)):
                    block, quotes = block + line, quotes + line.count('"')
                check_text(self.path, block, place)
                block = dialect.tidied(block)
                rows, places = self._split_plain(block, place) or self._split_any(block, place)
                place += block.count("\n")
                batch = self._batch(rows, places)
                if len(batch.places):
                    yield batch, raw.tell(), size
        if self._skipped_comments:
            self._note(f"skipped {self._skipped_comments} comment line(s)")

    def _sample(self) -> tuple[dict[int, str], dict[int, str]]:
        """The first lines that hold something and the comments among them, by line number."""
        lines: dict[int, str] = {}
        comments: dict[int, str] = {}
        chars = 0
        with open_text(self.path) as (text, _):
            for place, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS), ""), 1):
                check_text(self.path, line, place)
                line = dialect.tidied(line)
                if place == 1 and _OTHER_FORMATS.match(line):
                    raise self._error(place, f"{excerpt(line.strip())} does not start a table. {_FORMATS}")
                if line.lstrip().startswith(COMMENT_MARKS):
                    comments[place] = line.strip()
                elif line.strip():
                    lines[place] = line.rstrip("\n")
                    chars += len(line)
                if len(lines) == SAMPLE_LINES or (chars > 1 << 20 and len(lines) > 4):
                    break
        if not lines:
            raise InvalidRequest(f"{self.path}: the file has no rows, only blank lines or comments (#, %).")
        return lines, comments

    def _read_preamble(self, comments: dict[int, str], rule: HeaderRule) -> None:
        self.comments = list(comments.values())
        last = max(comments, default=0)
        for place, line in comments.items():
            # numpy.savetxt and SNAP write the header as the last comment.
            row = dialect.split(line.lstrip("#% \t"), self.separator)
            if place == last and not self.names and filled(row) == self.width and rule.recognises(row):
                self._take_header(place, row)
            else:
                self._skip_comment(place, line)

    def _take_header(self, place: int, row: Row) -> None:
        self.names = row[: self.width]
        self._note(f"took line {place} as the header: {excerpt(', '.join(self.names))}")

    def _skip_comment(self, place: int, line: str) -> None:
        if _TAG.match(line) and len(dialect.split(line, self.separator)) == self.width:
            raise self._error(
                place,
                f"{excerpt(line)} may be a comment or a row. "
                f"Put a space after {line[0]} for a comment, or the id in double quotes for a row.",
            )
        self._skipped_comments += 1

    def _split_plain(self, block: str, place: int) -> tuple[pa.ListArray, Ints] | None:
        """The fast way. None if the block has comments, or quotes that do more than wrap a cell."""
        lines = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
        if ("#" in block or "%" in block) and pc.any(pc.match_substring_regex(lines, r"(^|\s)[#%]")).as_py():
            return None
        if self.separator == SPACES:
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            rows = pc.split_pattern(lines, self.separator)
        cells = pc.utf8_trim_whitespace(rows.flatten())
        if '"' in block:
            quoted = pc.starts_with(cells, '"')
            wrapped = cells.filter(quoted)
            if not pc.all(pc.match_substring_regex(wrapped, '^"[^"]*"$'), min_count=0).as_py():
                return None
            cells = pc.replace_with_mask(cells, quoted, pc.utf8_trim_whitespace(pc.ascii_trim(wrapped, '"')))
        return pa.ListArray.from_arrays(rows.offsets, cells), np.arange(place, place + len(lines))

    def _split_any(self, block: str, start: int) -> tuple[pa.ListArray, Ints]:
        rows: list[Row] = []
        places: list[int] = []

        def lines() -> Iterator[str]:
            for place, line in enumerate(io.StringIO(block), start):
                if len(places) == len(rows):  # Otherwise the line continues a quoted cell.
                    if line.lstrip().startswith(COMMENT_MARKS):
                        self._skip_comment(place, line.strip())
                        continue
                    if self.width == 2 and " # " in line and '"' not in line:
                        raise self._error(
                            place, "' # ' may start a comment. Give a comment its own line, or quote the id."
                        )
                    places.append(place)
                yield line
            if len(places) > len(rows):
                raise self._error(places[-1], "a double quote is never closed. Is the file cut short?")

        try:
            for row in dialect.parse(lines(), self.separator):
                rows.append(row)  # One at a time: `lines` watches the count.
        except csv.Error as error:
            raise self._error(places[-1], f"a cell is too long or a quote is not closed ({error}).") from None
        return pa.array(rows, pa.list_(pa.string())), np.array(places, np.int64)

    def _batch(self, rows: pa.ListArray, places: Ints) -> Chunk:
        """Drops empty rows and trailing empty cells, and turns what is left into columns."""
        cells, offsets = rows.flatten(), rows.offsets.to_numpy()
        starts, ends = offsets[:-1], offsets[1:]
        used = np.concatenate([[0], np.cumsum(pc.binary_length(cells).to_numpy())])
        keep = used[ends] > used[starts]
        starts, ends, places = starts[keep], ends[keep], places[keep]
        span = self._columns[-1] + 1
        extra = used[ends] > used[np.minimum(starts + span, ends)]
        if (row := first((ends - starts < span) | extra)) is not None:
            raise self._error(
                places[row],
                f"{ends[row] - starts[row]} cell(s) where line {self.top} has {span}. Complete a "
                f"row that is cut short, and put double quotes round a cell that holds "
                f"{SEPARATORS.get(self.separator, self.separator)}. Or pass --separator.",
            )
        for gap in self._gaps:
            if (row := first(used[starts + gap + 1] > used[starts + gap])) is not None:
                raise self._error(places[row], f"a value in column {gap + 1}, which is empty above.")
        columns = [cells.take(starts + column) for column in self._columns]
        if self._repeatable:
            repeats = pc.and_(pc.equal(columns[0], self.names[0]), pc.equal(columns[1], self.names[1]))
            if (row := first(repeats)) is not None:
                raise self._error(places[row], "the header appears again. Remove this line.")
        return Chunk(self.path, columns, "line", places)

    def _note(self, text: str) -> None:
        self.notes.append(f"{self.path.name}: {text}.")

    def _error(self, place: int, message: str) -> InvalidRequest:
        return InvalidRequest(f"{self.path}, line {place}: {message}")
