"""The working tree against a git revision: writes, reads and builds, on trained models. It needs Linux.

A case is named KIND/GRAPH/MODEL. `list` prints the usual ones, most important first, and a pattern such as
'local/tolokers/*' picks from those. `prepare` only trains and loads what the cases need, `run` measures them,
and `tables` prints the results so far. docs/reference/benchmarks.md says what each kind measures.
"""

import argparse
import os
import queue
import sys
import time
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from itertools import groupby
from pathlib import Path

import inputs
from compare_cases import KINDS, Case
from compare_graphs import MOVIELENS, PLAIN, graph_named, prepare
from compare_sides import Side, User
from compare_tables import draw, print_tables, read_results
from workload import WORK, processor

_TWO_LAYERS = ("sage", "gcn", "gin", "gat")
CASES = [
    *(f"local/generated/{model}" for model in (PLAIN, "sage", "gat", "gin", "gcn", "sage3")),
    "http/generated/sage",
    *(f"local/{graph}/{model}" for graph in inputs.REAL for model in (PLAIN, *_TWO_LAYERS)),
    "hub/generated/sage",
    f"local/{MOVIELENS}/typed",
    "redis/tolokers/sage",
    "redis-http/tolokers/sage",
    *(f"rows/narrow-{10**power}/{','.join(_TWO_LAYERS)}" for power in range(4, 8)),
    "heap/generated/sage",
    "heap/generated/plain",
]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("command", choices=["list", "prepare", "run", "tables"])
    add("cases", nargs="*", default=["*"], help="names or patterns; all the usual cases if there are none")
    add("--data", type=Path, help="the folder of real graphs")
    add("--revision", default="d9e027f", help="the commit to compare with")
    add("--sides", nargs="+", choices=["base", "tree"], default=["base", "tree"])
    add("--seconds", type=float, default=60, help="how long each side writes; 0 leaves the batches out")
    add("--base-seconds", type=float, help="the same for the revision alone")
    add("--no-reads", dest="reads", action="store_false", help="build once, and go on to the writes")
    add("--tolerance", type=float, help="of each index, in place of the default")
    add("--edges", type=int, default=10**7, help="how many a heap case writes")
    add("--batches", type=int, default=1000, help="how many a rows case writes for each model")
    add("--jobs", type=int, default=1, help="single-threaded cases side by side, each on its own core")
    add("--patience", type=float, default=90, help="seconds after which one write or read is stopped")
    add("--memory", type=float, default=8, help="GB of heap at which a side is stopped")
    add("--results", type=Path, default=WORK / "results.jsonl", help="each measure is appended here")
    add("--plot", type=Path, help="where `tables` draws rows changed beside the cost of reads")
    return parser.parse_intermixed_args()


def chosen(patterns: list[str]) -> list[str]:
    names = [name for each in patterns for name in [c for c in CASES if fnmatch(c, each)] or [each]]
    for name in names:
        kind, *rest = name.split("/")
        if kind not in KINDS or len(rest) != 2 or {*rest[1].split(",")} - {PLAIN, "typed", *inputs.KINDS}:
            raise SystemExit(f"{name!r} is no case: `compare.py list` shows what they look like")
    return list(dict.fromkeys(names))


def sides_of(name: str, sides: list[Side]) -> list[Side]:
    return [side for side in sides if side.name == "tree" or KINDS[name.split("/")[0]].compares]


def prepare_all(names: list[str], sides: list[Side], options: argparse.Namespace) -> None:
    needed: dict[Side, dict[str, set[str]]] = {side: defaultdict(set) for side in sides}
    for name in names:
        _, graph, models = name.split("/")
        for side in sides_of(name, sides):
            needed[side][graph] |= {*models.split(",")}
    for side, graphs in needed.items():
        start = partial(User, side, store="", memory=1e9 * options.memory, data=options.data)
        for graph, models in graphs.items():
            prepare(side, graph_named(graph, options.data), models, start)


def run_all(names: list[str], sides: list[Side], options: argparse.Namespace) -> bool:
    """Whether all ended well. A case that fails does not stop the others."""
    cores, free = sorted(os.sched_getaffinity(0)), queue.SimpleQueue[int]()
    for core in cores:
        free.put(core)

    def run(name: str) -> bool:
        kind, core, began = KINDS[name.split("/")[0]], free.get(), time.perf_counter()
        os.sched_setaffinity(0, [core] if kind.one_core else cores)  # for this thread and all that it starts
        try:
            with (case := Case(name, sides_of(name, sides), options)).ending:
                kind.run(case)
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
            return False
        finally:
            free.put(core)
        print(f"{name} took {time.perf_counter() - began:.0f} s", flush=True)
        return True

    ended_well = []
    for one_core, group in groupby(names, lambda name: KINDS[name.split("/")[0]].one_core):
        with ThreadPoolExecutor(options.jobs if one_core else 1) as pool:
            ended_well += pool.map(run, group)
    return all(ended_well)


def main() -> None:
    options = arguments()
    if options.command == "tables":
        print_tables(results := read_results(options.results))
        return draw(results, options.plot) if options.plot else None
    names = chosen(options.cases)
    if options.command == "list":
        return print(*names, sep="\n")
    WORK.mkdir(parents=True, exist_ok=True)
    options.run = time.strftime("%Y-%m-%dT%H:%M:%S")
    sides = [
        Side.of_tree() if name == "tree" else Side.of_revision(options.revision) for name in options.sides
    ]
    print(processor(), *(f"{side.name} {side.version}" for side in sides), sep=", ", flush=True)
    prepare_all(names, sides, options)
    if options.command == "run" and not run_all(names, sides, options):
        raise SystemExit(1)
    return None


if __name__ == "__main__":
    main()
