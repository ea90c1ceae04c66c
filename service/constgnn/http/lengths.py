"""Limits on the lists in a body, checked on its bytes."""

import numpy as np

from constgnn.operations.candidates import check_targets
from constgnn.operations.schemas.classes import GraphBody
from constgnn.operations.schemas.embeddings import Body
from constgnn.settings import Settings
from constgnn_storage.arrays import Bytes
from constgnn_storage.errors import InvalidRequest, TooLarge
from constgnn_storage.jit import kernel
from constgnn_storage.names import MAX_WIDTH
from constgnn_storage.sampling.subgraphs import MOST_NODES, check_size

_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\,:[]{}'


def check_batch(nodes: int, settings: Settings) -> None:
    if nodes > settings.max_batch:
        raise TooLarge(f"{nodes} nodes are more than this server's limit of {settings.max_batch} a request")


def check_lengths(schema: type[Body], content: bytearray, settings: Settings) -> None:
    """Refuse what no operation would take for its size, before a parser makes millions of objects of it."""
    text = np.frombuffer(content, np.uint8)

    def length(field: str) -> int:
        return _list_length(text, np.array(list(field.encode()), np.uint8)) * (field in schema.model_fields)

    if schema is GraphBody:
        check_size(max(length("nodes"), length("features")), length("edges"))
    else:
        check_batch(max(length("nodes"), length("edges")), settings)
    check_targets(length("targets"), settings)
    lists, widest = _nesting(text)
    if widest > MAX_WIDTH:
        raise InvalidRequest(
            f"the body has an object or an inner list of {widest:,} items, but an edge has two ends and a "
            f"row of features at most {MAX_WIDTH:,} numbers"
        )
    if lists > len(text) // len("[0,1],") + MOST_NODES:  # only rows of features can be shorter than an edge
        raise InvalidRequest(f"the body has {lists:,} lists, which are too short to be edges")


@kernel
def _list_length(text: Bytes, field: Bytes) -> int:
    """How many items a JSON object has in its list of this name, or 1 if that has none, or is missing.

    Unlike a parser, it lets other threads run. What is not JSON is left for the parser to refuse.
    """
    depth = commas = at = start = end = 0
    named = listed = False
    while at < len(text):
        byte = text[at]
        if byte == _QUOTE:
            start, end = at + 1, _closing_quote(text, at)
            at = end
        elif byte == _COLON and depth == 1:
            named = end - start == len(field)
            for place in range(len(field)):
                named = named and text[start + place] == field[place]
        elif byte in (_OPEN_LIST, _OPEN_OBJECT):
            listed = named and byte == _OPEN_LIST if depth == 1 else listed
            depth += 1
        elif byte in (_CLOSE_LIST, _CLOSE_OBJECT):
            depth -= 1
        elif byte == _COMMA and depth == 2 and listed:
            commas += 1
        at += 1
    return commas + 1


@kernel
def _nesting(text: Bytes) -> tuple[int, int]:
    """How many lists a JSON text has, and the most plain items in a row outside its outermost lists."""
    lists = depth = run = widest = at = 0
    while at < len(text):
        if text[at] == _QUOTE:
            at = _closing_quote(text, at)
        elif text[at] == _OPEN_LIST:
            lists, depth, run = lists + 1, depth + 1, 0
        elif text[at] == _CLOSE_LIST:
            depth, run = depth - 1, 0
        elif text[at] == _COMMA and depth != 1:
            run += 1
            widest = max(widest, run + 1)
        at += 1
    return lists, widest


@kernel
def _closing_quote(text: Bytes, at: int) -> int:
    at += 1
    while at < len(text) and text[at] != _QUOTE:
        at += 2 if text[at] == _BACKSLASH else 1
    return at
