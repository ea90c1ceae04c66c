"""What a forked process must not take over: threads that it does not have, and the locks that they held."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakSet

# Later hooks run first. Ours wait for threads that may need filelock, which its own hook shuts them out of.
import filelock  # noqa: F401
from numba.core.compiler_lock import global_compiler_lock

_LONGEST_WAIT = 60.0
_FIRST_PROCESS = os.getpid()
_Value = TypeVar("_Value")
_Arguments = ParamSpec("_Arguments")


def was_forked() -> bool:
    return os.getpid() != _FIRST_PROCESS


class PerProcess(Generic[_Value]):
    """A value that each forked process makes anew, before it runs anything else."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make, self.value = make, make()
        _RENEWED.add(self)

    def renew(self) -> None:
        self.value = self._make()


class PerProcessPool(PerProcess[Executor], Executor):
    def submit(
        self, work: Callable[_Arguments, _Value], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> Future[_Value]:
        return self.value.submit(work, *args, **kwargs)


class _Products(threading.local):
    """A fork waits for the threads in `with MULTIPLYING`, which is for work that takes seconds at most.

    numpy's OpenBLAS stops its own threads at a fork. A product that was under way then hangs both processes.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _FORKING:
            _MULTIPLIERS.add(self._lock)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def pausing(self, step: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
        """For longer work, which lets a fork through whenever it calls the result."""

        def paused(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
            self._lock.release()
            try:
                step(*args, **kwargs)
            finally:
                with _FORKING:
                    self._lock.acquire()

        return paused


_RENEWED: WeakSet[PerProcess[Any]] = WeakSet()
_MULTIPLIERS: WeakSet[Any] = WeakSet()
_FORKING, _HELD = threading.RLock(), ExitStack()
MULTIPLYING = _Products()
BEFORE_FORK: list[Callable[[ExitStack], None]] = []
"""Each may put locks on the stack, which both processes release after the fork."""


def _prepare() -> None:
    """The order is that in which other threads take these locks."""
    _HELD.enter_context(_FORKING)
    for lock in list(_MULTIPLIERS):
        if lock.acquire(timeout=_LONGEST_WAIT):
            _HELD.callback(lock.release)
    for hold in BEFORE_FORK:
        hold(_HELD)
    _HELD.enter_context(global_compiler_lock)


def _resume() -> None:
    _HELD.pop_all().close()


def _start_afresh() -> None:
    _resume()
    for each in list(_RENEWED):
        each.renew()
    # In Python 3.11, all instances share a lock for each cached property.
    modules = [module for name, module in sys.modules.items() if name.startswith("constgnn") and module]
    for owner in {part for module in modules for part in vars(module).values() if isinstance(part, type)}:
        for member in vars(owner).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


os.register_at_fork(before=_prepare, after_in_parent=_resume, after_in_child=_start_afresh)
