"""Refusing at once what cannot fit. A few bytes of a file can declare billions of nodes."""

import os
import shutil
import tempfile
from pathlib import Path

from constgnn_storage.errors import TooLarge
from constgnn_storage.graph.data import MAX_NODES
from constgnn_storage.names import MAX_WIDTH

# Less than a load takes, so that nothing that would fit is refused.
NODE_BYTES = 48
EDGE_BYTES = 16


def check_graph_size(source: object, nodes: int, edges: int) -> None:
    if nodes > MAX_NODES:
        raise TooLarge(f"{source}: has {nodes:,} nodes; the limit is {MAX_NODES:,}.")
    needed, memory = NODE_BYTES * nodes + EDGE_BYTES * edges, _memory()
    if needed > memory:
        size = " and ".join(f"{n:,} {unit}" for n, unit in ((nodes, "nodes"), (edges, "edges")) if n)
        raise TooLarge(
            f"{source}: {size} need over {needed / 1e9:,.1f} GB of memory to load, and this machine has "
            f"{memory / 1e9:,.1f} GB."
        )


def check_width(source: object, width: int) -> None:
    if width > MAX_WIDTH:
        raise TooLarge(f"{source}: has {width:,} features a node; the limit is {MAX_WIDTH:,}.")


def check_room(source: object, nodes: int, width: int, scratch: Path | None) -> None:
    """For features that are about to be written out in full."""
    check_width(source, width)
    folder = scratch or tempfile.gettempdir()
    if (needed := 4 * nodes * width) > (free := shutil.disk_usage(folder).free):
        raise TooLarge(
            f"{source}: {nodes:,} rows of {width:,} features take {needed / 1e9:,.1f} GB, zeros included, "
            f"and the disk of {folder} has {free / 1e9:,.1f} GB free."
        )


def _memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 40
