"""An export as the HTTP replies, which each name the version that they read."""

from collections.abc import Generator
from contextlib import closing
from functools import partial

from constgnn.export.selection import Selection
from constgnn.export.threads import in_order
from constgnn.operations.embeddings import Embed, Reply, retrying
from constgnn.operations.engine import Engine
from constgnn_models.answers import Pace
from constgnn_storage.graph.data import Progress

_BATCH = 1024


def reply_batches(
    engine: Engine, task: Embed, selection: Selection, seed: int | None, threads: int, progress: Progress
) -> Generator[list[Reply], None, None]:
    def work(batch: range, pace: Pace) -> list[Reply]:
        items = [(node, seed) for node in selection.ids(batch)]
        return retrying(partial(task.run, engine, items, pace))

    done = 0
    with closing(in_order(work, selection.batches(_BATCH), threads)) as batches:
        for replies in batches:
            yield replies
            progress("Embedding", done := done + len(replies), len(selection.rows))
