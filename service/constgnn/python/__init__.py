"""The Python API: `Local` runs operations in this process, and `Client` asks a server for them."""
