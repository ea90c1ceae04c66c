"""Whether the two ends of an edge table are one kind of node, going by their columns' names.

`userId,movieId` numbers users and movies separately, so reading it as one kind merges user 1 with movie 1.
Names are known to mean one kind if they agree but for words that say which end is which.
"""

import re

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Ints32
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.readers.columns import field, plain
from constgnn_storage.readers.table import Table, first

_ENDS = (
    "source|src|from|start|begin|origin|orig|head|left|first|out|one|subject|row|home|pickup|pu|departure"
    "|target|tgt|trg|dst|dest|destination|to|end|sink|tail|right|second|in|two|object|col|column|away|dropoff"
    "|do|arrival|von|nach|quelle|ziel|origen|origem|origine|destino|cible"
)
_PARTIES = (
    "sender|receiver|recipient|payer|payee|originator|beneficiary|debtor|creditor|caller|callee|calling"
    "|called|citing|citer|citee|rater|ratee|trustor|truster|trustee|winner|loser|inviter|invitee|referrer"
    "|referee|retweeter|retweeted|mentioner|mentioned|mentor|mentee|ego|alter|bait|prey|predator"
)
_RELATIVES = (
    "parent|child|ancestor|descendant|predecessor|successor|prev|previous|next|other|neighbor|neighbour"
    "|related|similar|linked|cited|cites|reference|referenced|dependency|peer|counterparty"
)
"""Beside any name, one of these is another of the same: `category,parent`."""
_ACQUAINTANCES = "friend|follower|followee|followed|following|follows|manager|supervisor|contact"
_PEOPLE = {"user", "person", "member", "account", "profile", "employee", "customer"}
_ID = "ids?|idx|index|key|name|no|num|number|code|node|vertex|edge|n|unnamed"
_ROLE = f"(?:{_ENDS}|{_PARTIES}|{_RELATIVES}|{_ACQUAINTANCES})"
_LETTERS = [("a", "b"), ("u", "v"), ("i", "j"), ("x", "y"), ("s", "t"), ("s", "d")]
_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def check_one_kind(table: Table, columns: tuple[int, int], ends: Ints32, ids: pa.LargeStringArray) -> None:
    """For a table that is read without types. `ends` are places in `ids`."""
    if not table.names or are_one_kind(*(names := [table.names[column] for column in columns])):
        return
    seen = np.zeros((2, len(ids)), np.bool_)
    seen[0, ends[0]] = seen[1, ends[1]] = True
    if (node := first(shared := seen.all(axis=0))) is None:
        return
    source, target = (
        "_".join(_nouns(name)) or role for name, role in zip(names, ("source", "target"), strict=True)
    )
    raise InvalidRequest(
        f"{table.path}: the columns {names[0]!r} and {names[1]!r} may name different things, yet they share "
        f"{shared.sum():,} id(s), such as {ids[node].as_py()!r:.80}. If those are different nodes, pass "
        f"--source-type {source} --target-type {target}. If an id is the same node in both columns, pass "
        "--shared-ids."
    )


def are_one_kind(one: str, other: str) -> bool:
    if field(one).kind and field(other).kind:  # Such a header declares the spaces of its ids.
        return True
    # Names such as "fromuser" and "nodea" cannot be cut into words.
    both = f"{plain(one)} {plain(other)}"
    if re.fullmatch(rf"(.*){_ROLE}(.*) \1{_ROLE}\2", both) or any(
        re.fullmatch(rf"(.*){a} \1{b}|(.{{3,}}){a}(.+) \2{b}\3", both) for a, b in _LETTERS
    ):
        return True
    if (nouns := _nouns(one)) == (others := _nouns(other)):
        return True
    if nouns and others:
        return (*nouns, *others) in _LETTERS
    relatives = f"{_RELATIVES}|{_ACQUAINTANCES}" if {*nouns, *others} <= _PEOPLE else _RELATIVES
    return any(re.fullmatch(f"({relatives})s?", word) for word in _words(other if nouns else one))


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _nouns(name: str) -> list[str]:
    """What is left of a name without its digits, its role and the words for an id."""
    words = (word.removesuffix("id") if len(word) > 5 else word for word in _words(name))
    return [word for word in words if not re.fullmatch(f"{_ROLE}s?|{_ID}", word)]
