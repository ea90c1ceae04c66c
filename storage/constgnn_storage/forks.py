"""What a forked process must not take over: threads that it does not have, and the locks that they held."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import cached_property
from threading import RLock
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakSet

# Later hooks run first. Ours wait for threads that may need filelock, which its own hook shuts them out of.
import filelock  # noqa: F401
from numba.core.compiler_lock import global_compiler_lock

_Value = TypeVar("_Value")
_Arguments = ParamSpec("_Arguments")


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


_RENEWED: WeakSet[PerProcess[Any]] = WeakSet()


def _start_afresh() -> None:
    global_compiler_lock.release()
    for each in list(_RENEWED):
        each.renew()
    # In Python 3.11, all instances share a lock for each cached property.
    modules = [module for name, module in sys.modules.items() if name.startswith("constgnn") and module]
    for owner in {part for module in modules for part in vars(module).values() if isinstance(part, type)}:
        for member in vars(owner).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = RLock()


os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=_start_afresh,
)
