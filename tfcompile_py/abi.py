"""The contract between an object and the headers and loader that call it.

With prefix P and build id ID, an object exports:

    int32_t P_call_ID(int32_t routine, int64_t batch, void *const *buffers, void *workspace, const pool *threads);
    void P_reset_ID(void *state);    /* if there is state: writes its initial bytes */
    int32_t P_selftest_ID(void *workspace);    /* if a check was recorded: needs `selftest_bytes` */
    const void *P_weights_ID(void);    /* if there are weights: where their `weight_bytes` start */
    void P_profile_ID(uint64_t *totals);    /* if profiled: moves out each step's nanoseconds and runs */

`routine` indexes `Layout.routines`, and `batch` is read only by a routine with `batch_sizes`. `buffers` holds the
feeds, which are dense; an int32 for each named size; the fetches; for each bounded fetch, an int64 array that receives
its true shape; the signature's variables, which are updated in place; the file of weights, if they are outside the
object; and the random state, if the object has one. A bounded fetch is written densely, in its true shape. The weights
are 64-byte aligned; no other buffer needs more than element alignment, and the workspace needs none.

    struct pool {
        void (*parallel_for)(void *context, int32_t count, void (*task)(void *data, int32_t index), void *data);
        void *context;
    };

`parallel_for` runs `task` once for each index below `count`, on any threads in any order, and returns when all have
finished. `count` never exceeds `Layout.threads`. A null pool runs everything on the calling thread.

Headers wrap `P_call_ID` in typed inline functions, so that a header and an object of different builds fail to link.
For `dlsym` and other languages, each routine is also exported under its `symbol` with the header's parameters: batch
(if open), feeds, fetches, true shapes, state (if the object has any), weights (if they are outside), workspace. So is
`P_reset`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from tfcompile_py.ir.signature import Signature

_Address = TypeVar("_Address")


class Status(IntEnum):
    OK = 0
    UNSUPPORTED_CPU = 1
    BAD_ARGUMENT = 2  # An unknown routine, a negative batch, a size beyond its bound, or weights for other code.
    SELFTEST_FAILED = 3


@dataclass(frozen=True)
class Routine:
    """One signature at one set of shapes."""

    key: str  # The SavedModel signature, or "". Routines with one key differ only in their shapes.
    symbol: str
    signature: Signature  # With `batch_sizes`, a first dimension of -1 stands for the batch.
    batch_sizes: tuple[int, ...] = ()  # The compiled sizes from which any batch is put together.
    batch_obstacle: str = ""  # Why a batch that the model leaves open was fixed.


@dataclass(frozen=True)
class Layout:
    """What a caller must know about an object."""

    prefix: str
    build_id: str
    routines: tuple[Routine, ...]
    workspace_bytes: int
    state_bytes: int
    variable_offsets: dict[str, int]  # Within the state, by name; routines share the variables of one name.
    random_offset: int | None  # Of the 16 bytes of random state.
    threads: int = 1
    selftest_bytes: int | None = None
    weight_bytes: int = 0  # Inside the object.
    weights_fingerprint: str = ""  # If the weights are in a file: what it must bear to fit this code.

    def kept_buffers(self, routine: Routine, in_state: Callable[[int], _Address], weights: _Address) -> list[_Address]:
        """The buffers that outlast a call, which follow the true shapes. `in_state` makes an address of an offset."""
        return [
            *(in_state(self.variable_offsets[variable.name]) for variable in routine.signature.variables),
            *([weights] if self.weights_fingerprint else []),
            *([] if self.random_offset is None else [in_state(self.random_offset)]),
        ]

    def symbol(self, function: str) -> str:
        return f"{self.prefix}_{function}_{self.build_id}"
