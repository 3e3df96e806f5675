"""Small functions that stand in for instructions, written only for the types that a module uses."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Builder, Expr, llvm_type
from tfcompile_py.target import Target


class Substitutes:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._module = ir.Module()

    def define(
        self, name: str, parameters: Sequence[np.dtype], result: np.dtype, lanes: int | None, body: Callable[..., Expr]
    ) -> str:
        """Return a reference to an elementwise function that is always inlined."""
        name = f"tfcompile.{name}.{lanes or 0}"
        if name not in self._module.globals:
            signature = ir.FunctionType(llvm_type(result, lanes), [llvm_type(dtype, lanes) for dtype in parameters])
            function = ir.Function(self._module, signature, name)
            function.linkage = "internal"
            function.attributes.add("alwaysinline")
            b = Builder(function, self._target)
            arguments = [Expr(b, value, dtype, lanes) for value, dtype in zip(function.args, parameters, strict=True)]
            b.ir.ret(body(*arguments).value)
        return f"@{name}"

    def __str__(self) -> str:
        """The definitions alone: intrinsics need no declaration, and a second one would be an error."""
        return "".join(f"\n{function}" for function in self._module.functions if not function.is_declaration)
