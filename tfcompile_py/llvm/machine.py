"""Turn LLVM IR into the bytes of one position-independent object, with the weights inside."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from tfcompile_py.errors import LimitError, TargetError
from tfcompile_py.llvm import lowering
from tfcompile_py.target import Target
from tfcompile_py.target.isolation import run_isolated
from tfcompile_py.target.llvm_jobs import create_machine

WEIGHTS = "tfcompile.weights"  # Modules declare it as an external constant.

_TIDIED = ("x86_64", "aarch64")
_QUICKLY_OPTIMIZED = 400_000  # Characters. Small models spend more of their time in scalar code.
_ALIGNMENT = 64
_MARKER = hashlib.sha256(WEIGHTS.encode()).hexdigest()
_MAX_WEIGHT_BYTES = (2 << 30) - (64 << 20)  # Code reaches its data by signed 32-bit offsets.
_TARGET_LINE = re.compile(r"^target (?:triple|datalayout) = .*$", re.MULTILINE)
_DEFINITION = re.compile(
    r"""^(define\ [^@]*@(?:"[^"]*"|[^(]+)         # Up to the name,
         \((?:[^()"]|"[^"]*"|\([^()]*\))*\)       # the parameters, whose attributes may have parentheses,
         (?:\ (?:local_)?unnamed_addr)?)(.*)$     # and what must precede function attributes.""",
    re.MULTILINE | re.VERBOSE,
)


class Weights:
    """The object's read-only array. It refers to its arrays instead of copying them, and holds equal bytes once."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._chunks: list[np.ndarray] = []
        self._offsets: dict[bytes, int] = {}

    def add(self, array: np.ndarray) -> int:
        """Return the byte offset of the array's elements, a multiple of 64."""
        chunk = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(chunk.data).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.nbytes
            self._chunks.append(chunk)
            self.nbytes += chunk.size + -chunk.size % _ALIGNMENT
        return self._offsets[digest]

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(self._offsets)).digest()

    def pieces(self) -> Iterator[memoryview | bytes]:
        for chunk in self._chunks:
            yield chunk.data
            yield bytes(-chunk.size % _ALIGNMENT)


@dataclass(frozen=True)
class Unit:
    """Code for one CPU. A function is inlined only if it is marked `alwaysinline`."""

    target: Target
    sources: Sequence[str]  # Modules of IR, which are linked together.
    entries: Collection[str]  # What other units may refer to; they may reuse every other name.
    loops: Sequence[str] = ()  # Modules of scalar loops, which LLVM vectorises before they join `sources`.


def emit_object(
    units: Sequence[Unit], exports: Collection[str], weights: Weights, dump_dir: Path | None = None
) -> bytes:
    """Link, optimise and compile units of one triple. `exports` become the object's only global symbols."""
    if weights.nbytes > _MAX_WEIGHT_BYTES:
        raise LimitError(
            f"the weights take {weights.nbytes:,} bytes, and one object holds at most {_MAX_WEIGHT_BYTES:,}. "
            "Keep them in a file with --external_weights (external_weights=True in Python)."
        )
    target = units[0].target.baseline()
    settings = (target.triple, target.cpu, target.features, lowering.abi_name(target))
    machine = create_machine(*settings)
    with _Linker(machine) as linker:
        module = linker.link([linker.parse('source_filename = "tfcompile"', target), *map(linker.load, units)])
        _internalize(module, keep=exports)
        is_large = sum(len(source) for unit in units for source in unit.sources) > _QUICKLY_OPTIMIZED
        (_tidy if is_large and target.architecture in _TIDIED else _optimize)(module, machine)
        if any(unit.target.has("avx512f") for unit in units):
            module = linker.revise(module, lowering.unmask_stores)

        # These come after optimisation, which would misread the helpers and drop those that nothing calls yet.
        late = [
            *lowering.helpers(target, [source for unit in units for source in (*unit.sources, *unit.loops)]),
            _reserve(weights),
        ]
        for source in late:
            module.link_in(linker.parse(source, target))
        _internalize(module, keep=exports)
        if dump_dir is not None:
            (dump_dir / "optimized.ll").write_text(str(module), encoding="utf-8")

        if target.architecture in ("x86_64", "aarch64"):
            return _fill(machine.emit_object(module), weights)
        bitcode = module.as_bitcode()
    # The other back ends have gaps, and LLVM reports one by ending the process.
    outcome = run_isolated("emit", bitcode, *settings)
    if not outcome.succeeded:
        raise TargetError(
            f"LLVM cannot compile this model for {target.triple} with CPU '{target.cpu}': {outcome.complaint}. "
            "Try another CPU or other features, or float32 in place of rarer types."
        )
    return _fill(outcome.result, weights)


