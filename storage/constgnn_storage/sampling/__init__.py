"""Reading a graph at a counted cost: the query meter, and the subgraphs that are read through it."""
