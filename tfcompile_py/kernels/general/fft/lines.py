"""Copy the lines of a tensor to and from a `Work`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfcompile_py.ir import TensorType
from tfcompile_py.kernels.general.axes import Axes, stride_of
from tfcompile_py.kernels.general.elements import part_count
from tfcompile_py.kernels.general.fft.work import Work
from tfcompile_py.llvm.builder import Expr, Index, Pointer


@dataclass(frozen=True)
class Lines:
    """Lines of `points` points, each of `parts` floats. Offsets and strides count floats."""

    others: Axes
    points: int
    parts: int
    stride: int

    @staticmethod
    def along(tensor: TensorType, axis: int) -> "Lines":
        dimension, parts = axis % len(tensor.shape), part_count(tensor.dtype)
        shape = (*tensor.shape, parts)
        others, length = Axes.except_for(shape, [dimension, len(tensor.shape)]), shape[dimension]
        if parts == 1 and length % 2 == 0:
            return Lines(others, length // 2, 2, 2)
        return Lines(others, length, parts, stride_of(shape, dimension))

    @property
    def count(self) -> int:
        return self.others.count

    def load(self, tensor: Pointer, first: Expr, work: Work) -> None:
        for outside, inside, lanes in self._blocks(tensor, first, work):
            for address, value in zip(inside, _transpose([row.load(lanes) for row in outside]), strict=True):
                address.store(value)

    def store(self, tensor: Pointer, first: Expr, work: Work, scale: float) -> None:
        for outside, inside, lanes in self._blocks(tensor, first, work):
            for address, value in zip(outside, _transpose([row.load(lanes) for row in inside]), strict=True):
                address.store(value if scale == 1 else value * scale)

    def _blocks(
        self, tensor: Pointer, first: Expr, work: Work
    ) -> Iterator[tuple[list[Pointer], list[Pointer], int | None]]:
        """Open the loops of a copy. Each yields the rows of a square block in the tensor and in the work, and its side.

        Lanes past the last line repeat it, so they store what it stores.
        """
        b, lanes = work.b, work.lanes
        planes = [work.data.real, work.data.imag][: self.parts]

        def line(lane: Index) -> Pointer:
            return tensor + self.others.offset_at(b.minimum(first + lane, self.count - 1))

        step = lanes // self.parts
        whole = self.points // step * step if lanes > 1 and self.stride == self.parts else 0
        if whole:
            lines = [line(lane) for lane in range(lanes)]
            with b.loop(whole, step=step) as point:
                inside = [plane + (point + k) * lanes for k in range(step) for plane in planes]
                yield [start + point * self.stride for start in lines], inside, lanes
        if whole < self.points:
            with b.loop(lanes) as lane, b.loop(self.points, start=whole) as point:
                for part, plane in enumerate(planes):
                    yield [line(lane) + point * self.stride + part], [plane + point * lanes + lane], None


def _transpose(rows: Sequence[Expr]) -> Sequence[Expr]:
    """Transpose a square of vectors by exchanging ever larger blocks across the diagonal."""
    side = len(rows)
    for level in range(side.bit_length() - 1):
        block = 1 << level
        upper = [side + lane - block if lane & block else lane for lane in range(side)]
        lower = [pick + block for pick in upper]
        rows = [rows[i & ~block].shuffle(lower if i & block else upper, rows[i | block]) for i in range(side)]
    return rows
