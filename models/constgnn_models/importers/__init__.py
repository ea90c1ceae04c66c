"""Bring in models that PyG or DGL trained. What has a known meaning passes, and the rest is refused by name.

A `state_dict` with the user's flags gives a list of calls, and so does a traced run of a live module.
`lowering` makes a model of them.
"""

from constgnn_models.importers.files import read_module, read_state_dict
from constgnn_models.importers.live import from_module
from constgnn_models.importers.lowering import Imported
from constgnn_models.importers.state_dict import from_state_dict

__all__ = ["Imported", "from_module", "from_state_dict", "read_module", "read_state_dict"]
