"""How kernels are compiled: cached on disk, and run without the GIL."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    return _compiled(function)


def reordering_kernel(function: _Function) -> _Function:
    """A kernel whose sums may be taken in any order, as a matrix product's are. That lets them vectorise."""
    return _compiled(function, fastmath={"contract", "reassoc"})


def borrowing_kernel(function: _Function) -> _Function:
    """One that also makes no array, and so counts no references. Those cost more than a short inner loop."""
    return _compiled(function, _nrt=False, forceinline=True, fastmath={"reassoc"})


def _compiled(function: _Function, **options: Any) -> _Function:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return cast(_Function, compiled)


def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], shape)
        read, keep_close, data = word(0), word(3), word(1)
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), read, keep_close, data])

    return numba.void(numba.intp), generate


prefetch: Callable[[Any], None] = intrinsic(_prefetch)
"""Inside a kernel, start loading the cache line at an address. It never faults."""


def _fence(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("acq_rel")

    return numba.void(), generate


fence: Callable[[], None] = intrinsic(_fence)
"""Inside a kernel, keep earlier stores before later stores, and earlier loads before all that follows."""


def _copy_memory(typing_context: Any, to: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ends = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, *ends, arguments[2], 1)

    return numba.void(numba.intp, numba.intp, numba.intp), generate


copy_memory: Callable[[Any, Any, int], None] = intrinsic(_copy_memory)
"""Inside a kernel, copy so many bytes to the first address from the second."""


def _from_place(typing_context: Any, rows: Any, row: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(rows)(context, builder, arguments[0])
        start = builder.add(builder.mul(arguments[1], builder.extract_value(array.shape, 1)), arguments[2])
        return builder.gep(array.data, [start])

    return numba.types.CPointer(rows.dtype)(rows, numba.intp, numba.intp), generate


from_place: Callable[[Any, Any, Any], Any] = intrinsic(_from_place)
"""Inside a kernel, a pointer to `rows[row, place]` of a contiguous array. A slice would cost many checks."""
