"""What a model asks of a graph, beyond the types, widths and relations that its steps show."""

from typing import NamedTuple


class Needs(NamedTuple):
    weighs: tuple[int, ...] = ()
    """The aggregations, counted from 0, that read a graph's weights if it has any."""
    no_weights: str = ""
    """Why the model would not be its module on a graph with weights."""
    no_repeats: str = ""
    """The same for a graph that counts repeated edges."""
    numbered: tuple[str, ...] = ()
    """The types whose learned row i was taken to be for node i, since no ids were given."""
    edges_as: str = "edge_index"
    """Or "adj_t": the form that the module was given. "either" if it does the same whichever was loaded."""


NO_NEEDS = Needs()
