"""Neo4j's driver, which knows nothing of forks, kept to one process."""

import neo4j

from constgnn_storage.forks import PerProcess


class OwnDriver(PerProcess[neo4j.Driver]):
    def renew(self) -> None:
        """The child closes its copies of the sockets, for which the driver has no public way.

        Left to itself, the driver would say goodbye on each and shut it down, for the parent too.
        """
        for connections in self.value._pool.connections.values():
            for connection in connections:
                connection.socket._socket.close()
        super().renew()

    def close(self) -> None:
        self.value.close()
