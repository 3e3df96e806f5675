"""Moving values between the lanes of vectors."""

from collections.abc import Callable, Sequence

from tfcompile_py.llvm.builder import Expr

Combine = Callable[[Expr, Expr], Expr]


def combine_all(values: Sequence[Expr], combine: Combine) -> Expr:
    """Combine as a balanced tree."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(combine_all(values[:half], combine), combine_all(values[half:], combine))


def combine_lanes(vector: Expr, combine: Combine, group: int = 1) -> Expr:
    """Combine the lanes that are a multiple of `group` apart, leaving the result in each of them."""
    assert vector.lanes
    distance = vector.lanes // 2
    while distance >= group:
        vector = combine(vector, vector.shuffle([lane ^ distance for lane in range(vector.lanes or 1)]))
        distance //= 2
    return vector


def _exchange(first: Expr, second: Expr, bit: int) -> tuple[Expr, Expr]:
    """Swap the lanes of `first` that have `bit` set with the lanes of `second` that do not."""
    lanes = first.lanes or 1
    low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
    return first.shuffle(low, second), first.shuffle([pick + bit for pick in low], second)


def transpose(rows: Sequence[Expr]) -> list[Expr]:
    """Transpose as many vectors as they have lanes."""
    vectors = list(rows)
    bit = 1
    while bit < len(vectors):
        for index in range(len(vectors)):
            if not index & bit:
                vectors[index], vectors[index + bit] = _exchange(vectors[index], vectors[index + bit], bit)
        bit *= 2
    return vectors


def sum_each(vectors: Sequence[Expr]) -> Expr:
    """A vector whose lane i is the sum of the lanes of `vectors[i]`."""
    bit = 1
    while len(vectors) > 1:
        pairs = [(vectors[i], vectors[min(i + 1, len(vectors) - 1)]) for i in range(0, len(vectors), 2)]
        vectors = [Expr.__add__(*_exchange(first, second, bit)) for first, second in pairs]
        bit *= 2
    return combine_lanes(vectors[0], Expr.__add__, bit)
