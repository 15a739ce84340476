"""Numba compiler pipelines that run LLVM's optimizer and code generator once per kernel.

By default Numba optimizes each helper and generates its machine code, then links its IR into each caller and
repeats both. It also optimizes the wrapper that unboxes a kernel's arguments, which is often the larger function.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Only shrink the IR before it is linked. The kernel's module pipeline repeats Numba's function passes."""
        module.data_layout = self._codegen._data_layout
        pass_manager = binding.create_new_module_pass_manager()
        pass_manager.add_sroa_pass()
        pass_manager.add_instruction_combine_pass()
        pass_manager.add_simplify_cfg_pass()
        pass_manager.run(module, self._codegen._pass_builder())


class _HelperLibrary(_Library):
    """IR that is only linked into callers, and never added to the execution engine."""

    @property
    def codegen(self) -> Any:
        return _DetachedCodegen(self._codegen)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _DetachedCodegen:
    """A codegen whose `set_env` does nothing, because a helper's environment variable has no address."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _KernelLibrary(_Library):
    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if function.name.startswith("_ZN7cpython"):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(ir_module)

    def _optimize_final_module(self) -> None:
        # Unlike the base class, run no preliminary pipeline to prune reference counts: kernels have none.
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class _Compiler(Compiler):
    library_class: type[_Library]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(_Compiler):
    library_class = _HelperLibrary


class KernelCompiler(_Compiler):
    library_class = _KernelLibrary
