"""From a batch of changes to the values that a store must set. All stores share it, so all number alike."""

from constgnn_storage.writes.changes import Changes, Edge
from constgnn_storage.writes.effects import Effects
from constgnn_storage.writes.planner import plan_changes

__all__ = ["Changes", "Edge", "Effects", "plan_changes"]
