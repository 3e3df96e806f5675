"""Trace regions and library functions into the scratch graph."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.specialize.control_flow.reading import read_function
from tfcompile_py.frontends.tensorflow.specialize.control_flow.regions import (
    Choice,
    Conditional,
    Loop,
    Node,
    Output,
    Region,
)
from tfcompile_py.frontends.tensorflow.specialize.ops import stand_ins, trace_op
from tfcompile_py.frontends.tensorflow.specialize.scratch.branches import branch, to_bool
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import Value
from tfcompile_py.frontends.tensorflow.specialize.scratch.liveness import ARGUMENT_OPS
from tfcompile_py.frontends.tensorflow.specialize.scratch.loops import loop
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Array, Padded
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import InvalidNode, Origin, Refusal, Step, Trace
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Scope = ChainMap[Output, Value]

_COPYING_OPS = frozenset(
    [
        *("Identity", "IdentityN", "RefIdentity", "Snapshot", "DeepCopy", "Copy", "CopyHost", "GuaranteeConst"),
        *("StopGradient", "PreventGradient", "PlaceholderWithDefault", "CheckNumerics", "CheckNumericsV2"),
    ]
)
_CALLING_OPS = (*graphs.CALLS, "BatchFunction")
_IF_OPS, _CASE_OPS, _WHILE_OPS = (
    ("If", "StatelessIf", "_If"),
    ("Case", "StatelessCase"),
    ("While", "StatelessWhile", "_While"),
)
TRACED_OPS = _COPYING_OPS.union(_CALLING_OPS, _IF_OPS, _CASE_OPS, _WHILE_OPS)


class Tracer:
    def __init__(self, trace: Trace, graph: graphs.GraphDef) -> None:
        self.trace = trace
        self.functions = graphs.functions_by_name(graph)
        self.regions: dict[str, Region] = {}
        self.calling: list[str] = []
        self.arguments: list[Step] = []
        self.argument_values: dict[str, list[Value]] = {}
        gradients = (node for node in graphs.all_nodes(graph) if node.op.startswith("TensorArrayGrad"))
        trace.gradient_sources = sorted({node.attr["source"].s.decode(errors="replace") for node in gradients})
        for node in graph.node:
            if node.op in ARGUMENT_OPS:
                trace.origin = Origin(node.name, node.op)
                self.argument_values[node.name] = outputs = trace_op(node, op_defs.op_def(node, {}), [])
                self.arguments.append(trace.step_of(outputs[0]))

    def bound_feeds(self, named: Mapping[str, Sequence[str | None]]) -> None:
        sizes: dict[str, tf.Tensor] = {}
        for feed, holders in named.items():
            (data,) = self.argument_values[feed]
            assert isinstance(data, tf.Tensor)
            axes = list(zip(holders, data.shape.as_list(), strict=True))
            self.trace.origin = Origin(feed, "Placeholder")
            for holder, bound in axes:
                if holder and holder not in sizes:  # The limits tell what the size can be; callers keep within them.
                    sizes[holder] = tf.minimum(tf.maximum(self.argument_values[holder][0], 1), bound)
            self.argument_values[feed] = [Padded(data, tuple(sizes[holder] if holder else n for holder, n in axes))]

    def fetch(self, region: Region) -> list[Array]:
        results = self.run(region, [], ChainMap(), "")
        for index, (output, value) in enumerate(zip(region.results, results, strict=True)):
            if not isinstance(value, tf.Tensor | Padded):
                self.trace.origin = Origin(output.node, "a fetch")
                refusal = Refusal("it is a list, not a tensor. Fetch the node that stacks the list.")
                results[index] = self.trace.refused(refusal, tf.variant, None)
        return results

    def run(self, region: Region, arguments: Sequence[Value], outer: Scope, prefix: str) -> list[Any]:
        """Trace a region. `prefix` is put before the names of its nodes."""
        scope = outer.new_child(dict(zip(region.parameters, arguments, strict=True)))
        for step in region.steps:
            name = prefix + step.name
            if isinstance(step, Conditional):
                scope.update(zip(step.if_true.results, self.conditional(step, scope, prefix), strict=True))
                continue
            if isinstance(step, Choice):
                outputs = [*self.look_up([step.source], scope, name), self.trace.constant(step.position, tf.int32)]
            else:
                outputs = self.node(step, self.look_up(step.inputs, scope, name), scope, prefix)
            scope.update((Output(step.name, port), value) for port, value in enumerate(outputs))
        return self.look_up(region.results, scope, prefix or "a fetch")

    def look_up(self, tensors: Sequence[Output], scope: Scope, user: str) -> list[Any]:
        try:
            return [scope[tensor] for tensor in tensors]
        except KeyError as error:
            node, port = error.args[0]
            raise GraphError(f"'{user}' needs output {port} of '{node}', which has no such value there.") from None

    def conditional(self, step: Conditional, scope: Scope, prefix: str) -> list[Value]:
        self.trace.origin = Origin(prefix + step.name, "Merge")
        (predicate,) = self.look_up([step.predicate], scope, prefix + step.name)
        if not isinstance(predicate, tf.Tensor) or not predicate.dtype.is_bool or predicate.shape.rank:
            raise GraphError(
                f"node '{prefix}{step.predicate.node}' is a Switch's predicate, so it must be a bool scalar."
            )
        return branch(
            predicate, [partial(self.run, region, [], scope, prefix) for region in (step.if_true, step.if_false)]
        )

    def node(self, node: Node, inputs: list[Any], scope: Scope, prefix: str) -> list[Value]:
        if node.op in _COPYING_OPS:
            return inputs
        if node.op == "Fork":
            return inputs * 2
        if not prefix and node.name in self.argument_values:
            return self.argument_values[node.name]
        name = prefix + (node.loop.name if node.loop else node.name)
        origin = self.trace.origin = Origin(name, "LoopCond" if node.loop else node.op)
        definition = None if node.loop else op_defs.op_def(node.definition, self.functions)
        try:
            if node.loop:
                return self.frame(node.loop, inputs, scope, prefix)
            if node.op in self.functions or node.op in TRACED_OPS:
                return self.functional(node, inputs, f"{name}/")
            return trace_op(node.definition, definition, inputs)
        except Refusal as refusal:  # What the node would have written is unknown, so it counts as needed.
            self.trace.origin = origin
            count = len(inputs) if definition is None else len(op_defs.output_types(node.definition, definition))
            return stand_ins(refusal, [tf.TensorSpec(None)] * count, inputs, has_effects=True)

    def frame(self, frame: Loop, inputs: list[Value], scope: Scope, prefix: str) -> list[Value]:
        return loop(
            inputs,
            lambda *values: self.run(frame.condition, values, scope, prefix)[0],
            lambda *values: self.run(frame.body, values, scope, prefix),
        )

    def functional(self, node: Node, inputs: list[Any], prefix: str) -> list[Value]:
        attrs = node.definition.attr

        def callee(name: str, result_count: int) -> Callable[..., list[Any]]:
            if len(self.region(name).results) != result_count:
                raise InvalidNode(f"function '{name}' must have {result_count} results.")
            return lambda *arguments: self.call(name, arguments, prefix)

        if node.op in _WHILE_OPS:
            condition, body = callee(attrs["cond"].func.name, 1), callee(attrs["body"].func.name, len(inputs))
            unchanged = _passed_through(self.region(attrs["body"].func.name))
            return loop(inputs, lambda *values: condition(*values)[0], body, unchanged)
        if node.op in _IF_OPS:
            selector, targets = to_bool(inputs[0]), [attrs["then_branch"].func, attrs["else_branch"].func]
        elif node.op in _CASE_OPS:
            selector, targets = inputs[0], attrs["branches"].list.func
        else:
            return self.call(node.op if node.op in self.functions else attrs["f"].func.name, inputs, prefix)
        count = len(attrs["Tout"].list.type)
        return branch(selector, [partial(callee(target.name, count), *inputs[1:]) for target in targets])

    def region(self, name: str) -> Region:
        if name not in self.functions:
            raise InvalidNode(f"the graph's library has no function '{name}'.")
        if name not in self.regions:
            self.regions[name] = read_function(self.functions[name], self.functions)
        return self.regions[name]

    def call(self, name: str, arguments: Sequence[Value], prefix: str) -> list[Any]:
        region = self.region(name)
        if name in self.calling:
            raise Refusal(f"function '{name}' calls itself. Write the recursion as a loop.")
        if len(arguments) != len(region.parameters):
            raise InvalidNode(f"function '{name}' takes {len(region.parameters)} arguments, not {len(arguments)}.")
        self.calling.append(name)
        try:
            return self.run(region, arguments, ChainMap(), prefix)
        finally:
            self.calling.pop()


def _passed_through(body: Region) -> set[int]:
    """Return the positions of the parameters that a loop body returns as they are."""
    origins = {parameter: parameter for parameter in body.parameters}
    for step in body.steps:
        if isinstance(step, Node) and step.op == "Identity" and step.inputs[0] in origins:
            origins[Output(step.name)] = origins[step.inputs[0]]
    pairs = enumerate(zip(body.parameters, body.results, strict=False))
    return {position for position, (parameter, result) in pairs if origins.get(result) == parameter}
