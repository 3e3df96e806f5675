"""Turn XLA's thunks into steps. Running them one after another is always correct."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfcompile_py.errors import ArtifactError, UnsupportedError
from tfcompile_py.ir import Op, TensorType
from tfcompile_py.protos import xla_executable_pb2 as pb
from tfcompile_py.schedule.hlo import Hlo, element_dtype
from tfcompile_py.schedule.prepare import OPAQUE_CALL
from tfcompile_py.schedule.steps import Branch, Buffer, Claimed, Copy, Draw, Function, Fusion, Library, Loop, Step

_FFT_TYPES = ("FFT", "IFFT", "RFFT", "IRFFT")


class ThunkReader:
    def __init__(self, hlo: Hlo, functions: Mapping[str, Function], opaque: Sequence[Op]) -> None:
        self._hlo, self._functions, self._opaque = hlo, functions, opaque
        self.alignments: dict[int, int] = {}  # For each allocation in use, the most that one of its buffers needs.

    def steps(self, sequence: pb.Thunks) -> list[Step]:
        return [step for thunk in sequence.thunks for step in self._read(thunk)]

    def _read(self, thunk: pb.Thunk) -> Iterator[Step]:
        match thunk.WhichOneof("details"):
            case "kernel":
                yield self._kernel(thunk)
            case "custom_call" if thunk.custom_call.target == OPAQUE_CALL:
                yield self._opaque_call(thunk.custom_call)
            case "call":
                yield from self.steps(thunk.call.body)
            case "loop":
                loop = thunk.loop
                trips = loop.trip_count.value if loop.trip_count.known else None
                yield Loop(self.steps(loop.condition), self._slice(loop.predicate), self.steps(loop.body), trips)
            case "conditional":
                arms = [self.steps(branch) for branch in thunk.conditional.branches]
                yield Branch(self._slice(thunk.conditional.index), arms)
            case "copy":
                yield self._copy(thunk)
            case "dot":
                yield self._dot(thunk)
            case "convolution":
                yield self._convolution(thunk)
            case "sort":
                yield self._sort(thunk)
            case "top_k":
                yield self._top_k(thunk)
            case "fft":
                operand, result = self._arrays([thunk.fft.operand, thunk.fft.result])
                fft_type, length = _FFT_TYPES[thunk.fft.type], tuple(thunk.fft.length)
                yield self._library(thunk, "fft", [operand], [result], fft_type=fft_type, fft_length=length)
            case _:
                nodes = ", ".join(f"'{node}'" for node in self._hlo.locations(thunk.info.op_name))
                raise UnsupportedError(
                    f"node {nodes or thunk.info.op_name}: {thunk.custom_call.target or thunk.kind} needs XLA's "
                    'runtime, which an object does not have; remove it from the model, or use backend="jax"'
                )

    def _function(self, name: str) -> Function:
        if name not in self._functions:
            raise ArtifactError(
                "XLA could not write its kernels to the temporary folder; free some space, or set TMPDIR to another"
            )
        return self._functions[name]

    def _buffer(self, part: pb.Slice, shape: Sequence[int], dtype: np.dtype) -> Buffer:
        self.alignments[part.allocation] = max(self.alignments.get(part.allocation, 1), dtype.alignment)
        return Buffer(part.allocation, part.offset, TensorType(tuple(shape), dtype))

    def _slice(self, part: pb.Slice, shape: Sequence[int] | None = None) -> Buffer:
        dtype = element_dtype(part.element_type)
        return self._buffer(part, shape or [part.size // dtype.itemsize], dtype)

    def _arrays(self, arrays: Iterable[pb.Array]) -> list[Buffer]:
        """Each array with its axes in the order of its layout."""
        return [
            self._buffer(
                array.slice,
                [array.shape.dimensions[axis] for axis in _major_to_minor(array)],
                element_dtype(array.shape.element_type),
            )
            for array in arrays
        ]

    def _library(
        self, thunk: pb.Thunk, name: str, operands: list[Buffer], results: list[Buffer], **attributes: Any
    ) -> Library:
        return Library(name, self._hlo.locations(thunk.info.op_name), operands, results, attributes)

    def _kernel(self, thunk: pb.Thunk) -> Fusion:
        kernel, name = thunk.kernel, thunk.info.op_name
        return Fusion(
            name,
            self._hlo.locations(name),
            [self._slice(argument.slice) for argument in kernel.operands],
            [self._slice(argument.slice) for argument in kernel.results],
            self._function(kernel.name),
            (kernel.workgroups.x, kernel.workgroups.y, kernel.workgroups.z),
        )

    def _opaque_call(self, call: pb.CustomCall) -> Claimed | Copy | Draw:
        op = self._opaque[int(re.findall(r"\d+", call.backend_config)[0])]
        operands, results = self._arrays(call.buffers.operands), self._arrays(call.buffers.results)
        if op.name == "rng":
            return Draw(results[0], op.result.type.size)
        if op.name != "claimed":
            return Copy(operands[0], results[0])
        nodes = [inner.location for inner in op.regions[0].walk() if inner.name != "constant"]
        return Claimed(op.name, tuple(dict.fromkeys(filter(None, [op.location, *nodes]))), operands, results, op)

    def _copy(self, thunk: pb.Thunk) -> Copy | Library:
        source, destination = self._arrays([thunk.copy.source, thunk.copy.destination])
        permutation = tuple(map(_major_to_minor(thunk.copy.source).index, _major_to_minor(thunk.copy.destination)))
        if list(permutation) == sorted(permutation):
            return Copy(source, destination)
        return self._library(thunk, "transpose", [source], [destination], permutation=permutation)

    def _sort(self, thunk: pb.Thunk) -> Library:
        sort = thunk.sort
        axes = _major_to_minor(sort.arrays[0])
        dimension, less = axes.index(sort.dimension % len(axes)), self._function(sort.comparator)
        return self._library(thunk, "sort", [], self._arrays(sort.arrays), dimension=dimension, less=less)

    def _dot(self, thunk: pb.Thunk) -> Library:
        dot = thunk.dot
        numbers = _dimension_numbers(dot.dimensions, lhs=dot.lhs, rhs=dot.rhs)
        return self._library(thunk, "dot", self._arrays([dot.lhs, dot.rhs]), self._arrays([dot.result]), **numbers)

    def _convolution(self, thunk: pb.Thunk) -> Library:
        convolution, window = thunk.convolution, thunk.convolution.window.dimensions
        return self._library(
            thunk,
            "convolution",
            self._arrays([convolution.lhs, convolution.rhs]),
            self._arrays([convolution.result]),
            window_strides=tuple(axis.stride for axis in window),
            padding=tuple((axis.padding_low, axis.padding_high) for axis in window),
            lhs_dilation=tuple(axis.base_dilation for axis in window),
            rhs_dilation=tuple(axis.window_dilation for axis in window),
            window_reversal=tuple(axis.reversed for axis in window),
            feature_group_count=convolution.feature_group_count,
            **_dimension_numbers(
                convolution.dimensions, input=convolution.lhs, kernel=convolution.rhs, output=convolution.result
            ),
        )

    def _top_k(self, thunk: pb.Thunk) -> Library:
        top_k = thunk.top_k
        operand = self._slice(top_k.operand, (top_k.rows, top_k.length))
        results = [self._slice(top_k.values), self._slice(top_k.indices)]
        return self._library(thunk, "top_k", [operand], results, k=top_k.k)


def _major_to_minor(array: pb.Array) -> list[int]:
    return list(reversed(array.shape.layout.minor_to_major))


def _dimension_numbers(numbers: pb.Dot.Dimensions | pb.Convolution.Dimensions, **arrays: pb.Array) -> dict[str, Any]:
    """Number the axes as `_arrays` orders them. A field has StableHLO's name, which starts with that of its array."""
    renumbered = {}
    for field in numbers.DESCRIPTOR.fields:
        axes, position = getattr(numbers, field.name), _major_to_minor(arrays[field.name.partition("_")[0]]).index
        renumbered[field.name] = position(axes) if isinstance(axes, int) else tuple(map(position, axes))
    return renumbered
