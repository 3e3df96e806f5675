"""A stable merge sort of several tensors at once, by any comparator."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from tfcompile_py.ir import TensorType
from tfcompile_py.kernels.general.axes import Axes, stride_of
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.target import Target

# Takes the addresses of two records, tensor by tensor: [first's 0, second's 0, first's 1, second's 1, ...].
Comparator = Callable[[Builder, Sequence[Pointer]], Expr]

_CYCLES_PER_COMPARISON = 8


def plan_sort(tensors: Sequence[TensorType], target: Target, *, dimension: int, less: Comparator) -> Plan:
    """Sort the plan's results in place; it has no operands."""
    name, shape = f"sort {' '.join(map(str, tensors))}", tensors[0].shape
    length, stride = shape[dimension], stride_of(shape, dimension)
    lines = Axes.except_for(shape, [dimension])
    if length < 2 or not lines.count:
        return Plan(name, [])
    rounds = (length - 1).bit_length()
    # Private memory holds two copies of each tensor's line, and the rounds merge from one to the other.
    capacity = length + -length % 16
    starts = [0, *accumulate(2 * capacity * tensor.dtype.itemsize for tensor in tensors)]

    def emit(b: Builder, frame: Frame) -> None:
        private = [(frame.private.view("uint8") + at).view(t.dtype) for at, t in zip(starts, tensors, strict=False)]

        def copy_for(turn: Index) -> list[Pointer]:
            return [column + turn % 2 * capacity for column in private]

        with b.loop(frame.end, start=frame.begin) as line:
            offset = lines.offset_at(line)
            outside = [result.view(t.dtype) + offset for result, t in zip(frame.results, tensors, strict=True)]
            with b.loop(length) as i:
                _move(private, i, outside, i * stride)
            with b.loop(rounds) as turn:
                run = b.index(1) << turn
                source, destination = copy_for(turn), copy_for(turn + 1)
                with b.loop(length, step=2 * run) as start:
                    middle, stop = b.minimum(start + run, length), b.minimum(start + 2 * run, length)
                    _merge(destination, source, start, middle, stop, less)
            with b.loop(length) as i:
                _move(outside, i * stride, copy_for(rounds), i)

    cycles = tensors[0].size * rounds * _CYCLES_PER_COMPARISON
    return Plan(name, [Phase(emit, lines.count, cycles)], private_bytes=starts[-1])


def _move(destination: Sequence[Pointer], to: Expr, source: Sequence[Pointer], at: Expr) -> None:
    for written, read in zip(destination, source, strict=True):
        written[to] = read[at]


def _merge(
    destination: Sequence[Pointer], source: Sequence[Pointer], start: Expr, middle: Expr, stop: Expr, less: Comparator
) -> None:
    b = start.b
    left, right = b.variable(start), b.variable(middle)
    with b.repeat() as keep_going:
        i, j = left.get(), right.get()
        keep_going.unless((i < middle) & (j < stop))
        # Ties go to the left run, which keeps the sort stable. There is no branch to mispredict.
        from_right = less(b, [column + index for column in source for index in (j, i)])
        _move(destination, i + j - middle, source, b.select(from_right, j, i))
        left.set(i + b.index(~from_right))
        right.set(j + b.index(from_right))
    with b.loop(middle, start=left.get()) as i:
        _move(destination, i + stop - middle, source, i)
    with b.loop(stop, start=right.get()) as j:
        _move(destination, j, source, j)
