"""The finished batches of an export, kept beside its output until all are there."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from constgnn_storage.durable import replace_file, replacing, sync_folder
from constgnn_storage.errors import InvalidRequest, Unavailable

FORMAT = 1
_JOB, _LOCK = "job.json", "lock"
_AFRESH = "pass --restart to discard it"


class Parts:
    """Each part appears by a rename, so it is whole or absent however the process ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, batch: range) -> bool:
        return self._path(batch).exists()

    def save(self, batch: range, table: pa.Table) -> None:
        with replacing(self._path(batch)) as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)

    def read(self, batch: range) -> pa.Table:
        path = self._path(batch)
        try:
            return pa.ipc.open_file(path.read_bytes()).read_all()
        except pa.ArrowInvalid:
            raise Unavailable(f"{path} is damaged: delete it and run the same command again") from None

    def adopt(self, job: dict[str, Any], restart: bool) -> None:
        """Keep the parts that are here only if this same job made them."""
        record = self.folder / _JOB
        if record.exists() and not self.empty() and not restart:
            self._check(record, job)
            self._sweep(keep=(_JOB, "*.arrow"))
            return
        # In this order, no crash leaves one job's parts under another's record.
        record.unlink(missing_ok=True)
        self._sweep(keep=())
        sync_folder(self.folder)
        replace_file(record, json.dumps(job, indent=2).encode())

    def empty(self) -> bool:
        return not any(self.folder.glob("*.arrow"))

    def _check(self, record: Path, job: dict[str, Any]) -> None:
        try:
            saved = json.loads(record.read_bytes())
            written = saved["format"]
        except (ValueError, LookupError, TypeError):
            raise InvalidRequest(f"the unfinished export in {self.folder} is damaged: {_AFRESH}") from None
        if written != FORMAT:
            raise InvalidRequest(
                f"the unfinished export in {self.folder} is in format {written}, and this release reads "
                f"format {FORMAT}: finish it with the release that began it, or {_AFRESH}"
            )
        if changed := [name for name in job if saved.get(name) != job[name]]:
            differences = "; ".join(f"{name} was {saved.get(name)} and is {job[name]}" for name in changed)
            raise InvalidRequest(
                f"{self.folder} holds an unfinished export of something else ({differences}): "
                f"repeat the first command, or {_AFRESH}"
            )

    def _sweep(self, keep: tuple[str, ...]) -> None:
        for path in self.folder.iterdir():
            if not any(map(path.match, (_LOCK, *keep))):
                path.unlink()

    def _path(self, batch: range) -> Path:
        return self.folder / f"{batch.start}-{batch.stop}.arrow"


@contextmanager
def kept_parts(output: Path, job: dict[str, Any], restart: bool) -> Iterator[Parts]:
    """Locked against other exports. They are removed if the block ends well, or else left to resume."""
    parts = Parts(output.with_name(f"{output.name}.constgnn-parts"))
    parts.folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(parts.folder / _LOCK, timeout=0))
        except Timeout:
            raise InvalidRequest(f"another export is writing {output}: give each its own --output") from None
        finished = False
        try:
            parts.adopt(job, restart)
            yield parts
            finished = True
        finally:
            if finished or parts.empty():
                shutil.rmtree(parts.folder)
