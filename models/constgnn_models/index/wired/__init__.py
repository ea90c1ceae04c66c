"""The index of any other model. Each message is published with a bound, and each row knows its own error.

`wiring/levels.py` says what a row holds. The proof is docs/proof-wired.md.
"""
