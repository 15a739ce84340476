"""Differential testing of the kernel interpreter against the compiled kernels."""

import inspect
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from numba.core.registry import CPUDispatcher

from polars_dm.core.jit import interpreter


def list_writable_arrays(value):
    if isinstance(value, tuple):
        return [array for item in value for array in list_writable_arrays(item)]
    return [value] if isinstance(value, np.ndarray) and value.flags.writeable else []


@contextmanager
def compare_with_interpreter(max_seconds=10.0):
    """Run each kernel call both ways and assert equal results. Counts calls by (name, whether it was interpreted)."""
    call_compiled, counts = CPUDispatcher.__call__, Counter()

    def call_both(kernel, *positional, **keywords):
        arguments = inspect.signature(kernel.py_func).bind(*positional, **keywords).args
        arrays, name = list_writable_arrays(arguments), kernel.__name__
        inputs = [array.copy() for array in arrays]
        with patch.object(interpreter._TimeBudget, "remaining_seconds", max_seconds):
            interpreted = interpreter.interpret_call(kernel.py_func, arguments)
        counts[name, interpreted is not NotImplemented] += 1
        outputs = [array.copy() for array in arrays]
        if interpreted is not NotImplemented:
            for array, original in zip(arrays, inputs, strict=True):
                array[...] = original
        result = call_compiled(kernel, *arguments)
        if interpreted is NotImplemented:
            expected_outputs = inputs
        else:
            expected_outputs = arrays
            assert repr(interpreted) == repr(result), name
        for index, (actual, expected) in enumerate(zip(outputs, expected_outputs, strict=True)):
            # The second test accepts NaNs that differ in sign.
            is_equal = actual.tobytes() == expected.tobytes() or repr(actual.tolist()) == repr(expected.tolist())
            assert is_equal, (name, index, actual, expected)
        return result

    with patch.object(CPUDispatcher, "__call__", call_both):
        yield counts
