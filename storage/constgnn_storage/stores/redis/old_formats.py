"""Completing a batch that a writer of formats 1 and 2 committed and did not apply. Nothing writes these."""

import re

import hiredis

from constgnn_storage.stores.redis import scripts
from constgnn_storage.stores.redis.keys import HOME, GraphKeys
from constgnn_storage.stores.redis.link import Link


def apply_central_journal(link: Link, keys: GraphKeys, pending: bytes) -> None:
    """One hash holds all partitions' steps, each as its partition and the words of a `scripts.GUARDED`."""
    if not (old := re.fullmatch(rb"(\d+):(\d+)", pending)):
        return
    for index in range(int(old[2])):
        if (entry := link.ask(HOME, "HGET", keys.journal, b"%s:%d" % (old[1], index))) is None:
            return  # another process has finished it
        (reader := hiredis.Reader()).feed(entry)
        number, *words = reader.gets()
        if link.beside_home(int(number)):
            words[:2] = 2, words[1], keys.pending, pending
        link.ask(int(number), *scripts.GUARDED_ANYWAY, *words)
