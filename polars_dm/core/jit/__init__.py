"""Numba decorators and intrinsics. Only this package uses Numba's private API. Import it lazily."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from polars_dm.core.jit import interpreter
from polars_dm.core.jit.cache import KernelCache
from polars_dm.core.jit.compiler import HelperCompiler, KernelCompiler
from polars_dm.core.source_digest import compute_source_digest

# Without reference counting a kernel cannot allocate, but compiles and passes arrays faster.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
_IMPORT_ROOT = Path(__file__).parents[__name__.count(".") + 1]


def jit_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL; the caller allocates every array.

    Until it is compiled or cached, calls on small inputs are interpreted.
    """
    # Numba names its cache after the function, and misses changes to imported helpers and constants.
    function.__qualname__ += f"_{compute_source_digest(_IMPORT_ROOT, function.__module__)}"
    dispatcher = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Numba found no usable cache directory.
        dispatcher._cache = KernelCache(function)
    compile_for_arguments = dispatcher._compile_for_args

    def run_uncompiled(*arguments: Any) -> Any:
        is_cached = isinstance(dispatcher._cache, KernelCache) and dispatcher._cache.has_index()
        if interpreter.is_enabled() and not is_cached and not dispatcher.overloads:
            result = interpreter.interpret_call(function, arguments)
            if result is not NotImplemented:
                return result
        return compile_for_arguments(*arguments)(*arguments)

    # Numba calls this only for a signature that is not loaded, so compiled calls have no overhead.
    dispatcher._compile_for_args = lambda *_: run_uncompiled
    return cast(F, dispatcher)


def jit_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(**_HELPER_OPTIONS)(function))


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small helper that is inlined into its callers."""
    return cast(F, numba.njit(forceinline=True, **_HELPER_OPTIONS)(function))


as_int = cast(Callable[[Any], int], np.int64)
"""Cast to int64. Use it on constants too: Numba specializes a helper for each literal argument."""


def interpret_as[F](python_function: Callable[..., Any]) -> Callable[[F], F]:
    """Give an intrinsic its interpreted form. Without one, a kernel that reaches the intrinsic is compiled."""

    def register_intrinsic(definition: F) -> F:
        interpreter.REPLACEMENTS[definition] = python_function
        return definition

    return register_intrinsic


@interpret_as(lambda array, offset: None)
@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Prefetch the element of `array` at the flat `offset` into the cache. An out-of-range offset is ignored."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], function_type)
        builder.call(function, [address, int32(0), int32(3), int32(1)])
        return context.get_dummy_value()

    return types.void(array, types.int64), emit_code


@interpret_as(lambda word: (word & -word).bit_length() - 1)
@intrinsic
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """The index of the lowest set bit of the int64 `word`, which must not be 0."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit_code


def declare_llvm_function(builder: Any, signature: Any, name: str) -> Any:
    """For intrinsics: the LLVM function `name`, declared in the module of `builder` on first use."""
    return cgutils.get_or_insert_function(builder.module, signature, name)


def allocate_variable(builder: Any, initial_value: Any) -> Any:
    """For intrinsics: a pointer to a new stack variable."""
    return cgutils.alloca_once_value(builder, initial_value)


def emit_range_loop(builder: Any, start: Any, stop: Any) -> Any:
    """For intrinsics: a context manager whose body is emitted inside a loop. Its value has the `index`."""
    return cgutils.for_range(builder, stop, start=start)
