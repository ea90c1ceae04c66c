"""The Python API in this process: the operations, and what only the owner of a home can do."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from functools import lru_cache, partial
from itertools import repeat
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from constgnn import results
from constgnn.operations.embeddings import Embed, embed_task
from constgnn.operations.engine import Engine
from constgnn.operations.indexing import build_index, drop_index, promote_version
from constgnn.operations.saving import graph_if_any, save_model
from constgnn.operations.schemas.assuming import EmbedNodesBody
from constgnn.operations.schemas.embeddings import EmbedBody
from constgnn.operations.table import ASK, OPERATIONS
from constgnn.operations.work import Reply, Results, Work
from constgnn.python.interface import Interface, Node, Options, node_id, node_ids, spelt_window, to_content
from constgnn.python.outcomes import Part, embeddings_of, from_one_row
from constgnn.settings import read_settings
from constgnn_models.training.recipe import Recipe
from constgnn_storage import readers
from constgnn_storage.errors import ConstgnnError, Interrupted, InvalidRequest
from constgnn_storage.forks import MULTIPLYING
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.names import check_name
from constgnn_storage.readers.labels import typed_ids

if TYPE_CHECKING:
    import torch

    from constgnn_models import gradients
    from constgnn_models.importers.running import Forward

File: TypeAlias = str | PathLike[str]
_PLAIN = frozenset({int, float, str, bool, type(None)})


class Local(Interface):
    """The graphs and models of a home, with no server. Threads may share it, and a server the home.

    Only the methods that need torch import it.
    """

    def __init__(
        self,
        home: File | None = None,
        *,
        store: str | None = None,
        device: str | None = None,
        max_queries: int | None = None,
    ) -> None:
        """What is left out comes from the `CONSTGNN_*` variables, as on the command line."""
        settings = read_settings(home=home, store=store, device=device, max_queries=max_queries)
        with _plain_torch():
            self._engine = Engine(settings)
        self._store, self._registry = self._engine.store, self._engine.registry
        self._remembered = lru_cache(256, typed=True)(partial(_checked_task, self._engine))

    def close(self) -> None:
        self._store.close()

    def embed(self, node: Node, **options: Unpack[Options]) -> results.Embedding:
        name, (task, seed) = node_id(node), self._embedding_task(options)
        try:
            if lone := task.one_row(self._engine, (name, seed), wait=True):
                return from_one_row(lone[0])
        except Interrupted:  # a write got in the way, and `_run` tries again
            pass
        if isinstance(
            outcome := results.embedding_or_error(_part(self._run(Work(task, [(name, seed)]))).reply(0)),
            ConstgnnError,
        ):
            raise outcome
        return outcome

    def load(
        self,
        source: Any,
        features: Any = None,
        *,
        graph: str = "default",
        ids: Iterable[Node] | Mapping[str, Iterable[Node]] | None = None,
        directed: bool | None = None,
        header: bool | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        id_column: str | Literal[False] | None = None,
        feature_columns: Sequence[str] = (),
        weight_column: str | Literal[False] | None = None,
        weights: ArrayLike | None = None,
        edge_id_column: str | None = None,
        edge_feature_columns: Sequence[str] | None = None,
        time_column: str | Literal[False] | None = None,
        window: float | str | timedelta | None = None,
        categorical: Sequence[str] = (),
        duplicates: readers.Duplicates | None = None,
        skip_empty: bool = False,
        shared_ids: bool = False,
        source_type: str | None = None,
        target_type: str | None = None,
        relation: str | None = None,
        relation_column: str | None = None,
        reverse: bool = False,
        feature_type: str | None = None,
        types: bool = False,
        separator: str | None = None,
        decimal: Literal["point", "comma"] | None = None,
        fill: readers.Fill | None = None,
        clip: float | None = None,
        neighbor_means: bool = True,
        replace: bool = False,
        seed: int | None = None,
        progress: Progress = no_progress,
    ) -> readers.Loaded:
        """Store a file, a table, edges, a matrix, a networkx graph or PyG's data, whole or not at all.

        Row i of `features` is node i, or `ids[i]`, and `weights` has a number for each of an array's edges.
        `directed=False` reads an `edge_index` tensor as a numpy array is read, and not as PyG does.
        `id_column=False` is `--no-id-column`, and `weight_column=False` is `--no-weights`.
        `edge_feature_columns=[]` and `time_column=False` leave out those of a `Data`.
        The other options are those of `constgnn load`.
        """
        from constgnn.python.sources import Reading, read_source

        if check_name(graph, "graph") in self._store.names() and not replace:
            raise InvalidRequest(f"graph {graph!r} exists: pass replace=True, or another graph=")
        seed = EmbedBody.parse(to_content({"seed": seed})).seed
        columns = readers.Columns(
            source=_column(source_column),
            target=_column(target_column),
            id=None if id_column is False else _column(id_column),
            features=_texts(feature_columns, "feature_columns"),
            weight=None if weight_column is False else _column(weight_column),
            no_id=id_column is False,
            separator=separator,
            decimal=decimal,
            no_weights=weight_column is False,
            skip_empty=skip_empty,
            shared_ids=shared_ids,
            relation=_column(relation_column),
            edge_id=_column(edge_id_column),
            edge_features=None
            if edge_feature_columns is None
            else _texts(edge_feature_columns, "edge_feature_columns"),
            time="" if time_column is False else _column(time_column),
            categorical=tuple(_texts(categorical, "categorical")),
        )
        typed = readers.Types(source_type, target_type, relation, feature_type, types)
        with self._engine.scratch() as scratch, _plain_torch():
            how = Reading(columns, typed, directed, header, fill, duplicates, scratch, progress)
            data = read_source(source, features, ids, weights, how)
            report = readers.load_graph(
                self._store,
                graph,
                data,
                duplicates=duplicates,
                reverse=reverse,
                window=spelt_window(window),
                categorical=columns.categorical,
                clip=clip,
                neighbor_means=neighbor_means,
                replace=replace,
                seed=seed,
                scratch=scratch,
                progress=progress,
            )
        for warning in report.warnings:
            warnings.warn(warning, stacklevel=2)
        return report

    def import_module(
        self,
        module: torch.nn.Module,
        *,
        model: str = "default",
        classes: Iterable[str | int] = (),
        forward: Forward | None = None,
        index: bool | None = None,
        graph: str = "default",
        head: str | None = None,
        ids: Iterable[Node] | Mapping[str, Iterable[Node]] | None = None,
        relations: Iterable[str] = (),
        promote: bool = True,
    ) -> results.Saved:
        """A live PyG module, checked against its own output. `forward(module, x, edge_index)` calls it.

        `head` says what its outputs are: one of several `classes`, any number of `labels`, or just `values`.
        Row i of an `nn.Embedding` is node i, or `ids[i]`, or with types `ids[type][i]`.
        An `edge_type` of i stands for `relations[i]`, unless the relations are named by their numbers.
        """
        import torch

        from constgnn_models import importers

        if not isinstance(module, torch.nn.Module):
            raise InvalidRequest(f"a {type(module).__name__} is no torch module: see import_state_dict")
        with _plain_torch():
            names, stored = _texts(classes, "classes"), graph_if_any(self._engine, graph)
            sage, steps = importers.from_module(
                module,
                classes=names,
                forward=forward,
                head=head,
                graph=stored,
                ids=_row_ids(ids),
                relations=_texts(relations, "relations"),
            )
            saved, notes = save_model(self._engine, model, sage, graph, index, promote=promote)
        return results.Saved(*saved, (*steps, *notes))

    def import_state_dict(
        self,
        state: Mapping[str, torch.Tensor] | File,
        *,
        source: str,
        aggregator: str,
        activation: str,
        final_activation: str = "none",
        normalize: str = "none",
        normalize_at: str | None = None,
        batch_norm_at: str = "before",
        batch_norm_eps: float = 1e-5,
        classes: Iterable[str | int] = (),
        model: str = "default",
        index: bool | None = None,
        graph: str = "default",
        expected: ArrayLike | File | None = None,
        promote: bool = True,
    ) -> results.Saved:
        """Weights, or a file of them, with the flags of `constgnn import-model`. `source` is its `--from`.

        `expected` holds your own code's outputs on `graph`. Without them the model is not verified.
        """
        import torch

        from constgnn_models import importers
        from constgnn_models.importers.keys import weights_in

        state = importers.read_state_dict(_path(state)) if isinstance(state, str | PathLike) else state
        state = weights_in(state) if isinstance(state, Mapping) else state
        if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
            raise InvalidRequest("a state_dict maps names to tensors: pass module.state_dict()")
        with _plain_torch():
            sage, steps = importers.from_state_dict(
                state,
                source,
                aggregator,
                activation,
                final_activation,
                normalize=normalize,
                normalize_at=normalize_at,
                batch_norm_at=batch_norm_at,
                batch_norm_eps=batch_norm_eps,
                classes=_texts(classes, "classes"),
            )
            outputs = None if expected is None else _outputs(expected)
            saved, notes = save_model(
                self._engine, model, sage, graph, index, trusted=False, expected=outputs, promote=promote
            )
        return results.Saved(*saved, (*steps, *notes))

    def train(
        self,
        labels: Mapping[Any, Any] | File | None = None,
        recipe: Recipe = Recipe(),  # noqa: B008 (frozen)
        *,
        graph: str = "default",
        model: str = "default",
        index: bool | None = None,
        progress: Progress = no_progress,
        node_type: str | None = None,
        label_column: str | None = None,
        id_column: str | None = None,
        separator: str | None = None,
        promote: bool = True,
    ) -> results.Trained:
        """A GraphSAGE, from a dict, a table or a file of ids and labels, or without labels from the edges."""
        from constgnn.python.sources import as_file, is_table
        from constgnn_models.training import trainer

        self._registry.check_kind(model, "gnn")
        notes: list[str] = []
        columns = readers.Columns(id=_column(id_column), label=_column(label_column), separator=separator)
        if isinstance(labels, str | PathLike) or is_table(labels):
            with self._engine.scratch() as scratch:
                path, stored = as_file(labels, scratch / "labels.parquet"), self._store.open(graph)
                vertices, texts = readers.read_labels(path, stored, notes.append, columns, node_type)
            labels = dict(zip(stored.ids(vertices), texts, strict=True))
        elif columns != readers.Columns() or (labels is None and node_type):
            raise InvalidRequest("node_type goes with labels, and the names of columns with a table of them")
        elif labels is not None:
            labels = _labels(labels)
            nodes = typed_ids(list(labels), self._store.open(graph), node_type)
            labels = dict(zip(nodes, labels.values(), strict=True))
        with _plain_torch():
            run = trainer.train(
                partial(self._store.open, graph), labels, recipe, self._engine.device, progress
            )
            saved, indexes = save_model(
                self._engine, model, run.model, graph, index, progress, promote=promote
            )
        said = (*notes, *run.notes, *indexes)
        return results.Trained(*saved, said, run.step, run.held_out, run.score, run.baseline)

    def promote(
        self, version: str, *, graph: str = "default", dry_run: bool = False, progress: Progress = no_progress
    ) -> results.Saved:
        """Serve `name@hash`, once it is indexed wherever the name is. The notes say what that changes."""
        notes: list[str] = []
        with _plain_torch():
            saved = promote_version(self._engine, version, graph, notes.append, dry_run, progress)
        return results.Saved(*saved, tuple(notes))

    def to_pyg(self, graph: str = "default") -> Any:
        """One version as a `Data`, or with types a `HeteroData`. `ids` holds each row's node id."""
        from constgnn.python.to_pyg import to_pyg

        with _plain_torch():
            return self._store.read_whole(graph, to_pyg)

    def index(
        self,
        graph: str = "default",
        model: str = "default",
        tolerance: float | None = None,
        *,
        sole_writer: bool = False,
        progress: Progress = no_progress,
    ) -> results.IndexEntry:
        """Build the model's index, or build it again. From `tolerance` up, an answer then reads one row."""
        if not isinstance(tolerance, Real | None) or isinstance(tolerance, bool):
            raise InvalidRequest(f"the tolerance is a number, not {tolerance!r:.80}")
        with _plain_torch():
            return results.IndexEntry(
                **build_index(self._engine, graph, model, tolerance, sole_writer, progress)
            )

    def drop_index(self, graph: str = "default", model: str = "default") -> None:
        """Of every version of the model, or of the one that `name@hash` names."""
        drop_index(self._engine, graph, model)

    def gradient(self, node: Node, cotangent: ArrayLike, **options: Unpack[Options]) -> gradients.Gradient:
        """The gradient of `cotangent` . z(node) with respect to the stored weights, within `epsilon`."""
        from constgnn_models import gradients

        body, name = EmbedBody.parse(to_content(options)), node_id(node)
        with MULTIPLYING, _plain_torch():
            sage = self._engine.estimator(body.graph, body.model)[0].network.model
            ask = self._engine.ask(body)
            # A gradient has no `consistent` to warn of a racing write, so it must read one version.
            return self._store.read_whole(
                body.graph, lambda graph: gradients.gradient(graph, sage, name, cotangent, ask, body.seed)
            )

    def _embed(self, ids: list[str], batch_size: int, options: Options) -> results.Embeddings:
        task, seed = self._embedding_task(options)

        def answer(part: list[str]) -> Results:
            with MULTIPLYING, suppress(Interrupted):
                if found := task.from_rows(self._engine, part, seed):
                    return found
            return self._run(Work(task, list(zip(part, repeat(seed)))), at_once=False)

        parts = [_part(answer(ids[start : start + batch_size])) for start in range(0, len(ids), batch_size)]
        return embeddings_of(ids, parts, batch_size)

    def _embedding_task(self, options: Options) -> tuple[Embed, int | None]:
        """Checking the options takes longer than reading a row, so plain ones are checked once."""
        plain = _PLAIN.issuperset(map(type, options.values()))
        return self._remembered(**options) if plain else _checked_task(self._engine, **options)

    def _run(self, work: Work, *, at_once: bool = True) -> Results:
        with MULTIPLYING:
            if at_once and (found := work.at_once(self._engine)) is not None:
                return found
            with _plain_torch():
                return work.run(self._engine)

    def _send(self, route: str, name: str, content: bytes) -> Reply:
        operation = OPERATIONS[route]
        body = [operation.body.parse(content)] if operation.body else []
        outcome = operation.run(self._engine, *body, *([name] if name else []))
        if operation.access is ASK:
            outcome = outcome.reply(self._run(outcome))
        if "error" in outcome:
            raise results.error_of(outcome["error"])
        return dict(outcome)


