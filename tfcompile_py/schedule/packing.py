"""Lay a schedule's temporaries out again in less memory, knowing what XLA cannot.

A kernel's scratch goes where no tensor is alive, and a result may lie over the operand that dies in making it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfcompile_py.schedule.steps import Buffer, Copy, Library, Place, Schedule, Space, Step, Work

_ALIGNMENT = 16


@dataclass(frozen=True)
class Needs:
    scratch_bytes: int
    leads: Mapping[int, int]  # By operand: the result may overlap it, if it begins at least so many bytes earlier.


@dataclass(eq=False)
class _Tensor:
    nbytes: int
    first: int  # The steps between which it is alive.
    last: int
    start: int = 0  # Where XLA put it.
    leads: dict["_Tensor", int] = field(default_factory=dict)  # Over the operands of its first step.

    def clearance(self, other: "_Tensor") -> int:
        """How far before `other` it must begin, if it comes first in memory."""
        lead = self.leads.get(other, self.nbytes) if other.last == self.first else self.nbytes
        return _aligned(min(lead, self.nbytes))


class _Untraceable(Exception):
    """There is control flow, or a buffer is read that no single step wrote."""


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT


def pack(schedule: Schedule, needs: Mapping[int, Needs]) -> tuple[Schedule, dict[int, int]]:
    """The schedule in the least memory found, and the offset of each scratch. Both mappings go by a step's index."""
    unchanged = schedule, dict.fromkeys(needs, schedule.temporary_bytes)
    tracer = _Tracer(schedule)
    try:
        steps = [tracer.trace(index, step, needs.get(index)) for index, step in enumerate(schedule.steps)]
    except _Untraceable:
        return unchanged
    scratch = {index: _Tensor(each.scratch_bytes, index, index) for index, each in needs.items()}
    orders = (tracer.tensors, sorted(tracer.tensors, key=lambda tensor: -tensor.nbytes))
    nbytes, offsets = min((_place([*order, *scratch.values()]) for order in orders), key=lambda found: found[0])
    if nbytes >= schedule.temporary_bytes + max((each.scratch_bytes for each in needs.values()), default=0):
        return unchanged
    places = {number: Place(Space.TEMPORARY, offsets[tensor]) for tensor, number in tracer.allocations.items()}
    packed = replace(schedule, steps=steps, places={**schedule.places, **places}, temporary_bytes=nbytes)
    return packed, {index: offsets[tensor] for index, tensor in scratch.items()}


class _Tracer:
    """Gives each tensor in the workspace an allocation of its own."""

    def __init__(self, schedule: Schedule) -> None:
        self._places = schedule.places
        self._first_number = max(schedule.places, default=0) + 1
        self.tensors: list[_Tensor] = []
        self.allocations: dict[_Tensor, int] = {}

    def trace(self, index: int, step: Step, needs: Needs | None) -> Step:
        if isinstance(step, Copy):
            return Copy(self._read(index, step.source), self._write(index, step.destination, [step.source]))
        if not isinstance(step, Work):
            raise _Untraceable
        sources = [self._latest(buffer) for buffer in step.operands]
        operands = [self._read(index, buffer) for buffer in step.operands]
        read = step.results if isinstance(step, Library) and step.name == "sort" else step.operands  # In place.
        results = [self._write(index, buffer, read) for buffer in step.results]
        for position, lead in needs.leads.items() if needs else ():
            source, result = sources[position], self._latest(step.results[0])
            if source and result and sources.count(source) == 1:
                result.leads[source] = lead
        return replace(step, operands=operands, results=results)

    def _start(self, buffer: Buffer) -> int | None:
        if not buffer.type.nbytes or (place := self._places[buffer.allocation]).space != Space.TEMPORARY:
            return None
        return place.position + buffer.offset

    def _latest(self, buffer: Buffer) -> _Tensor | None:
        """The last tensor to be written over any of these bytes."""
        if (start := self._start(buffer)) is None:
            return None
        end = start + buffer.type.nbytes
        return next((t for t in reversed(self.tensors) if t.start < end and start < t.start + t.nbytes), None)

    def _read(self, index: int, buffer: Buffer) -> Buffer:
        if (start := self._start(buffer)) is None:
            return buffer
        tensor = self._latest(buffer)
        if not tensor or not tensor.start <= start <= tensor.start + tensor.nbytes - buffer.type.nbytes:
            raise _Untraceable
        tensor.last = index
        return Buffer(self.allocations[tensor], start - tensor.start, buffer.type)

    def _write(self, index: int, buffer: Buffer, operands: Sequence[Buffer]) -> Buffer:
        """A result that XLA laid over an operand may keep some of its bytes, so it continues that tensor."""
        if (start := self._start(buffer)) is None:
            return buffer
        spans = [(at, at + each.type.nbytes) for each in operands if (at := self._start(each)) is not None]
        if not any(begin < start + buffer.type.nbytes and start < end for begin, end in spans):
            self.tensors.append(_Tensor(buffer.type.nbytes, index, index, start))
            self.allocations[self.tensors[-1]] = self._first_number + len(self.allocations)
        return self._read(index, buffer)


def _place(tensors: Sequence[_Tensor]) -> tuple[int, dict[_Tensor, int]]:
    """Put each as high as it goes, since a result that overlaps its operand begins lower. Return the bytes too."""
    offsets: dict[_Tensor, int] = {}
    for tensor in tensors:
        rivals = [
            other for other in offsets if other.nbytes and other.first <= tensor.last and tensor.first <= other.last
        ]
        barred = [
            (offsets[other] + other.clearance(tensor), offsets[other] - tensor.clearance(other)) for other in rivals
        ]
        offset = -_aligned(tensor.nbytes)
        for high, low in sorted(barred, reverse=True):
            if low < offset < high:
                offset = low
        offsets[tensor] = offset
    nbytes = -min(offsets.values(), default=0)
    return nbytes, {tensor: nbytes + offset for tensor, offset in offsets.items()}
