"""Graph neural network answers with a proven error bound. docs/reference/python.md describes this API.

`Local` works in this process, and `Client` asks a server. Each is imported when it is first named, so
neither `import constgnn` nor `constgnn --help` waits for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from constgnn.operations.schemas.problems import DeadlineExceeded, Forbidden, Unauthorized
from constgnn_storage.errors import (
    BudgetExceeded,
    ConstgnnError,
    InvalidRequest,
    NotApproximable,
    NotEstimable,
    Overloaded,
    TooLarge,
    Unavailable,
    UnknownGraph,
    UnknownModel,
    UnknownNode,
)

__all__ = [
    "BudgetExceeded",
    "Client",
    "ConstgnnError",
    "DeadlineExceeded",
    "Forbidden",
    "Interface",
    "InvalidRequest",
    "Local",
    "NotApproximable",
    "NotEstimable",
    "Overloaded",
    "Recipe",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "UnknownGraph",
    "UnknownModel",
    "UnknownNode",
    "results",
]

if TYPE_CHECKING:
    from constgnn import results
    from constgnn.python.client import Client
    from constgnn.python.interface import Interface
    from constgnn.python.local import Local
    from constgnn_models.training.recipe import Recipe
else:  # A type checker that saw `__getattr__` would accept any misspelt name.
    _MODULES = {
        "Client": "constgnn.python.client",
        "Interface": "constgnn.python.interface",
        "Local": "constgnn.python.local",
        "Recipe": "constgnn_models.training.recipe",
    }

    def __getattr__(name):
        if name == "results":
            return import_module("constgnn.results")
        if name not in _MODULES:
            raise AttributeError(f"module 'constgnn' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__():
        return __all__
