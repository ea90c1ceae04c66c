"""An export as the HTTP replies, which each name the version that they read."""

from collections.abc import Generator
from contextlib import closing

from constgnn.export.selection import Selection
from constgnn.export.threads import in_order
from constgnn.operations.embeddings import Embed
from constgnn.operations.engine import Engine
from constgnn.operations.work import Reply, Work
from constgnn_models.answers import Limits
from constgnn_storage.graph.data import Progress

_BATCH = 1024


def reply_batches(
    engine: Engine, task: Embed, selection: Selection, seed: int | None, threads: int, progress: Progress
) -> Generator[list[Reply], None, None]:
    def work(batch: range, limits: Limits) -> list[Reply]:
        items = [(node, seed) for node in selection.ids(batch)]
        return Work(task, items).run(engine, limits).replies(range(len(items)))

    done = 0
    with closing(in_order(work, selection.batches(_BATCH), threads)) as batches:
        for replies in batches:
            yield replies
            progress("Embedding", done := done + len(replies), len(selection.rows))
