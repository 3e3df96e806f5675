"""The kernels of one CPU, as functions of plain pointers. Equal code is kept once."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from tfcompile_py.codegen import xla_ir
from tfcompile_py.codegen.threads import emit_launcher
from tfcompile_py.kernels import Frame, Phase
from tfcompile_py.llvm.builder import ADDRESS, POINTER, Builder, Expr, Pointer
from tfcompile_py.llvm.functions import call, define, null
from tfcompile_py.schedule.steps import Buffer, Function, Fusion
from tfcompile_py.target import Target

_ENTRY = "tfcompile.entry"  # What a module calls its one public function, until the module's hash is known.
_BODY = "tfcompile.body"
# A kernel this small costs less than the call, and inlining it keeps a loop's counters in registers.
_INLINE_BYTES = 128
_INLINE_CHARACTERS = 3000


@dataclass(frozen=True)
class Parameters:
    """The dtypes of a plan's pointers."""

    operands: Sequence[np.dtype]
    results: Sequence[np.dtype]
    constants: Sequence[np.dtype]
    may_overlap: bool = False  # Whether a result may lie over an operand.

    @property
    def count(self) -> int:
        """With the scratch and the private bytes."""
        return len(self.operands) + len(self.results) + len(self.constants) + 2

    def frame(self, pointers: Sequence[Pointer], begin: Expr, end: Expr) -> Frame:
        remaining = iter(pointers)
        groups = (self.operands, self.results, self.constants)
        operands, results, constants = ([next(remaining).view(dtype) for dtype in group] for group in groups)
        scratch, private = remaining
        return Frame(operands, results, constants, scratch, private, begin, end)


class KernelSet:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.generated: dict[str, str] = {}  # Modules of our own code, by the name of their public function.
        self.loops: dict[str, str] = {}  # Modules of XLA's code.
        self._names: dict[bytes, str] = {}

    def _keep(self, modules: dict[str, str], label: str, source: str) -> str:
        digest = hashlib.sha256(source.encode()).digest()
        if digest not in self._names:
            self._names[digest] = name = f"{'_'.join(re.findall('[A-Za-z0-9]+', label))[:60]}.{len(self._names)}"
            modules[name] = source.replace(_ENTRY, name)
        return self._names[digest]

    def add_phase(self, label: str, phase: Phase, parameters: Parameters, workers: int, private_stride: int) -> str:
        """A function of the operands, results, constants, scratch and private bytes; with workers, also the pool."""
        module, pointers = ir.Module(), [ADDRESS] * parameters.count
        if workers == 1:
            with define(module, self.target, _ENTRY, pointers) as (b, arguments):
                phase.emit(b, parameters.frame(arguments, b.index(0), b.index(phase.parts)))
        else:
            index = np.dtype(f"int{8 * self.target.pointer_bytes}")
            with define(module, self.target, _BODY, [*pointers, index, index], internal=True) as (b, arguments):
                phase.emit(b, parameters.frame(arguments[:-2], *arguments[-2:]))
            emit_launcher(b.function, self.target, _ENTRY, phase.parts, workers, private_stride)
        shared = len(parameters.operands) + len(parameters.results) if parameters.may_overlap else 0
        for argument in b.function.args[shared : parameters.count]:
            argument.add_attribute("noalias")  # It allows one buffer as two operands, since neither is written.
        return self._keep(self.generated, label, str(module))

    def add_fusion(self, fusion: Fusion, in_loop: bool) -> str:
        """A function of the operands and the results."""
        buffers = [*fusion.operands, *fusion.results]
        body = xla_ir.translate(fusion.function, _BODY, _least_alignment(buffers))
        small = len(body) <= _INLINE_CHARACTERS and min(each.type.nbytes for each in fusion.results) <= _INLINE_BYTES
        module = ir.Module()
        with define(module, self.target, _ENTRY, [ADDRESS] * len(buffers), inline=small and in_loop) as (b, pointers):
            sizes = [buffer.type.nbytes for buffer in buffers]
            arguments = _slots(b, [slot for pair in zip(pointers, sizes, strict=True) for slot in pair])
            x, y, z = fusion.workgroups
            with b.loop(z) as k, b.loop(y) as j, b.loop(x) as i:
                frame = _slots(b, [_slots(b, fusion.workgroups), _slots(b, [i, j, k]), len(buffers), arguments])
                b.call(_BODY, POINTER, [frame.value])
        return self._keep(self.loops, fusion.name, _join(module, body))

    def add_comparator(self, less: Function, buffers: Sequence[Buffer]) -> str:
        """A function of two pointers for each buffer, which returns a bool."""
        body = xla_ir.translate(less, _BODY, _least_alignment(buffers))
        module, parameters = ir.Module(), [ADDRESS] * 2 * len(buffers)
        with define(module, self.target, _ENTRY, parameters, returns=bool, inline=True) as (b, pointers):
            result = _slots(b, [0])
            call(b, _BODY, result, null(b), _slots(b, pointers), null(b), null(b), null(b))
            b.ir.ret(result.view(bool).load().value)
        return self._keep(self.loops, "less", _join(module, body))


def _least_alignment(buffers: Sequence[Buffer]) -> int:
    return min(buffer.type.dtype.alignment for buffer in buffers)


def _slots(b: Builder, values: Sequence[Pointer | Expr | int]) -> Pointer:
    """An array on the stack with eight bytes for each value, as XLA's code expects on every target."""
    slots = Pointer(b, b.allocate(ir.IntType(64), len(values)), np.dtype(np.int64))
    for index, value in enumerate(values):
        if isinstance(value, Pointer):
            (slots + index).view(ADDRESS).store(Expr(b, value.value, ADDRESS))
        else:
            slots[index] = value if isinstance(value, int) else value.astype(np.int64)
    return slots


def _join(wrapper: ir.Module, body: str) -> str:
    """One module, so that the body is inlined before it is optimised."""
    return f"{wrapper.globals[_ENTRY]}\n{body}"
