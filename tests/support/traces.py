"""Looking for data that should be gone."""

import numpy as np


def files_with(folder, node, features):
    """Those that hold the id, or the features in either precision."""
    traces = [node.encode(), *(np.float32(features).astype(kind).tobytes() for kind in ("<f4", "<f8"))]
    contents = {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return [name for name, content in contents.items() if any(trace in content for trace in traces)]
