"""What `load` is given: one edge file, perhaps with types, or a TOML file that lists several tables."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData, Progress
from constgnn_storage.readers.categories import check_used
from constgnn_storage.readers.columns import Columns
from constgnn_storage.readers.files import reading
from constgnn_storage.readers.fill import Fill
from constgnn_storage.readers.graph import read_graph
from constgnn_storage.readers.typed import ONE_TYPE
from constgnn_storage.readers.typed_tables import NodeTable, RelationTable, read_typed

_SHARED = {"file": str, "header": bool, "separator": str, "decimal": str, "categorical": list}
_COLUMN = str | int
_KEYS: dict[str, dict[str, Any]] = {
    "nodes": {"type": str, **_SHARED, "id_column": _COLUMN, "feature_columns": list, "fill": str},
    "relations": {
        **dict.fromkeys(("source_type", "target_type", "relation", "reverse"), str),
        **_SHARED,
        **dict.fromkeys(("source_column", "target_column", "weight_column", "relation_column"), _COLUMN),
        **dict.fromkeys(("edge_id_column", "time_column"), _COLUMN),
        "edge_feature_columns": list,
        "window": str | int | float,
        "directed": bool,
        "skip_empty": bool,
    },
}


class Types(NamedTuple):
    """The options that give one edge table types."""

    source: str | None = None
    target: str | None = None
    relation: str | None = None
    features: str | None = None
    declared: bool = False
    """As the files declare them."""


def read_input(
    edges: Path,
    features: Path | None,
    types: Types,
    columns: Columns,
    *,
    directed: bool,
    header: bool | None,
    fill: Fill | None,
    scratch: Path,
    progress: Progress,
    ids: pa.LargeStringArray | None = None,
) -> GraphData:
    listed = edges.suffix.lower() == ".toml"
    if columns.relation is not None and not listed and types == Types():
        types = Types(ONE_TYPE, ONE_TYPE)
    if not listed and types == Types():
        return read_graph(
            edges,
            features,
            scratch=scratch,
            directed=directed,
            header=header,
            columns=columns,
            fill=fill,
            ids=ids,
            progress=progress,
        )
    if ids is not None:
        raise InvalidRequest("with types, a feature table's own column holds the ids")
    if listed:
        if features or directed or fill or (header, types, columns) != (None, Types(), Columns()):
            raise InvalidRequest(f"{edges}: the options of each table belong in this file, beside its name.")
        node_tables, relation_tables, window = _read_toml(edges)
        data = read_typed(node_tables, relation_tables, scratch, progress)
        every = [each.columns for each in node_tables] + [each.columns for each in relation_tables]
        check_used(data, (name for each in every for name in each.categorical))
        if window is not None and not data.events:
            raise InvalidRequest(f"{edges}: a window needs the edges' times: give a time_column")
        return replace(data, events=data.events and replace(data.events, window=window))
    if columns.shared_ids:
        raise InvalidRequest("pass --shared-ids for one kind of node, or the types for several, not both")
    ends = types.source, types.target
    if ends.count(None) != 2 * types.declared or (types.declared and types.features):
        raise InvalidRequest("pass --source-type and --target-type together, or --types for the files' own")
    if not features and (types.features or columns.id or columns.no_id or columns.features):
        raise InvalidRequest("--feature-type, --id-column and --feature-columns need --features")
    owner = types.features or (types.source if types.source == types.target else None)
    if features and not types.declared and owner not in ends:
        raise InvalidRequest(
            f"pass --feature-type {types.source} or {types.target}, to say whose the features are. A TOML "
            "file can give both types features"
        )
    nodes: dict[str | None, NodeTable] = {name: NodeTable(name) for name in ends if name is not None}
    if features:
        nodes[owner] = NodeTable(owner, features, columns, header, fill)
    relation = RelationTable(edges, ends, columns, header, directed, types.relation)
    return read_typed(list(nodes.values()), [relation], scratch, progress)


def _read_toml(path: Path) -> tuple[list[NodeTable], list[RelationTable], float | str | None]:
    with reading(path):
        try:
            document = tomllib.loads(path.read_text("utf-8-sig"))
        except tomllib.TOMLDecodeError as error:
            raise InvalidRequest(
                f"{path}: not TOML ({error}). Put a Windows path in single quotes."
            ) from None
    windows = [document.pop("window")] if "window" in document else []
    for name, entries in document.items():
        if name not in _KEYS or not (
            isinstance(entries, list) and all(isinstance(each, dict) for each in entries)
        ):
            raise InvalidRequest(f"{path}: has {name!r:.80}, where only [[nodes]] and [[relations]] may be.")
    tables: dict[str, list[Any]] = {name: [] for name in _KEYS}
    for name, build in (("nodes", _node_table), ("relations", _relation_table)):
        for number, entry in enumerate(document.get(name, []), 1):
            try:
                tables[name].append(build(_checked(entry, _KEYS[name], path.parent)))
            except InvalidRequest as error:
                raise InvalidRequest(f"{path}, [[{name}]] {number}: {error}.") from None
    if not tables["relations"]:
        raise InvalidRequest(f"{path}: lists no [[relations]].")
    windows += [entry["window"] for entry in document["relations"] if "window" in entry]
    if len(set(map(str, windows))) > 1:
        raise InvalidRequest(f"{path}: gives several windows, and a graph has one.")
    return tables["nodes"], tables["relations"], next(iter(windows), None)


def _checked(entry: dict[str, Any], kinds: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With keys spelt as in Python, columns as text and the file as a path."""
    values = {key.replace("-", "_"): value for key, value in entry.items()}
    for key, value in values.items():
        if key not in kinds:
            raise InvalidRequest(f"{key!r:.80} is unknown. The keys are {', '.join(kinds)}")
        if not isinstance(value, kinds[key]):
            raise InvalidRequest(
                f"{key} is a {getattr(kinds[key], '__name__', 'name or number')}, not {value!r:.80}"
            )
    texts = {key: str(value) for key, value in values.items() if kinds[key] is _COLUMN and value is not False}
    file = {"file": folder / Path(values["file"]).expanduser()} if "file" in values else {}
    return values | texts | file


