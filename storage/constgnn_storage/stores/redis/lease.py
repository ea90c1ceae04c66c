"""The right to write one graph. It expires if its holder dies, and then fences that holder's late writes."""

import os
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakValueDictionary

from constgnn_storage.errors import Unavailable
from constgnn_storage.forks import PerProcess
from constgnn_storage.names import check_name
from constgnn_storage.stores.indexing import patience
from constgnn_storage.stores.redis import scripts
from constgnn_storage.stores.redis.keys import HOME, GraphKeys
from constgnn_storage.stores.redis.link import Command, Link
from constgnn_storage.stores.redis.manifest import decode
from constgnn_storage.stores.redis.steps import guarded

LEASE_SECONDS = 5.0
WAIT_SECONDS = 10.0
_PLACE_MILLISECONDS = 200
_POLL_SECONDS = 0.003


class Lease:
    def __init__(self, link: Link, keys: GraphKeys) -> None:
        self.link, self.keys = link, keys
        self._secret = secrets.token_hex(16).encode()

    @property
    def token(self) -> bytes:
        """A forked child has another, and so can neither use its parent's lease nor release it."""
        return b"%s-%d" % (self._secret, os.getpid())

    def write(self, commands: Iterable[Command], *, even_if_full: bool = False) -> None:
        """Run commands on the home partition in one step, if the lease is still held."""
        script = scripts.GUARDED_ANYWAY if even_if_full else scripts.GUARDED
        if not self.link.ask(HOME, *script, *guarded(self.keys.lease, self.token, commands)):
            raise Unavailable(
                f"this writer was too slow and lost its turn at graph {self.keys.name!r}: try again"
            )

    def acquire(self) -> bool:
        """A refused writer is next in line, so that a busy replica cannot starve the others."""
        terms = self.token, int(1000 * LEASE_SECONDS), _PLACE_MILLISECONDS
        return bool(self.link.ask(HOME, *scripts.ACQUIRE, 2, self.keys.lease, self.keys.next_writer, *terms))

    def release(self) -> None:
        with suppress(Unavailable):  # then it expires
            self.write([("DEL", self.keys.lease)], even_if_full=True)

    def renew_until(self, done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 5):
            with suppress(Unavailable):  # the writer finds out at its next step
                self.write([("PEXPIRE", self.keys.lease, int(1000 * LEASE_SECONDS))], even_if_full=True)


class Leases:
    """The threads of one process queue here, so that only one of them at a time polls Redis."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._queues = PerProcess[WeakValueDictionary[str, threading.Lock]](WeakValueDictionary)

    @contextmanager
    def hold(self, name: str) -> Iterator[Lease]:
        lease = Lease(self._link, GraphKeys(check_name(name, "graph")))
        busy = Unavailable(f"another writer is busy with graph {name!r}: try again shortly")
        queue, done = self._queues.value.setdefault(name, threading.Lock()), threading.Event()
        deadline = time.monotonic() + WAIT_SECONDS
        with ExitStack() as stack:
            if not (queue.acquire(timeout=WAIT_SECONDS) or queue.acquire(timeout=self._patience(lease.keys))):
                raise busy
            stack.callback(queue.release)
            while not lease.acquire():
                if (late := time.monotonic() - deadline) > 0 and late > self._patience(lease.keys):
                    raise busy
                time.sleep(_POLL_SECONDS)
            stack.callback(lease.release)
            stack.callback(done.set)
            threading.Thread(
                target=lease.renew_until, args=[done], name="constgnn-lease", daemon=True
            ).start()
            yield lease

    def _patience(self, keys: GraphKeys) -> float:
        content, ball = self._link.ask(HOME, "MGET", keys.manifest, keys.ball)
        return 0 if content is None else patience(decode(keys.name, content, ball).info)
