"""Storing a graph that was read, and telling the user what became of it."""

import dataclasses
from pathlib import Path

from constgnn_storage.graph.data import GraphData, Progress, no_progress
from constgnn_storage.graph.features import checked_features
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.readers.outliers import clipped, outlier_warning
from constgnn_storage.stores.store import MEAN_THRESHOLD, Store


@dataclasses.dataclass(frozen=True)
class Loaded:
    """The load report. Printed, it is what `constgnn load` shows."""

    info: GraphInfo
    duplicates: int
    self_loops: int
    notes: tuple[str, ...]
    """What was assumed or left out."""
    warnings: tuple[str, ...]
    """What may make answers differ from those expected, or cost more."""

    def __str__(self) -> str:
        info = self.info
        summary = (
            f"Loaded graph {info.name!r}, version {info.version}: {info.nodes:,} nodes, {info.edges:,} "
            f"{'directed' if info.directed else 'undirected'} edges, {self.self_loops:,} of them self-loops, "
            + (
                f"{info.width:,} features within radius {info.ball.radius:.4g}."
                if info.width
                else "no features."
            )
        )
        notes = (f"note: {note}" for note in self.notes)
        return "\n".join([summary, *notes, *(f"warning: {warning}" for warning in self.warnings)])


def load_graph(
    store: Store,
    name: str,
    data: GraphData,
    *,
    clip: float | None = None,
    neighbor_means: bool = True,
    replace: bool = False,
    seed: int | None = None,
    scratch: Path | None = None,
    progress: Progress = no_progress,
) -> Loaded:
    """Publishes `data` whole or not at all, with its features clipped to the radius `clip`, if any."""
    data = dataclasses.replace(data, features=checked_features(data, scratch, progress))
    if clip is not None:
        data = clipped(data, clip, scratch)
    threshold = MEAN_THRESHOLD if neighbor_means else None
    report = store.publish(
        name, data, mean_threshold=threshold, replace=replace, seed=seed, scratch=scratch, progress=progress
    )
    notes, warnings = list(data.notes), []
    if twice := len(data.sources) - report.duplicates - report.info.edges:
        notes.append(f"{twice:,} edges are listed in both directions, and count once.")
    if report.duplicates:
        warnings.append(
            f"{report.duplicates:,} duplicate edges were collapsed. PyG counts each copy, so its "
            "embeddings differ unless you coalesce its edge_index."
        )
    if report.one_way and data.as_adjacency:
        warnings.append(
            f"{report.one_way:,} edges are listed one way only and were taken as undirected. "
            "PyG follows them one way: pass --directed to do the same."
        )
    if outliers := outlier_warning(data, report.info.ball.radius):
        warnings.append(outliers)
    return Loaded(report.info, report.duplicates, report.self_loops, tuple(notes), tuple(warnings))
