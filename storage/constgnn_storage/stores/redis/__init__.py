"""Graphs in Redis or Redis Cluster."""

from constgnn_storage.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
