"""Fourier transforms of any length and rank in n log n time, as one phase for each dimension.

A part copies a few lines into private memory, one line to a vector lane, transforms them there and copies them out.
"""

from collections.abc import Sequence

import numpy as np

from tfcompile_py.ir import TensorType
from tfcompile_py.kernels.general.contraction import plan_zeros
from tfcompile_py.kernels.general.fft.lines import Lines
from tfcompile_py.kernels.general.fft.transforms import make_transform
from tfcompile_py.kernels.general.fft.work import Tables, Work
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.llvm.builder import Builder
from tfcompile_py.target import Target

_OPERAND, _RESULT, _SCRATCH = range(3)


def plan_fft(
    operand: TensorType, result: TensorType, target: Target, *, fft_type: str, fft_length: Sequence[int]
) -> Plan:
    name = f"{fft_type.lower()} {operand}"
    if not operand.size or not result.size:
        return plan_zeros(name, result.nbytes)
    steps = [(fft_type.replace("R", ""), axis) for axis in range(-len(fft_length), -1)]
    # The last dimension is the one that is real, so it comes first on the way in and last on the way out.
    steps.insert(len(steps) if fft_type == "IRFFT" else 0, (fft_type, -1))
    between = (_SCRATCH, operand) if fft_type == "IRFFT" else (_RESULT, result)
    stops = [(_OPERAND, operand), *[between] * (len(steps) - 1), (_RESULT, result)]

    tables = Tables(np.finfo(result.dtype).dtype)
    passes = [
        _plan_dimension(kind, axis, fft_length[axis], stops[step], stops[step + 1], tables, target)
        for step, (kind, axis) in enumerate(steps)
    ]
    points = max(operand.size, result.size)
    return Plan(
        name,
        [phase for phase, _ in passes],
        tables.arrays,
        scratch_bytes=operand.nbytes if stops[1][0] == _SCRATCH else 0,
        private_bytes=max(nbytes for _, nbytes in passes),
        flops=int((2.5 if "R" in fft_type else 5) * points * np.log2(fft_length).sum()),
    )


def _plan_dimension(
    kind: str,
    axis: int,
    length: int,
    source: tuple[int, TensorType],
    destination: tuple[int, TensorType],
    tables: Tables,
    target: Target,
) -> tuple[Phase, int]:
    """The phase, and its private bytes. The source may also be the destination."""
    transform = make_transform(kind, length, tables, target)
    reading, writing = (Lines.along(tensor, axis) for _, tensor in (source, destination))
    bytes_per_line = Work.PLANES * transform.capacity * tables.dtype.itemsize
    lanes = 1
    while lanes < reading.count and lanes * 2 * tables.dtype.itemsize <= target.vector_bytes:
        if lanes * 2 * bytes_per_line > target.l2_bytes // 2:
            break
        lanes *= 2

    def emit(b: Builder, frame: Frame) -> None:
        buffers = [pointer.view(tables.dtype) for pointer in (frame.operands[0], frame.results[0], frame.scratch)]
        constants = [pointer.view(tables.dtype) for pointer in frame.constants]
        with b.loop(frame.end, start=frame.begin) as part:
            work = Work.within(frame.private.view(tables.dtype), transform.capacity, lanes, constants)
            reading.load(buffers[source[0]], part * lanes, work)
            transform.emit(work)
            writing.store(buffers[destination[0]], part * lanes, work, transform.scale)

    parts = -(-reading.count // lanes)
    cycles = parts * transform.capacity * (2 * transform.capacity.bit_length() + 2 * lanes)
    return Phase(emit, parts, cycles), lanes * bytes_per_line
