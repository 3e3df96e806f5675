"""Weights that the code finds through the table of a file, which its caller passes in."""

import hashlib

import numpy as np

from tfcompile_py.artifacts import weight_file
from tfcompile_py.errors import LimitError
from tfcompile_py.llvm.builder import Expr, Pointer
from tfcompile_py.llvm.machine import Weights
from tfcompile_py.target import Target


class ExternalWeights:
    def __init__(self) -> None:
        self._stored = Weights()
        self._offsets: list[int] = []
        self._sizes: list[tuple[str, int]] = []

    def add(self, array: np.ndarray) -> int:
        """Return the number of a new entry in the table, even for an array that equals an earlier one."""
        self._offsets.append(self._stored.add(array))
        self._sizes.append((array.dtype.name, array.size))
        return len(self._offsets) - 1

    def digest(self) -> bytes:
        """Of the table's form, and of no value."""
        return hashlib.sha256(repr(self._sizes).encode()).digest()

    def pack(self, fingerprint: str, target: Target) -> np.ndarray:
        nbytes, addressable = self._stored.nbytes, 1 << 8 * target.pointer_bytes - 1
        if weight_file.TABLE_OFFSET + 8 * len(self._offsets) + weight_file.ALIGNMENT + nbytes >= addressable:
            raise LimitError(
                f"the weights take {nbytes:,} bytes, and code for {target.triple} reaches at most {addressable:,}. "
                "Store them narrower with --weight_type, or compile for a 64-bit target."
            )
        return weight_file.pack(fingerprint, self._offsets, self._stored.pieces(), nbytes)


def entry_at(file: Pointer, entry: int) -> Pointer:
    return file + file.b.index((file + weight_file.TABLE_OFFSET).view(np.int64)[entry])


def is_foreign(file: Pointer, fingerprint: str) -> Expr:
    """Whether a readable file was packed for other code."""
    found = (file + weight_file.FINGERPRINT_OFFSET).view(np.int64)
    first, second = np.frombuffer(fingerprint.encode(), np.int64).tolist()
    return found[0].differs(first) | found[1].differs(second)
