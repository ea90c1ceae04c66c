"""GraphML: expat parses it, and networkx makes a graph of the tree.

networkx passes over what it does not support (a second graph, a nested one) and knows no line numbers, so
those things are refused while the tree is built.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from constgnn_storage.errors import InvalidRequest, TooLarge
from constgnn_storage.graph.data import GraphData
from constgnn_storage.readers.columns import Weighting
from constgnn_storage.readers.counts import cut_short
from constgnn_storage.readers.files import open_bytes
from constgnn_storage.readers.fill import Fill
from constgnn_storage.readers.networks import from_networkx
from constgnn_storage.readers.table import excerpt

MAX_BYTES = 1 << 28
"""networkx holds the document and the graph as Python objects, at many times the file's size."""
_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_NUMBERS = {"int": int, "integer": int, "long": int, "float": float, "double": float}
_BOOLEANS = ("true", "false", "1", "0")


def read_graphml(
    path: Path,
    attributes: Sequence[str],
    weight: Weighting,
    directed: bool,
    fill: Fill | None,
    scratch: Path,
) -> GraphData:
    with open_bytes(path) as (file, _):
        if path.stat().st_size > MAX_BYTES or len(document := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise TooLarge(f"{path}: GraphML is read up to {MAX_BYTES >> 20} MiB. Export CSV or Parquet.")
    graph = _graph(path, _Parser(path).parse(document))
    data = from_networkx(
        graph, attributes, directed=directed, weight=weight, fill=fill, scratch=scratch, name=path.name
    )
    said = (f"{path.name}: directed, as its edgedefault says.",) if graph.is_directed() else ()
    return dataclasses.replace(data, notes=(*said, *data.notes))


def _graph(path: Path, root: Element) -> Any:
    import networkx

    if (element := root.find(f"{{{_NAMESPACE}}}graph")) is None:
        raise InvalidRequest(f"{path}: holds no <graph>.")
    reader = networkx.GraphMLReader(force_multigraph=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            keys, defaults = reader.find_graphml_keys(root)
            graph = reader.make_graph(element, keys, defaults)
    except (networkx.NetworkXError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidRequest(f"{path}: not GraphML that can be read ({error}).") from error
    for key, default in defaults.items():
        for owner, items in (("node", graph.nodes(data=True)), ("edge", graph.edges(data=True))):
            for *_, values in items if keys[key]["for"] in (owner, "all", None) else ():
                values.setdefault(keys[key]["name"], default)
    return graph


class _Parser:
    def __init__(self, path: Path) -> None:
        self._nodes: set[str] = set()
        self._undeclared: dict[str, int] = {}
        """The line that first names each. A node may come after its edges."""
        self._path = path
        self._edges = self._declared_edges = 0
        self._direction: str | None = None
        self._open: list[dict[str, str]] = []
        self._types: dict[str | None, str] = {}
        self._tree = TreeBuilder()
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._tree.data

    def parse(self, document: bytes) -> Element:
        try:
            self._parser.Parse(document, True)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise self._error(f"not well-formed XML ({str(error).partition(':')[0]})") from error
        for node, line in self._undeclared.items():
            if node not in self._nodes:
                raise self._error(f"an edge names the node {excerpt(node)}, which no <node> declares", line)
        if self._edges < self._declared_edges:
            raise cut_short(self._path, self._edges, self._declared_edges, "parse.edges")
        return self._tree.close()

    def _start(self, name: str, values: dict[str, str]) -> None:
        space, _, tag = name.rpartition(" ")
        space = space or _NAMESPACE
        if not self._open and (tag, space) != ("graphml", _NAMESPACE):
            raise self._error(f'GraphML starts with <graphml xmlns="{_NAMESPACE}">')
        if space == _NAMESPACE:
            self._check(tag, values)
        self._open.append(values)
        self._tree.start(f"{{{space}}}{tag}", values)

    def _check(self, tag: str, values: dict[str, str]) -> None:
        if tag == "key":
            self._types[values.get("id")] = values.get("attr.type", "")
            values.setdefault("attr.name", values.get("id", ""))
        elif tag == "graph":
            # yEd's groups are the one kind of nesting that networkx flattens.
            if self._direction and self._open[-1].get("yfiles.foldertype") != "group":
                raise self._error("a second or nested <graph>. Save one flat graph in a file")
            self._direction = self._direction or values.get("edgedefault", "undirected")
            if self._direction not in ("directed", "undirected"):
                raise self._error(f"edgedefault is {self._direction!r}. Write directed or undirected")
            self._declared_edges = self._declared_edges or int(values.get("parse.edges", 0))
        elif tag == "hyperedge":
            raise self._error("a hyperedge. An edge joins two nodes")
        elif tag == "node":
            if not (node := values.get("id")) or node in self._nodes:
                raise self._error(f"the id {excerpt(node)} is repeated" if node else "a node has no id")
            self._nodes.add(node)
        elif tag == "edge":
            self._edges += 1
            if not (values.get("source") and values.get("target")):
                raise self._error("an edge lacks its source or its target")
            for end in (values["source"], values["target"]):
                if end not in self._nodes:
                    self._undeclared.setdefault(end, self._parser.CurrentLineNumber)
            one_way = self._direction == "directed"
            if "directed" in values and (values["directed"].lower() in ("true", "1")) != one_way:
                raise self._error(
                    f"this edge is not {self._direction}, as edgedefault is. Make the graph directed, and "
                    "list an undirected edge both ways"
                )

    def _end(self, name: str) -> None:
        kind, element = self._types.get(self._open.pop().get("key"), ""), self._tree.end(name)
        if element.text is None:
            return
        element.text = text = element.text.strip() or None
        if text and kind == "boolean" and text.lower() not in _BOOLEANS:
            raise self._error(f"{excerpt(text)} is neither true nor false")
        if text and kind in _NUMBERS:
            try:
                _NUMBERS[kind](text)
            except ValueError:
                raise self._error(f"{excerpt(text)} is not a plain number of type {kind}") from None

    def _error(self, cause: str, line: int = 0) -> InvalidRequest:
        return InvalidRequest(f"{self._path}, line {line or self._parser.CurrentLineNumber}: {cause}.")
