"""An export as the HTTP replies, which each name the version that they read."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import orjson

from constgnn.export.parts import FORMAT, kept_parts
from constgnn.export.selection import Selection
from constgnn.export.threads import in_order
from constgnn.operations.embeddings import Embed
from constgnn.operations.engine import Engine
from constgnn.operations.work import Reply, Work
from constgnn_models.answers import Limits
from constgnn_storage.durable import sync_folder, synced
from constgnn_storage.errors import Interrupted, UnknownNode
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.oracles import Graph

_BATCH = 1024


def reply_batches(
    engine: Engine, task: Embed, selection: Selection, seed: int | None, threads: int, progress: Progress
) -> Generator[list[Reply], None, None]:
    """Removing a node renumbers another, so all ids are read first. `--all` leaves out one that then goes."""

    def read_ids(graph: Graph) -> dict[range, bytes]:
        """As JSON, which takes far less memory than a list does."""
        rows = replace(selection, graph=graph)
        return {batch: orjson.dumps(rows.ids(batch)) for batch in rows.batches(_BATCH)}

    def work(batch: range, limits: Limits) -> list[Reply]:
        return answer([(node, seed) for node in orjson.loads(ids[batch])], limits)

    def answer(items: list[tuple[str, int | None]], limits: Limits) -> list[Reply]:
        try:
            results = Work(task, items).run(engine, limits)
        except Interrupted:  # fewer nodes are read sooner, and meet fewer writes
            if not (half := len(items) // 2):
                raise
            return answer(items[:half], limits) + answer(items[half:], limits)
        gone = {row for row, error in results.errors.items() if isinstance(error, UnknownNode)}
        replies = enumerate(results.replies(range(len(items))))
        return [reply for row, reply in replies if not selection.every or row not in gone]

    ids = engine.store.read_whole(task.graph, read_ids)
    with closing(in_order(work, ids, threads)) as batches:
        for done, replies in enumerate(batches, 1):
            yield replies
            progress("Embedding", done, len(ids))


@contextmanager
def line_file(output: Path) -> Iterator[BinaryIO]:
    """It grows where the other formats keep their parts, and the next run clears what a killed one left."""
    with kept_parts(output, {"format": FORMAT}, restart=True) as parts:
        with synced(draft := parts.folder / f"unfinished-{output.name}") as file:
            yield file
        draft.replace(output)
        sync_folder(output.parent)
