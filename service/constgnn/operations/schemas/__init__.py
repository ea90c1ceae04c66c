"""The bodies and replies of the operations. `Client` reads them, so they import neither torch nor numba."""