class _Linker(ExitStack):
    """Frees its modules before their context on exit. The garbage collector might do the reverse, and crash."""

    def __init__(self, machine: llvm.TargetMachine) -> None:
        super().__init__()
        self._machine = machine
        self._heading = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        # In a shared context, earlier builds would change the names of types.
        self._context = self.enter_context(llvm.create_context())

    def parse(self, source: str, target: Target) -> llvm.ModuleRef:
        attributes = lowering.function_attributes(target)

        def stamp(definition: re.Match[str]) -> str:
            head, tail = definition.groups()
            return f"{head} {attributes}{'' if 'alwaysinline' in tail else ' noinline'}{tail}"

        source = _DEFINITION.sub(stamp, lowering.rewrite(_TARGET_LINE.sub("", source), target))
        return self.enter_context(llvm.parse_assembly(self._heading + source, self._context))

    def load(self, unit: Unit) -> llvm.ModuleRef:
        modules = [self.parse(source, unit.target) for source in unit.sources]
        if unit.loops:
            modules.append(self.link([self.parse(source, unit.target) for source in unit.loops]))
            _optimize(modules[-1], self._machine, vectorize=True)
        module = self.link(modules)
        _internalize(module, keep=unit.entries)
        return module

    def revise(self, module: llvm.ModuleRef, edit: Callable[[str], str]) -> llvm.ModuleRef:
        text = str(module)
        edited = edit(text)
        return module if edited == text else self.enter_context(llvm.parse_assembly(edited, self._context))

    def link(self, modules: Sequence[llvm.ModuleRef]) -> llvm.ModuleRef:
        """Link in pairs, because each link walks the whole destination."""
        if len(modules) == 1:
            return modules[0]
        first = self.link(modules[: len(modules) // 2])
        first.link_in(self.link(modules[len(modules) // 2 :]))
        return first


def _internalize(module: llvm.ModuleRef, keep: Collection[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name in keep or value.linkage == llvm.Linkage.private):
            value.linkage = llvm.Linkage.internal


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine, vectorize: bool = False) -> None:
    """Generated kernels choose their own vectors and unrolling."""
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=3 if vectorize else 1)
    options.loop_unrolling = options.loop_interleaving = vectorize
    options.loop_vectorization = options.slp_vectorization = vectorize
    passes = llvm.create_pass_builder(machine, options)
    repeats = llvm.create_new_module_pass_manager()
    repeats.add_merge_functions_pass()  # Networks repeat their layers, so many kernels need compiling only once.
    repeats.run(module, passes)
    passes.getModulePassManager().run(module, passes)


def _tidy(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """All that generated kernels need on a core that hides their scalar work, in a fifth of the time."""
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_merge_functions_pass()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


def _reserve(weights: Weights) -> str:
    """Define the weights as a marker and zeros, which LLVM handles ten times as fast as real bytes.

    `externally_initialized` stops it from folding those zeros into the code.
    """
    if not weights.nbytes:
        return f'@"{WEIGHTS}" = constant i8 0'
    marker, zeros = f"[{len(_MARKER)} x i8]", f"[{weights.nbytes - len(_MARKER)} x i8]"
    return (
        f'@"{WEIGHTS}" = externally_initialized constant <{{ {marker}, {zeros} }}> '
        f'<{{ {marker} c"{_MARKER}", {zeros} zeroinitializer }}>, align {_ALIGNMENT}'
    )


def _fill(blank: bytes, weights: Weights) -> bytes:
    if not weights.nbytes:
        return blank
    start = blank.index(_MARKER.encode())
    view = memoryview(blank)
    return b"".join([view[:start], *weights.pieces(), view[start + weights.nbytes :]])
