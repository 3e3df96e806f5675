"""Trace a loop.

The body is traced again until what the loop carries is settled: which values change at all, their shapes, and the
capacity of each list. A value that does not change is used where it is, so a constant stays a constant. A loop whose
shapes change from one iteration to the next is unrolled, if its condition is a constant every time. So is a short loop
over constants, whose result may be a shape.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.branches import to_bool
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import (
    UNBOUNDED_LIST,
    TensorList,
    Value,
    all_pushed,
    with_rows,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Block, Refusal, Repetition, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_MOST_UNROLLED_OPS = 50_000
_MOST_FOLDED_OPS = 500

Part = tuple[int, str]  # A value's position, and "tensor", or "length" or "buffer" of a list.


def loop(
    initial: Sequence[Value],
    condition: Callable[..., Any],
    body: Callable[..., Sequence[Value]],
    unchanged: Collection[int] = (),
) -> list[Any]:
    """Return the values after `while condition(*values): values = body(*values)`.

    `unchanged` are the positions of tensors that are likely to stay the same; it only saves time.
    """
    trace = current()
    handles = list(trace.arrays)
    tracer = _LoopTracer([*initial, *trace.arrays.values()], len(initial), handles, condition, body)
    try:
        final = tracer.run(unchanged)
    finally:
        trace.origin = tracer.origin
        trace.arrays = dict(zip(handles, tracer.initial[len(initial) :], strict=True))
    trace.arrays = dict(zip(handles, final[len(initial) :], strict=True))
    return final[: len(initial)]


@dataclass
class _Attempt:
    loop: Repetition
    before: list[Any]
    after: list[Any]
    asked_for_bound: bool
    lost_shape: bool


class _LoopTracer:
    def __init__(
        self,
        initial: list[Any],
        count: int,
        handles: list[Any],
        condition: Callable[..., Any],
        body: Callable[..., Any],
    ) -> None:
        self.trace = current()
        self.origin = self.trace.origin
        self.lost_shapes_before = self.trace.lost_shapes
        self.initial = initial  # The loop's own values, then the contents of every TensorArray.
        self.count, self.handles = count, handles
        self.user_condition, self.user_body = condition, body
        self.carried: dict[Part, tf.Tensor] = {}  # The first value of each part that changes.
        self.shapes: dict[Part, tf.TensorShape] = {}  # Where a part's shape is less known than at first.
        self.spans: dict[Part, spans.Span] | None = None  # Until the counters have been run.
        self.broken: dict[int, tf.Tensor] = {}  # Stand-ins for the values that cannot be carried.

    def condition(self, values: list[Any]) -> tf.Tensor:
        self.trace.arrays = dict(zip(self.handles, values[self.count :], strict=True))
        truth = to_bool(self.user_condition(*values[: self.count]))
        if any(
            self.trace.arrays[handle] is not x for handle, x in zip(self.handles, values[self.count :], strict=True)
        ):
            raise Refusal("its condition writes to a TensorArray. Move the write to the body.")
        return truth

    def body(self, values: list[Any]) -> list[Any]:
        self.trace.arrays = dict(zip(self.handles, values[self.count :], strict=True))
        return [*self.user_body(*values[: self.count]), *(self.trace.arrays[handle] for handle in self.handles)]

    def run(self, unchanged: Collection[int]) -> list[Any]:
        trace = self.trace
        with trace.inside(Block()) as block:
            starts = trace.value_of(self.condition(self.initial))
        if starts is not None and not starts and not block.has_effects:
            return self.initial
        for position, value in enumerate(self.initial):
            if position not in unchanged and isinstance(value, tf.Tensor) and value.dtype != tf.resource:
                self.carried[position, "tensor"] = value
        attempt = self.settle()
        unrolled = None
        if starts is not None and (self.broken or self.shapes or attempt.lost_shape):
            lost_shapes = trace.lost_shapes
            unrolled = self.unroll(_MOST_UNROLLED_OPS, lambda _: bool(self.broken) or trace.lost_shapes == lost_shapes)
        elif starts is not None and not trace.is_provisional and self.starts_from_constants(attempt.loop):
            unrolled = self.unroll(_MOST_FOLDED_OPS, lambda values: all(map(self.is_static, values, self.initial)))
        return self.finish(attempt) if unrolled is None else unrolled

    def starts_from_constants(self, repetition: Repetition) -> bool:
        return not repetition.body.has_effects and all(self.trace.step_of(x).is_static for x in repetition.initial)

    def is_static(self, value: Any, first: Any) -> bool:
        """Whether a value is unchanged, or else made from constants alone."""
        tensors = [value.length, value.buffer, *value.items.values()] if isinstance(value, TensorList) else [value]
        return value is first or all(x is None or self.trace.step_of(x).is_static for x in tensors)

    def settle(self) -> _Attempt:
        attempt = self.attempt()
        # Dropping what the body passes straight on is tried once; everything after that only adds.
        idle = [
            part
            for part, new in zip(self.carried, attempt.loop.parameters, strict=True)
            if attempt.after[part[0]] is new
        ]
        for part in idle:
            del self.carried[part]
        is_stale = self.widen(attempt) or bool(idle)
        while True:
            while is_stale:
                attempt = self.attempt()
                is_stale = self.widen(attempt)
            self.close(attempt)
            needs_spans = attempt.asked_for_bound or any(kind == "length" for _, kind in self.carried)
            if self.spans is not None or not needs_spans:
                return attempt
            self.size_lists(attempt.loop)
            is_stale = True

    def attempt(self) -> _Attempt:
        trace = self.trace
        trace.origin = self.origin
        # Every enclosing loop multiplies the number of attempts.
        trace.limits.check("nodes", len(trace.steps), f"tracing the loops around node '{self.origin.node}'")
        parameters = self.placeholders()
        before = self.rebuilt(parameters)
        repetition = Repetition(self.origin, list(self.carried.values()), list(parameters.values()), Block(), Block())
        for position, parameter in enumerate(repetition.parameters):
            trace.step_of(parameter).owner = (repetition, position)
        missing_bounds, lost_shapes = trace.missing_bounds, trace.lost_shapes
        # The spans hold in the body only: the condition also sees the final values.
        with (
            trace.inside(repetition.body),
            trace.assuming(self.spans and {parameters[p]: s for p, s in self.spans.items()}),
        ):
            after = self.body(before)
        with trace.inside(repetition.condition):
            repetition.condition.results.append(self.condition(before))
        trace.origin = self.origin
        if repetition.condition.has_effects:
            raise Refusal("its condition writes to a variable. Move the write to the body.")
        return _Attempt(
            repetition, before, after, trace.missing_bounds > missing_bounds, trace.lost_shapes > lost_shapes
        )

    def placeholders(self) -> dict[Part, tf.Tensor]:
        return {p: self.trace.placeholder(x.dtype, self.shapes.get(p, x.shape)) for p, x in self.carried.items()}

    def rebuilt(self, parts: dict[Part, tf.Tensor]) -> list[Any]:
        """Return the loop's values with the given tensors as their changing parts."""
        values = list(self.initial)
        for (position, kind), tensor in parts.items():
            if kind == "length":
                values[position] = replace(values[position], length=tensor)
            else:
                values[position] = values[position].holding(tensor) if kind == "buffer" else tensor
        for position, stand_in in self.broken.items():
            values[position] = stand_in
        return values

    def widen(self, attempt: _Attempt) -> bool:
        """Allow for all that the body changed; return whether that is anything new."""
        guess, shapes = self.guess(), dict(self.shapes)
        for position, (before, after) in enumerate(zip(attempt.before, attempt.after, strict=True)):
            if after is before or position in self.broken:
                continue
            try:
                if isinstance(before, TensorList) and isinstance(after, TensorList):
                    self.widen_list(position, before, after)
                elif isinstance(before, TensorList) and (position, "length") not in self.carried:
                    self.carried[position, "length"] = before.length  # The first length may be all that was wrong.
                elif isinstance(before, TensorList) and isinstance(after, tf.Tensor):
                    self.give_up(position, after)
                elif not isinstance(before, tf.Tensor) or before.dtype == tf.resource or not tf.is_tensor(after):
                    raise Refusal("its body swaps one variable or array for another. Carry their values instead.")
                else:
                    self.widen_tensor((position, "tensor"), before, after)
            except Refusal as refusal:
                is_tensor = isinstance(before, tf.Tensor)
                dtype, shape = (before.dtype, before.shape) if is_tensor else (tf.variant, None)
                self.give_up(position, self.trace.refused(refusal, dtype, shape))
        if guess != self.guess():  # What was concluded from the earlier guess no longer holds.
            self.spans = None
            self.shapes.clear()
            return True
        return shapes != self.shapes

    def guess(self) -> list[object]:
        return [*self.carried, *self.broken, *(x.pushed for x in self.initial if isinstance(x, TensorList))]

    def give_up(self, position: int, stand_in: tf.Tensor) -> None:
        self.broken[position] = stand_in
        self.carried = {part: first for part, first in self.carried.items() if part[0] != position}

    def widen_tensor(self, part: Part, before: tf.Tensor, after: tf.Tensor) -> None:
        self.carried.setdefault(part, self.initial[part[0]])
        if before.dtype != after.dtype or not before.shape.is_compatible_with(after.shape):
            raise Refusal(
                f"a loop variable changes from {before.dtype.name}{before.shape} to "
                f"{after.dtype.name}{after.shape}, and the loop cannot be unrolled, because the number of "
                "iterations is large or depends on data. Collect the values in a TensorArray instead."
            )
        if not after.shape.is_subtype_of(before.shape):
            self.shapes[part] = before.shape.most_specific_compatible_shape(after.shape)

    def widen_list(self, position: int, before: TensorList, after: TensorList) -> None:
        first = self.initial[position]
        self.initial[position] = replace(first, pushed=all_pushed(first.pushed, after.pushed))
        if after.length is not before.length:
            self.carried.setdefault((position, "length"), first.length)
        if (position, "buffer") in self.carried:
            with self.trace.inside(Block()):
                after.dense(before.element_shape)  # Refuses elements of another shape.
        elif not after.shares_elements_with(before):
            self.carried[position, "buffer"] = first.dense(after.element_shape)

    def close(self, attempt: _Attempt) -> None:
        """Give the body its results."""
        body = attempt.loop.body
        with self.trace.inside(body):
            for (position, kind), first in self.carried.items():
                value = attempt.after[position]
                if kind == "buffer":
                    value = value.dense(first.shape[1:])
                    value = value if first.shape[0] is None else with_rows(value, first.shape[0])
                body.results.append(value.length if kind == "length" else value)

    def size_lists(self, repetition: Repetition) -> None:
        """Find the values that the counters take, and make room for the greatest length of each list."""
        run = spans.run_loop(self.trace, repetition)
        self.spans = dict(zip(self.carried, run.in_body, strict=True))
        for part, in_body, final in zip(list(self.carried), run.in_body, run.final, strict=True):
            buffer, longest = self.carried.get((part[0], "buffer")), max(in_body[1], final[1])
            if part[1] != "length" or buffer is None:
                continue
            if (most := self.initial[part[0]].most) is not None:
                longest = min(longest, most)
            if longest < tf.int32.max and buffer.shape[0] is not None:
                buffer = with_rows(buffer, max(int(longest), buffer.shape[0]))
            else:
                self.trace.missing_bounds += 1
                buffer = self.trace.refused(UNBOUNDED_LIST, buffer.dtype, buffer.shape, [buffer])
            self.carried[part[0], "buffer"] = buffer

    def finish(self, attempt: _Attempt) -> list[Any]:
        trace, repetition = self.trace, attempt.loop
        trace.origin = self.origin
        outputs = self.placeholders()
        repetition.outputs = list(outputs.values())
        repetition.has_effects = repetition.body.has_effects
        for position, output in enumerate(repetition.outputs):
            trace.step_of(output).owner = (repetition, position)
        trace.block.steps.append(repetition)
        run = spans.run_loop(trace, repetition, only_if_exact=True)
        for part, (low, high) in zip(self.carried, run.final, strict=True):
            if low == high and spans.is_counter(outputs[part]):
                outputs[part] = trace.constant(outputs[part].dtype.as_numpy_dtype(low))
        return self.rebuilt(outputs)

    def unroll(self, most_ops: int, is_worthwhile: Callable[[list[Any]], bool]) -> list[Any] | None:
        """Trace one iteration after another; return None if the loop does not end in time, or nothing is gained."""
        trace, values = self.trace, self.initial
        ops_before, lost_shapes = len(trace.steps), trace.lost_shapes
        with trace.inside(Block()) as block:
            while goes_on := trace.value_of(self.condition(values)):
                values = self.body(values)
                if len(trace.steps) - ops_before > most_ops or not is_worthwhile(values):
                    return None
        if goes_on is None:
            return None
        trace.block.steps += block.steps
        trace.lost_shapes += self.lost_shapes_before - lost_shapes
        return values
