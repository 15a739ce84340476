"""Running a kernel as Python, with the results of its compiled form, while that is faster than compiling it.

The kernel's syntax tree is rewritten to use the operators of `values`. Any exception, which includes an
unsupported operation and an exhausted time budget, undoes the call's stores, so that the caller can compile
the kernel and repeat the call. A variable has the type of its current value, whereas Numba unifies the types of
all its values, so a kernel must not assign both signed and unsigned integers to one variable.
"""

import ast
import builtins
import functools
import inspect
import math
import os
import textwrap
import threading
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from polars_dm.core.jit.values import OPERATORS, UndoLog, Unsigned, convert_value, to_signed, to_unsigned

MAX_LOOP_LENGTH = 5_000
"""A longer loop indicates an input that would exhaust the budget."""


class _TimeBudget(threading.local):
    remaining_seconds = float(os.environ.get("POLARS_DM_INTERPRETER_SECONDS", "2"))
    """CPU time for the whole process, so that repeated small calls end up compiled."""
    deadline = 0.0
    """Of this thread's current call, in `time.thread_time`."""


_budget = _TimeBudget()


def is_enabled() -> bool:
    return _TimeBudget.remaining_seconds > 0


def disable_interpreter() -> None:
    _TimeBudget.remaining_seconds = 0.0


def interpret_call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """The result of `function`, or `NotImplemented` with `arguments` unmodified."""
    undo_log: UndoLog = []
    start = time.thread_time()
    _budget.deadline = start + _TimeBudget.remaining_seconds
    try:
        with np.errstate(all="ignore"):
            return _export_result(_translate_function(function)(*convert_value(arguments, undo_log)))
    except Exception:
        # Restoring a snapshot instead would overwrite what other threads stored in the same arrays.
        for container, index, value in reversed(undo_log):
            container[index] = value
        return NotImplemented
    finally:
        _TimeBudget.remaining_seconds -= time.thread_time() - start


def _export_result(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), map(_export_result, result))
    if result is None or isinstance(result, int | float):
        return int(result) if type(result) is Unsigned else result
    raise NotImplementedError(f"the interpreter cannot return {type(result).__name__}")


def _check_deadline() -> None:
    if time.thread_time() > _budget.deadline:
        raise TimeoutError


def _make_range(*bounds: int) -> Any:
    indices = range(*bounds)
    if len(indices) > MAX_LOOP_LENGTH:
        disable_interpreter()
        raise TimeoutError
    return map(Unsigned, indices) if all(type(bound) is Unsigned for bound in bounds) else indices


def _unify_arguments(select: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max`, whose result has the common type of the arguments."""

    def apply(*values: Any) -> Any:
        result, types = select(values), set(map(type, values))
        return result if len(types) == 1 else float(result) if float in types else int(result)

    return apply


def _reinterpret_bits(value: float, cast: Callable[[Any], Any]) -> Any:
    """`value.view(dtype)`, where `cast` is the replacement of the 64-bit `dtype`."""
    if cast not in (float, to_signed, to_unsigned):
        raise NotImplementedError("view requires a 64-bit dtype")
    source = np.float64(value) if isinstance(value, float) else np.uint64(to_unsigned(value))
    return cast(source.view(np.float64 if cast is float else np.int64).item())


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in (len, bool, float, enumerate, zip)},
    **{function: function for function in (math.log, math.log2, math.log10, math.exp, math.sqrt, math.copysign)},
    **{function: function for function in (math.isnan, math.isinf, math.isfinite)},
    range: _make_range,
    min: _unify_arguments(min),
    max: _unify_arguments(max),
    abs: lambda value: to_signed(abs(value)) if type(value) is int else type(value)(abs(value)),
    int: to_signed,
    math.floor: lambda value: to_signed(math.floor(value)),
    np.int32: lambda value: to_signed(int(value) << 32) >> 32,
    np.int64: to_signed,
    np.uint64: to_unsigned,
    np.float64: float,
    np.isnan: math.isnan,
    np.sqrt: math.sqrt,
    np.rint: lambda value: float(np.rint(value)),
    np.floor: lambda value: float(np.floor(value)),
}
"""The interpreter's form of each function or intrinsic that it supports."""


class _Rewriter(ast.NodeTransformer):
    """Replaces operators by calls, and checks the deadline in each loop iteration."""

    def _call(self, name: str, *arguments: ast.expr) -> ast.Call:
        return ast.Call(ast.Name(f"__{name}"), list(arguments))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return self._call(type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self._call(type(node.op).__name__, self.visit(node.operand))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        current_value = ast.parse(ast.unparse(node.target), mode="eval").body
        return self.generic_visit(ast.Assign([node.target], ast.BinOp(current_value, node.op, node.value)))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "view":
            return self._call("view", node.func.value, *node.args)
        return node

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        node.body.insert(0, ast.Expr(self._call("check_deadline")))
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> ast.AST:
        return self.visit_For(node)


class _Namespace(dict[str, Any]):
    """Converts each name of `scope` on first use, so that a branch that is not taken may be unsupported."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope

    def __missing__(self, name: str) -> Any:
        self[name] = _convert_global(self._scope[name])
        return self[name]

    __getattr__ = dict.__getitem__


def _convert_global(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return _Namespace(vars(value))
    if hasattr(value, "py_func"):
        return _translate_function(value.py_func)
    if isinstance(value, type) and issubclass(value, tuple):
        return value
    return REPLACEMENTS[value] if callable(value) else convert_value(value, [])


@functools.cache
def _translate_function(function: Any) -> Callable[..., Any]:
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    module = ast.fix_missing_locations(ast.Module([_Rewriter().visit(definition)]))
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    namespace = _Namespace(vars(builtins) | function.__globals__ | {name: cell.cell_contents for name, cell in cells})
    internals = OPERATORS | {"view": _reinterpret_bits, "check_deadline": _check_deadline}
    namespace.update({f"__{name}": value for name, value in internals.items()}, __builtins__={})
    exec(compile(module, f"<interpreted {function.__name__}>", "exec"), namespace)
    translated: Callable[..., Any] = namespace[definition.name]
    return translated
