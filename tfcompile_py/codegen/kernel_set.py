"""The kernels of one CPU, as functions of plain pointers. Equal code is kept once."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from tfcompile_py.codegen import xla_ir
from tfcompile_py.codegen.threads import count_workers, emit_launcher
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
_LINES_PER_CYCLE = 100  # Of XLA's code for one element, once it is vectorised.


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
            x, y, z = fusion.workgroups
            with b.loop(z) as k, b.loop(y) as j, b.loop(x) as i:
                _call_fusion(b, fusion, pointers, [i, j, k])
        return self._keep(self.loops, fusion.name, _join(module, body))

    def add_shared_fusion(self, fusion: Fusion, threads: int) -> str | None:
        """A function of the operands, the results, any pointer and the pool; None unless it is worth sharing out."""
        buffers = [*fusion.operands, *fusion.results]
        if threads == 1 or fusion.workgroups != (1, 1, 1) or not (found := xla_ir.with_range(fusion.function)):
            return None
        body, trips = xla_ir.translate(found[0], _BODY, _least_alignment(buffers)), found[1]
        made, read = (max((x.type.size for x in group), default=0) for group in (fusion.results, fusion.operands))
        cycles = max(made * body.count("\n") / _LINES_PER_CYCLE, read / 4 if "reduce" in fusion.name else 0)
        if (workers := count_workers(trips, cycles, threads)) == 1:
            return None
        module, index = ir.Module(), np.dtype(f"int{8 * self.target.pointer_bytes}")
        parameters = [*[ADDRESS] * (len(buffers) + 1), index, index]
        with define(module, self.target, f"{_BODY}.range", parameters, internal=True) as (
            b,
            (*pointers, _, begin, end),
        ):
            _call_fusion(b, fusion, pointers, [begin, end])
        emit_launcher(b.function, self.target, _ENTRY, trips, workers, 0)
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


def _call_fusion(b: Builder, fusion: Fusion, pointers: Sequence[Pointer], workgroup: Sequence[Expr]) -> None:
    sizes = [buffer.type.nbytes for buffer in (*fusion.operands, *fusion.results)]
    arguments = _slots(b, [slot for pair in zip(pointers, sizes, strict=True) for slot in pair])
    b.call(
        _BODY, POINTER, [_slots(b, [_slots(b, fusion.workgroups), _slots(b, workgroup), len(sizes), arguments]).value]
    )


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
    return "\n".join([*(str(value) for name, value in wrapper.globals.items() if name != _BODY), body])