def _node_table(entry: dict[str, Any]) -> NodeTable:
    if "file" not in entry and entry.keys() != {"type"}:
        raise InvalidRequest("give a file, or nothing but a type")
    key, chosen = entry.get("id_column"), entry.get("feature_columns")
    if key is False and (chosen == [] or "type" not in entry):
        raise InvalidRequest("a table with no id column needs a type and features")
    columns = Columns(
        id=key or None,
        no_id=key is False,
        features=list(map(str, chosen or ())),
        categorical=list(map(str, entry.get("categorical", ()))),
        separator=entry.get("separator"),
        decimal=entry.get("decimal"),
    )
    return NodeTable(
        entry.get("type"), entry.get("file"), columns, entry.get("header"), entry.get("fill"), chosen == []
    )


def _relation_table(entry: dict[str, Any]) -> RelationTable:
    if "file" not in entry:
        raise InvalidRequest("give a file")
    source, target, weight = (entry.get(f"{role}_column") or None for role in ("source", "target", "weight"))
    columns = Columns(
        source,
        target,
        weight=weight,
        relation=entry.get("relation_column") or None,
        separator=entry.get("separator"),
        decimal=entry.get("decimal"),
        skip_empty=entry.get("skip_empty", False),
        edge_id=entry.get("edge_id_column") or None,
        edge_features=list(map(str, entry.get("edge_feature_columns", ()))),
        time=entry.get("time_column") or None,
        categorical=list(map(str, entry.get("categorical", ()))),
    )
    types = entry.get("source_type"), entry.get("target_type")
    options = {key: entry[key] for key in ("header", "directed", "relation", "reverse") if key in entry}
    return RelationTable(entry["file"], types, columns, **options)
