"""Replace each Enter/Merge/Switch/NextIteration/Exit frame with one node that holds a Loop.

Enter and Exit become Identity nodes of the enclosing frame. A loop uses its invariants where they are, so one that
is a constant outside is still a constant inside.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.frontends.tensorflow.specialize.control_flow.branches import find_conditionals
from tfcompile_py.frontends.tensorflow.specialize.control_flow.regions import Loop, Node, Output, ordered

Frame = tuple[str, ...]  # The names of the frames around a node, outermost first.

_INPUT_COUNTS = {"Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1, "Switch": 2}
_SHARED_OPS = ("Const", "VarHandleOp")  # Any frame may use one of these without an Enter.


def find_loops(nodes: Sequence[Node], parameters: Sequence[Output], results: Sequence[Output]) -> list[Node]:
    """Return the nodes of the outermost frame."""
    by_name = {node.name: node for node in nodes}
    _check_inputs(nodes, by_name.keys() | {parameter.node for parameter in parameters})

    def forward_edges(name: str) -> list[str]:
        sources = [source for source in by_name[name].dependencies if source in by_name]
        return [s for s in sources if by_name[name].op != "Merge" or by_name[s].op != "NextIteration"]

    members: dict[Frame, list[Node]] = defaultdict(list)
    entries: dict[Frame, list[Node]] = defaultdict(list)
    frames: dict[str, Frame] = {parameter.node: () for parameter in parameters}  # Where each node's outputs are.
    for name in ordered(by_name, forward_edges):
        node = by_name[name]
        frame = frames[name] = _frame_of(node, by_name, frames)
        if node.op == "Enter":
            frames[name] = (*frame, node.definition.attr["frame_name"].s.decode(errors="replace"))
            entries[frames[name]].append(node)
            node = replace(node, op="Identity")
        elif node.op in ("Exit", "NextIteration", "LoopCond") and not frame:
            raise GraphError(f"{node} is outside any loop: no Enter node leads to it. Export the graph again.")
        elif node.op == "Exit":
            frames[name] = frame[:-1]
        members[frame].append(node)
    for result in results:
        if frames.get(result.node):
            raise GraphError(
                f"{by_name[result.node]} is inside the loop '{frames[result.node][-1]}' and has a value for each "
                "iteration, so it cannot be fetched. Fetch one of the loop's Exit nodes."
            )
    for frame in sorted(entries, key=len, reverse=True):
        members[frame[:-1]] += _FrameReader(frame[-1], members[frame], entries[frame]).collapse()
    return members[()]


def _check_inputs(nodes: Iterable[Node], names: set[str]) -> None:
    for node in nodes:
        for source in node.dependencies:
            if source not in names:
                raise GraphError(f"{node} has the input '{source}', which does not exist. Export the graph again.")
        count = len(node.inputs)
        if count != _INPUT_COUNTS.get(node.op, count) or (node.op == "Merge" and not count):
            raise GraphError(f"{node} cannot take {count} inputs. Export the graph again.")


def _frame_of(node: Node, by_name: Mapping[str, Node], frames: Mapping[str, Frame]) -> Frame:
    sources = {
        frames[source]: source
        for source in node.dependencies
        if source in frames
        and (frames[source] or source not in by_name or by_name[source].op not in _SHARED_OPS)
        and not (node.op == "Merge" and source in by_name and by_name[source].op == "NextIteration")
    }
    if len(sources) > 1:
        places = (
            f"'{source}' is {f'in the loop {frame[-1]!r}' if frame else 'outside all loops'}"
            for frame, source in sources.items()
        )
        raise GraphError(
            f"{node} has inputs from different loop frames: {' and '.join(places)}. Values cross frames only "
            "through Enter and Exit, so a tensor inside a loop can be neither fed nor fetched."
        )
    return next(iter(sources), ())


class _FrameReader:
    """Takes apart one frame whose inner frames are already single nodes."""

    def __init__(self, name: str, members: list[Node], entries: list[Node]) -> None:
        self.name = name
        self.nodes = {node.name: node for node in members}
        self.entries = {node.name for node in entries}

    def malformed(self, what: str) -> GraphError:
        return GraphError(f"the loop '{self.name}' is malformed: {what}. Export the graph again.")

    def collapse(self) -> list[Node]:
        """Return the node for the loop, and its Exit nodes as Identities of that node's outputs."""
        tests = self.having_op("LoopCond")
        if len(tests) != 1:
            raise self.malformed(f"it needs exactly one LoopCond node, but has {[n.name for n in tests] or 'none'}")
        test = tests[0]
        outside = {name: None for node in self.nodes.values() for name in node.dependencies if name not in self.nodes}
        variables = self.take_variables()
        switches = self.take_switches(test, variables)
        loop_name = f"{test.name}:loop"  # No node of a graph has a colon in its name.
        exits = self.take_exits(switches, {merge: Output(loop_name, port) for port, merge in enumerate(variables)})

        in_condition = self.reachable([test.name])
        only_in_body = [name for name in self.nodes if name not in in_condition]
        in_both = self.reachable(
            source.node for name in only_in_body for source in self.nodes[name].inputs if source.node in in_condition
        )
        for name in in_both:
            if self.nodes[name].stateful:
                raise UnsupportedError(
                    f"{self.nodes[name]} is stateful, and both the condition and the body of the loop "
                    f"'{self.name}' use it. Compute it in the body and pass it on as a loop variable."
                )
        parameters = [Output(merge) for merge in variables]
        updates = [Output(update) for _, update in variables.values()]
        loop = Loop(
            test.name,
            find_conditionals(self.plain(in_condition), parameters, [Output(test.name)]),
            find_conditionals(self.plain([*in_both, *only_in_body]), parameters, updates),
        )
        initial = [first for first, _ in variables.values()]
        return [Node(loop_name, "While", initial, controls=list(outside), loop=loop), *exits]

    def having_op(self, op: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.op == op]

    def take_variables(self) -> dict[str, tuple[Output, str]]:
        """Remove the Merge of each loop variable; map its name to its first value and its NextIteration."""
        updates = {node.name for node in self.having_op("NextIteration")}
        variables = {}
        for merge in self.having_op("Merge"):
            back = [source.node for source in merge.inputs if source.node in updates]
            first = [source for source in merge.inputs if source.node in self.entries]
            if back:
                if (len(first), len(merge.inputs)) != (1, 2):
                    raise self.malformed(f"{merge} must join one Enter and one NextIteration")
                variables[merge.name] = (first[0], back[0])
                del self.nodes[merge.name]
        for node in self.nodes.values():
            if any(source.node in updates for source in node.inputs):
                raise self.malformed(f"{node} reads a NextIteration, which only a Merge may do")
        return variables

    def take_switches(self, test: Node, variables: Mapping[str, object]) -> dict[str, str]:
        """Make the Switches on the LoopCond unconditional; map each one's name to its loop variable."""
        switches = {}
        for switch in self.having_op("Switch"):
            data, predicate = switch.inputs
            if self.origin(predicate).node == test.name:
                switches[switch.name] = self.origin(data).node
                if switches[switch.name] not in variables:
                    raise self.malformed(f"{switch} must read a Merge of an Enter and a NextIteration")
                self.nodes[switch.name] = replace(switch, op="Fork", inputs=[data])
        return switches

    def take_exits(self, switches: Mapping[str, str], finals: Mapping[str, Output]) -> list[Node]:
        exits = []
        for node in self.having_op("Exit"):
            source = self.origin(node.inputs[0])
            if source.node not in switches or source.port != 0:
                raise self.malformed(f"{node} must read output 0 of a Switch on the LoopCond")
            exits.append(Node(node.name, "Identity", [finals[switches[source.node]]]))
            del self.nodes[node.name]
        for node in self.nodes.values():
            if node.op != "Identity" and any(s.node in switches and s.port == 0 for s in map(self.origin, node.inputs)):
                raise self.malformed(f"{node} reads output 0 of a Switch on the LoopCond, which only an Exit may do")
        return exits

    def origin(self, tensor: Output) -> Output:
        """Look through Identities, and make each one that is passed a short cut."""
        passed = []
        while (node := self.nodes.get(tensor.node)) and node.op == "Identity" and node.inputs:
            passed.append(node)
            tensor = node.inputs[0]
        for node in passed[:-1]:
            node.controls, node.inputs = [*node.controls, node.inputs[0].node], [tensor]
        return tensor

    def reachable(self, roots: Iterable[str]) -> dict[str, None]:
        return dict.fromkeys(
            ordered(roots, lambda name: filter(self.nodes.__contains__, self.nodes[name].dependencies))
        )

    def plain(self, names: Iterable[str]) -> list[Node]:
        nodes = (self.nodes[name] for name in names)
        return [replace(node, op="Identity") if node.op in ("LoopCond", "NextIteration") else node for node in nodes]
