"""Graphs behind the seven oracles, and the readers that bring them in."""
