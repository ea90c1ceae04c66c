"""Node ids: checking a column of them, and remarking on odd ones."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.graph.data import MAX_ID_BYTES
from constgnn_storage.readers.table import Chunk, excerpt, first, listing

_RETYPINGS = (
    (r"[\x{200B}\x{FEFF}]", ""),
    (r"\s+", " "),
    (r"(^|:) | $", r"\1"),
    (r"(^|:)(-?)0*(\d+)(\.0+)?$", r"\1\2\3"),
)
BLANKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")


def read_ids(batch: Chunk, column: int, role: str, advice: str = "") -> pa.LargeStringArray:
    """`advice` is for an empty id."""
    cells = batch.columns[column]
    if pa.types.is_floating(cells.type):
        # pandas turns integers into floats easily. Past the mantissa their digits are already lost.
        values = cells.to_numpy(zero_copy_only=False)
        exact = (np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)) & (values == np.floor(values))
        empty = np.isnan(values)
        if (row := first(~exact & ~empty)) is not None:
            raise batch.error(row, f"the {role} is {values[row]}. Store ids as text or integers.")
        cells = pa.array(np.nan_to_num(values).astype(np.int64), mask=empty)
    try:
        ids = cells.cast(pa.large_string())
    except pa.ArrowException as error:
        raise batch.error(0, f"the {role} is a {cells.type}. Store ids as text or integers.") from error
    sizes = pc.binary_length(ids).fill_null(0).to_numpy()
    if (row := first(sizes == 0)) is not None:
        advice = advice or f"Fill it in or remove the {batch.unit}"
        raise batch.error(row, f"the {role} is empty. {advice}.")
    if (row := first(sizes > MAX_ID_BYTES)) is not None:
        raise batch.error(
            row,
            f"the {role} {excerpt(ids[row].as_py())} has {sizes[row]} bytes; the limit is {MAX_ID_BYTES}.",
        )
    # Two stray quotes swallow the rows between them.
    if batch.unit == "line" and (row := first(pc.match_substring(ids, "\n"))) is not None:
        raise batch.error(
            row, f"the {role} {excerpt(ids[row].as_py())} holds a line break. Check its quotes."
        )
    return ids


def counting_ids(count: int, start: int = 0) -> pa.LargeStringArray:
    return pa.array(np.arange(start, start + count, dtype=np.uint32)).cast(pa.large_string())


def in_space(ids: pa.LargeStringArray, space: str) -> pa.LargeStringArray:
    """Keeps apart the ids of two kinds of node that are numbered separately."""
    return pc.binary_replace_slice(ids, 0, 0, f"{space}:") if space else ids


def without_type(ids: pa.LargeStringArray, name: str) -> pa.LargeStringArray:
    """In a table of one type, `user:7` is the same as `7`."""
    prefixed = pc.and_(pc.starts_with(ids, f"{name}:"), pc.not_equal(ids, f"{name}:"))
    return (
        pc.if_else(prefixed, pc.utf8_slice_codeunits(ids, len(name) + 1), ids) if prefixed.true_count else ids
    )


def twins_warning(ids: pa.LargeStringArray) -> str | None:
    """Shows one pair of ids that differ only in how they are typed."""
    odd = ids.filter(pc.match_substring_regex(ids, r"[^!-~]|(^|:)-?(0\d|\d+\.0+$)"))
    usual = pc.utf8_normalize(odd, "NFKD")
    for pattern, replacement in _RETYPINGS:
        usual = pc.replace_substring_regex(usual, pattern, replacement)
    changed = pc.not_equal(odd, usual)
    odd, usual = odd.filter(changed), usual.filter(changed)
    if not len(odd):
        return None
    same = ids.filter(pc.is_in(ids, usual))
    odd, usual = pa.concat_arrays([same, odd]), pa.concat_arrays([same, usual])
    earliest = pc.index_in(usual, usual).to_numpy()
    if not len(later := np.flatnonzero(earliest != np.arange(len(usual)))):
        return None
    pair = " and ".join(f"{odd[int(node)].as_py()!a:.80}" for node in (earliest[later[0]], later[0]))
    return (
        f"{len(later):,} id(s) differ from another only in how they are typed, such as {pair}. They are "
        "different nodes: if they should be one, write them alike."
    )


def id_notes(ids: pa.LargeStringArray) -> list[str]:
    """Ids that are loaded as they are, but that a program may have mangled, or a footer may have left."""
    notes, words = [], ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
    if (node := first(pc.match_substring_regex(words, r"^\d+\.0+$|^\d([.,]\d+)?[eE]\+\d+$"))) is not None:
        notes.append(f"Ids are text: {words[node].as_py()!r} is not the same node as the integer it spells.")
    elif blanks := words.filter(pc.is_in(words, pa.array(BLANKS, words.type))).to_pylist():
        notes.append(f"Ids are text: {listing(map(repr, blanks))} is a node, not a missing value.")
    elif 0 < len(words) <= 4 and len(ids) > 2 * len(words):
        odd = listing(map(excerpt, words.to_pylist()))
        notes.append(f"All ids are whole numbers but {odd}. If that is no node, remove its line.")
    return notes
