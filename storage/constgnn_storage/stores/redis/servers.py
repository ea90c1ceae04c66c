"""Which server holds a partition. redis-py keeps the connections, maps a cluster and asks the sentinels."""

import time
from abc import ABC, abstractmethod
from typing import Any

from redis import ConnectionPool, RedisCluster, Sentinel, SentinelConnectionPool, exceptions
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import Connection, SSLConnection
from redis.retry import Retry

from constgnn_storage.errors import Unavailable
from constgnn_storage.stores.redis import scripts
from constgnn_storage.stores.redis.keys import tag
from constgnn_storage.stores.redis.url import Address

Pool = Any  # redis-py leaves most of its methods untyped
_ASK_SENTINELS_SECONDS = 1.0


class Servers(ABC):
    """Nothing connects before `pool` is called."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._options: dict[str, Any] = address.connection | {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_keepalive": True,
            "max_connections": 2**20,
        }

    @staticmethod
    def at(address: Address) -> "Servers":
        return (_Cluster if address.cluster else _Monitored if address.monitored else _Single)(address)

    @abstractmethod
    def pool(self, partition: int) -> Pool: ...

    @abstractmethod
    def forget(self) -> None:
        """Close the idle connections, and find the servers anew when one is next wanted."""

    def holders(self, partitions: int) -> list[int]:
        """Enough of these partitions to reach every server that holds any."""
        return [0]

    def _connect(self, connection: Any) -> None:
        connection.on_connect()
        self._admit(connection)

    def _admit(self, connection: Any) -> None:
        """Check a new connection's server, and teach it the scripts."""
        try:
            connection.send_command("INFO")
            self._check(f"Redis at {connection.host}:{connection.port}", fields(connection.read_response()))
            connection.send_packed_command(connection.pack_commands(scripts.LOADS))
            for _ in scripts.LOADS:
                connection.read_response()
        except BaseException:
            connection.disconnect()
            raise

    def _check(self, where: str, info: dict[str, str]) -> None:
        if int(info["redis_version"].split(".")[0]) < 7:
            raise Unavailable(f"{where} is version {info['redis_version']}, and constgnn needs 7.0 or later")
        if info.get("redis_mode") == "sentinel":
            raise Unavailable(
                f"{where} is a sentinel: write the store's URL as redis+sentinel://HOST:PORT/NAME"
            )
        if (info.get("cluster_enabled") == "1") != self._address.cluster:
            kind, advice = (
                ("no", "take +cluster out of") if self._address.cluster else ("a", "add +cluster to")
            )
            raise Unavailable(f"{where} is {kind} cluster node: {advice} the scheme of the store's URL")
        check_eviction(info)


class _Single(Servers):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        [(host, port)], kind = address.nodes, SSLConnection if address.tls else Connection
        self._pool = ConnectionPool(
            kind, host=host, port=port, redis_connect_func=self._connect, **self._options
        )

    def pool(self, partition: int) -> Pool:
        return self._pool

    def forget(self) -> None:
        self._pool.disconnect(inuse_connections=False)


class _Monitored(Servers):
    """A primary that the sentinels have replaced may never hear of it, so they are asked every second."""

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        own = self._options | address.sentinel_login | {"db": 0, "ssl": address.tls}
        self._sentinels: Any = Sentinel(address.nodes, sentinel_kwargs=own)
        self._pool: Pool = SentinelConnectionPool(  # type: ignore[no-untyped-call]
            address.monitored,
            self._sentinels,
            ssl=address.tls,
            redis_connect_func=self._connect,
            **self._options,
        )
        self._ask_at = 0.0

    def pool(self, partition: int) -> Pool:
        if time.monotonic() >= self._ask_at:
            self._pool.get_master_address()  # it drops the connections to any other
            self._ask_at = time.monotonic() + _ASK_SENTINELS_SECONDS
        return self._pool

    def forget(self) -> None:
        for pool in self._pool, *(each.connection_pool for each in self._sentinels.sentinels):
            pool.disconnect(inuse_connections=False)


class _Cluster(Servers):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._cluster: Any = None
        self._pools: dict[int, Pool] = {}
        self._outdated = False

    def pool(self, partition: int) -> Pool:
        if (pool := self._pools.get(partition)) is None:
            cluster = self._mapped()
            node = cluster.get_node_from_key(tag(partition))
            pool = self._pools[partition] = cluster.get_redis_connection(node).connection_pool
        return pool

    def forget(self) -> None:
        self._outdated, self._pools = True, {}
        for node in (
            (*self._cluster.get_nodes(), *self._cluster.nodes_manager.startup_nodes.values())
            if self._cluster
            else ()
        ):
            if node.redis_connection:
                node.redis_connection.connection_pool.disconnect(inuse_connections=False)

    def holders(self, partitions: int) -> list[int]:
        return list({self._pools.get(number, number): number for number in range(partitions)}.values())

    def _mapped(self) -> Any:
        """The map comes from the first node that answers: the URL's, or any that an earlier map named."""
        try:
            if self._cluster is None:
                self._cluster = RedisCluster(
                    startup_nodes=[ClusterNode(*node) for node in self._address.nodes],  # type: ignore[no-untyped-call]
                    require_full_coverage=False,
                    ssl=self._address.tls,
                    redis_connect_func=self._admit,
                    **{name: value for name, value in self._options.items() if name != "db"},
                )
            elif self._outdated:
                self._cluster.nodes_manager.initialize()
        except exceptions.RedisClusterException as error:
            raise error.__cause__ or error from None  # the cause says why the last node did not answer
        self._outdated = False
        return self._cluster


def fields(reply: bytes) -> dict[str, str]:
    """Of a reply to INFO."""
    return dict(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)


def check_eviction(info: dict[str, str]) -> None:
    """A volatile policy takes only keys that expire. Ours are leases and footprints, whose loss is safe."""
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and not policy.startswith("volatile-"):
        raise Unavailable(
            f"Redis has maxmemory-policy {policy}, which could silently drop parts of a graph: "
            "set it to noeviction"
        )
