"""The graphs of one folder that a process has open."""

import os
import threading
import weakref
from pathlib import Path

from constgnn_storage.names import check_name
from constgnn_storage.stores.embedded.follower import Follower
from constgnn_storage.stores.embedded.log import FILE, Log

_LOOK_EVERY = 1.0


class Followers:
    """A deleted file keeps its room while it is mapped. So a thread lets go of those that nobody asks for."""

    def __init__(self, folder: Path) -> None:
        self.known: dict[str, Follower] = {}
        self._folder, self._unwatched, self._alive = folder, threading.Lock(), threading.Lock()
        self._alive.acquire()
        weakref.finalize(self, self._alive.release)  # an Event has a lock that a fork could leave held

    def of(self, name: str) -> Follower | None:
        """The inode tells when a folder was swapped for another, whose log needs its own connection."""
        # Joined as text, since pathlib would take longer than the whole look-up on every request.
        path = f"{self._folder}{os.sep}{check_name(name, 'graph')}{os.sep}{FILE}"
        try:
            inode = os.stat(path).st_ino  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return None
        follower = self.known.get(name)
        if follower is None or follower.inode != inode:
            if not (log := Log(self._folder / name)).exists:
                return None
            follower = self.known[name] = Follower(self._folder / name, log, inode)
            if self._unwatched.acquire(blocking=False):
                watched = weakref.ref(self), self._alive
                threading.Thread(target=_watch, args=watched, name="constgnn-unmap", daemon=True).start()
        return follower

    def forget_deleted(self) -> None:
        for follower in list(self.known.values()):
            follower.let_go()


def _watch(watched: weakref.ref[Followers], alive: threading.Lock) -> None:
    while not alive.acquire(timeout=_LOOK_EVERY) and (followers := watched()):
        followers.forget_deleted()
        del followers
