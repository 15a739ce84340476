import itertools
import math
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from polars_dm.api.compilation import WORKLOADS, make_workload_frame
from polars_dm.core.jit import as_int, count_trailing_zeros, interpreter, jit_inline, jit_kernel
from polars_dm.core.parallel import set_thread_role
from tests.interpreter_check import compare_with_interpreter

INTEGERS = [0, 1, -1, 7, -200, 2**31 - 1, 2**62 + 1, 2**63 - 1, -(2**63) + 1]


@pytest.fixture
def enable_interpreter(monkeypatch, tmp_path):
    """A function that sets the time budget, and gives the kernels defined later a separate cache."""

    def enable(seconds=60.0):
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
        monkeypatch.setattr(interpreter._TimeBudget, "remaining_seconds", seconds)

    return enable


@jit_inline
def multiply(left, right):
    return left * right


@jit_kernel
def apply_integer_operators(left, right, output):
    a, b = left[0], right[0]
    output[0], output[1], output[2] = a + b >> 3, a - b >> 3, multiply(a, b) >> 3
    output[3], output[4], output[5] = (a ^ b) >> 3, a << 33 >> 3, np.uint64(a) * np.uint64(b) >> np.uint64(3)
    output[6], output[7] = a // (b | 1), a % (b | 1)
    output[8], output[9] = (a > 0) + (b > 0) + ~(a > 1), count_trailing_zeros(as_int(a) | 256)
    left[0] += b


@pytest.mark.parametrize("dtypes", [("i8", "i8"), ("u8", "u8"), ("u8", "i8"), ("i4", "u1"), ("u1", "u1")])
def test_integer_operators_wrap_around_as_compiled(dtypes):
    with compare_with_interpreter() as counts:
        for values in itertools.product(INTEGERS, repeat=2):
            operands = [np.array([value]).astype(dtype) for value, dtype in zip(values, dtypes, strict=True)]
            apply_integer_operators(*operands, np.zeros(10, np.int64))
    assert counts == {("apply_integer_operators", True): len(INTEGERS) ** 2}


@jit_kernel
def apply_float_operators(a, b, output):
    output[0], output[1], output[2], output[3] = a / b, a**3, min(a, b), max(a, b, 0)
    output[4] = np.int64(np.float64(a).view(np.int64) >> 1).view(np.float64)


def test_float_operators_round_as_compiled():
    values = [0.0, -0.0, 0.1, -1.7, 1e300, 5e-324, math.inf, math.nan]
    with compare_with_interpreter() as counts:
        for a, b in itertools.product(values, repeat=2):
            apply_float_operators(a, b, np.zeros(5))
    assert counts == {("apply_float_operators", True): len(values) ** 2}


@pytest.mark.parametrize("name", WORKLOADS)
def test_interpreted_kernels_store_the_same_values_as_compiled(name):
    with set_thread_role("task"), compare_with_interpreter() as counts:
        WORKLOADS[name](make_workload_frame(40))
    assert counts
    if name.startswith("tree"):
        assert all(is_interpreted for _, is_interpreted in counts)


def define_kernel():
    @jit_kernel
    def increment_all(counts, values):
        for index in range(len(counts)):
            counts[index] += 1
        return values[0] * 2

    return increment_all


@pytest.mark.parametrize(
    ("size", "dtype", "is_compiled"),
    [(3, np.float64, False), (3, np.float32, True), (interpreter.MAX_LOOP_LENGTH + 1, np.float64, True)],
)
def test_unsupported_or_large_call_is_undone_and_compiled(enable_interpreter, size, dtype, is_compiled):
    enable_interpreter()
    kernel, counts = define_kernel(), np.zeros(size, np.int64)
    assert kernel(counts, np.ones(1, dtype)) == 2
    assert (counts == 1).all()
    assert bool(kernel.overloads) == is_compiled


def test_repeated_calls_are_compiled_and_then_loaded_from_the_cache(enable_interpreter):
    enable_interpreter(0.02)
    kernel, counts, call_count = define_kernel(), np.zeros(100, np.int64), 0
    while not kernel.overloads:
        kernel(counts, np.ones(1))
        call_count += 1
    assert (counts == call_count).all()
    enable_interpreter()
    kernel = define_kernel()
    kernel(counts, np.ones(1))
    assert kernel.stats.cache_hits.total() == 1


def test_small_fit_with_an_empty_cache_compiles_nothing(tmp_path):
    script = (
        "import polars as pl, polars_dm;"
        "frame = pl.DataFrame({'x': [1.5, None, 8, 9] * 10, 'y': list('aabb') * 10});"
        "assert frame.dm.predict(frame.dm.tree_fit('y'))['prediction'].equals(frame['y'])"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    del environment["POLARS_DM_INTERPRETER_SECONDS"]
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    assert not list(tmp_path.rglob("*.nb*"))
