"""Round trips to a server or a cluster: many commands out, to all nodes at once, and their replies back.

Every command that this store sends is safe to send twice, so a connection that proves dead is replaced and
the round trip made once more.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import hiredis
from redis import exceptions
from redis.connection import Connection, SSLConnection

from constgnn_storage.errors import Unavailable
from constgnn_storage.stores.redis import scripts
from constgnn_storage.stores.redis.keys import hash_slot
from constgnn_storage.stores.redis.url import Address, Node

Command = tuple[bytes | str | int, ...]
Call = tuple[int, Command]
"""A partition, and a command on its keys."""

pack = cast(Callable[[Command], bytes], hiredis.pack_command)

_Connection = Any  # redis-py leaves most of its methods untyped
_STALE = (
    exceptions.ConnectionError,
    exceptions.NoScriptError,
    exceptions.MovedError,
    exceptions.ReadOnlyError,
)
_INFO = ("INFO",)
_log = logging.getLogger("constgnn")


class Link:
    """Safe to use from several threads: each round trip has its connections to itself."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._idle: defaultdict[Node, list[_Connection]] = defaultdict(list)
        self._ranges: list[tuple[int, int, Node]] = []
        self._owners: dict[int, Node] = {}
        self._known = list(address.nodes)
        self._warned: set[Node] = set()

    def ask(self, partition: int, *command: bytes | str | int) -> Any:
        return self.run([(partition, command)])[0]

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """The replies, in order. Calls on one partition run in the order given."""
        try:
            try:
                return self._exchange(calls)
            except _STALE:
                self.close()
                return self._exchange(calls)
        except exceptions.RedisError as error:
            self._ranges, self._owners = [], {}
            raise self._explain(error) from None

    def inspect(self, partitions: int) -> None:
        """Check again the settings of the nodes that hold these partitions."""
        holders = {self._owners.get(number, number): number for number in range(partitions)}
        for reply in self.run([(number, _INFO) for number in holders.values()]):
            _check_eviction(_fields(reply))

    def close(self) -> None:
        """Forget the connections and the cluster's map. The next round trip makes new ones."""
        self._ranges, self._owners = [], {}
        for idle in list(self._idle.values()):
            with suppress(IndexError):
                while True:
                    idle.pop().disconnect()

    def _exchange(self, calls: Sequence[Call]) -> list[Any]:
        shares: defaultdict[Node, list[int]] = defaultdict(list)
        for index, (partition, _) in enumerate(calls):
            shares[self._owners.get(partition) or self._locate(partition)].append(index)
        replies: list[Any] = [None] * len(calls)
        busy: dict[Node, _Connection] = {}
        try:
            for node, share in shares.items():
                busy[node] = self._take(node)
                packed = b"".join([pack(calls[index][1]) for index in share])
                busy[node].send_packed_command([packed], check_health=False)
            for node, share in shares.items():
                for index in share:
                    replies[index] = busy[node].read_response()
                self._idle[node].append(busy.pop(node))
        finally:
            for connection in busy.values():  # replies may still be on their way
                connection.disconnect()
        return replies

    def _take(self, node: Node) -> _Connection:
        with suppress(IndexError):
            return self._idle[node].pop()
        kind = SSLConnection if self.address.tls else Connection
        connection: _Connection = kind(host=node[0], port=node[1], protocol=2, **self.address.connection)
        try:
            connection.send_command(*_INFO)
            self._admit(node, _fields(connection.read_response()))
            connection.send_packed_command(connection.pack_commands(scripts.LOADS))
            for _ in scripts.LOADS:
                connection.read_response()
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _admit(self, node: Node, info: dict[str, str]) -> None:
        where = f"Redis at {node[0]}:{node[1]}"
        if int(info["redis_version"].split(".")[0]) < 7:
            raise Unavailable(f"{where} is version {info['redis_version']}, and constgnn needs 7.0 or later")
        if (info.get("cluster_enabled") == "1") != self.address.cluster:
            kind, advice = (
                ("no", "take +cluster out of") if self.address.cluster else ("a", "add +cluster to")
            )
            raise Unavailable(f"{where} is {kind} cluster node: {advice} the scheme of the store's URL")
        _check_eviction(info)
        if info.get("aof_enabled") == "0" and node not in self._warned:
            self._warned.add(node)
            _log.warning(
                f"warning: {where} has appendonly off, so a restart loses every write since its last "
                "snapshot. Set appendonly yes, and appendfsync always to keep every acknowledged write."
            )

    def _locate(self, partition: int) -> Node:
        owner = self.address.nodes[0]
        if self.address.cluster:
            self._ranges = ranges = self._ranges or self._read_map()
            owners = [node for first, last, node in ranges if first <= hash_slot(partition) <= last]
            if not owners:
                raise exceptions.ClusterDownError(f"no node serves hash slot {hash_slot(partition)}")
            owner = owners[0]
        self._owners[partition] = owner
        return owner

    def _read_map(self) -> list[tuple[int, int, Node]]:
        """From the first node that answers: the URL's, or any that an earlier map named."""
        failures = []
        for node in self._known:
            try:
                connection = self._take(node)
                connection.send_command("CLUSTER", "SLOTS")
                reply = connection.read_response()
            except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
                failures.append(error)
                continue
            self._idle[node].append(connection)
            ranges = [
                (first, last, [(host.decode() if host else node[0], port) for host, port, *_ in holders])
                for first, last, *holders in reply
            ]
            named = (holder for _, _, holders in ranges for holder in holders)
            self._known = list(dict.fromkeys([node, *named, *self.address.nodes]))
            return [(first, last, holders[0]) for first, last, holders in ranges]
        raise failures[0]

    def _explain(self, error: exceptions.RedisError) -> Unavailable:
        host, port = self.address.nodes[0]
        where = (
            f"a node of the Redis cluster at {host}:{port}"
            if self.address.cluster
            else f"Redis at {host}:{port}"
        )
        if isinstance(error, exceptions.AuthenticationError):
            return Unavailable(f"{where} refused the login: check the user and password in the store's URL")
        if isinstance(error, exceptions.OutOfMemoryError):
            return Unavailable(f"{where} is out of memory: raise its maxmemory, or drop a graph")
        if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
            return Unavailable(f"{where} cannot be reached: {error}")
        if isinstance(error, exceptions.AskError | exceptions.TryAgainError | exceptions.MovedError):
            return Unavailable(f"{where} is moving a part of the graph between nodes: try again shortly")
        return Unavailable(f"{where} refused a command: {error}")


def _fields(reply: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)


def _check_eviction(info: dict[str, str]) -> None:
    """A volatile policy takes only keys that expire. Of ours that is the lease, whose loss is safe."""
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and not policy.startswith("volatile-"):
        raise Unavailable(
            f"Redis has maxmemory-policy {policy}, which could silently drop parts of a graph: "
            "set it to noeviction"
        )
