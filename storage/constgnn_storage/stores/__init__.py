"""Where graphs are kept. `store.py` says what a store must do, and each folder here is one."""
