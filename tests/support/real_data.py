"""Public data sets, read from the folder in CONSTGNN_TEST_DATA. docs/design/development.md says what it
holds.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse


def real_path(relative):
    if not (folder := os.environ.get("CONSTGNN_TEST_DATA")):
        pytest.skip("CONSTGNN_TEST_DATA names no folder of real data")
    if not (path := Path(folder) / relative).exists():
        missing = f"{relative} is not in the folder that CONSTGNN_TEST_DATA names"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
    return path


def real_graph(name):
    """Edges of shape (2, m), each listed once, dense float32 features, and labels."""
    with np.load(real_path(f"nodes/{name}.npz")) as file:
        if "x" in file:
            features = file["x"].astype(np.float32)
        else:
            parts = np.ones(len(file["x_indices"]), np.float32), file["x_indices"], file["x_indptr"]
            features = scipy.sparse.csr_array(parts, shape=tuple(file["x_shape"])).toarray()
        return file["edge_index"].astype(np.int64), features, file["y"].astype(np.int64)
