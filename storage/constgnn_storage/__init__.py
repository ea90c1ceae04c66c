"""Graphs behind the six oracles, and the readers that bring them in."""
