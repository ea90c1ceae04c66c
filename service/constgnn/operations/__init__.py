"""All that a caller can ask for, whoever carries the request. `table.py` lists it."""
