"""The Python API in this process: the routes' own work, and what only the owner of a home can do."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse

from constgnn import results
from constgnn.http.caller import ask_of
from constgnn.http.changes import ChangesBody, CreateBody, LimitBody
from constgnn.http.classify import graph_task, node_task
from constgnn.http.listings import list_graphs, list_models
from constgnn.http.wire import parse_body
from constgnn.operations.balls import Estimate
from constgnn.operations.embeddings import Embed, Explain, Reply, Task, retrying
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.balls import EstimateBody, GraphBody, NodeBody
from constgnn.operations.schemas.embeddings import BatchBody, EmbedBody
from constgnn.python.graph_objects import feature_matrix, from_object
from constgnn.python.interface import Interface, Node, Options, Route, node_id, to_content
from constgnn.python.torch_modes import plain_torch
from constgnn.settings import read_settings
from constgnn_models import gradients, importers
from constgnn_models.importers.live import Forward
from constgnn_models.training import trainer
from constgnn_models.training.recipe import Recipe
from constgnn_storage import readers
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress, no_progress
from constgnn_storage.names import check_name

File: TypeAlias = str | PathLike[str]
_WRITES: dict[Route, type[ChangesBody | CreateBody | LimitBody]] = {
    Route.CHANGE: ChangesBody,
    Route.CREATE: CreateBody,
    Route.LIMIT: LimitBody,
}


class Local(Interface):
    """The graphs and models of a home, with no server. Threads may share it, and a server the home."""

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
        threads = torch.get_num_threads()
        with plain_torch():
            self._engine = Engine(settings)
        torch.set_num_threads(threads)  # the engine's choice suits a server, and would slow the caller's work
        self._store, self._registry = self._engine.store, self._engine.registry

    def close(self) -> None:
        self._store.close()

    def load(
        self,
        source: Any,
        features: Any = None,
        *,
        graph: str = "default",
        ids: Iterable[Node] | None = None,
        directed: bool = False,
        header: bool | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        id_column: str | None = None,
        feature_columns: Sequence[str] = (),
        fill: readers.Fill | None = None,
        clip: float | None = None,
        neighbor_means: bool = True,
        replace: bool = False,
        seed: int | None = None,
        progress: Progress = no_progress,
    ) -> readers.Loaded:
        """Store a file, edges, a sparse matrix, a networkx graph or a PyG `Data`, whole or not at all.

        Row i of `features` is node i, or `ids[i]`. The other options are those of `constgnn load`.
        """
        if check_name(graph, "graph") in self._store.names() and not replace:
            raise InvalidRequest(f"graph {graph!r} exists: pass replace=True, or another graph=")
        seed = parse_body(to_content({"seed": seed}), EmbedBody).seed
        chosen = _texts(feature_columns, "feature_columns")
        columns = readers.Columns(source_column, target_column, id_column, chosen)
        with self._scratch() as scratch:
            if isinstance(source, str | PathLike):
                if ids is not None:
                    raise InvalidRequest("ids go with a graph in memory: a feature file has an id column")
                data = readers.read_graph(
                    _path(source),
                    _feature_file(features, scratch),
                    scratch=scratch,
                    directed=directed,
                    header=header,
                    columns=columns,
                    fill=fill,
                    progress=progress,
                )
            elif isinstance(features, str | PathLike) or {header, source_column, target_column, id_column} - {
                None
            }:
                raise InvalidRequest(
                    "a feature file, header and the names of columns go with edges in a file"
                )
            else:
                data = from_object(source, features, ids, chosen, directed, fill, scratch)
            report = readers.load_graph(
                self._store,
                graph,
                data,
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
    ) -> results.Saved:
        """A live PyG module, checked against its own output. `forward(module, x, edge_index)` calls it."""
        if not isinstance(module, torch.nn.Module):
            raise InvalidRequest(f"a {type(module).__name__} is no torch module: see import_state_dict")
        with plain_torch():
            sage, steps = importers.from_module(module, classes=_texts(classes, "classes"), forward=forward)
        return results.Saved(*self._registry.save(model, sage), tuple(steps))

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
    ) -> results.Saved:
        """Weights, or a file of them, with the flags of `constgnn import-model`. `source` is its `--from`."""
        state = importers.read_state_dict(_path(state)) if isinstance(state, str | PathLike) else state
        if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
            raise InvalidRequest("a state_dict maps names to tensors: pass module.state_dict()")
        with plain_torch():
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
        return results.Saved(*self._registry.save(model, sage), tuple(steps))

    def train(
        self,
        labels: Mapping[Any, Any] | File | None = None,
        recipe: Recipe = Recipe(),  # noqa: B008 (frozen)
        *,
        graph: str = "default",
        model: str = "default",
        progress: Progress = no_progress,
    ) -> results.Trained:
        """A GraphSAGE, from a dict or a file of ids and labels, or without labels from the edges."""
        self._registry.check_kind(model, "sage")
        notes: list[str] = []
        if isinstance(labels, str | PathLike):
            vertices, texts = readers.read_labels(
                _path(labels), stored := self._store.open(graph), notes.append
            )
            labels = dict(zip(stored.ids(vertices), texts, strict=True))
        elif labels is not None:
            labels = _labels(labels)
        with plain_torch():
            run = trainer.train(
                partial(self._store.open, graph), labels, recipe, self._engine.device, progress
            )
        saved = self._registry.save(model, run.model)
        return results.Trained(*saved, (*notes, *run.notes), run.step, run.held_out, run.score, run.baseline)

    def gradient(self, node: Node, cotangent: ArrayLike, **options: Unpack[Options]) -> gradients.Gradient:
        """The gradient of `cotangent` . z(node) with respect to the stored weights, within `epsilon`."""
        body, name = parse_body(to_content(options), EmbedBody), node_id(node)
        with plain_torch():
            sage = self._engine.estimator(body.graph, body.model)[0].network.model
            ask = ask_of(self._engine, body)
            # A gradient has no `consistent` to warn of a racing write, so it must read one version.
            return self._store.read_whole(
                body.graph, lambda graph: gradients.gradient(graph, sage, name, cotangent, ask, body.seed)
            )

    def _send(self, route: Route, name: str, content: bytes) -> Reply:
        engine = self._engine
        match route:
            case Route.EMBED:
                batch = parse_body(content, BatchBody)
                items = [(node, batch.seed) for node in batch.nodes]
                return {"results": self._run(Embed(batch.graph, batch.model, ask_of(engine, batch)), items)}
            case Route.PLAN:
                plan = parse_body(content, EmbedBody)
                return self._answer(Explain(plan.graph, plan.model, ask_of(engine, plan)))
            case Route.CLASSIFY_NODE:
                return self._answer(*node_task(engine, parse_body(content, NodeBody), name))
            case Route.CLASSIFY_GRAPH:
                return self._answer(graph_task(engine, parse_body(content, GraphBody)))
            case Route.ESTIMATE:
                body = parse_body(content, EstimateBody)
                return self._answer(Estimate(ask_of(engine, body), body.seed, body.graph, name))
            case Route.CHANGE | Route.CREATE | Route.LIMIT:
                return parse_body(content, _WRITES[route]).apply(self._store, name)
            case Route.DROP:
                self._store.drop(name)
                return {}
            case Route.GRAPHS:
                return list_graphs(self._store)
            case Route.MODELS:
                return list_models(self._registry)

    def _run(self, task: Task, items: Sequence[Any]) -> list[Reply]:
        with plain_torch():
            return retrying(partial(task.run, self._engine, items))

    def _answer(self, task: Task, item: Any = None) -> Reply:
        (reply,) = self._run(task, [item])
        if "error" in reply:
            raise results.error_of(reply["error"])
        return reply

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """For large temporary files. It is in the home, since the system's own may live in memory."""
        home = self._engine.settings.home.expanduser()
        try:
            home.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".scratch-", dir=home)
        except OSError as error:
            raise Unavailable(f"cannot write in {home}: {error.strerror}") from error
        with folder as scratch:
            yield Path(scratch)


def _path(file: File) -> Path:
    return Path(file).expanduser()


def _feature_file(features: Any, scratch: Path) -> Path | None:
    """Beside edges in a file, a matrix in memory means what it would as a file."""
    if features is None or isinstance(features, str | PathLike):
        return None if features is None else _path(features)
    if sparse.issparse(matrix := feature_matrix(features)):
        sparse.save_npz(path := scratch / "features.npz", matrix.tocsr(), compressed=False)
    else:
        np.save(path := scratch / "features.npy", matrix)
    return path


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
