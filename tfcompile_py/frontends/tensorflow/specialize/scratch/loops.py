"""Trace a loop.

The body is traced again until what the loop carries is settled. A loop whose shapes change from one iteration to the
next is unrolled, if its condition is a constant every time and that makes them fixed. So is a short loop over
constants, whose result may be a shape.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.branches import to_bool
from tfcompile_py.frontends.tensorflow.specialize.scratch.carrying import Cargo, Part
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList, Value
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Padded
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Block, Refusal, Repetition, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_MOST_UNROLLED_OPS = 50_000
_MOST_FOLDED_OPS = 500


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
    parameters: dict[Part, tf.Tensor]
    before: list[Any]
    after: list[Any]
    asked_for_bound: bool
    guessed_bound: bool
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
        self.cargo = Cargo(initial)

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
        cargo = self.cargo
        cargo.expect_changes(unchanged)
        attempt = self.settle()
        unrolled = None
        if starts is not None and (cargo.broken or cargo.has_lost_shapes or attempt.lost_shape):
            lost_shapes = trace.lost_shapes
            unrolled = self.unroll(_MOST_UNROLLED_OPS, lambda _: bool(cargo.broken) or trace.lost_shapes == lost_shapes)
        elif starts is not None and not trace.is_provisional and self.starts_from_constants(attempt.loop):
            unrolled = self.unroll(_MOST_FOLDED_OPS, lambda values: all(map(self.is_static, values, self.initial)))
        return self.finish(attempt) if unrolled is None else unrolled

    def starts_from_constants(self, repetition: Repetition) -> bool:
        return not repetition.body.has_effects and all(self.trace.step_of(x).is_static for x in repetition.initial)

    def is_static(self, value: Any, first: Any) -> bool:
        """Whether a value is unchanged, or else made from constants alone."""
        parts = [value]
        if isinstance(value, TensorList):
            stored = [value.storage.buffer, value.storage.extents] if value.storage else []
            parts = [value.length, *stored, *value.items.values()]
        return value is first or all(
            x is None or (not isinstance(x, Padded) and self.trace.step_of(x).is_static) for x in parts
        )

    def settle(self) -> _Attempt:
        cargo, attempt = self.cargo, self.attempt()
        # Dropping what the body passes straight on is tried once; everything after that only adds.
        had_idle = cargo.drop_idle(attempt.before, attempt.after)
        is_stale, is_guess = cargo.widen(attempt.before, attempt.after) or had_idle, False
        while True:
            while is_stale:
                attempt = self.attempt()
                is_stale = cargo.widen(attempt.before, attempt.after)
            with self.trace.inside(attempt.loop.body), self.trace.assuming(cargo.assumed(attempt.parameters)):
                attempt.loop.body.results += cargo.results(attempt.after)
            # Spans that were found with too little room hold only if the body, traced with them, confirms them.
            is_guess |= attempt.guessed_bound or bool(cargo.overflows)
            needs_spans = cargo.spans is None and (attempt.asked_for_bound or cargo.has_growing_lists)
            if not (is_guess or needs_spans):
                return attempt
            is_stale = cargo.make_room(spans.run_loop(self.trace, attempt.loop))
            if not is_stale:
                return attempt

    def attempt(self) -> _Attempt:
        trace = self.trace
        trace.origin = self.origin
        # Every enclosing loop multiplies the number of attempts.
        trace.limits.check("nodes", len(trace.steps), f"tracing the loops around node '{self.origin.node}'")
        cargo = self.cargo
        parameters = cargo.placeholders()
        before = cargo.rebuilt(parameters)
        repetition = Repetition(self.origin, list(cargo.carried.values()), list(parameters.values()), Block(), Block())
        for position, parameter in enumerate(repetition.parameters):
            trace.step_of(parameter).owner = (repetition, position)
        missing, guessed, lost = trace.missing_bounds, trace.guessed_bounds, trace.lost_shapes
        with (
            trace.inside(repetition.body),
            trace.assuming(cargo.assumed(parameters), is_provisional=cargo.spans is None),
        ):
            after = self.body(before)
        # The counters' spans hold in the body only: the condition also sees the final values.
        with trace.inside(repetition.condition), trace.assuming(cargo.room(parameters)):
            repetition.condition.results.append(self.condition(before))
        trace.origin = self.origin
        if repetition.condition.has_effects:
            raise Refusal("its condition writes to a variable. Move the write to the body.")
        signs = trace.missing_bounds > missing, trace.guessed_bounds > guessed, trace.lost_shapes > lost
        return _Attempt(repetition, parameters, before, after, *signs)

    def finish(self, attempt: _Attempt) -> list[Any]:
        trace, repetition = self.trace, attempt.loop
        trace.origin = self.origin
        outputs = self.cargo.placeholders()
        repetition.outputs = list(outputs.values())
        repetition.has_effects = repetition.body.has_effects
        for position, output in enumerate(repetition.outputs):
            trace.step_of(output).owner = (repetition, position)
        trace.block.steps.append(repetition)
        run = spans.run_loop(trace, repetition, only_if_exact=True)
        for part, (low, high) in zip(self.cargo.carried, run.final, strict=True):
            if low == high and spans.is_counter(outputs[part]):
                outputs[part] = trace.constant(outputs[part].dtype.as_numpy_dtype(low))
        return self.cargo.rebuilt(outputs, is_final=True)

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
