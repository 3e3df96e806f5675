"""Replace the Switch and Merge nodes of one frame with Conditionals.

A node's guard is the set of predicate values under which TensorFlow runs it. A Merge whose inputs have different
guards starts a Conditional, and the nodes behind it whose guard is stricter than its own form the branches. Nothing
depends on node names, or on the shape that `tf.cond` gives a graph.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.frontends.tensorflow.specialize.control_flow.regions import (
    Choice,
    Conditional,
    CycleError,
    Node,
    Output,
    Region,
    ordered,
)

Literal = tuple[Output, bool]  # A predicate and its value.
Guard = frozenset[Literal]

_ALWAYS: Guard = frozenset()


def find_conditionals(nodes: Sequence[Node], parameters: Sequence[Output], results: Sequence[Output]) -> Region:
    """Arrange acyclic nodes as a region. A Switch is left as a "Fork": its input on both outputs."""
    graph = _GuardedGraph(nodes)
    roots = [name for name in graph.nodes if not graph.guards[name]]
    roots += [result.node for result in results if result.node in graph.nodes]
    return Region(parameters, graph.arrange(roots, _ALWAYS, outside=None).steps, results)


def _contradicts(guard: Guard, known: Guard) -> bool:
    return any((predicate, not value) in known or (predicate, not value) in guard for predicate, value in guard)


@dataclass
class _Arrangement:
    steps: list[Node | Choice | Conditional]
    free: list[str]  # The nodes that the steps need from the regions around them.


class _GuardedGraph:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.guards: dict[str, Guard] = {}
        self.literals: dict[Output, Literal] = {}  # What a tensor being true says about the tensor it was copied from.
        for name in ordered(self.nodes, self.dependencies):
            self.guards[name] = self.find_guard(self.nodes[name])

    def dependencies(self, name: str) -> list[str]:
        return [source for source in self.nodes[name].dependencies if source in self.nodes]

    def literal(self, tensor: Output) -> Literal:
        return self.literals.get(tensor, (tensor, True))

    def guard_of(self, tensor: Output) -> Guard:
        node = self.nodes.get(tensor.node)
        if node is None:
            return _ALWAYS
        if node.op != "Switch":
            return self.guards[node.name]
        predicate, value = self.literal(node.inputs[1])
        return self.guards[node.name] | {(predicate, value == bool(tensor.port))}

    def find_guard(self, node: Node) -> Guard:
        if node.op in ("Identity", "Switch", "LogicalNot") and node.inputs:
            predicate, value = self.literal(node.inputs[0])
            for port in range(1 + (node.op == "Switch")):
                self.literals[Output(node.name, port)] = (predicate, value != (node.op == "LogicalNot"))
        guards = [self.guard_of(source) for source in node.inputs]
        if node.op == "Merge":  # It runs when any data input is alive, whatever its control inputs are.
            possible = [guard for guard in guards if not _contradicts(guard, _ALWAYS)]
            return frozenset.intersection(*possible) if possible else guards[0]
        guards += [self.guards.get(source, _ALWAYS) for source in node.controls]
        distinct = set(guards) - {_ALWAYS}
        if node.op == "ControlTrigger":
            return _ALWAYS
        return distinct.pop() if len(distinct) == 1 else _ALWAYS.union(*distinct)

    def decide(self, merge: Node, known: Guard) -> Choice | Output:
        """Return the input that the Merge passes on, or else the predicate to branch on next."""
        known |= self.guards[merge.name]
        undecided = []
        for position, source in enumerate(merge.inputs):
            guard = self.guard_of(source)
            if guard <= known:
                return Choice(merge.name, source, position)
            if not _contradicts(guard, known):
                undecided.append({predicate for predicate, _ in guard - known})
        candidates = [p for p in sorted(set().union(*undecided)) if self.guard_of(p) <= known]
        if not candidates:
            values = " and ".join(f"'{predicate.node}' is {value}" for predicate, value in sorted(known))
            raise UnsupportedError(
                f"{merge} has no live input when {values or 'it runs'}. "
                "Give it an input for every case, as tf.cond does."
            )
        return max(candidates, key=lambda predicate: sum(predicate in predicates for predicates in undecided))

    def arrange(self, roots: list[str], known: Guard, outside: Guard | None) -> _Arrangement:
        """Order the steps that compute `roots`, given `known`; nodes that run whenever `outside` holds are free."""
        survey = _Survey(self, roots, known, outside)
        try:
            return self.order(survey, survey.groups())
        except CycleError:
            # Merges that share nodes also depend on each other. Give each a Conditional and copies of those nodes.
            for name in survey.shared():
                self.refuse_if_stateful(name)
            return self.order(survey, [[merge] for merge in survey.predicates])

    def order(self, survey: "_Survey", groups: list[list[str]]) -> _Arrangement:
        steps: dict[str, Node | Choice | Conditional] = dict(survey.steps)
        needs = dict(survey.needs)
        for first, *others in groups:
            steps[first], free = self.conditional([first, *others], survey.predicates[first], survey.known)
            needs[first] = [*free, *(name for merge in (first, *others) for name in survey.needs[merge])]
            needs.update((merge, [first]) for merge in others)
        order = ordered(survey.roots, lambda name: needs.get(name, ()))
        return _Arrangement([steps[name] for name in order if name in steps], [n for n in order if n not in needs])

    def conditional(self, merges: list[str], predicate: Output, known: Guard) -> tuple[Conditional, list[str]]:
        known |= self.guards[merges[0]]
        results = [Output(merge, port) for merge in merges for port in (0, 1)]
        branches = [self.arrange(merges, known | {(predicate, value)}, outside=known) for value in (True, False)]
        if_true, if_false = (Region([], branch.steps, results) for branch in branches)
        free = [predicate.node, *branches[0].free, *branches[1].free]
        return Conditional(merges[0], predicate, if_true, if_false), free

    def refuse_if_stateful(self, name: str) -> None:
        if self.nodes[name].stateful:
            raise UnsupportedError(
                f"{self.nodes[name]} is stateful, and the Switch and Merge nodes around it do not nest as branches. "
                "Build the branches with tf.cond, and fetch only what comes out of them."
            )


class _Survey:
    """One walk back from the roots of a region, which sorts the nodes into its own steps and its Merges' branches."""

    def __init__(self, graph: _GuardedGraph, roots: list[str], known: Guard, outside: Guard | None) -> None:
        self.graph, self.roots, self.known = graph, roots, known
        self.steps: dict[str, Node | Choice] = {}
        self.needs: dict[str, list[str]] = {}
        self.predicates: dict[str, Output] = {}  # Of each Merge that needs a Conditional.
        self.owners: dict[tuple[str, object], str] = {}  # The first Merge that reached each node of a branch.
        self.links: dict[str, list[str]] = defaultdict(list)  # Merges whose branches share a node.
        self.reached_twice: list[str] = []
        pending = list(roots)
        forced = set(roots)
        while pending:
            name = pending.pop()
            if name not in self.needs and (name in forced or outside is None or not graph.guards[name] <= outside):
                self.needs[name] = self.place(graph.nodes[name])
                pending += self.needs[name]

    def place(self, node: Node) -> list[str]:
        """Record the step for a node; return the nodes that must come before it."""
        graph = self.graph
        if node.op == "ControlTrigger":
            return self.walk_branches(node, None, effects_allowed=False)
        if node.op != "Merge":
            if graph.guards[node.name] != self.known:
                graph.refuse_if_stateful(node.name)
            self.steps[node.name] = replace(node, op="Fork", inputs=node.inputs[:1]) if node.op == "Switch" else node
            return graph.dependencies(node.name)
        decision = graph.decide(node, self.known)
        if isinstance(decision, Choice):
            self.steps[node.name] = decision
            return self.walk_branches(node, None)
        self.predicates[node.name] = decision
        return self.walk_branches(node, decision)

    def walk_branches(self, merge: Node, predicate: Output | None, effects_allowed: bool = True) -> list[str]:
        """Return the nodes that a Merge reaches which run whichever of its inputs is alive."""
        graph = self.graph
        known = self.known | graph.guards[merge.name]
        unconditional, pending = [], graph.dependencies(merge.name)
        seen = set()
        while pending:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            if graph.guards[name] <= known:
                unconditional.append(name)
                continue
            if not effects_allowed:
                graph.refuse_if_stateful(name)
            owner = merge.name
            if predicate is not None:
                owner = self.owners.setdefault((name, (predicate, known)), merge.name)
            if owner == merge.name:
                pending += graph.dependencies(name)
            else:
                self.links[owner].append(merge.name)
                self.links[merge.name].append(owner)
                self.reached_twice.append(name)
        return unconditional

    def groups(self) -> list[list[str]]:
        """Group the Merges whose branches share nodes."""
        groups, grouped = [], set()
        for first in self.predicates:
            group = [] if first in grouped else [first]
            grouped.add(first)
            for merge in group:
                for other in self.links[merge]:
                    if other not in grouped:
                        grouped.add(other)
                        group.append(other)
            groups += [group] if group else []
        return groups

    def shared(self) -> list[str]:
        in_branches = {name for name, _ in self.owners}
        return ordered(self.reached_twice, lambda name: filter(in_branches.__contains__, self.graph.dependencies(name)))
