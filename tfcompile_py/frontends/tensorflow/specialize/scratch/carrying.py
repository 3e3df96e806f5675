"""What a loop carries: which parts of its values change at all, and how much room each needs.

A value that does not change is used where it is, so a constant stays a constant, and a size stays the same size.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList, all_pushed, without_bound
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    bounds_of,
    data_of,
    has_bounds,
    padded,
    resized,
    resized_along,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import as_tensor, same
from tfcompile_py.frontends.tensorflow.specialize.scratch.storage import Storage
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# A value's position; and "tensor" or the axis of a size, or else the "length", "buffer" or "extents" of a list.
Part = tuple[int, str | int]

_MOST_ENLARGEMENTS = 6
_GROWS = (
    "a loop variable keeps growing, and no bound on its size follows from the graph's constants. "
    "Give the loop a constant maximum_iterations."
)


class Cargo:
    def __init__(self, initial: list[Any]) -> None:
        self.initial = initial
        self.carried: dict[Part, tf.Tensor] = {}  # The first value of each part that changes.
        self.stores: dict[int, Storage] = {}  # The first storage of each list whose elements change.
        self.shapes: dict[Part, tf.TensorShape] = {}  # Where a part's shape is less known than at first.
        self.spans: dict[Part, spans.Span] | None = None  # Until the counters have been run.
        self.broken: dict[int, tf.Tensor] = {}  # Stand-ins for the values that cannot be carried.
        self.overflows: dict[tuple[int, int], int] = {}  # The bounds that the body gave to axes with less room.
        self.enlargements = 0
        self.is_guess = False  # Whether the room is too little, until a loop around this one knows its counters.

    @property
    def has_growing_lists(self) -> bool:
        return any(kind == "length" for _, kind in self.carried)

    @property
    def has_lost_shapes(self) -> bool:
        """Whether a size that was fixed before the loop is not fixed in it."""
        sizes = (first for (_, kind), first in self.carried.items() if isinstance(kind, int) or kind == "extents")
        return bool(self.shapes) or any(current().step_of(first).is_static for first in sizes)

    def expect_changes(self, unchanged: Collection[int]) -> None:
        for position, value in enumerate(self.initial):
            if position not in unchanged and isinstance(value, tf.Tensor | Padded) and value.dtype != tf.resource:
                self.carried[position, "tensor"] = data_of(value)

    def drop_idle(self, before: Sequence[Any], after: Sequence[Any]) -> bool:
        idle = [part for part in self.carried if after[part[0]] is before[part[0]]]
        for part in idle:
            del self.carried[part]
        return bool(idle)

    def placeholders(self) -> dict[Part, tf.Tensor]:
        return {p: current().placeholder(x.dtype, self.shapes.get(p, x.shape)) for p, x in self.carried.items()}

    def room(self, parameters: dict[Part, tf.Tensor]) -> dict[tf.Tensor, spans.Span]:
        """Return the spans that the parameters which are sizes have, because their tensors must hold them."""
        return {
            size: (0, self.carried[position, "tensor"].shape[axis])
            for (position, axis), size in parameters.items()
            if isinstance(axis, int)
        }

    def assumed(self, parameters: dict[Part, tf.Tensor]) -> dict[tf.Tensor, spans.Span]:
        """Return the spans of the parameters in the body."""
        known = self.room(parameters)
        for part, (low, high) in (self.spans or {}).items():
            least, most = known.get(parameters[part], (low, high))
            known[parameters[part]] = max(low, least), min(high, most)
        return known

    def rebuilt(self, parts: dict[Part, tf.Tensor], *, is_final: bool = False) -> list[Any]:
        """Return the loop's values with the given tensors as their changing parts."""
        values = list(self.initial)
        for (position, kind), tensor in parts.items():
            value = values[position]
            if kind == "length":
                values[position] = replace(value, length=tensor)
            elif kind == "buffer":
                extents = parts.get((position, "extents"))
                values[position] = value.holding(Storage(tensor, self.stores[position].loose, extents))
            elif kind == "tensor":
                own = sizes_of(value) if has_bounds(value) and has_bounds(tensor) else []
                sizes = tuple(parts.get((position, axis), size) for axis, size in enumerate(own))
                is_fixed = all(isinstance(size, int) for size in sizes)
                make = padded if is_final and not self.is_guess else Padded
                values[position] = tensor if is_fixed else make(tensor, sizes)
        for position, stand_in in self.broken.items():
            values[position] = stand_in
        return values

    def results(self, after: Sequence[Any]) -> list[tf.Tensor]:
        """Return the parts of the values that the body gave."""
        stores = {p: after[p].dense(first.layout).with_rows(first.rows) for p, first in self.stores.items()}
        results = []
        for (position, kind), first in self.carried.items():
            value = after[position]
            if isinstance(kind, int):
                results.append(as_tensor(sizes_of(value)[kind]))
            elif kind == "tensor":
                results.append(
                    resized(data_of(value), first.shape) if has_bounds(value) and has_bounds(first) else value
                )
            else:
                results.append(getattr(value if kind == "length" else stores[position], kind))
        return results

    def widen(self, befores: Sequence[Any], afters: Sequence[Any]) -> bool:
        """Allow for all that the body changed; return whether that is anything new."""
        guess, shapes, enlargements = self._guess(), dict(self.shapes), self.enlargements
        self.overflows.clear()
        for position, (before, after) in enumerate(zip(befores, afters, strict=True)):
            if after is before or position in self.broken:
                continue
            is_array = isinstance(before, tf.Tensor | Padded)
            try:
                if isinstance(before, TensorList) and isinstance(after, TensorList):
                    self._widen_list(position, before, after)
                elif isinstance(before, TensorList) and (position, "length") not in self.carried:
                    self.carried[position, "length"] = before.length  # The first length may be all that was wrong.
                elif isinstance(before, TensorList) and isinstance(after, tf.Tensor):
                    self._give_up(position, after)
                elif not is_array or before.dtype == tf.resource or not isinstance(after, tf.Tensor | Padded):
                    raise Refusal("its body swaps one variable or array for another. Carry their values instead.")
                else:
                    self._widen_array(position, before, after)
            except Refusal as refusal:
                dtype, shape = (before.dtype, before.shape) if is_array else (tf.variant, None)
                causes = [x for x in (self.initial[position], after) if tf.is_tensor(x) and not has_bounds(x)]
                self._give_up(position, current().refused(refusal, dtype, shape, causes))
        if guess != self._guess():  # What was concluded from the earlier guess no longer holds.
            self.spans = None
            self.shapes.clear()
            return True
        return shapes != self.shapes or enlargements != self.enlargements

    def _guess(self) -> list[object]:
        pushed = (x.pushed for x in self.initial if isinstance(x, TensorList))
        return [*self.carried, *self.broken, *pushed, *(store.layout.loose for store in self.stores.values())]

    def _give_up(self, position: int, stand_in: tf.Tensor) -> None:
        self.broken[position] = stand_in
        self.stores.pop(position, None)
        self.carried = {part: first for part, first in self.carried.items() if part[0] != position}

    def _widen_array(self, position: int, before: Array, after: Array) -> None:
        part = position, "tensor"
        self.carried.setdefault(part, data_of(self.initial[position]))
        is_unknown = not (has_bounds(before) and has_bounds(after))
        fits = before.shape.is_compatible_with(after.shape) if is_unknown else before.shape.rank == after.shape.rank
        if before.dtype != after.dtype or not fits:
            raise Refusal(
                f"a loop variable changes from {before.dtype.name}{before.shape} to "
                f"{after.dtype.name}{after.shape}, and the loop cannot be unrolled, because the number of "
                "iterations is large or depends on data. Collect the values in a TensorArray instead."
            )
        if is_unknown and not any(isinstance(x, Padded) for x in (self.initial[position], before, after)):
            if not after.shape.is_subtype_of(before.shape):
                self.shapes[part] = before.shape.most_specific_compatible_shape(after.shape)
            return
        for axis, (old, new) in enumerate(zip(sizes_of(before), sizes_of(after), strict=True)):
            if same(old, new):
                continue
            room, needed = bounds_of(before)[axis], bounds_of(after)[axis]
            if (position, axis) not in self.carried:
                self.carried[position, axis] = as_tensor(old)
                self.carried[part] = resized_along(self.carried[part], axis, max(room, 1))
            elif needed > room:
                self.overflows[position, axis] = needed

    def _widen_list(self, position: int, before: TensorList, after: TensorList) -> None:
        first = self.initial[position]
        self.initial[position] = replace(first, pushed=all_pushed(first.pushed, after.pushed))
        if after.length is not before.length:
            self.carried.setdefault((position, "length"), first.length)
        if position not in self.stores:
            if not after.shares_elements_with(before):
                self._store(position, first.dense(*after.layouts))
            return
        old = self.stores[position]
        new = first.holding(old).dense(*after.layouts)
        if new.layout.bounds != old.layout.bounds:
            self.enlargements += 1
            if self.enlargements > 2 * _MOST_ENLARGEMENTS:
                raise Refusal(_GROWS)
        self._store(position, new)

    def _store(self, position: int, storage: Storage) -> None:
        self.stores[position] = storage
        self.carried[position, "buffer"] = storage.buffer
        if storage.extents is not None:
            self.carried[position, "extents"] = storage.extents

    def make_room(self, run: spans.Run) -> bool:
        """Take the values that the counters have, and make room for the greatest of each length and size.

        Returns whether the body, as it was traced, assumed less.
        """
        found = dict(zip(self.carried, run.in_body, strict=True))
        longest = {part: max(a[1], b[1]) for part, a, b in zip(self.carried, run.in_body, run.final, strict=True)}
        trace = current()
        self.is_guess = trace.is_provisional and any(longest[axis] >= spans.ENDLESS for axis in self.overflows)
        if self.is_guess:
            trace.missing_bounds, trace.guessed_bounds = trace.missing_bounds + 1, trace.guessed_bounds + 1
            return False
        wanted = {axis: longest[axis] if longest[axis] < spans.ENDLESS else n for axis, n in self.overflows.items()}
        cramped = {(p, axis): int(n) for (p, axis), n in wanted.items() if n > self.carried[p, "tensor"].shape[axis]}
        assumed = self.spans
        if assumed is not None and not cramped and all(spans.holds(assumed[part], found[part]) for part in found):
            return False
        self.spans, self.enlargements = found, self.enlargements + (assumed is not None)
        is_hopeless = self.enlargements > _MOST_ENLARGEMENTS
        if is_hopeless:
            self.spans = dict.fromkeys(found, spans.ANY)
        for position, storage in self.stores.items():
            if (position, "length") in longest:
                most = self.initial[position].most
                rows = min(longest[position, "length"], spans.ENDLESS if most is None else most)
                is_bounded = rows < spans.ENDLESS and not is_hopeless
                roomy = storage.with_rows(max(int(rows), storage.rows)) if is_bounded else without_bound(storage)
                self._store(position, roomy)
        for (position, axis), bound in cramped.items():
            if is_hopeless:
                first = self.initial[position]
                self._give_up(position, trace.refused(Refusal(_GROWS), first.dtype, [None] * first.shape.rank))
                self.spans = None
            else:
                self.carried[position, "tensor"] = resized_along(self.carried[position, "tensor"], axis, bound)
        return True
