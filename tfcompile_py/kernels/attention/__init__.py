"""softmax(queries @ keys) @ values, a block of keys at a time, with a running maximum and sum.

Vectors run along the queries, so keys and values are read in place and the softmax never crosses lanes. Too few
queries for that, as in a decoder's step, are taken one by one. A block is skipped if its masks leave it no weight.
"""

import math
from dataclasses import dataclass

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.attention.kernel import F32, Operands
from tfcompile_py.kernels.attention.one_by_one import OneByOne
from tfcompile_py.kernels.attention.side_by_side import SideBySide
from tfcompile_py.kernels.draft import Draft
from tfcompile_py.kernels.phases import side_by_side
from tfcompile_py.kernels.plan import Phase

_FEW_QUERIES = 4
_MOST_HELD = 16  # Vectors of one query, or of its result.


@dataclass(frozen=True)
class Attention(Operands):
    @property
    def name(self) -> str:
        batch, m, depth = self.queries.shape
        return f"attention {batch} of {m}x{self.keys.shape[1]}x{depth}"

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape[:2]) * self.keys.shape[1] * (self.keys.shape[2] + self.shape[2])

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        lanes, (_, m, depth) = draft.lanes(F32), self.queries.shape
        are_rows = self.keys.stride(2) == self.values.stride(2) == 1 and max(depth, self.shape[2]) <= _MOST_HELD * lanes
        kernel = (OneByOne if m <= min(_FEW_QUERIES, lanes // 2) and are_rows else SideBySide)(draft, self, out)
        work = Phase(kernel.emit, kernel.parts, self.flops / lanes / 3)
        return [side_by_side(kernel.copies), work] if kernel.copies else [work]
