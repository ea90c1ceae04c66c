"""The results of `compare.py` as Markdown tables and a plot. The newest of each measure counts."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from workload import print_row

Record = dict[str, Any]
Results = dict[tuple[str, str], dict[str, Record]]
"""By case and measure, and then by side."""
_SLOWER = 1.1
_MODELS = {"sage": "GraphSAGE", "sage3": "GraphSAGE, three layers", "gcn": "GCN", "gin": "GIN", "gat": "GAT"}


def read_results(path: Path) -> Results:
    results: Results = defaultdict(dict)
    for record in map(json.loads, path.read_text().splitlines()):
        results[record["case"], record["measure"]][record["side"]] = record
    return dict(results)


def print_tables(results: Results) -> None:
    tables = {
        "Batches of 1,000 edges": _batches(results),
        "Single edges over HTTP": _callers(results),
        f"Builds, reads and single writes. Bold is over {_SLOWER} times the revision's time": _times(results),
        "Rows changed for an edge": _rows(results),
        "Heap and disk, with two workers": _heaps(results),
    }
    for title, table in tables.items():
        header, *rows = table
        if rows:
            print(f"\n{title}\n")
            print_row(*header)
            print("|---|" + "--:|" * (len(header) - 1))
            for row in rows:
                print_row(*row)
    print()
    for (case, measure), sides in results.items():
        for side, record in sides.items():
            if "stopped" in record:
                print(f"{case}, {side}, {measure}: stopped because {record['stopped']}.")


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = {"Reading the top hub: microseconds": ("read", 1e6), "Adding an edge: rows changed": ("rows", 1)}
    for axes, (title, (field, unit)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for model, by_size in _by_model_and_size(results).items():
            values = [unit * record[field] for record in by_size.values()]
            axes.semilogx(list(by_size), values, "o-", label=_MODELS[model])
        axes.set(title=title, xlabel="nodes in the graph", yscale="log", ylim=(1, 3 * axes.get_ylim()[1]))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, ncols=4, loc="outside lower center")
    figure.savefig(path, dpi=110)


def _batches(results: Results) -> Iterator[list[str]]:
    yield [
        *("case", "base: edges a second", "tree", "speed", "on the batches that both finished"),
        *("share of the rate without an index", "base: slowest over median", "tree"),
    ]
    for case, sides in _of(results, "batches"):
        base, tree = sides.get("base"), sides.get("tree")
        plain = results.get((f"{case.rpartition('/')[0]}/plain", "batches"), {}).get("tree")
        rates = ("" if not r else "under " * ("stopped" in r) + _number(r["rate"]) for r in (base, tree))
        both = min(len(base["spent"]), len(tree["spent"])) if base and tree else 0
        yield [
            case,
            *rates,
            _ratio(tree["rate"] / base["rate"], sides) if both else "",
            _ratio(sum(base["spent"][:both]) / sum(tree["spent"][:both]), sides) if both else "",
            f"{tree['rate'] / plain['rate']:.0%}" if tree and plain else "",
            *(f"{max(r['spent']) / np.median(r['spent']):.1f}" if r else "" for r in (base, tree)),
        ]


def _callers(results: Results) -> Iterator[list[str]]:
    yield [
        *("case", "side", "one caller: edges a second", "32 callers", "speed", "refused"),
        *("a read's p99 ms", "beside the 32", "ratio"),
    ]
    for case, sides in _of(results, "callers"):
        for side, record in sides.items():
            one, many, idle, busy = (record[key] for key in ("one", "many", "idle_p99", "busy_p99"))
            speed = _ratio(many / sides["base"]["many"], sides) if side == "tree" and "base" in sides else ""
            waits = _number(1000 * idle), _number(1000 * busy), f"{busy / idle:.1f}x"
            yield [case, side, _number(one), _number(many), speed, str(record["refused"]), *waits]


def _times(results: Results) -> Iterator[list[str]]:
    yield ["case", "base: median ms", "tree", "tree over base", "samples"]
    for (case, measure), sides in results.items():
        if "seconds" in (last := [*sides.values()][-1]):
            times = [sides[side]["seconds"] if side in sides else 0 for side in ("base", "tree")]
            ratio = _ratio(times[1] / times[0], sides) if all(times) else ""
            yield [
                f"{case}: {measure}",
                *(_number(1000 * each) if each else "" for each in times),
                f"**{ratio}**" if ratio and times[1] > _SLOWER * times[0] else ratio,
                str(last["samples"]),
            ]


def _rows(results: Results) -> Iterator[list[str]]:
    found = _by_model_and_size(results)
    sizes = sorted({size for by_size in found.values() for size in by_size})
    yield ["nodes", *(f"{size:,}" for size in sizes)]
    for model, by_size in found.items():
        yield [_MODELS[model], *(_number(by_size[n]["rows"]) if n in by_size else "" for n in sizes)]


def _heaps(results: Results) -> Iterator[list[str]]:
    yield [
        *("case", "edges", "a worker's heap grew by MB", "at its peak"),
        *("disk MB, compacted", "disk over that", "at its peak"),
    ]
    for case, sides in _of(results, "heap"):
        for record in sides.values():
            sizes = (f"{record[key] / 1e6:,.0f}" for key in ("heap", "peak_heap", "compacted"))
            shares = (f"{record[key] / record['compacted']:.2f}x" for key in ("disk", "peak_disk"))
            yield [case, f"{record['edges']:,}", *sizes, *shares]


def _of(results: Results, measure: str) -> list[tuple[str, dict[str, Record]]]:
    return [(case, sides) for (case, own), sides in results.items() if own == measure]


def _by_model_and_size(results: Results) -> dict[str, dict[int, Record]]:
    found: dict[str, dict[int, Record]] = defaultdict(dict)
    records = [sides["tree"] for (_, measure), sides in results.items() if measure.startswith("rows ")]
    for record in sorted(records, key=lambda record: record["nodes"]):
        found[record["measure"].split()[1]][record["nodes"]] = record
    return found


def _ratio(value: float, sides: dict[str, Record]) -> str:
    apart = len({record["run"] for record in sides.values()}) > 1
    return f"{_number(value)}x" + " (two runs)" * apart


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
