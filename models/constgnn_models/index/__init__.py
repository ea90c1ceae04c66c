"""The index: a row for each node and layer, from which a node is answered without reading its neighbours.

`rows.py` says what a row holds. docs/proof-index.md has the notation.
"""
