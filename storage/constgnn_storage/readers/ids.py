"""Node ids: checking a column of them, and numbering them."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.arrays import Ints32
from constgnn_storage.data import MAX_ID_BYTES
from constgnn_storage.readers.table import Batch, excerpt, first


def read_ids(batch: Batch, column: int, role: str) -> pa.LargeStringArray:
    cells = batch.columns[column]
    if pa.types.is_floating(cells.type):
        # pandas turns integers into floats easily. Past the mantissa their digits are already lost.
        values = cells.to_numpy(zero_copy_only=False)
        exact = (np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)) & (values == np.floor(values))
        if (row := first(~exact)) is not None:
            raise batch.error(row, f"the {role} is {values[row]}. Store ids as text or integers.")
        cells = pa.array(values.astype(np.int64))
    try:
        ids = cells.cast(pa.large_string())
    except pa.ArrowException as error:
        raise batch.error(0, f"the {role} is a {cells.type}. Store ids as text or integers.") from error
    sizes = pc.binary_length(ids).fill_null(0).to_numpy()
    if (row := first(sizes == 0)) is not None:
        raise batch.error(row, f"the {role} is empty. Fill it in or remove the {batch.unit}.")
    if (row := first(sizes > MAX_ID_BYTES)) is not None:
        raise batch.error(
            row,
            f"the {role} {excerpt(ids[row].as_py())} has {sizes[row]} bytes; the limit is {MAX_ID_BYTES}.",
        )
    # Two stray quotes swallow the rows between them, and a crash can leave a file padded with zeros.
    if batch.unit == "line" and (row := first(pc.match_substring_regex(ids, r"[\n\x00]"))) is not None:
        raise batch.error(
            row,
            f"the {role} {excerpt(ids[row].as_py())} holds a line break or a zero byte. Check its quotes.",
        )
    return ids


def counting_ids(count: int) -> pa.LargeStringArray:
    return pa.array(np.arange(count, dtype=np.int32)).cast(pa.large_string())


class Numbering:
    """Numbers ids by first appearance.

    One dict lasts the whole load. pyarrow's `index_in` would hash every known id again for each batch.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __contains__(self, node: object) -> bool:
        return node in self._numbers

    def add(self, ids: pa.LargeStringArray) -> Ints32:
        numbers = self._numbers
        distinct, places = _distinct(ids)
        return np.array([numbers.setdefault(node, len(numbers)) for node in distinct], np.int32)[places]

    def find(self, ids: pa.LargeStringArray) -> Ints32:
        """-1 for an id that was never added."""
        distinct, places = _distinct(ids)
        return np.fromiter(map(self._numbers.get, distinct, repeat(-1)), np.int32, len(distinct))[places]

    def ids(self) -> pa.LargeStringArray:
        return pa.array(list(self._numbers), pa.large_string())


def _distinct(ids: pa.LargeStringArray) -> tuple[list[str], Ints32]:
    encoded = ids.dictionary_encode()
    return encoded.dictionary.to_numpy(zero_copy_only=False).tolist(), encoded.indices.to_numpy()
