"""Products on a unit that multiplies whole matrices, such as AMX. They read the same panels as the vector product."""

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.arithmetic import INT32, Coding
from tfcompile_py.kernels.draft import Draft
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.matrix_unit import floats, integers
from tfcompile_py.kernels.plan import Phase
from tfcompile_py.target.x86 import TILES


def multiply(
    draft: Draft, lhs: View, rhs: View, coding: Coding, layers: int, out: View, epilogue: Formula
) -> Phase | None:
    """None where vectors would be faster."""
    kind = integers if coding.sums == INT32 else floats
    cycles = kind.cycles(draft.target, lhs, rhs, coding) if draft.target.has(TILES) and lhs.stride(2) == 1 else None
    if cycles is None:
        return None
    kernel = kind.Product(draft, lhs, rhs, coding, layers, out, epilogue)
    return Phase(kernel.emit, kernel.parts, cycles + out.size / 16 * epilogue.instructions / 3)
