"""Whole-graph answers from a few random balls (Maehara and NT). docs/random-balls.md has the proofs."""
