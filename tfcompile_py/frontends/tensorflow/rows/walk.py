"""Run a graph on facts: through its calls, its branches and its loops."""

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.rows import Flaw
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.rows import loops, nodes
from tfcompile_py.frontends.tensorflow.rows.calls import Call, Notes
from tfcompile_py.frontends.tensorflow.rows.facts import Fact, Tensor, holding, join
from tfcompile_py.frontends.tensorflow.specialize.control_flow.reading import read_function, read_graph
from tfcompile_py.frontends.tensorflow.specialize.control_flow.regions import Choice, Conditional, Node, Output, Region
from tfcompile_py.frontends.tensorflow.specialize.tracer import TRACED_OPS

Scope = ChainMap[Output, Fact]


class Walk:
    def __init__(self, graph: graphs.GraphDef, feeds: Mapping[str, Tensor]) -> None:
        self.notes = Notes()
        self.effects: list[str] = []  # What ends the proof whether or not a fetch follows from it.
        self._graph = graph
        self._feeds = feeds
        self._functions = graphs.functions_by_name(graph)
        self._regions: dict[str, Region] = {}

    def fetch(self, names: Sequence[str]) -> list[Fact]:
        return self._run(
            read_graph(self._graph.node, self._functions, [Output(name) for name in names]), ChainMap(), ""
        )

    def _run(self, region: Region, outer: Scope, prefix: str, arguments: Sequence[Fact] = ()) -> list[Fact]:
        if len(arguments) != len(region.parameters):
            raise GraphError(f"'{prefix}' is given {len(arguments)} arguments, not {len(region.parameters)}")
        scope = outer.new_child(dict(zip(region.parameters, arguments, strict=True)))

        def facts(tensors: Sequence[Output]) -> list[Fact]:
            return [scope.get(x) or Flaw(f"node {prefix + x.node!r} is not known to TensorFlow") for x in tensors]

        for step in region.steps:
            if isinstance(step, Conditional):
                branches = [functools.partial(self._run, x, scope, prefix) for x in (step.if_true, step.if_false)]
                outputs = self._branch(f"node {prefix + step.name!r} (Merge)", facts([step.predicate])[0], branches)
                scope.update(zip(step.if_true.results, outputs, strict=True))
                continue
            if isinstance(step, Choice):
                outputs = [*facts([step.source]), holding(step.position)]
            else:
                outputs = self._node(step, facts(step.inputs), scope, prefix)
            scope.update((Output(step.name, port), fact) for port, fact in enumerate(outputs))
        return facts(region.results)

    def _node(self, node: Node, inputs: list[Fact], scope: Scope, prefix: str) -> list[Fact]:
        name = prefix + (node.loop.name if node.loop else node.name)
        subject = f"node {name!r} ({node.op})"
        if node.loop:
            regions = node.loop.condition, node.loop.body
            condition, body = (functools.partial(self._run, region, scope, prefix) for region in regions)
            return loops.Loop(subject, condition, body, self.notes).run(inputs)
        if not prefix and name in self._feeds:
            return [self._feeds[name]]
        if node.op in self._functions:
            return self._callee(node.op, name)(inputs)
        if node.op == "Identity":  # Those that stand for a frame's Exits have no definition.
            return inputs
        if node.op in TRACED_OPS:
            return self._functional(node, inputs, name, subject)
        if node.op == "Fork":
            return inputs * 2
        if (definition := op_defs.op_def(node.definition, {})) is None:
            return []
        call = Call(name, node.definition, definition, inputs, self.notes)
        try:
            return nodes.apply(call)
        except nodes.Effect as effect:
            self.effects.append(str(effect))
            return [Flaw(str(effect))] * len(call.output_types)

    def _functional(self, node: Node, inputs: list[Fact], name: str, subject: str) -> list[Fact]:
        attrs = node.definition.attr
        if node.op.endswith("While"):
            condition, body = (self._callee(attrs[key].func.name, name) for key in ("cond", "body"))
            return loops.Loop(subject, condition, body, self.notes).run(inputs)
        if node.op.endswith(("If", "Case")):
            is_case = node.op.endswith("Case")
            targets = attrs["branches"].list.func if is_case else [attrs[f"{x}_branch"].func for x in ("then", "else")]
            branches = [functools.partial(self._callee(target.name, name), inputs[1:]) for target in targets]
            return self._branch(subject, inputs[0], branches, is_case)
        return self._callee(attrs["f"].func.name, name)(inputs) if "f" in attrs else inputs

    def _callee(self, function: str, caller: str) -> loops.Run:
        if function not in self._functions:
            raise GraphError(f"node '{caller}' calls the function '{function}', which the graph does not have")
        if function not in self._regions:
            self._regions[function] = read_function(self._functions[function], self._functions)
        return functools.partial(self._run, self._regions[function], ChainMap(), f"{caller}/")

    def _branch(
        self, subject: str, selector: Fact, branches: Sequence[Callable[[], list[Fact]]], is_case: bool = False
    ) -> list[Fact]:
        if isinstance(selector, Tensor) and selector.shape == () and selector.is_known:
            index = selector.uniform if is_case else int(not selector.uniform)
            return branches[index if 0 <= index < len(branches) else -1]()
        flaw = loops.why_not_shared(selector, subject)
        return [
            facts[0]
            if all(fact is facts[0] for fact in facts)
            else flaw or functools.reduce(lambda first, second: join(first, second, subject), facts)
            for facts in zip(*(branch() for branch in branches), strict=True)
        ]
