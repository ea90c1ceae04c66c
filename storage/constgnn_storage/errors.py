"""The one error tree. Each message names its cause and is fit to show to a user."""

from typing import ClassVar


class ConstgnnError(Exception):
    """Base of every error that constgnn raises on purpose. `code` is stable across releases."""

    code: ClassVar[str]
    batch_id: str | None = None
    """Set by `Client.change` where the batch may have been applied: send it again under this id."""


class InvalidRequest(ConstgnnError):
    """A wrong argument, field or input file."""

    code = "invalid_request"


class UnknownNode(ConstgnnError):
    code = "unknown_node"

    @classmethod
    def of(cls, graph: str, node: str, more: str = "") -> "UnknownNode":
        hint = ". That id starts or ends with a space" * (node != node.strip())
        return cls(f"graph {graph!r} has no node {node[:600]!r}{more}{hint}")


class UnknownGraph(ConstgnnError):
    code = "unknown_graph"


class UnknownModel(ConstgnnError):
    code = "unknown_model"


class BudgetExceeded(ConstgnnError):
    """The answer needs more than `max_queries`. `smallest_epsilon` always fits; None if no epsilon does."""

    code = "budget_exceeded"

    def __init__(self, message: str, smallest_epsilon: float | None = None) -> None:
        super().__init__(message)
        self.smallest_epsilon = smallest_epsilon


class NotApproximable(ConstgnnError):
    """No bound can be proved for this model, and the exact answer needs more than `max_queries`."""

    code = "not_approximable"


class NotEstimable(ConstgnnError):
    """No algorithm estimates this graph parameter in constant time."""

    code = "not_estimable"


class TooLarge(ConstgnnError):
    code = "too_large"


class Overloaded(ConstgnnError):
    code = "overloaded"


class Unavailable(ConstgnnError):
    """Something stored cannot be reached, read or written."""

    code = "unavailable"


class Interrupted(Unavailable):
    """A write on a remote store made a read meaningless. The same read on a new handle should succeed."""
