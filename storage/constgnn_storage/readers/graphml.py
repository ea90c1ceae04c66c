"""GraphML, through networkx.

networkx passes over what it does not support (a second graph, a nested one) and knows no line numbers, so
a first pass with expat refuses those things by line.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers import expat

from constgnn_storage.errors import InvalidRequest, TooLarge
from constgnn_storage.graph.data import GraphData
from constgnn_storage.readers.files import open_bytes
from constgnn_storage.readers.fill import Fill
from constgnn_storage.readers.networks import from_networkx
from constgnn_storage.readers.table import excerpt

MAX_BYTES = 1 << 28
"""networkx holds the document and the graph as Python objects, at many times the file's size."""
_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_NUMBERS = {"int": int, "integer": int, "long": int, "float": float, "double": float}


def read_graphml(
    path: Path, attributes: Sequence[str], directed: bool, fill: Fill | None, scratch: Path
) -> GraphData:
    with open_bytes(path) as (file, _):
        if path.stat().st_size > MAX_BYTES or len(document := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise TooLarge(f"{path}: GraphML is read up to {MAX_BYTES >> 20} MiB. Export CSV or Parquet.")
    _Outline(path).check(document)
    graph = _parse(path, document)
    for node, values in graph.nodes(data=True):
        graph.nodes[node].update(graph.graph["node_default"] | values)
    data = from_networkx(graph, attributes, directed=directed, fill=fill, scratch=scratch, name=path.name)
    said = (f"{path.name}: directed, as its edgedefault says.",) if graph.is_directed() else ()
    return dataclasses.replace(data, notes=(*said, *data.notes))


def _parse(path: Path, document: bytes) -> Any:
    import networkx

    try:
        with warnings.catch_warnings(action="ignore"):
            return networkx.parse_graphml(document, force_multigraph=True)
    except (networkx.NetworkXError, ParseError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidRequest(f"{path}: not GraphML that can be read ({error}).") from error


class _Outline:
    def __init__(self, path: Path) -> None:
        self._nodes: set[str] = set()
        self._undeclared: dict[str, int] = {}
        """The line that first names each. A node may come after its edges."""
        self._path = path
        self._direction: str | None = None
        self._open: list[dict[str, str]] = []
        self._types: dict[str | None, str] = {}
        self._text: list[str] = []
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text.append

    def check(self, document: bytes) -> None:
        try:
            self._parser.Parse(document, True)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise self._error(f"not well-formed XML ({str(error).partition(':')[0]})") from error
        for node, line in self._undeclared.items():
            if node not in self._nodes:
                raise self._error(f"an edge names the node {excerpt(node)}, which no <node> declares", line)

    def _start(self, name: str, values: dict[str, str]) -> None:
        space, _, tag = name.rpartition(" ")
        if not self._open and (tag, space) != ("graphml", _NAMESPACE):
            raise self._error(f'GraphML starts with <graphml xmlns="{_NAMESPACE}">')
        if space == _NAMESPACE:
            self._check(tag, values)
        self._open.append(values)
        self._text.clear()

    def _check(self, tag: str, values: dict[str, str]) -> None:
        if tag == "key":
            self._types[values.get("id")] = values.get("attr.type", "")
        elif tag == "graph":
            # yEd's groups are the one kind of nesting that networkx flattens.
            if self._direction and self._open[-1].get("yfiles.foldertype") != "group":
                raise self._error("a second or nested <graph>. Save one flat graph in a file")
            self._direction = self._direction or values.get("edgedefault", "undirected")
            if self._direction not in ("directed", "undirected"):
                raise self._error(f"edgedefault is {self._direction!r}. Write directed or undirected")
        elif tag == "hyperedge":
            raise self._error("a hyperedge. An edge joins two nodes")
        elif tag == "node":
            if not (node := values.get("id")) or node in self._nodes:
                raise self._error(f"the id {excerpt(node)} is repeated" if node else "a node has no id")
            self._nodes.add(node)
        elif tag == "edge":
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
        kind, text = self._types.get(self._open.pop().get("key"), ""), "".join(self._text)
        if name == f"{_NAMESPACE} data" and kind in _NUMBERS and text:
            try:
                _NUMBERS[kind](text)
            except ValueError:
                raise self._error(f"{excerpt(text)} is not a plain number of type {kind}") from None

    def _error(self, cause: str, line: int = 0) -> InvalidRequest:
        return InvalidRequest(f"{self._path}, line {line or self._parser.CurrentLineNumber}: {cause}.")
