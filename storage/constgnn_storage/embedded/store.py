"""Finding, opening and publishing the graphs of one folder."""

import os
import secrets
import shutil
from pathlib import Path

from filelock import FileLock

from constgnn_storage.data import GraphData, Progress, no_progress
from constgnn_storage.durable import replace_file, sync_folder
from constgnn_storage.embedded import manifest
from constgnn_storage.embedded.generation import open_generation, write_generation
from constgnn_storage.embedded.handle import EmbeddedGraph
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownGraph
from constgnn_storage.graph import Graph, GraphInfo
from constgnn_storage.lists import build_edges
from constgnn_storage.names import check_name
from constgnn_storage.store import MEAN_THRESHOLD, RADIUS_LIMIT_FACTOR, LoadReport, Store

_MANIFEST = "manifest.json"
_SEED_BITS = 53  # the most that every JSON reader keeps exactly


class EmbeddedStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened: dict[str, tuple[bytes, Graph]] = {}

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob(f"*/{_MANIFEST}"))

    def open(self, name: str) -> Graph:
        while (content := self._read_manifest(name)) is not None:
            if (opened := self._opened.get(name)) and opened[0] == content:
                return opened[1]
            info, generation = manifest.decode(name, content)
            try:
                graph = EmbeddedGraph(info, open_generation(self._folder / name / generation, info.directed))
            except (OSError, ValueError, EOFError) as error:
                if self._read_manifest(name) != content:
                    continue  # replaced while it was being opened
                raise Unavailable(
                    f"a file of graph {name!r} is missing or cut short: restore it, or load with --replace"
                ) from error
            self._opened[name] = content, graph
            return graph
        raise UnknownGraph(f"no graph is named {name!r}; there are: {', '.join(self.names()) or 'none'}")

    def publish(
        self,
        name: str,
        data: GraphData,
        *,
        mean_threshold: int | None = MEAN_THRESHOLD,
        replace: bool = False,
        seed: int | None = None,
        progress: Progress = no_progress,
    ) -> LoadReport:
        folder = self._folder / check_name(name, "graph")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "write.lock"):
                content = self._read_manifest(name)
                if content is not None and not replace:
                    raise InvalidRequest(f"graph {name!r} exists: pass --replace, or another --graph")
                old = None if content is None else manifest.decode(name, content)[0]
                if seed is None:
                    seed = old.seed if old else secrets.randbits(_SEED_BITS)
                try:
                    return self._write(
                        name, old.version + 1 if old else 1, seed, data, mean_threshold, progress
                    )
                finally:
                    self._sweep(name)
        except OSError as error:
            raise Unavailable(f"cannot write graph {name!r} in {self._folder}: {error.strerror}") from error

    def _write(
        self, name: str, version: int, seed: int, data: GraphData, threshold: int | None, progress: Progress
    ) -> LoadReport:
        self._sweep(name)
        folder, generation = self._folder / name, f"generation-{version}"
        progress("Sorting edges", 0, 1)
        edges = build_edges(data)
        progress("Sorting edges", 1, 1)
        ball = write_generation(folder / generation, data, edges, threshold, progress)
        limit = RADIUS_LIMIT_FACTOR * ball.radius or None
        info = GraphInfo(
            name, version, seed, data.directed, len(data.ids), edges.count, ball, limit, threshold
        )
        sync_folder(folder)
        replace_file(folder / _MANIFEST, manifest.encode(info, generation))
        sync_folder(self._folder)
        return LoadReport(info, edges.duplicates, edges.self_loops, edges.one_way)

    def _sweep(self, name: str) -> None:
        """Delete generations that are outdated or were never published. Open handles keep their maps."""
        content = self._read_manifest(name)
        current = None if content is None else manifest.decode(name, content)[1]
        for path in (self._folder / name).glob("generation-*"):
            if path.name != current:
                shutil.rmtree(path)

    def _read_manifest(self, name: str) -> bytes | None:
        # Joined as text, since pathlib would take longer than the read on every request.
        path = f"{self._folder}{os.sep}{check_name(name, 'graph')}{os.sep}{_MANIFEST}"
        try:
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Unavailable(f"cannot read graph {name!r}: {error.strerror}") from error
