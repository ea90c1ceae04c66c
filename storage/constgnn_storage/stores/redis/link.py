"""Round trips to a server or a cluster: many commands out, to all nodes at once, and their replies back.

Every command that this store sends is safe to send twice. So when a connection proves dead, all idle ones are
replaced, and the round trip is made once more. The commands go straight onto redis-py's connections, since
its pipelines are slower: "Redis" in docs/reference/benchmarks.md.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import hiredis
from redis import exceptions
from redis.sentinel import MasterNotFoundError

from constgnn_storage.errors import Unavailable
from constgnn_storage.forks import PerProcess
from constgnn_storage.stores.redis.keys import HOME, replicated_key
from constgnn_storage.stores.redis.servers import Pool, Servers, check_eviction, fields
from constgnn_storage.stores.redis.url import Address

Command = tuple[bytes | str | int, ...]
Call = tuple[int, Command]
"""A partition, and a command on its keys."""

_pack = cast(Callable[[Command], bytes], hiredis.pack_command)

_STALE = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.NoScriptError,
    exceptions.MovedError,
    exceptions.ReadOnlyError,
)
ROLE = ("INFO", "replication")
"""As the last command of a round trip, it makes sure that the server is still a primary."""
_SETTINGS = ("INFO", "server", "memory", "persistence", "replication")
_REPLICA_SECONDS = 1.0


class Link:
    """Safe to use from several threads: each round trip has its connections to itself."""

    def __init__(self, address: Address) -> None:
        self.address, self._own_servers = address, PerProcess(lambda: Servers.at(address))

    @property
    def _servers(self) -> Servers:
        return self._own_servers.value

    def beside_home(self, partition: int) -> bool:
        """Whether one script can reach this partition and the home one. In a cluster it sees one slot."""
        return partition == HOME or not self.address.cluster

    def ask(self, partition: int, *command: bytes | str | int) -> Any:
        return self.run([(partition, command)])[0]

    def ask_primary(self, partition: int, *command: bytes | str | int) -> Any:
        """As `ask`, but a primary that has been demoted, and so may be out of date, does not answer."""
        return self.run([(partition, command), (partition, ROLE)])[0]

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """The replies, in order. Calls on one partition run in the order given."""
        try:
            try:
                return self._exchange(calls)
            except _STALE:
                self._servers.forget()
                return self._exchange(calls)
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            self._servers.forget()
            raise self._explain(error) from None

    def admit_write(self, partitions: int) -> dict[int, int]:
        """Check again the settings of the nodes that hold these partitions.

        Returns a partition of each node that has replicas, with their number.
        """
        holders, replicas = self._servers.holders(partitions), {}
        for number, reply in zip(holders, self.run([(number, _SETTINGS) for number in holders]), strict=True):
            check_eviction(info := fields(reply))
            if self.address.durable and info.get("aof_enabled") != "1":
                which = f" (its port is {info['tcp_port']})" * self.address.cluster
                raise Unavailable(
                    f"{self._where()}{which} has appendonly off, so a crash would lose acknowledged writes: "
                    "set appendonly yes on the server, or add ?durable=no to the store's URL to accept that"
                )
            if count := reply.count(b",state=online,"):
                replicas[number] = count
        return replicas

    def await_replicas(self, replicas: dict[int, int]) -> None:
        """Give them a moment to receive all that was written. One that lags further stops no write."""
        limit = int(1000 * min(_REPLICA_SECONDS, self.address.connection["socket_timeout"] / 2))
        calls: list[Call] = []
        for number, count in replicas.items():  # WAIT covers what precedes its own connection's last write
            calls += (number, ("SET", replicated_key(number), 1, "PX", 1)), (number, ("WAIT", count, limit))
        if calls:
            with suppress(Unavailable):
                self.run(calls)

    def close(self) -> None:
        """The next round trip makes new connections."""
        self._servers.forget()

    def _exchange(self, calls: Sequence[Call]) -> list[Any]:
        shares: defaultdict[Pool, list[int]] = defaultdict(list)
        for index, (partition, _) in enumerate(calls):
            shares[self._servers.pool(partition)].append(index)
        replies: list[Any] = [None] * len(calls)
        busy: dict[Pool, Any] = {}
        try:
            for pool, share in shares.items():
                busy[pool] = pool.get_connection()
                packed = b"".join([_pack(calls[index][1]) for index in share])
                busy[pool].send_packed_command([packed], check_health=False)
            for pool, share in shares.items():
                for index in share:
                    replies[index] = busy[pool].read_response()
                pool.release(busy.pop(pool))
        finally:
            for pool, connection in busy.items():  # replies may still be on their way
                connection.disconnect()
                pool.release(connection)
        if calls and calls[-1][1] is ROLE and b"role:master" not in replies[-1]:
            raise exceptions.ReadOnlyError
        return replies

    def _where(self) -> str:
        (host, port), name = self.address.nodes[0], self.address.monitored
        if self.address.cluster:
            return f"a node of the Redis cluster at {host}:{port}"
        if name:
            return f"the Redis primary {name!r} of the sentinel at {host}:{port}"
        return f"Redis at {host}:{port}"

    def _explain(self, error: Exception) -> Unavailable:
        where = self._where()
        if isinstance(error, MasterNotFoundError):
            return Unavailable(
                f"{where} is not known: it is failing over, its name is wrong, or no sentinel answers to the "
                "URL's sentinel_password"
            )
        if isinstance(error, exceptions.AuthenticationError):
            return Unavailable(f"{where} refused the login: check the user and password in the store's URL")
        if isinstance(error, exceptions.OutOfMemoryError):
            return Unavailable(f"{where} is out of memory: raise its maxmemory, or drop a graph")
        if isinstance(error, exceptions.ReadOnlyError):
            return Unavailable(
                f"{where} is a replica, whose graphs may be out of date: name the primary, or its "
                "sentinels, in the store's URL"
            )
        if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
            return Unavailable(f"{where} cannot be reached: {error}")
        if isinstance(error, exceptions.AskError | exceptions.TryAgainError | exceptions.MovedError):
            return Unavailable(f"{where} is moving a part of the graph between nodes: try again shortly")
        return Unavailable(f"{where} refused a command: {error}")
