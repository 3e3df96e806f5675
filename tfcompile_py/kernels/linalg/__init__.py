"""Factorisations and triangular solves in float32 and float64. Each matrix of a batch is one part."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from tfcompile_py.ir import TensorType, factorizations
from tfcompile_py.kernels.linalg import eigh, elimination, qr, svd
from tfcompile_py.kernels.linalg.matrices import Matrix, Work
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.llvm.builder import ADDRESS, Builder
from tfcompile_py.llvm.functions import define
from tfcompile_py.target import Target


@dataclass(frozen=True)
class Generator:
    title: str
    emit: Callable[..., None]  # Of a `Work`, a `Matrix` for each operand and result, and the options.
    flops: float  # For a square matrix, over the cube of its size.


# By the name of an op, or the target of a custom call.
GENERATORS = {
    "cholesky": Generator("cholesky", elimination.cholesky, 1 / 3),
    "triangular_solve": Generator("triangular solve", elimination.triangular_solve, 1),
    factorizations.LU: Generator("lu", elimination.lu, 2 / 3),
    factorizations.QR: Generator("qr", qr.qr, 4 / 3),
    factorizations.PIVOTED_QR: Generator("pivoted qr", qr.pivoted_qr, 2),
    factorizations.REFLECTORS: Generator("product of reflectors", qr.product_of_reflectors, 4 / 3),
    factorizations.EIGH: Generator("eigh", eigh.eigh, 9),
    factorizations.SVD: Generator("svd", svd.svd, 21),
}


@dataclass(frozen=True)
class Factorization:
    """The task of a claimed op. No tensor is empty, and all share the leading axes of the first."""

    generator: Generator
    operands: Sequence[TensorType]
    results: Sequence[TensorType]
    options: Mapping[str, Any]

    def plan(self, target: Target, threads: int = 1) -> Plan:
        first = self.operands[0]
        *batch, rows, columns = first.shape
        count = math.prod(batch)
        flops = round(self.generator.flops * first.size * (self._width if self._is_solve else min(rows, columns)))
        cycles = flops * first.dtype.itemsize / target.vector_bytes + 4 * first.size + 50 * count * min(rows, columns)

        def emit(b: Builder, frame: Frame) -> None:
            self._emit(b, frame)

        name = f"{self.generator.title} {first}"
        return Plan(name, [Phase(emit, count, cycles)], private_bytes=self._private_bytes(target), flops=flops)

    @property
    def _is_solve(self) -> bool:
        return "left_side" in self.options

    @property
    def _width(self) -> int:
        """The length of the rows that are taken in vectors."""
        if self._is_solve:
            return self.results[0].shape[-1 if self.options["left_side"] else -2]
        return self.operands[0].shape[-1]

    def _private_bytes(self, target: Target) -> int:
        """Generators take memory as they go, so a rehearsal tells how much."""
        with define(ir.Module(), target, "rehearsal", [ADDRESS]) as (b, (anywhere,)):
            operands, results = (
                [anywhere.view(each.dtype) for each in group] for group in (self.operands, self.results)
            )
            return self._emit(b, Frame(operands, results, [], anywhere, anywhere, b.index(0), b.index(1))).nbytes

    def _emit(self, b: Builder, frame: Frame) -> Work:
        work = Work(b, frame.private, self.operands[0].dtype, self._width)
        batch_rank = len(self.operands[0].shape) - 2
        with b.loop(frame.end, start=frame.begin) as part:
            matrices = []
            for type_, start in zip([*self.operands, *self.results], [*frame.operands, *frame.results], strict=True):
                rows, columns = (1, *type_.shape[batch_rank:])[-2:]
                matrices.append(Matrix(start + part * (rows * columns), rows, columns, columns))
            self.generator.emit(work, *matrices, **self.options)
        return work
