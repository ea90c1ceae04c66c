"""Commands that listen for requests."""

import tempfile
from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from constgnn.cli.display import print_table, progress_bars
from constgnn.cli.options import Device, Home, MaxQueries, Port, StoreUrl, one_thread_a_product

app = Typer()


@app.command()
def serve(
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Port = None,
    device: Device = None,
    workers: Annotated[
        int | None, Option(help="How many processes answer requests.", show_default="1")
    ] = None,
    max_queries: MaxQueries = None,
    allow_no_keys: Annotated[
        bool, Option("--allow-no-keys", help="Listen beyond loopback although no access key is set.")
    ] = False,
    home: Home = None,
    store_url: StoreUrl = None,
) -> None:
    """Serve the graphs and models over HTTP. New versions are picked up at once."""
    one_thread_a_product()
    from constgnn.http import server
    from constgnn.settings import read_settings

    settings = read_settings(
        home=home,
        store=store_url,
        host=host,
        port=port,
        device=device,
        workers=workers,
        max_queries=max_queries,
        allow_no_keys=allow_no_keys or None,
    )
    listener, url = server.bind(settings)
    with listener:
        print(f"Serving on {url} (API reference at {url}/docs)", flush=True)
        server.serve(settings, listener)


@app.command()
def demo(
    port: Port = None,
    device: Device = None,
    home: Annotated[
        Path | None, Option(help="Keep the demo here.", show_default="a temporary folder")
    ] = None,
) -> None:
    """Generate a graph with hubs, train and index a model on it, show what answers cost, and serve it."""
    from constgnn.cli import demo
    from constgnn.http import server
    from constgnn.operations.engine import Engine
    from constgnn.settings import read_settings

    with tempfile.TemporaryDirectory(prefix="constgnn-demo-") as scratch:
        settings = read_settings(
            home=home or scratch, port=port, device=device, workers=1, store="", log_requests=False
        )
        listener, url = server.bind(settings)
        with listener:
            engine = Engine(settings)
            print(
                "Generating graphs and training models on them. A first run also compiles kernels.",
                flush=True,
            )
            with progress_bars() as progress:
                demo.create(engine, progress)
            estimator, model = engine.estimator("default", "default")
            index = (info := estimator.graph.info).index_of(*model)
            assert index
            print(
                f"\nThe graph is generated, not real: {info.nodes:,} nodes named 0, 1, 2, ... and "
                f"{info.edges:,} edges.\nThe index has a tolerance of {index.tolerance:g}, a hundredth of "
                "the typical embedding norm.\nAt that epsilon an answer is one row. Below it, a hub's "
                "neighbours are sampled."
            )
            nodes = demo.shown_nodes(estimator.graph)
            print_table(demo.COLUMNS, demo.rows(estimator, nodes, index.tolerance))
            print(f"Serving until Ctrl-C. Open {url} in a browser, or try:\n")
            for hub, epsilon in product(nodes[-1:], (index.tolerance, index.tolerance / 4)):
                print(f"""  curl {url}/embed/{hub} -d '{{"epsilon": {epsilon:g}, "delta": 0.05}}'""")
            print(f"  curl {url}/classify-graph -X POST\n", flush=True)
            server.serve(settings, listener)
