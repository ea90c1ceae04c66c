"""Writes, as steps that Redis runs only while a guard key holds the value that the writer expects."""

from collections.abc import Iterable, Iterator, Sequence

from constgnn_storage.stores.redis.link import Command

_WORDS_A_COMMAND = 4000  # Lua unpacks at most 8,000
_WORDS_A_STEP = 20_000
_BYTES_A_STEP = 2 << 20


def guarded(guard: bytes, expected: bytes, commands: Iterable[Command]) -> Command:
    """What follows the name of a `scripts.GUARDED`."""
    words: list[bytes | str | int] = [1, guard, expected]
    for command in commands:
        words.append(len(command))
        words += command
    return tuple(words)


def stamping(stamp: bytes, before: bytes, commands: Iterable[Command], after: bytes) -> list[Command]:
    """A step that moves a partition's stamp on. One that fails half way leaves the mark '!'."""
    return [("SET", stamp, before + b"!"), *commands, ("SET", stamp, after)]


def stamped(stamp: bytes, before: bytes, commands: Iterable[Command], after: bytes) -> Command:
    """The same, to run at once and only from `before`."""
    return guarded(stamp, before, stamping(stamp, before, commands, after))


def in_commands(head: Command, words: Sequence[bytes | str | int]) -> Iterator[Command]:
    """Commands that start with `head` and together take all the words. Pairs stay together."""
    for start in range(0, len(words), _WORDS_A_COMMAND):
        yield *head, *words[start : start + _WORDS_A_COMMAND]


def in_steps(commands: Iterable[Command]) -> Iterator[list[Command]]:
    """At least one step, and each short enough not to hold up other clients."""
    step: list[Command] = []
    words = size = 0
    for command in commands:
        if words > _WORDS_A_STEP or size > _BYTES_A_STEP:
            yield step
            step, words, size = [], 0, 0
        step.append(command)
        words += len(command)
        if isinstance(command[-1], bytes):  # a command's values are all about one size
            size += len(command[-1]) * max(1, len(command) // 2 - 1)
    yield step
