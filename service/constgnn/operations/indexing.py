"""Building and dropping indexes, also for the version that is about to be served. Only a home's owner may."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.filesize import decimal

from constgnn.operations.home import Home
from constgnn.operations.listings import describe_index, history
from constgnn.operations.versions import change_lines
from constgnn_models.codec import kind_of
from constgnn_models.model.fitting import misfit
from constgnn_models.model.model import Model
from constgnn_models.registry import ModelId
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownGraph
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.stores.indexing import Order


def build_index(
    home: Home,
    graph: str,
    model: str,
    tolerance: float | None = None,
    sole_writer: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Build one for the model's served version, or the one named, in place of any that it has."""
    home.registry.resolve(model)  # an unknown name gets no lock
    with _locked(home, model, graph):
        model_id = home.registry.resolve(model)
        _check_writers(home, graph, sole_writer)
        return _build(home, graph, Order(model_id.name, home.registry.content(model_id), tolerance), progress)


def drop_index(home: Home, graph: str, model: str) -> list[str]:
    """Drop those of every version of the model, or of the one named. Returns whose they were."""
    with _locked(home, model, graph):
        dropped = home.store.drop_indexes(graph, lambda index: model in (index.model, index.owner))
    if not dropped:
        known = ", ".join(index.owner for index in home.store.open(graph).info.indexes) or "none"
        raise InvalidRequest(f"graph {graph!r} has no index of model {model[:100]!r}; it has: {known}")
    return [index.owner for index in dropped]


def build_for_version(
    home: Home,
    name: str,
    model: Model,
    graph: str,
    index: bool | None,
    progress: Progress = no_progress,
    verified: bool = False,
    promote: bool = True,
) -> tuple[ModelId, list[str]]:
    """Store a model, index it as `saving.save_model` says, and then promote it. Returns notes too.

    It ends by dropping the indexes of other versions, so two of these for one name must take turns.
    """
    notes: list[str] = []
    with home.registry.locked("model", [name]):
        graphs = _indexed_graphs(home, name, notes) if promote and index is not False else []
        if index:
            _check_writers(home, graph, False)
            graphs += [graph] * (graph not in graphs)
        saved = home.registry.put(name, model)
        with home.registry.locked("graph", graphs):
            built = []
            for info in [home.store.open(each).info for each in graphs]:
                if not (index and info.name == graph) and misfit(model, info):
                    notes.append(
                        f"This version cannot be indexed on graph {info.name!r}, which keeps the old index."
                    )
                    continue
                notes.append(_build_like_old(home, info, saved, progress))
                built.append(info.name)
            if verified:
                home.registry.vouch(saved)
            # Without rows, a comparison would slow down every import.
            notes[:0] = change_lines(home, saved, built if promote else built or [graph])
            if promote:
                _switch(home, saved, built)
            else:
                notes.append(f"It is staged. To serve it, run `constgnn promote {'@'.join(saved)}`.")
    return saved, notes


def promote_version(
    home: Home,
    reference: str,
    graph: str,
    say: Callable[[str], None],
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> ModelId:
    """Index a stored version wherever its name is indexed, `say` what will change, and then serve it."""
    if (wanted := home.registry.resolve(reference)).name == reference:
        known = ", ".join(each["version"] for each in history(home.registry, reference))
        raise InvalidRequest(
            f"name the version, as in {reference}@VERSION. From oldest to newest they are {known}"
        )
    notes: list[str] = []
    with home.registry.locked("model", [wanted.name]):
        model, graphs = home.registry.load(wanted), _indexed_graphs(home, wanted.name, notes)
        home.registry.check_kind(wanted.name, kind_of(model))
        if notes:
            raise Unavailable(f"{reference} is not promoted, since an index could be lost. {notes[0]}")
        with home.registry.locked("graph", graphs):
            infos = [home.store.open(each).info for each in graphs]
            if cause := isinstance(model, Model) and next(
                filter(None, (misfit(model, each) for each in infos)), ""
            ):
                raise InvalidRequest(f"{reference} is not promoted, since {cause}")
            for info in infos:
                if not (dry_run or info.index_of(*wanted)):
                    say(_build_like_old(home, info, wanted, progress))
            for line in change_lines(home, wanted, graphs or [graph]):
                say(line)
            if not dry_run:
                _switch(home, wanted, graphs)
    return wanted


def _build_like_old(home: Home, info: GraphInfo, model: ModelId, progress: Progress) -> str:
    old, weights = [each for each in info.indexes if each.model == model.name], home.registry.content(model)
    order = Order.like(old[-1], weights, info.nodes) if old else Order(model.name, weights, None)
    return index_line(info.name, _build(home, info.name, order, progress))


def _switch(home: Home, model: ModelId, indexed: list[str]) -> None:
    home.registry.promote(model)
    for graph in indexed:
        home.store.drop_indexes(
            graph, lambda old: old.model == model.name and old.model_version != model.version
        )


def index_line(graph: str, entry: dict[str, Any]) -> str:
    return (
        f"Model {entry['model']}@{entry['model_version']} is indexed on graph {graph!r}, with tolerance "
        f"{entry['tolerance']:g}, in {decimal(entry['bytes'])}."
    )


@contextmanager
def _locked(home: Home, model: str, graph: str) -> Iterator[None]:
    with home.registry.locked("model", [model.partition("@")[0]]), home.registry.locked("graph", [graph]):
        yield


def _build(home: Home, graph: str, order: Order, progress: Progress) -> dict[str, Any]:
    with home.scratch() as scratch:
        info = home.store.add_index(graph, order, scratch, progress)
    return describe_index(info, info.indexes[-1])


def _check_writers(home: Home, graph: str, sole_writer: bool) -> None:
    """Whoever built a graph's first index has vouched for the rest."""
    if not (sole_writer or home.store.open(graph).info.indexes) and home.store.has_other_writers(graph):
        raise InvalidRequest(
            f"graph {graph!r} is attached, and an index would miss what other programs write to it. If all "
            "changes go through constgnn, run `constgnn index --sole-writer`; if not, index a mirror"
        )


def _indexed_graphs(home: Home, name: str, notes: list[str]) -> list[str]:
    """A store that is down must not keep a model from being saved."""
    found = {}
    try:
        for graph in home.store.names() if name in home.registry.names() else ():
            try:
                found[graph] = home.store.open(graph).info
            except (Unavailable, UnknownGraph) as error:
                notes.append(f"Any index on graph {graph!r} still belongs to the old version: {error}.")
    except Unavailable as error:
        notes.append(f"Any index still belongs to the old version: {error}.")
    return [graph for graph, info in found.items() if any(each.model == name for each in info.indexes)]
