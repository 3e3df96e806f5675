"""The file that holds a model's weights outside its object.

After a header comes a table with the offset of each array that the code reads, and then the arrays. The code knows only
the table's order, so which arrays happen to be equal, and are stored once, is the file's own affair.
"""

import functools
import os
import struct
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tfcompile_py.errors import ArtifactError

SUFFIX = ".weights"
MAGIC = "tfcompile-py wts"
ALIGNMENT = 64
# The magic, the code's fingerprint, the file's size, the table's length and hash, and the CRC-32 of all that follows.
_HEADER = struct.Struct("<16s16sQQQQ")
FINGERPRINT_OFFSET, TABLE_OFFSET = len(MAGIC), _HEADER.size
HASH_FACTOR = 1_000_003


def _allocate(nbytes: int) -> np.ndarray:
    block = np.zeros(nbytes + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:nbytes]


def aligned(data: bytes | memoryview | np.ndarray) -> np.ndarray:
    """The bytes where the code can read them; a copy only if need be."""
    array = np.frombuffer(data, np.uint8)
    if array.ctypes.data % ALIGNMENT == 0:
        return array
    copy = _allocate(array.size)
    copy[:] = array
    return copy


def read(path: Path) -> np.ndarray:
    """Not a mapping, which would change under a running model if the file were overwritten."""
    with path.open("rb") as file:
        data = _allocate(os.fstat(file.fileno()).st_size)
        return data[: file.readinto(data.data)]


def pack(fingerprint: str, offsets: Sequence[int], pieces: Iterable[memoryview | bytes], nbytes: int) -> np.ndarray:
    """`offsets` point into the joined `pieces`, which take `nbytes`."""
    end = TABLE_OFFSET + 8 * len(offsets)
    end += -end % ALIGNMENT
    table = [end + offset for offset in offsets]
    data = _allocate(end + nbytes)
    struct.pack_into(f"<{len(table)}Q", data.data, TABLE_OFFSET, *table)
    for piece in pieces:
        data.data[end : end + len(piece)] = piece
        end += len(piece)
    table_hash = functools.reduce(lambda total, offset: (total * HASH_FACTOR + offset) % 2**64, table, len(table))
    numbers = (data.size, len(table), table_hash, zlib.crc32(data.data[TABLE_OFFSET:]))
    _HEADER.pack_into(data.data, 0, MAGIC.encode(), fingerprint.encode(), *numbers)
    return data


def checksum(data: np.ndarray) -> int:
    return _HEADER.unpack_from(data.data)[-1]


def check(data: np.ndarray, fingerprint: str, name: str) -> None:
    """Refuse all but a whole file for the code that has this fingerprint."""
    if not MAGIC.encode().startswith(data[: len(MAGIC)].tobytes()):
        raise ArtifactError(f"{name} is not a file of weights; give the *{SUFFIX} that --external_weights wrote")
    if data.size < _HEADER.size:
        raise ArtifactError(f"{name} is truncated ({data.size} bytes); copy or compile it again")
    _, found, nbytes, _, _, crc = _HEADER.unpack_from(data.data)
    if found != fingerprint.encode():
        raise ArtifactError(
            f"{name} was packed for other code than this object's: the architecture, the options, the target, the "
            "release or a number that is part of the code differs. Use the object that was written with it"
        )
    if data.size < nbytes:
        raise ArtifactError(f"{name} is truncated ({data.size} bytes, expected {nbytes}); copy or compile it again")
    if zlib.crc32(data.data[TABLE_OFFSET:]) != crc:
        raise ArtifactError(f"{name} is damaged: it does not match its checksum; copy or compile it again")
