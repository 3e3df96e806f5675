"""Put machine code into this process with LLVM's own linker."""

import functools
import threading
from collections.abc import Iterable, Sequence

import llvmlite.binding as llvm
from llvmlite import ir

from tfcompile_py.errors import ArtifactError
from tfcompile_py.llvm.builder import Builder
from tfcompile_py.target import Target

_linking = threading.Lock()


@functools.cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, reloc="pic")


class Library:
    """Loaded code, which is unmapped when the last reference to this goes."""

    def __init__(self, code: bytes, symbols: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        _machine()
        try:
            with _linking:
                self._linker = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
                self._addresses = builder.link(self._linker, "model")
        except RuntimeError as error:
            raise ArtifactError(f"the compiled object cannot be loaded into this process: {error}") from error

    def __getitem__(self, symbol: str) -> int:
        return self._addresses[symbol]

    def __del__(self) -> None:
        # The code must be released before the linker that holds it.
        self.__dict__.pop("_addresses", None)


class Glue:
    """A few generated functions that stand between Python and a model."""

    def __init__(self) -> None:
        self._module = ir.Module()
        self._module.triple = llvm.get_process_triple()

    def function(self, name: str, returns: ir.Type, parameters: Sequence[ir.Type]) -> Builder:
        function = ir.Function(self._module, ir.FunctionType(returns, parameters), name)
        return Builder(function, Target(self._module.triple, "generic"))

    def load(self, *symbols: str) -> Library:
        return Library(_machine().emit_object(llvm.parse_assembly(str(self._module))), symbols)


def call_address(b: Builder, address: ir.Value, returns: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    """Call the function whose address is the given integer."""
    function_type = ir.FunctionType(returns, [argument.type for argument in arguments])
    return b.ir.call(b.ir.inttoptr(address, function_type.as_pointer()), arguments)