def _checked_task(engine: Engine, /, **options: object) -> tuple[Embed, int | None]:
    """The task and the seed of `POST /embed` with these options."""
    body = EmbedNodesBody.parse(to_content({"nodes": [], **options}))
    return embed_task(engine, body), body.seed


def _part(batch: Results) -> Part:
    batch = batch._replace(embeddings=None)  # which would hold the graph open
    arrays = None if batch.errors else (batch.columns["embedding"], batch.columns["error_bound"])
    return Part(lambda row: batch.replies(range(row, row + 1))[0], arrays)


def _plain_torch() -> AbstractContextManager[None]:
    """A program that has not imported torch has not changed its settings either."""
    if "torch" not in sys.modules:
        return nullcontext()
    from constgnn.python.torch_modes import plain_torch

    return plain_torch()


def _path(file: File) -> Path:
    return Path(file).expanduser()


def _column(choice: str | int | None) -> str | None:
    return None if choice is None else str(choice)


def _row_ids(ids: Iterable[Node] | Mapping[str, Iterable[Node]] | None) -> dict[str, list[str]]:
    by_type = {} if ids is None else ids if isinstance(ids, Mapping) else {"": ids}
    return {name: node_ids(nodes) for name, nodes in by_type.items()}


def _outputs(expected: Any) -> Any:
    from constgnn.python.arrays import as_array

    if isinstance(expected, str | PathLike):
        return readers.read_matrix(_path(expected))
    return np.atleast_2d(as_array(expected, "the expected outputs").T).T


def _texts(values: Iterable[str | int], what: str) -> list[str]:
    if isinstance(values, str):
        raise InvalidRequest(f"{what} is a list, such as [{values!r:.80}]")
    return [str(value) for value in values]


def _labels(labels: Any) -> dict[str, str]:
    if not hasattr(labels, "items"):
        raise InvalidRequest("labels are a file, or a dict from id to label such as dict(enumerate(y))")
    texts: dict[str, str] = {}
    for node, given in labels.items():
        label = given.tolist() if hasattr(given, "tolist") else given
        label = int(label) if isinstance(label, float) and label.is_integer() else label
        if not isinstance(label, str | int) or label == "":
            raise InvalidRequest(
                f"the label of node {node_id(node)[:80]!r} is {given!r:.80}: use text or a whole number, and "
                "leave out the nodes that have none"
            )
        if texts.setdefault(name := node_id(node), str(label)) != str(label):
            raise InvalidRequest(f"node {name[:80]!r} has two labels")
    return texts
