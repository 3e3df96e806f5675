"""Run a routine with named sizes: pad each dense feed to its bounds, and take a batch one row at a time."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from tfcompile_py.codegen.driver import Driver
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.llvm.builder import ADDRESS, Builder, Expr, Index, Pointer
from tfcompile_py.llvm.functions import call, pointer_array, pointer_at
from tfcompile_py.schedule.steps import aligned


def read_sizes(signature: Signature, buffers: Pointer) -> dict[str, Expr]:
    ports = enumerate(signature.sizes, len(signature.tensors))
    return {port.name: pointer_at(buffers, index).view(np.int32).load() for index, port in ports}


def emit_lengths(
    b: Builder, signature: Signature, driver: Driver, port_count: int, arguments: tuple[Expr, Pointer, Pointer, Pointer]
) -> int:
    """The padded feeds follow the driver's own workspace. Return where they end."""
    batch, buffers, workspace, pool = arguments
    sizes = {name: b.index(size) for name, size in read_sizes(signature, buffers).items()}
    ports = pointer_array(b, [pointer_at(buffers, port) for port in range(port_count)])
    fetches = list(enumerate(signature.fetches, len(signature.feeds)))
    bounded = [index for index, port in fetches if port.bounded]
    shapes = {index: pointer_at(buffers, at).view(np.int64) for at, index in enumerate(bounded, fetches[-1][0] + 1)}
    has_batch, end = any(-1 in port.shape for port in signature.feeds), driver.workspace_bytes

    def point(index: int, place: Pointer) -> None:
        ports[index] = Expr(b, place.value, ADDRESS)

    with b.loop(b.index(batch) if has_batch else 1) as row:
        for index, port in enumerate(signature.tensors):
            live: list[Index] = [sizes.get(name, abs(size)) for name, size in port.named_shape]
            source = pointer_at(buffers, index) + row * (-1 in port.shape) * math.prod(live) * port.dtype.itemsize
            if port.sizes:
                _pad(workspace + end, source, port, live)
                source, end = workspace + end, end + aligned(_row_bytes(port))
            point(index, source)
        call(b, driver.name, ports, workspace, pool)
        for index, port in fetches:
            if -1 in port.shape:  # The next row follows this one densely.
                live = [b.index(shapes[index][i]) if i in port.bounded else abs(n) for i, n in enumerate(port.shape)]
                point(index, pointer_at(ports, index) + math.prod(live) * port.dtype.itemsize)
    for index, port in fetches:
        if port.bounded and -1 in port.shape:
            shapes[index][0] = batch
    return end


def _row_bytes(port: Port) -> int:
    return abs(math.prod(port.shape)) * port.dtype.itemsize


def _pad(padded: Pointer, dense: Pointer, port: Port, live: Sequence[Index]) -> None:
    b, last = padded.b, max(axis for axis, name in enumerate(port.sizes) if name)
    b.clear(padded, _row_bytes(port))  # A range that is taken at run time sees the padding too.
    source: Index = 0
    place: Index = 0
    with ExitStack() as loops:
        for bound, size in zip(port.shape[:last], live, strict=False):
            position = loops.enter_context(b.loop(size))
            source, place = position + source * size, position + place * abs(bound)
        run, pitch = (math.prod(sizes[last:]) * port.dtype.itemsize for sizes in (live, port.shape))
        b.copy(padded + place * pitch, dense + source * run, run)
