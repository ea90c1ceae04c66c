"""What earlier runs of `--changed-since` saw of an index. It is stored: "The ledger" in
docs/reference/export.md.

A version number cannot say what a consumer holds, since a failover or a restore gives it to another state of
the graph. So each run notes a hash of every row, and the next one compares.
"""

import json
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from constgnn_storage.arrays import Bools, Ints, Words
from constgnn_storage.durable import replacing
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.formats import check_format

_FORMAT = 1
_CURSORS_KEPT = 10_000
_NEVER = 0
"""The run of a cursor that came from elsewhere. Real runs count from 1."""
_GONE = 0
"""The digest of a node that has left the graph."""
_SCHEMA = pa.schema({"key": pa.uint64(), "digest": pa.uint64(), "run": pa.int64(), "node": pa.string()})
_HEAD = ("salt", "run", "build", "version", "start", "cause", "forgotten")


class Scan(NamedTuple):
    """The last level of an index, read at `version` or later."""

    build: str
    version: int
    nodes: list[str]
    digests: Words
    row_versions: Ints


@dataclass
class Ledger:
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    run: int = 0
    build: str = ""
    version: int = 0
    """`build` and `version` are those of the last run."""
    start: int = 1
    """The changes are known from this run on."""
    cause: str = ""
    """Why they are not known from an earlier one."""
    forgotten: int = 0
    """The highest version that has been dropped from `cursors`."""
    cursors: dict[int, int] = field(default_factory=dict)
    """The first run that named each version. What has not changed since is right for any later one too."""
    table: pa.Table = field(default_factory=_SCHEMA.empty_table)
    """For each node: a hash of its id and one of its row, the run that first saw that row, perhaps the id."""

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        try:
            table = pq.read_table(path)
            head = json.loads(table.schema.metadata[b"constgnn-ledger"])
            check_format(str(path), head["format"], [_FORMAT])
            return cls(**{name: head[name] for name in _HEAD}, cursors=dict(head["cursors"]), table=table)
        except (ValueError, LookupError, TypeError):
            raise InvalidRequest(
                f"{path} is damaged, or is not a ledger: delete it, or name another file with --ledger"
            ) from None

    def write(self, path: Path) -> None:
        head: dict[str, Any] = {name: getattr(self, name) for name in _HEAD}
        text = json.dumps({"format": _FORMAT, **head, "cursors": list(self.cursors.items())})
        with replacing(path) as file:
            pq.write_table(self.table.replace_schema_metadata({"constgnn-ledger": text}), file)

    def hashes(self, contents: Iterable[bytes]) -> Words:
        salt = bytes.fromhex(self.salt)
        return np.frombuffer(b"".join(blake2b(c, digest_size=8, salt=salt).digest() for c in contents), "<u8")

    def note(self, scan: Scan, keep_ids: bool) -> Ints:
        """Begin a run. Returns, for each of the scan's nodes, the run since which its row is as it is."""
        self.run += 1
        keys = self.hashes(map(str.encode, scan.nodes))
        old_keys, old_digests, old_runs = (self.table[name].to_numpy() for name in ("key", "digest", "run"))
        _, here, there = np.intersect1d(keys, old_keys, assume_unique=True, return_indices=True)
        runs, same = np.full(len(keys), self.run), scan.digests[here] == old_digests[there]
        runs[here[same]] = old_runs[there[same]]
        backdated = (runs == self.run) & (scan.row_versions >= 0) & (scan.row_versions <= self.version)
        if scan.build != self.build:
            self._begin_anew("the index was built again, or is another graph's")
        elif scan.version < self.version or backdated.any():
            self._begin_anew("the graph went back to an earlier state, as after a failover or a restore")
        self.build, self.version = scan.build, scan.version
        left = np.setdiff1d(np.arange(len(old_keys)), there)
        gone = [
            old_keys[left],
            np.full(len(left), _GONE, np.uint64),
            np.where(old_digests[left] == _GONE, old_runs[left], self.run),
            self.table["node"].take(left),
        ]
        present = [keys, scan.digests, runs, scan.nodes if keep_ids else pa.nulls(len(keys), pa.string())]
        self.table = pa.concat_tables(pa.table(each, schema=_SCHEMA) for each in (present, gone))
        return runs

    def removals(self, known: Sequence[str]) -> dict[str, int]:
        """The run that first missed each node. One whose id is neither kept nor `known` is forgotten."""
        id_of = dict(zip(self.hashes(map(str.encode, known)).tolist(), known, strict=True))
        gone = self.table.filter(self._gone()).to_pylist()
        named = [(row["node"] or id_of.get(row["key"]), row["run"]) for row in gone]
        self.forget(max((run for node, run in named if node is None), default=0))
        return {node: run for node, run in named if node is not None}

    def forget(self, run: int) -> None:
        """Let go of the nodes that had left by this run. No earlier cursor can then be served."""
        runs = self.table["run"].to_numpy()
        if (last := int(runs[(old := self._gone() & (runs <= run))].max(initial=0))) > self.start:
            self.start = last
            self.cause = "a node was removed, and its id is no longer kept (see --ledger)"
        self.table = self.table.filter(~old)

    def has_removals(self) -> bool:
        return bool(self._gone().any())

    def presented(self, version: int) -> int:
        """The run that named this cursor. One from elsewhere stays unknown, even if it is named later."""
        return self.cursors.setdefault(version, _NEVER)

    def name(self, version: int) -> None:
        """Hand out a cursor."""
        self.cursors.setdefault(version, self.run if version > self.forgotten else _NEVER)
        while len(self.cursors) > _CURSORS_KEPT:
            self.forgotten = max(self.forgotten, lowest := min(self.cursors))
            del self.cursors[lowest]

    def _begin_anew(self, cause: str) -> None:
        self.start, self.cause = self.run, cause

    def _gone(self) -> Bools:
        return np.asarray(self.table["digest"].to_numpy() == _GONE)
