"""The command that compares two stored graphs."""

import json
import math
from typing import Annotated

from typer import Argument, Option, Typer

from constgnn.cli.display import print_table, progress_bars
from constgnn.cli.options import Home, Seed, StoreUrl, open_home

app = Typer()


@app.command()
def distance(
    first: Annotated[str, Argument(help="A stored graph's name.")],
    second: Annotated[str, Argument(help="The graph to compare it with.")],
    delta: Annotated[float, Option(help="The chance allowed that the bound is too high.")] = 0.05,
    draws: Annotated[
        int, Option(min=2, max=10**7, help="How many samples to take from each graph at each radius.")
    ] = 4000,
    radius: Annotated[int, Option(min=1, max=4, help="The largest radius compared.")] = 3,
    seed: Seed = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON.")] = False,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Give a lower bound on two graphs' randomized Benjamini-Schramm distance, which compares structure."""
    from constgnn_models.random_balls.distance import distance

    with open_home(home, store_url).store as store, progress_bars() as progress:
        graphs = store.open(first), store.open(second)
        seed = graphs[0].info.default_seed if seed is None else seed
        result = distance(graphs, delta, draws, radius, seed, progress)
    if as_json:
        witnesses = [witness._asdict() for witness in result.witnesses]
        print(json.dumps(result._asdict() | {"witnesses": witnesses, "delta": delta, "seed": seed}))
        return
    shown = math.floor(result.lower_bound * 1e4) / 1e4
    print(f"The distance is at least {shown:g}, on a scale from 0 to 1, with probability {1 - delta:.10g}.")
    rows = (
        [str(radius), event, f"{one:.1%}", f"{two:.1%}", f"{variation:.3f}"]
        for radius, event, (one, two), variation in result.witnesses
    )
    print_table(["radius", "draws with", first, second, "variation at least"], rows)
    if not result.lower_bound:
        print("No difference was proven. That does not prove the graphs alike.")
    if not result.consistent:
        print("Writes landed during the read, so the draws saw more than one version.")
    print(f"{result.queries:,} queries, seed {seed}.")
