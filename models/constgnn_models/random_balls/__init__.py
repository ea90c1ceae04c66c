"""Whole-graph answers from a few random balls (Maehara and NT). docs/design/proof-balls.md has the proofs."""
