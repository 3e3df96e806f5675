"""The k largest of each float32 row, in XLA's order: +NaN, +inf, ..., +0, -0, ..., -inf, -NaN, earlier ties first.

A value and its index become one int64 that sorts that way, and a heap keeps the best k with the worst on top.
"""

import numpy as np

from tfcompile_py.ir import TensorType
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.llvm.builder import Builder, Expr, Pointer
from tfcompile_py.target import Target

_KEYS = np.iinfo(np.int64)


def plan_top_k(operand: TensorType, target: Target, *, k: int) -> Plan:
    """The results are the values and their int32 indices along the last dimension."""
    assert operand.dtype == np.float32, "XLA sorts every other dtype"
    name, length = f"top {k} of {operand}", operand.shape[-1]
    if not k or not operand.size:
        return Plan(name, [])

    lanes = max(min(target.vector_bytes // 4, 1 << length.bit_length() - 1), 1)

    def emit(b: Builder, frame: Frame) -> None:
        heap = frame.private.view(np.int64)
        heap[k] = _KEYS.max  # So that every node with a child has two.
        with b.loop(frame.end, start=frame.begin) as row:
            bits = frame.operands[0].view(np.int32) + row * length
            values, indices = (result.view(np.int32) + row * k for result in frame.results)
            with b.loop(k) as i:
                heap[i] = _KEYS.min
            with b.loop(length, step=lanes) as first:
                # Most vectors hold nothing that could enter the heap.
                ranks = _rank((bits + b.minimum(first, length - lanes)).load(lanes))
                may_enter = ranks >= (heap[0] >> 32).astype(np.int32)
                with b.when(may_enter.any()), b.loop(b.minimum(first + lanes, length), start=first) as i:
                    key = _rank(bits[i]).astype(np.int64) << 32 | (~i).astype(np.uint32).astype(np.int64)
                    with b.when(key > heap[0]):
                        _replace_top(heap, k, key)
            with b.loop(k) as i:
                index = ~heap[0].astype(np.int32)
                indices[k - 1 - i] = index
                values[k - 1 - i] = bits[index]
                _replace_top(heap, k, b.constant(_KEYS.max, np.int64))

    rows = operand.size // length
    cycles = rows * (length / 4 + 20 * k * length.bit_length())
    return Plan(name, [Phase(emit, rows, cycles)], private_bytes=8 * (k + 1))


def _rank(bits: Expr) -> Expr:
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def _replace_top(heap: Pointer, size: int, key: Expr) -> None:
    b = heap.b
    hole = b.variable(0)
    with b.repeat() as keep_going:
        first = 2 * hole.get() + 1
        keep_going.unless(first < size)
        child = first + b.index(heap[first + 1] < heap[first])
        keep_going.unless(heap[child] < key)
        heap[hole.get()] = heap[child]
        hole.set(child)
    heap[hole.get()] = key
