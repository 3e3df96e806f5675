"""Small operations on GraphDefs. None recurses over nodes, since a chain may be tens of thousands long."""

import difflib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

AttrValue: TypeAlias = tf.compat.v1.AttrValue
GraphDef: TypeAlias = tf.compat.v1.GraphDef
NodeDef: TypeAlias = tf.compat.v1.NodeDef
FunctionDef = Any  # TensorFlow does not export the class.

CONTROL = -1  # The output index of a control edge.
RESERVED = "tfcompile_py/"  # In the names of nodes that we add.
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
LOOPS = ("While", "StatelessWhile")


def split_tensor(tensor: str) -> tuple[str, int]:
    """Split "node:1", "^node" or a function's "node:output:1" into the node and the last index."""
    if tensor.startswith("^"):
        return tensor[1:], CONTROL
    node, _, rest = tensor.partition(":")
    index = rest.rpartition(":")[2]
    if rest and not (index.isascii() and index.isdigit() and len(index) < 10):
        return tensor, 0  # No node has such a name, so this is reported as dangling.
    return node, int(index or 0)


def node_of(tensor: str) -> str:
    return split_tensor(tensor)[0]


def data_inputs(node: NodeDef) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def control_inputs(node: NodeDef) -> list[str]:
    return [tensor for tensor in node.input if tensor.startswith("^")]


def type_attr(dtype: int) -> AttrValue:
    return AttrValue(type=dtype)


def shape_attr(shape: Iterable[int | None] | None) -> AttrValue:
    return AttrValue(shape=tf.TensorShape(shape).as_proto())


def set_node(node: NodeDef, op: str, inputs: Iterable[str] = (), **attrs: AttrValue) -> NodeDef:
    """Overwrite all of a node but its name."""
    node.CopyFrom(NodeDef(name=node.name, op=op, input=inputs, attr=attrs))
    return node


def add_node(graph: GraphDef, name: str, op: str, inputs: Iterable[str] = (), **attrs: AttrValue) -> NodeDef:
    return set_node(graph.node.add(name=name), op, inputs, **attrs)


def take_name(wanted: str, taken: set[str]) -> str:
    """Give `wanted`, or a numbered variant of it, and add it to `taken`."""
    name = wanted
    number = len(taken) if f"{wanted}_1" in taken else 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def nearest_names(name: str, names: Iterable[str]) -> str:
    """Give a sentence that suggests what a misspelt name meant, or nothing."""
    names = list(names)
    same_end = [other for other in names if other.lower().rpartition("/")[2] == name.lower().rpartition("/")[2]]
    nearest = list(dict.fromkeys(difflib.get_close_matches(name[:200], names) + same_end))[:4]
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""


def functions_by_name(graph: GraphDef) -> dict[str, FunctionDef]:
    return {function.signature.name: function for function in graph.library.function}


def function_attrs(node: NodeDef) -> Iterator[Any]:
    """Yield the NameAttrList of each function that a node's attributes name."""
    for key in sorted(node.attr):
        value = node.attr[key]
        if value.HasField("func"):
            yield value.func
        elif value.HasField("list"):
            yield from value.list.func


def called_functions(node: NodeDef, functions: Container[str]) -> list[str]:
    return [node.op] if node.op in functions else [function.name for function in function_attrs(node)]


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """Yield the nodes of a graph and of its functions."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def reachable(roots: Iterable[str], successors: Callable[[str], Iterable[str]]) -> list[str]:
    """List the roots and all that follows from them, each after its successors unless they form a cycle."""
    order, seen = [], set()
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(roots))]
    while stack:
        name, pending = stack[-1]
        following = next((other for other in pending if other not in seen), None)
        if following is not None:
            seen.add(following)
            stack.append((following, iter(successors(following))))
            continue
        stack.pop()
        if name is not None:
            order.append(name)
    return order


def ancestors(nodes: Mapping[str, NodeDef], roots: Iterable[str], fed: Iterable[str] = ()) -> list[NodeDef]:
    """List the roots and the nodes that they need besides the `fed` tensors, producers first. Skips missing ones."""
    stops = set(map(split_tensor, fed))

    def producers(name: str) -> list[str]:
        return [edge[0] for edge in map(split_tensor, nodes[name].input) if edge not in stops] if name in nodes else []

    return [nodes[name] for name in reachable(roots, producers) if name in nodes]


def forward_producers(nodes: Mapping[str, NodeDef], name: str) -> list[str]:
    """List the nodes that a node waits for, apart from a loop's back edge."""
    producers = [producer for producer in map(node_of, nodes[name].input) if producer in nodes]
    if nodes[name].op in ("Merge", "RefMerge"):
        return [producer for producer in producers if not nodes[producer].op.endswith("NextIteration")]
    return producers


def execution_order(nodes: Mapping[str, NodeDef]) -> list[NodeDef]:
    return [nodes[name] for name in reachable(nodes, lambda name: forward_producers(nodes, name))]


def frame_depths(nodes: Mapping[str, NodeDef]) -> dict[str, int]:
    """Give 0 for each node outside all TF1 loops and branches, and more for the others, in execution order."""
    depths: dict[str, int] = {}
    for node in execution_order(nodes):
        producers = forward_producers(nodes, node.name)
        is_loop_merge = len(producers) < len(node.input)
        # An Exit undoes both the loop's Enter and its Switch.
        step = {"Switch": 1, "Enter": 1, "Merge": 0 if is_loop_merge else -1, "Exit": -2}.get(
            node.op.removeprefix("Ref"), 0
        )
        depths[node.name] = max(max((depths.get(name, 0) for name in producers), default=0) + step, 0)
    return depths


def needed_functions(nodes: Iterable[NodeDef], functions: Mapping[str, FunctionDef]) -> list[FunctionDef]:
    """List the functions that some nodes need, callees first. Missing functions are skipped."""

    def callees(body: Iterable[NodeDef]) -> list[str]:
        return [name for node in body for name in called_functions(node, functions) if name in functions]

    return [functions[name] for name in reachable(callees(nodes), lambda name: callees(functions[name].node_def))]


def prune(graph: GraphDef, keep: Iterable[str]) -> GraphDef:
    """Copy the nodes named in `keep` and all that they need."""
    pruned = GraphDef(versions=graph.versions)
    pruned.node.extend(ancestors({node.name: node for node in graph.node}, keep))
    pruned.library.function.extend(needed_functions(pruned.node, functions_by_name(graph)))
    return pruned
