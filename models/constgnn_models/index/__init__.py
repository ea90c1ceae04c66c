"""The index: a row for each node and layer, from which a node is answered without reading its neighbours.

`layout.py` says what a row holds. The proof is docs/design/proof-index.md.
"""
