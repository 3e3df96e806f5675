"""What a kernel generator hands to `codegen`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfcompile_py.llvm.builder import Builder, Expr, Pointer


@dataclass(frozen=True)
class Frame:
    """The arguments of one phase. Tensors are dense, row-major, only element-aligned, and no result overlaps another
    buffer, except as the plan's `leads` allow. Constants and both scratch areas are 64-byte aligned, or 16 on a
    microcontroller; scratch holds garbage when a plan starts."""

    operands: Sequence[Pointer]
    results: Sequence[Pointer]
    constants: Sequence[Pointer]
    scratch: Pointer  # Bytes that all phases and workers of the plan share.
    private: Pointer  # Bytes of this worker alone, not kept between phases.
    begin: Expr  # The phase runs its parts from `begin` up to `end`; never an empty range.
    end: Expr


@dataclass(frozen=True)
class Phase:
    """Code made of independent parts, which give the same bits however they are dealt to threads."""

    emit: Callable[[Builder, Frame], None]
    parts: int = 1
    cycles: float = 0.0  # An estimate for all the parts, which decides whether threads are worth waking.


@dataclass(frozen=True)
class Plan:
    """A kernel: phases that run one after another, and the memory that they need."""

    name: str  # For people, such as "conv 3x3 56x56x64->64".
    phases: Sequence[Phase]
    constants: Sequence[np.ndarray] = ()
    scratch_bytes: int = 0
    private_bytes: int = 0
    flops: int = 0
    notes: Sequence[str] = ()  # What its generators chose, for people.
    # By operand: the result may overlap it, if it begins at least so many bytes earlier.
    leads: Mapping[int, int] = field(default_factory=dict)
