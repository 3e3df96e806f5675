"""Decide where each of XLA's allocations lives: in a caller's buffer, among the constants, or in the workspace."""

from collections.abc import Mapping

import numpy as np

from tfcompile_py.ir import TensorType
from tfcompile_py.schedule.hlo import Hlo
from tfcompile_py.schedule.prepare import Prepared
from tfcompile_py.schedule.steps import Buffer, Copy, Place, Space, aligned


class Memory:
    """XLA also keeps other values in the buffer of a result. If one needs more alignment than the caller promises,
    the allocation moves to the workspace; `copies_in` and `copies_out` then connect it with the caller's buffer."""

    def __init__(self, hlo: Hlo, prepared: Prepared, alignments: Mapping[int, int]) -> None:
        self.places: dict[int, Place] = {}
        self.constants: list[np.ndarray] = []
        self.temporary_bytes = 0
        self.copies_in: list[Copy] = []
        self.copies_out: list[Copy] = []
        self._hlo, self._alignments = hlo, alignments

        for index, (port, feed) in enumerate(
            zip(prepared.argument_ports, prepared.program.signature.feeds, strict=False)
        ):
            if port != index:  # The fetch is updated in place, so it begins as the feed.
                type_ = TensorType(feed.shape, feed.dtype)
                self.copies_in.append(Copy(self._port(index, type_), self._port(port, type_)))
        self._place_parameters(prepared)
        for position, (port, result) in enumerate(
            zip(prepared.result_ports, prepared.program.body.results, strict=True)
        ):
            if result.type.size:
                self._place_result(*hlo.find_result(position), port, result.type)
        for allocation in alignments:
            self._place_inside(allocation)

    def _place_parameters(self, prepared: Prepared) -> None:
        ports, arguments = prepared.argument_ports, prepared.program.body.arguments
        for allocation in self._hlo.allocations:
            if not allocation.is_entry_computation_parameter:
                continue
            index, number = allocation.index, allocation.parameter_number
            if number >= len(ports):
                self._place_constant(index, prepared.weights[number - len(ports)])
            elif self._fits(index, arguments[number].type):
                self.places[index] = Place(Space.PORT, ports[number])
            else:
                self._place_inside(index)
                type_ = arguments[number].type
                self.copies_in.append(Copy(self._port(ports[number], type_), Buffer(index, 0, type_)))

    def _place_result(self, index: int, offset: int, port: int, type_: TensorType) -> None:
        if not self._hlo.allocations[index].is_constant and self._fits(index, type_):
            self.places.setdefault(index, Place(Space.PORT, port))
        if self.places.get(index) != Place(Space.PORT, port):
            self._place_inside(index)
            self.copies_out.append(Copy(Buffer(index, offset, type_), self._port(port, type_)))

    def _fits(self, index: int, type_: TensorType) -> bool:
        allocation = self._hlo.allocations[index]
        return allocation.size == type_.nbytes and self._alignments.get(index, 1) <= type_.dtype.alignment

    def _port(self, port: int, type_: TensorType) -> Buffer:
        """The caller's buffer, as an allocation that XLA does not know."""
        index = len(self._hlo.allocations) + port
        self.places[index] = Place(Space.PORT, port)
        return Buffer(index, 0, type_)

    def _place_constant(self, index: int, array: np.ndarray) -> None:
        self.places[index] = Place(Space.CONSTANT, len(self.constants))
        self.constants.append(array)

    def _place_inside(self, index: int) -> None:
        if index in self.places:
            return
        allocation = self._hlo.allocations[index]
        if allocation.is_constant:
            self._place_constant(index, self._hlo.constant(allocation))
        else:
            self.places[index] = Place(Space.TEMPORARY, self.temporary_bytes)
            self.temporary_bytes += aligned(allocation.size)
