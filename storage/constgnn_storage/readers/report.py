"""Storing a graph that was read, and telling the user what became of it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress, no_progress
from constgnn_storage.graph.description import type_lines
from constgnn_storage.graph.features import checked_features
from constgnn_storage.graph.lists import build_edges
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.readers.categories import check_used
from constgnn_storage.readers.counts import MayBeCut
from constgnn_storage.readers.events import settled_events
from constgnn_storage.readers.ids import twins_warning
from constgnn_storage.readers.outliers import clipped, outlier_warning
from constgnn_storage.readers.table import Caution
from constgnn_storage.readers.typed import with_reverses
from constgnn_storage.readers.weights import Duplicates, with_duplicates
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
        features = (
            f"{info.width:,} features within radius {info.ball.radius:.4g}" if info.width else "no features"
        )
        loops = f"{self.self_loops:,} of them self-loops"
        summary = (
            f"Loaded graph {info.name!r}, version {info.version}: {info.nodes:,} nodes, {info.edge_count:,} "
            + (
                f"edges, {loops}."
                if info.types
                else f"{'directed' if info.directed else 'undirected'} edges, {loops}, {features}."
            )
        )
        notes = (f"note: {note}" for note in self.notes)
        return "\n".join(
            [summary, *type_lines(info), *notes, *(f"warning: {warning}" for warning in self.warnings)]
        )


def load_graph(
    store: Store,
    name: str,
    data: GraphData,
    *,
    duplicates: Duplicates | None = None,
    reverse: bool = False,
    window: float | str | None = None,
    categorical: Sequence[str] = (),
    clip: float | None = None,
    neighbor_means: bool = True,
    replace: bool = False,
    seed: int | None = None,
    scratch: Path | None = None,
    progress: Progress = no_progress,
) -> Loaded:
    """Publishes `data` whole or not at all, with its features clipped to the radius `clip`, if any."""
    check_used(data, categorical)
    data = with_reverses(data) if reverse else data
    data = settled_events(with_duplicates(data, duplicates), window)
    if replace:
        _check_no_loss(store, name, data)
    data = dataclasses.replace(data, features=checked_features(data, scratch, progress))
    if clip is not None:
        data = clipped(data, clip, scratch)
    threshold = MEAN_THRESHOLD if neighbor_means else None
    report = store.publish(
        name, data, mean_threshold=threshold, replace=replace, seed=seed, scratch=scratch, progress=progress
    )
    notes = [note for note in data.notes if not isinstance(note, Caution)]
    warnings = [str(note) for note in data.notes if isinstance(note, Caution)]
    if twins := twins_warning(data.ids):
        warnings.append(twins)
    if not (data.types or data.events) and (
        twice := len(data.sources) - report.duplicates - report.info.edges
    ):
        notes.append(f"{twice:,} edges are listed in both directions, and count once.")
    if data.events:
        report = dataclasses.replace(report, duplicates=0, one_way=0)
    elif report.duplicates and data.counted:
        notes.append(f"{report.duplicates:,} edges repeat an earlier one, and each copy counts.")
    elif report.duplicates and duplicates is None:
        warnings.append(
            f"{report.duplicates:,} duplicate edges were collapsed. PyG counts each copy, so its embeddings "
            "differ unless you coalesce its edge_index or pass --duplicates count."
        )
    elif report.duplicates:
        kept = "" if data.weights is None else ", and the last weight of each was kept"
        notes.append(f"{report.duplicates:,} duplicate edges were collapsed{kept}.")
    if report.one_way and data.as_adjacency:
        warnings.append(
            f"{report.one_way:,} edges are listed one way only and were taken as undirected. "
            "PyG follows them one way: pass --directed to do the same."
        )
    if outliers := outlier_warning(data, report.info.ball.radius):
        warnings.append(outliers)
    return Loaded(report.info, report.duplicates, report.self_loops, tuple(notes), tuple(warnings))


def _check_no_loss(store: Store, name: str, data: GraphData) -> None:
    doubt = next((note for note in data.notes if isinstance(note, MayBeCut)), None)
    if doubt and name in store.names() and (held := store.open(name).info.edges) > build_edges(data).count:
        raise InvalidRequest(
            f"{doubt} So it does not replace graph {name!r}, which has more edges: {held:,}. If the file is "
            "whole, drop that graph first."
        )
